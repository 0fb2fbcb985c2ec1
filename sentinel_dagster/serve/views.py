"""What each page shows, read from the ledger, and the templates that show it."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import groupby
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from sentinel_dagster.app import App
from sentinel_dagster.health import problems
from sentinel_dagster.ledger import Action, Event
from sentinel_dagster.lineage.impact import listing
from sentinel_dagster.masking import cell
from sentinel_dagster.model import Scan
from sentinel_dagster.repair.approvals import has_expired
from sentinel_dagster.reports.views import action_json, describe_event, five_lines, reached
from sentinel_dagster.serve.drawing import draw

PER_PAGE = 50
_WORST_FIRST = ("error", "drifted", "overdue", "never scanned", "lagging", "in_sync")
_HOLD_EVENTS = ("held", "carrying", "released", "overridden", "snoozed", "snooze_ended", "held_again", "lapsed")


def span(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{int(seconds // size)}{unit}"
    return f"{max(int(seconds), 0)}s"


def moment(at: datetime | str) -> str:
    return f"{datetime.fromisoformat(at) if isinstance(at, str) else at:%Y-%m-%d %H:%M:%S} UTC"


templates = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
templates.filters |= {
    "cell": cell,
    "reached": reached,
    "span": span,
    "moment": moment,
    "pretty": partial(json.dumps, indent=2, ensure_ascii=False),
    "number": "{:,}".format,
    "quote": lambda text: quote(text, safe=""),
}


@dataclass(frozen=True)
class Page:
    items: Sequence[Any]
    number: int
    total: int

    @classmethod
    def of(cls, items: Sequence[Any], number: int) -> "Page":
        return cls(items[(number - 1) * PER_PAGE : number * PER_PAGE], number, len(items))

    @property
    def last(self) -> int:
        return max(-(-self.total // PER_PAGE), 1)


def overview(app: App, search: str, page: int) -> dict[str, Any]:
    with app.ledger.read() as tx:
        scans, holds = {scan.check: scan for scan in tx.scans.all()}, tx.active_holds()
        findings = tx.findings.all()
        failing = {finding.origin for finding in findings if finding.incident}
        found = problems(app.project, tx)
        late = {problem.subject for problem in found if problem.kind == "overdue"}
        copies = app.project.with_declared(tx).copies
        states = {name: _state(scans.get(name), name in failing, name in late) for name in copies}
        words = {
            name: f"{name} {c.source} {c.target} {scans[name].asset if name in scans else ''}"
            for name, c in copies.items()
        }
        names = [name for name in copies if search in words[name].lower()]
        names.sort(key=lambda name: (_WORST_FIRST.index(states[name]), name))
        shown = Page.of(names, page)
        return {
            "copies": shown,
            "states": states,
            "counts": Counter(states.values()),
            "scans": scans,
            "histories": {name: tx.check_runs.page("-sequence", 24, check=name)[::-1] for name in shown.items},
            "behind": {name: scan.behind_since for name, scan in scans.items() if scan.behind_since},
            "incidents": tx.incidents.page("-opened", 8, state="open"),
            "open": tx.incidents.count(state="open"),
            "holds": sorted(holds, key=lambda hold: hold.dashboard),
            "held": len({hold.asset for hold in holds if not hold.dashboard}),
            "waiting": tx.actions.count(state="waiting"),
            "health_problems": found,
            "parked": tx.inbox.count(state="parked"),
            "warnings": [f for f in findings if not f.incident and f.kind != "phantom" and search in f.asset.lower()],
            "undeclared": [f for f in findings if f.kind == "phantom" and search in f.asset.lower()],
        }


def _state(scan: Scan | None, has_incident: bool, is_overdue: bool) -> str:
    """A copy that lost a column along with its source equals it, and is still wrong."""
    if not scan or scan.error:
        return "error" if scan else "never scanned"
    return "drifted" if has_incident else "overdue" if is_overdue else scan.verdict.value


def incident(app: App, incident_id: str) -> dict[str, Any]:
    with app.ledger.read() as tx:
        found, graph = tx.incident(incident_id), app.graphs.union(tx)
        actions = sorted(
            tx.actions.all(incident=found.id), key=lambda a: (a.state in ("uncertified", "outdated"), a.at)
        )
        events, holds = tx.events.all(incident=found.id), tx.active_holds()
        return {
            "incident": found,
            "lines": five_lines(found),
            "drawing": draw(found.asset, found.findings[0].summary, found.reach, graph),
            "held": {hold.asset for hold in holds if hold.incident == found.id},
            "others": {hold.asset: hold.incident for hold in holds if hold.incident != found.id},
            "evidence": tx.evidence.all(incident=found.id),
            "cited": {each.partition(":")[0] for each in found.diagnosis.evidence} if found.diagnosis else set(),
            "snoozed": {o.asset: o.until for o in tx.active_overrides(incident=found.id) if o.until},
            "actions": [shown_action(action, tx.now) for action in actions],
            "events": events,
            "steps": list(_steps(_with_ends_of_snoozes(events, tx.now))),
            "lesson": tx.lessons.get(id=found.id),
        }


def shown_action(action: Action, now: datetime) -> dict[str, Any]:
    expired = {"state": "expired", "reason": f"The approval by {action.approver} has expired. Approve it again."}
    return action_json(action) | (expired if has_expired(action, now) else {})


def _with_ends_of_snoozes(events: Sequence[Event], now: datetime) -> list[Event]:
    """A snooze ends by the clock, so the log has no event for that."""
    found, running = list[Event](), dict[str, Event]()

    def end_before(at: datetime) -> None:
        for end in sorted((end for end in running.values() if end.at <= at), key=lambda end: end.at):
            found.append(running.pop(end.details["asset"]))

    for event in (event for event in events if event.type not in ("waiting", "applying")):
        end_before(event.at)
        found.append(event)
        if event.type in _HOLD_EVENTS:
            running.pop(asset := event.details["asset"], None)
            if event.type == "snoozed":
                until = datetime.fromisoformat(event.details["until"])
                running[asset] = replace(event, type="snooze_ended", at=until, details={"asset": asset})
    end_before(now)
    return found


def _steps(events: Sequence[Event]) -> Iterator[dict[str, Any]]:
    """The timeline, with each run of holds or releases as one step."""
    for _, run in groupby(events, lambda event: event.type if event.type in _HOLD_EVENTS else event.number):
        alike = list(run)
        first, assets = alike[0], [event.details["asset"] for event in alike if "asset" in event.details]
        title, _, text = describe_event(first).partition(": ")
        yield {
            "type": first.type,
            "at": first.at,
            "title": title,
            "text": listing(assets) if alike[1:] else text,
            "assets": assets,
        }
