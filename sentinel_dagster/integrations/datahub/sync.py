"""Tells the catalog the ledger's present state of one incident, asset or check."""

from dataclasses import replace
from typing import TYPE_CHECKING

from sentinel_dagster.catalog.entities import Entity
from sentinel_dagster.catalog.names import Names
from sentinel_dagster.catalog.reports import AssertionResult, Flag, Status
from sentinel_dagster.catalog.writing import lessons_urn
from sentinel_dagster.ledger import Memo, Transaction
from sentinel_dagster.memory import service as remembering
from sentinel_dagster.model import Decision, Verdict
from sentinel_dagster.reports.views import report_of

if TYPE_CHECKING:
    from sentinel_dagster.loop.steps import Loop

FLAGGED = "flagged"
_CHECKS = {"schema": "schema", "rows": "rows", "freshness": "stale"}


def tell_incident(loop: "Loop", names: Names, incident_id: str) -> None:
    with loop.ledger.read() as tx:
        incident, events = tx.incidents.get(id=incident_id), tx.events.all(incident=incident_id)
    if not incident or not incident.findings:
        return
    report = replace(report_of(incident, events), link=loop.settings.serve.link(incident.id))
    family = loop.catalog.family(names, incident.asset)
    # Raised even where DataHub lacks the table, under the name it will have. The incident's notes say so.
    for urn in ([entity.urn for entity in family] or names.of_asset(incident.asset))[:1]:
        owners = [owner for entity in family for owner in entity.owners] or loop.catalog.owners(names, incident.asset)
        loop.catalog.writer.incident(report, urn, list(dict.fromkeys(owners)))
        if report.resolved_at:
            title = f"Post-mortem: {report.title}"
            loop.catalog.writer.document(incident.id, title, report.post_mortem(), [urn], report.resolved_at)


def tell_lessons(loop: "Loop", names: Names, asset: str) -> None:
    remembering.publish(loop, asset, [entity.urn for entity in loop.catalog.family(names, asset)][:1])


def tell_asset(loop: "Loop", names: Names, asset: str) -> None:
    with loop.ledger.read() as tx:
        flag, memo = _flag(tx, asset), tx.memos.get(kind=FLAGGED, subject=asset)
    earlier = memo.facts["urns"] if memo else []
    family = loop.catalog.family(names, asset) if flag else []
    urns = list(dict.fromkeys([*earlier, *(entity.urn for entity in family)]))
    if urns != earlier:
        # Noted before the write, so that a release finds it whatever becomes of this process or of the graph.
        with loop.ledger.write() as tx:
            tx.memos.put(Memo(FLAGGED, asset, tx.now, {"urns": urns}))
    for entity in family:
        loop.catalog.writer.flag(entity, flag)
    for urn in sorted(set(earlier) - {entity.urn for entity in family}):
        loop.catalog.writer.flag(Entity(urn, {}), None)
    if family and not any(entity.owners for entity in family):
        loop.catalog.writer.own(family[0].urn, loop.catalog.owners(names, asset))


def _flag(tx: Transaction, asset: str) -> Flag | None:
    findings, holds = tx.findings.all(asset=asset), tx.holds.all(asset=asset)
    if not findings and not holds:
        return None
    columns = [column for finding in findings for fault in finding.faults for column in fault.columns]
    for hold in holds:
        if hold.decision is Decision.HOLD and (incident := tx.incidents.get(id=hold.incident)):
            columns += [column for reach in incident.reach if reach["name"] == asset for column in reach["columns"]]
    sure = [hold for hold in holds if hold.decision is Decision.HOLD]
    statuses: dict[Status, object] = {
        "failing": any(finding.incident for finding in findings),
        "exposed": any(hold.exposed for hold in sure),
        "affected": sure,
        "review": holds,
        "warning": True,
    }
    return Flag(
        next(status for status, applies in statuses.items() if applies),
        " ".join([*(finding.summary for finding in findings), *(f"{h.incident}: {h.reason}" for h in holds)]),
        tuple(dict.fromkeys(columns)),
        tuple(sorted({hold.incident for hold in holds} | {f.incident for f in findings if f.incident})),
    )


def tell_checks(loop: "Loop", names: Names, copy: str) -> None:
    with loop.ledger.read() as tx:
        scan, found = tx.scans.get(copy=copy), {f.kind: f for f in tx.findings.all(origin=copy)}
    for entity in loop.catalog.family(names, scan.asset)[:1] if scan else ():
        assert scan
        for check, kind in _CHECKS.items():
            finding = found.get(kind)
            summary = finding.summary if finding else f"The verdict is {scan.verdict}."
            result = AssertionResult(
                copy, check, scan.started_at, "FAILURE" if finding and finding.incident else "SUCCESS", summary
            )
            if scan.verdict is Verdict.ERROR:
                result = AssertionResult(copy, check, scan.started_at, "ERROR", "The tables could not be compared.")
            loop.catalog.writer.assertion(result, entity.urn)


def retell(loop: "Loop") -> None:
    """Queue all that stands, which puts back what an ingestion has wiped. Where nothing was, nothing is written."""
    with loop.ledger.write() as tx:
        standing = {("asset", each.asset) for each in tx.findings.all()}
        standing |= {("asset", each.asset) for each in tx.holds.all()}
        standing |= {("incident", incident.id) for incident in tx.incidents.all(state="open")}
        for kind, subject in standing - {(entry.kind, entry.subject) for entry in tx.outbox.all()}:
            tx.queue("asset" if kind == "asset" else "incident", subject)


def retract(loop: "Loop", names: Names) -> None:
    """Remove all that this ledger had written, history included. For `sentinel demo reset`."""
    with loop.ledger.read() as tx:
        incidents, scans, memos = tx.incidents.all(), tx.scans.all(), tx.memos.all(kind=FLAGGED)
    writer = loop.catalog.writer
    for urn in {urn for memo in memos for urn in memo.facts["urns"]}:
        writer.flag(Entity(urn, {}), None)
        writer.disown(urn)
    for incident in incidents:
        writer.withdraw(incident.id)
        writer.delete(lessons_urn(incident.asset), "documentInfo")
    for scan in scans:
        for entity in loop.catalog.family(names, scan.asset)[:1]:
            for check in _CHECKS:
                writer.delete(writer.assertion_urn(scan.copy, check, entity.urn), "assertionInfo")
