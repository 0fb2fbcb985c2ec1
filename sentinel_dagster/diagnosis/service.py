"""Has each incident diagnosed once, whichever process gets to it first."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING

from sentinel_dagster import telemetry
from sentinel_dagster.diagnosis import Accounts, Case, PastIncident, Runs, Usage
from sentinel_dagster.diagnosis import diagnose as explain
from sentinel_dagster.ledger import Incident, Spending
from sentinel_dagster.loop.incidents import find_incident
from sentinel_dagster.memory import service as remembering
from sentinel_dagster.model import Diagnosis, Evidence, Progress, quietly
from sentinel_dagster.query import protection

if TYPE_CHECKING:
    from sentinel_dagster.loop.steps import Loop

_FOR_EVIDENCE = timedelta(minutes=3)
_MOST_EARLIER = 5


def diagnose(
    loop: "Loop", incident_id: str, progress: Progress = quietly, *, runs: Runs | None = None, again: bool = False
) -> Diagnosis | None:
    """Diagnose, unless that is done or another process is at it. Returns the diagnosis on record."""
    with loop.ledger.write() as tx:
        incident = find_incident(tx, incident_id)
        is_wanted = incident.needs_diagnosis or (again and incident.state == "open")
        if not is_wanted or (incident.diagnosing_until or tx.now) > tx.now:
            return incident.diagnosis
        tx.incidents.put(replace(incident, diagnosing_until=tx.now + loop.settings.claude.timeout + _FOR_EVIDENCE))
        if again:
            tx.spending.clear(account=incident.id)
    diagnosis, evidence = None, list[Evidence]()
    try:
        with telemetry.exported(), telemetry.span("diagnose", incident.id, asset=incident.asset) as span:
            case = _case(loop, incident, runs or loop.runs)
            diagnosis, evidence = explain(case, accounts(loop, incident.id), progress)
            span.set_attributes({"sentinel.by": diagnosis.by, "sentinel.cause": diagnosis.cause})
    finally:
        with loop.ledger.write() as tx:
            current = replace(find_incident(tx, incident.id), diagnosing_until=None)
            if diagnosis:
                current = replace(current, diagnosis=diagnosis, diagnosed_revision=incident.revision)
                tx.evidence.clear(incident=incident.id)
                for entry in evidence:
                    tx.evidence.put(entry)
                tx.log("diagnosed", incident.id, by=diagnosis.by, cause=diagnosis.cause, summary=diagnosis.summary)
                tx.queue("incident", incident.id)
            tx.incidents.put(current)
    return diagnosis


def _case(loop: "Loop", incident: Incident, runs: Runs | None) -> Case:
    queries = protection.queries(loop)
    with loop.ledger.read() as tx:
        earlier = sorted(tx.incidents.all(asset=incident.asset, state="resolved"), key=lambda each: each.opened_at)
        return Case(
            incident.id,
            incident.asset,
            incident.opened_at,
            incident.wrong_since,
            incident.findings,
            incident.reach,
            tuple(finding for finding in tx.findings.all() if finding.incident != incident.id),
            {scan.copy: scan for scan in tx.scans.all()},
            {build.asset: build.at for build in tx.builds.all()},
            tuple(PastIncident(e.id, e.opened_at, e.resolved_at, e.diagnosis) for e in earlier[-_MOST_EARLIER:]),
            queries,
            runs,
            lambda: remembering.recall(loop, incident),
        )


def accounts(loop: "Loop", incident_id: str | None) -> Accounts:
    """A question has no incident, so its own total is not kept."""
    own = Spending(incident_id or "")

    def add(use: Usage) -> Sequence[Usage]:
        nonlocal own
        with loop.ledger.write() as tx:
            day = tx.spending.get(account=f"{tx.now:%Y-%m-%d}") or Spending(f"{tx.now:%Y-%m-%d}")
            own, day = (
                Spending(s.account, s.turns + int(use.turns), s.tokens + int(use.tokens), s.seconds + use.seconds)
                for s in (tx.spending.get(account=own.account) or own, day)
            )
            for spending in (own, day) if incident_id else (day,):
                tx.spending.put(spending)
        return [Usage(spending.turns, spending.tokens, spending.seconds) for spending in (own, day)]

    return add
