"""Writes the ledger's present state of incidents, assets and checks to the catalog."""

from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache

from sentinel_dagster.catalog import Catalog
from sentinel_dagster.catalog.entities import Entity
from sentinel_dagster.catalog.names import Names
from sentinel_dagster.catalog.writing import Flag, Outcome, Status, lessons_urn
from sentinel_dagster.checks.source import KINDS
from sentinel_dagster.config.sources import SOURCE_CHECK
from sentinel_dagster.containment.rules import carriers
from sentinel_dagster.integrations.datahub.lineage import CatalogLineage, names_of
from sentinel_dagster.ledger import Transaction
from sentinel_dagster.ledger.records import FlaggedEntities
from sentinel_dagster.ledger.worker import Drained, Retries, Worker
from sentinel_dagster.ledger.writer import WritableLedger
from sentinel_dagster.memory.service import Lessons
from sentinel_dagster.model import Decision, Verdict
from sentinel_dagster.project import Project
from sentinel_dagster.reports.views import report_of

_RETRIES = Retries(timedelta(seconds=15), timedelta(minutes=15), service=lambda _job: "catalog")
_CHECKS = {"schema": "schema", "rows": "rows", "freshness": "stale"}


@dataclass(frozen=True)
class CatalogSync:
    project: Project
    ledger: WritableLedger
    catalog: Catalog
    lineage: CatalogLineage
    lessons: Lessons

    def write_back(self, *, at_once: bool = True) -> Drained:
        """Write all that the catalog has not heard yet. A failure is returned, and stays in the queue."""
        self.lineage.extend()
        unlearned = self.lessons.learn(at_once=at_once).error
        writers = {
            "incident": self._write_incident,
            "check": self._write_checks,
            "asset": self._write_asset,
            "lessons": self._write_lessons,
        }

        @cache
        def names() -> Names:
            self.catalog.writer.defined.clear()
            return names_of(self.project)

        worker = Worker(self.ledger, "catalog", lambda job: writers[job.target](names(), job.subject), _RETRIES)
        drained = worker.drain(at_once=at_once)
        return replace(drained, error=drained.error or unlearned)

    def _write_incident(self, names: Names, incident_id: str) -> None:
        with self.ledger.read() as tx:
            incident, events = tx.incidents.get(id=incident_id), tx.events.all(incident=incident_id)
        if not incident or not incident.findings:
            return
        report = replace(report_of(incident, events), link=self.project.settings.serve.link(incident.id))
        family = self.catalog.family(names, incident.asset)
        # Raised even where DataHub lacks the table, under the name it will have. The incident's notes say so.
        if urns := [entity.urn for entity in family] or names.of_asset(incident.asset):
            owners = list(dict.fromkeys(owner for entity in family for owner in entity.owners))
            self.catalog.writer.incident(report, urns[0], owners or self.catalog.owners(names, incident.asset))
            if report.resolved_at:
                title = f"Post-mortem: {report.title}"
                self.catalog.writer.document(incident.id, title, report.post_mortem(), urns[:1], report.resolved_at)
        with self.ledger.write() as tx:
            if (last := tx.events.last(incident=incident_id)) and last.type != "written_back":
                tx.log("written_back", incident_id, catalog=self.catalog.name)

    def _write_lessons(self, names: Names, asset: str) -> None:
        self.lessons.publish(asset, [entity.urn for entity in self.catalog.family(names, asset)][:1])

    def _write_asset(self, names: Names, asset: str) -> None:
        with self.ledger.read() as tx:
            flag, flagged = _flag(tx, asset), tx.flagged_entities.get(asset=asset)
        earlier = flagged.urns if flagged else []
        family = self.catalog.family(names, asset) if flag else []
        urns = list(dict.fromkeys([*earlier, *(entity.urn for entity in family)]))
        if urns != earlier:
            # Noted before the write, so that a release finds it whatever becomes of this process or of the graph.
            with self.ledger.write() as tx:
                tx.flagged_entities.put(FlaggedEntities(asset, urns))
        for entity in family:
            self.catalog.writer.flag(entity, flag)
        for urn in sorted(set(earlier) - {entity.urn for entity in family}):
            self.catalog.writer.flag(Entity(urn, {}), None)
        if family and not any(entity.owners for entity in family):
            self.catalog.writer.own(family[0].urn, self.catalog.owners(names, asset))

    def _write_checks(self, names: Names, copy: str) -> None:
        with self.ledger.read() as tx:
            scan, found = tx.scans.get(check=copy), {f.kind: f for f in tx.findings.all(origin=copy)}
        if not (scan and (family := self.catalog.family(names, scan.asset))):
            return
        written = []
        for check, kind in (KINDS if copy.startswith(SOURCE_CHECK) else _CHECKS).items():
            finding = found.get(kind)
            outcome: Outcome = "FAILURE" if finding and finding.incident else "SUCCESS"
            summary = finding.summary if finding else f"The verdict is {scan.verdict}."
            if scan.verdict is Verdict.ERROR:
                outcome, summary = "ERROR", "The tables could not be compared."
            written.append(self.catalog.writer.assertion(copy, check, family[0].urn, scan.started_at, outcome, summary))
        self.catalog.writer.confirm_results(filter(None, written))

    def retract(self) -> None:
        """Remove all that this ledger had written, history included. For `sentinel demo reset`."""
        with self.ledger.read() as tx:
            incidents, scans, flagged = tx.incidents.all(), tx.scans.all(), tx.flagged_entities.all()
        writer, names = self.catalog.writer, names_of(self.project)
        for urn in {urn for each in flagged for urn in each.urns}:
            writer.flag(Entity(urn, {}), None)
            writer.disown(urn)
        for incident in incidents:
            writer.withdraw(incident.id)
            writer.delete(lessons_urn(incident.asset), "documentInfo")
        for scan in scans:
            for entity in self.catalog.family(names, scan.asset)[:1]:
                for check in KINDS if scan.check.startswith(SOURCE_CHECK) else _CHECKS:
                    writer.delete(writer.assertion_urn(scan.check, check, entity.urn), "assertionInfo")


