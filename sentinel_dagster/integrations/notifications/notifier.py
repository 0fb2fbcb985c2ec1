"""Tells people of each change to an incident once. What is due follows from the ledger, so a crash loses nothing."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any
from urllib.parse import quote

from pydantic import TypeAdapter

from sentinel_dagster import telemetry
from sentinel_dagster.config import Settings
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.health import HealthProblem, problems
from sentinel_dagster.integrations.notifications.sending import Message, MessageKind, destinations, send
from sentinel_dagster.integrations.webhooks.outgoing import send_hold_notices
from sentinel_dagster.ledger import Job, Transaction
from sentinel_dagster.ledger.records import Notice
from sentinel_dagster.ledger.worker import Retries, Worker
from sentinel_dagster.ledger.writer import WritableLedger
from sentinel_dagster.model import Incident
from sentinel_dagster.project import Project
from sentinel_dagster.reports.views import five_lines, reached

_WAIT_FOR_DIAGNOSIS = timedelta(minutes=5)
_RETRIES = Retries(timedelta(minutes=1), timedelta(minutes=1), service=lambda job: job.target == "webhook")
_ITSELF = "sentinel"
"""In place of an incident's id."""
_Due = tuple[Notice, Message, dict[str, Any]]
"""What a destination was last told, the next message, and what it will then have been told."""
_PAYLOAD: TypeAdapter[_Due] = TypeAdapter(_Due)


@dataclass(frozen=True)
class Notifier:
    project: Project
    ledger: WritableLedger

    def notify(self) -> str | None:
        """Send what is due. A failure is returned, and the message is tried again on a later call."""
        unannounced = self.announce_holds()
        return self.tell_people() or unannounced

    def announce_holds(self) -> str | None:
        return send_hold_notices(self.project.settings, self.ledger)

    def tell_people(self) -> str | None:
        settings = self.project.settings
        if not (settings.notifications.slack or settings.notifications.webhook):
            return None
        with self.ledger.write() as tx:
            found = problems(self.project, tx)
            due = [*_due(tx, self.project.with_declared(tx), found), *_due_of_itself(tx, settings, found)]
            payloads = {(each[0].incident, each[0].destination): _PAYLOAD.dump_json(each).decode() for each in due}
            for job in tx.jobs.all(queue="message"):
                if payload := payloads.pop((job.subject, job.target), None):
                    tx.jobs.put(replace(job, payload=payload))
                else:
                    tx.jobs.remove(job)
            for (subject, destination), payload in payloads.items():
                tx.enqueue("message", subject, destination, payload)
        error = Worker(self.ledger, "message", self._send, _RETRIES).drain().error
        return error and f"{error} The message will be retried."

    def _send(self, job: Job) -> None:
        notice, message, told = _PAYLOAD.validate_json(job.payload)
        with telemetry.exported(), telemetry.span("notify", notice.incident, event=message.event):
            thread = send(self.project.settings.notifications, notice.destination, message, notice.thread)
        with self.ledger.write() as tx:
            if message.event in ("resolved", "healthy"):
                tx.notices.remove(notice)
            else:
                tx.notices.put(replace(notice, at=tx.now, told=told, thread=thread if notice.incident else None))
            if message.incident:
                tx.log("notified", notice.incident, of=message.event, to=notice.destination)

    def tell_outage(self, error: SentinelError, told: dict[str, datetime]) -> None:
        """Say that the ledger is down. Without it, the caller keeps when each destination was told, in `told`."""
        lines = {"Ledger": str(error), "Meanwhile": "Nothing is scanned, and gates can't tell."}
        options = self.project.settings.notifications
        for place in destinations(options, ()):
            if place not in told or _has_passed(options.remind_every, self.ledger.clock() - told[place]):
                with suppress(SentinelError):
                    send(options, place, _unhealthy(self.project.settings, lines), None)
                    told[place] = self.ledger.clock()


def _has_passed(interval: timedelta, waited: timedelta) -> bool:
    """An interval of zero means never."""
    return timedelta(0) < interval <= waited


def _unhealthy(settings: Settings, lines: dict[str, str]) -> Message:
    links = {"Sentinel": settings.serve.url} if settings.serve.url else {}
    return Message("unhealthy", f"Sentinel is not working as it should ({settings.environment})", lines, links)


def _due_of_itself(tx: Transaction, settings: Settings, found: list[HealthProblem]) -> Iterator[_Due]:
    options, names = settings.notifications, [f"{problem.kind}:{problem.subject}" for problem in found]
    for place in destinations(options, ()):
        notice = tx.notices.get(incident=_ITSELF, destination=place) or Notice(_ITSELF, place, tx.now)
        waited = tx.now - notice.at
        if not found and notice.told is None:
            tx.notices.remove(notice)
        elif not found:
            lines = {"Now": "Every copy was checked in time, and no queue or sensor is stuck."}
            yield notice, Message("healthy", f"Sentinel is working again ({settings.environment})", lines), {}
        elif (
            notice.told is None
            # When the daemon dies, copies fall due one after another. That is not a message each.
            or ({*names} - {*notice.told["troubles"]} and waited >= settings.overdue_after)
            or _has_passed(options.remind_every, waited)
        ):
            lines = {}
            for kind, group in groupby(found, lambda problem: problem.kind):
                said = [problem.summary for problem in group]
                lines[kind.capitalize()] = " ".join(said[:5]) + (f" And {len(said) - 5:,} more." if said[5:] else "")
            yield notice, _unhealthy(settings, lines), {"troubles": names}


