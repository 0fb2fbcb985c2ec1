"""Views of the ledger for people: an incident's report and summary, coverage, and every action's receipt."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from sentinel_dagster import markdown
from sentinel_dagster.catalog.writing import IncidentReport
from sentinel_dagster.ledger import Action, Event, Ledger, Lesson
from sentinel_dagster.lineage import Node
from sentinel_dagster.model import Incident
from sentinel_dagster.project import Project, resolver_of

_ACTION_FIELDS = ("id", "kind", "asset", "incident", "summary", "by", "asker", "state", "reason", "answer", "approver")
_ROUTINE_EVENTS = ("written_back", "lineage_read", "waiting", "applying", "remembered", "needs_proof", "proof_holds")


def describe_event(event: Event) -> str:
    facts = event.details
    title = event.type.replace("_", " ").capitalize() + (f" by {facts['by']}" if facts.get("by") else "")
    subject, said = facts.get("action") or facts.get("asset"), facts.get("summary") or facts.get("reason")
    return ": ".join(filter(None, [title, subject, said]))


def report_of(incident: Incident, events: list[Event]) -> IncidentReport:
    return IncidentReport(
        incident.id,
        incident.asset,
        incident.findings,
        incident.opened_at,
        incident.resolved_at,
        incident.diagnosis,
        {reach["name"]: reach["decision"] for reach in incident.reach if reach["decision"] != "continue"},
        incident.notes,
        incident.risk.get("score", 50),
        tuple((event.at, describe_event(event)) for event in events if event.type not in _ROUTINE_EVENTS),
    )


def incident_json(incident: Incident) -> dict[str, Any]:
    return {
        "id": incident.id,
        "asset": incident.asset,
        "kind": incident.kind,
        "state": incident.state,
        "diagnosis": incident.diagnosis and asdict(incident.diagnosis),
        "opened_at": incident.opened_at.isoformat(),
        "resolved_at": incident.resolved_at and incident.resolved_at.isoformat(),
        "findings": [
            {"asset": f.asset, "kind": f.kind, "summary": f.summary, "evidence": f.evidence} for f in incident.findings
        ],
        "risk": incident.risk,
    }


def action_json(action: Action) -> dict[str, Any]:
    """Without its permit."""
    return {name: getattr(action, name) for name in _ACTION_FIELDS} | {
        "risk": action.risk,
        "certified": bool(action.invariants) and all(each.holds is not False for each in action.invariants),
        "invariants": [vars(each) for each in action.invariants],
        "owners": list(action.owners),
        "at": action.at.isoformat(),
        **{name: action.details[name] for name in ("branch", "patch", "sql") if name in action.details},
    }


def lesson_json(lesson: Lesson) -> dict[str, Any]:
    return asdict(lesson) | {"at": lesson.at.isoformat(), "expires_at": lesson.expires_at.isoformat()}


@dataclass(frozen=True)
class Coverage:
    asset: str
    kind: str
    checked: str
    """`compared` for a copy or its source, `below` for what is downstream, `failing` if that can't run, or `no`."""
    owners: tuple[str, ...]
    gated: bool
    """Whether a hold can stop its run."""


def coverage(project: Project) -> list[Coverage]:
    with project.ledger.read() as tx:
        graph, scans = project.graphs.union(tx), {scan.check: scan for scan in tx.scans.all()}
        undeclared = {finding.asset for finding in tx.findings.all(origin="phantom")}
    resolver = resolver_of(project.with_declared(), graph)
    copies = {name: resolver.link(name).asset for name in resolver.settings.copies}
    failing = {asset for name, asset in copies.items() if name not in scans or scans[name].error}
    checked = {below: "below" for asset in copies.values() for below in graph.downstream(asset)}
    sources = {name: resolver.link(name).source for name in copies}
    watched = {name: scan.asset for name, scan in scans.items() if name in resolver.settings.checked and not scan.error}
    for asset in (asset for name, asset in watched.items() if name not in copies):
        checked |= dict.fromkeys(graph.downstream(asset), "below")
    known = (asset for name, asset in (*sources.items(), *watched.items()) if name in watched)
    checked |= dict.fromkeys([*known, *copies.values()], "compared")
    checked |= {name: "failing" for asset in failing for name in (asset, *graph.downstream(asset))}
    found = []
    for name in sorted({*graph.nodes, *copies.values(), *undeclared}):
        node = graph.nodes.get(name) or Node(name, kind="external")
        runs = node.kind in ("table", "incremental", "snapshot") and not node.partial
        gated = runs and project.settings.mode == "enforce"
        found.append(
            Coverage(
                name,
                "undeclared copy" if name in undeclared else node.kind,
                checked.get(name, "no"),
                node.owners,
                gated,
            )
        )
    return found