def _flag(tx: Transaction, asset: str) -> Flag | None:
    findings, holds = tx.findings.all(asset=asset), tx.holds.all(asset=asset)
    carried = [each for name, each in carriers(tx.incidents.all(state="open")).items() if name == asset]
    if not (findings or holds or carried):
        return None
    columns = [column for finding in findings for fault in finding.faults for column in fault.columns]
    columns += [column for carrier in carried for column in carrier.columns if column != "*"]
    sure = [hold for hold in holds if hold.decision is Decision.HOLD]
    for hold in sure:
        if incident := tx.incidents.get(id=hold.incident):
            columns += [column for reach in incident.reach if reach["name"] == asset for column in reach["columns"]]
    statuses: dict[Status, object] = {
        "failing": any(finding.incident for finding in findings),
        "exposed": any(hold.exposed for hold in sure),
        "affected": sure or carried,
        "review": holds,
        "warning": True,
    }
    return Flag(
        next(status for status, applies in statuses.items() if applies),
        " ".join(
            [
                *(finding.summary for finding in findings),
                *(f"{h.incident}: {h.reason}" for h in holds),
                *map(str, carried),
            ]
        ),
        tuple(dict.fromkeys(columns)),
        tuple(
            sorted(
                {hold.incident for hold in holds}
                | {each.incident for each in carried}
                | {f.incident for f in findings if f.incident}
            )
        ),
    )


def queue_all(tx: Transaction) -> None:
    """Queue all that stands, which puts back what an ingestion has wiped. Where nothing was, nothing is written."""
    wanted = {
        (asset, "asset") for asset in (*tx.findings.keys(), *tx.holds.keys(), *carriers(tx.incidents.all(state="open")))
    }
    wanted |= {(incident, "incident") for (incident,) in tx.incidents.rows("id", state="open")}
    for subject, target in wanted - set(tx.jobs.rows("subject", "target", queue="catalog")):
        tx.enqueue("catalog", subject, target)