def _due(tx: Transaction, settings: Settings, found: list[HealthProblem]) -> Iterator[_Due]:
    incidents = {incident.id: incident for incident in tx.incidents.all(state="open")}
    notices = {(notice.incident, notice.destination): notice for notice in tx.notices.all()}
    options = settings.notifications
    for incident in incidents.values():
        if incident.findings and (incident.diagnosis or tx.now - incident.opened_at > _WAIT_FOR_DIAGNOSIS):
            # No hold protects an exposed view or dashboard, so its owners have to know.
            exposed = [owner for reach in incident.reach if reach["exposed"] for owner in reach["owners"]]
            for place in destinations(options, incident.diagnosis.owners if incident.diagnosis else (), exposed):
                if (incident.id, place) not in notices:
                    # Stored now, so that its end is told even if its start could not be.
                    notices[incident.id, place] = Notice(incident.id, place, tx.now)
                    tx.notices.put(notices[incident.id, place])
    for place in destinations(options, ()) if options.all_clear_every else ():
        notices.setdefault(("", place), Notice("", place, tx.now))
    for notice in notices.values():
        if notice.incident == _ITSELF:
            continue
        if notice.incident and (subject := tx.incidents.get(id=notice.incident)):
            if event := _event(tx, subject, notice, options.remind_every):
                yield notice, _message(subject, event, settings), _extent(subject)
        elif (
            options.all_clear_every
            and not (incidents or any(problem.subject != "messages" for problem in found))
            and (notice.told is None or tx.now - notice.at >= options.all_clear_every)
        ):
            yield notice, _digest(tx, settings), {}


def _extent(incident: Incident) -> dict[str, Any]:
    counted = [finding.evidence for finding in incident.findings if finding.kind in ("rows", "stale")]
    rows = sum(evidence.get(count, 0) for evidence in counted for count in ("missing", "extra", "changed"))
    return {"revision": incident.revision, "reached": reached(incident), "rows": rows}


def _event(tx: Transaction, incident: Incident, notice: Notice, remind_every: timedelta) -> MessageKind | None:
    if incident.state == "resolved":
        return "resolved"
    if notice.told is None:
        return "opened"
    now, then = _extent(incident), notice.told
    has_doubled = now["rows"] >= 2 * then["rows"] > 0
    if now["revision"] > then["revision"] or {*now["reached"]} - {*then["reached"]} or has_doubled:
        if not incident.needs_diagnosis:
            return "worsened"
        found = (e.at for e in tx.events.all(incident=incident.id) if e.type == "found" and e.at > notice.at)
        return "worsened" if tx.now - min(found, default=notice.at) > _WAIT_FOR_DIAGNOSIS else None
    return "reminder" if _has_passed(remind_every, tx.now - notice.at) else None


def _message(incident: Incident, event: MessageKind, settings: Settings) -> Message:
    lines, diagnosis, options = five_lines(incident), incident.diagnosis, settings.notifications
    word = "Still open" if event == "reminder" else event.capitalize()
    if incident.joined:
        word, lines = "Joined", {"Next": f"It has the same root as {incident.joined}, which keeps its holds."}
    elif event == "resolved":
        lines = {"Was": lines["What"], "No longer reaches": ", ".join(reached(incident)) or "No known asset."}
    elif settings.mode == "observe":
        lines["Reach"] += " Nothing is stopped, under `mode: observe`."
    links = {"Sentinel": link} if (link := settings.serve.link(incident.id)) else {}
    if options.dagster_url:
        links["Dagster"] = f"{options.dagster_url}/assets/{quote(incident.asset)}?view=checks"
    if options.datahub_url:
        links["DataHub"] = f"{options.datahub_url}/search?query={quote(incident.asset, safe='')}"
    facts = {
        "id": incident.id,
        "asset": incident.asset,
        "state": incident.state,
        "environment": settings.environment,
        "reaches": reached(incident),
        "diagnosis": diagnosis and asdict(diagnosis),
    }
    return Message(event, f"{word}: {incident.id} on {incident.asset} ({settings.environment})", lines, links, facts)


def _digest(tx: Transaction, settings: Settings) -> Message:
    scans = [scan for scan in tx.scans.all() if scan.check in settings.copies and not scan.error]
    unchecked = sorted(settings.copies.keys() - {scan.check for scan in scans})
    lines = {"Checked": f"{len(scans)} of {len(settings.copies)} copies. No incident is open."}
    if scans:
        lines["Oldest scan"] = f"{min(scan.started_at for scan in scans):%Y-%m-%d %H:%M} UTC"
    if warned := sorted({finding.asset for finding in tx.findings.all()}):
        lines["Warnings"] = ", ".join(warned)
    if unchecked:
        lines["Could not be checked"] = ", ".join(unchecked)
    return Message("digest", f"{'Not all checked' if unchecked else 'All clear'} ({settings.environment})", lines)