def coverage_counts(covered: list[Coverage]) -> dict[str, int]:
    return {
        "checked": sum(each.checked in ("compared", "below") for each in covered),
        "owned": sum(bool(each.owners) for each in covered),
        "gated": sum(each.gated for each in covered),
    }


def receipts(ledger: Ledger) -> list[dict[str, Any]]:
    """Each action, with the signed events that record it."""
    with ledger.read() as tx:
        found, events = sorted(tx.actions.all(), key=lambda action: action.at), defaultdict(list)
        for incident in {action.incident for action in found}:
            for each in tx.events.all(incident=incident):
                events[each.details.get("action")].append({"number": each.number, "type": each.type, "hash": each.hash})
    return [action_json(action) | {"events": events[action.id]} for action in found]


def pages(covered: list[Coverage], actions: list[dict[str, Any]], head: Event | None) -> dict[str, str]:
    """As Markdown, by title."""
    counts = coverage_counts(covered)
    summary = f"Of {len(covered)} assets, {', '.join(f'{count} are {what}' for what, count in counts.items())}."
    assets = ([c.asset, c.kind, c.checked, ", ".join(c.owners) or "none", "yes" if c.gated else "no"] for c in covered)
    rows = []
    for a in actions:
        last_event = "{number}: {hash:.12}".format(**a["events"][-1]) if a["events"] else ""
        rows.append([a["id"], a["at"][:16], a["summary"], a["by"], a["state"], a["approver"] or "", last_event])
    end = f"ends at event {head.number}, with the hash {head.hash}" if head else "is empty"
    headings = ["Action", "UTC", "What", "Asked by", "State", "Approver", "Last event"]
    return {
        "Coverage": f"{summary}\n\n{markdown.table(['Asset', 'Kind', 'Checked', 'Owners', 'Gated'], assets)}",
        "Receipts": f"The event log {end}.\n\n{markdown.table(headings, rows)}",
    }


_MOST_NAMED = 8


def five_lines(incident: Incident) -> dict[str, str]:
    """What broke, when, what it reaches, who owns it, and what to do."""
    diagnosis = None if incident.needs_diagnosis else incident.diagnosis
    finding = incident.findings[0]
    what = f"{finding.summary} It is not diagnosed yet."
    if diagnosis:
        what = f"{diagnosis.summary} ({diagnosis.cause}, {diagnosis.confidence} confidence)"
    since = datetime.fromisoformat(diagnosis.since) if diagnosis and diagnosis.since else incident.wrong_since
    when = f"Found at {incident.opened_at:%Y-%m-%d %H:%M:%S} UTC. "
    if since is None:
        when += "No earlier check passed."
    else:
        is_bound = incident.wrong_since and since.replace(microsecond=0) == incident.wrong_since.replace(microsecond=0)
        when += f"It began {'after' if is_bound else 'at'} {since:%Y-%m-%d %H:%M:%S} UTC."
    names = reached(incident)
    reach = ", ".join(names[:_MOST_NAMED]) + (f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else "")
    spared = len(incident.reach) - len(names)
    missing = f" Missing evidence: {'; '.join(diagnosis.missing)}." if diagnosis and diagnosis.missing else ""
    recalls = f" {diagnosis.recalls}" if diagnosis and diagnosis.recalls else ""
    return {
        "What": what,
        "When": when,
        "Reach": f"{reach or 'No known asset'}." + (f" {spared} downstream may continue." if spared else ""),
        "Owner": ", ".join(diagnosis.owners) if diagnosis and diagnosis.owners else "None is on record.",
        "Next": (diagnosis.next_step if diagnosis else finding.clears_when) + missing + recalls,
    }


def reached(incident: Incident) -> list[str]:
    return [reach["name"] for reach in incident.reach if reach["decision"] != "continue"]
