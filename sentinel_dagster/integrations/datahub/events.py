"""Turns DataHub's change events into findings, once each."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sentinel_dagster.catalog import Catalog
from sentinel_dagster.catalog.entities import column_of, plain_path
from sentinel_dagster.catalog.events import ChangeEvent, parse_event
from sentinel_dagster.catalog.names import Names
from sentinel_dagster.catalog.writing import own_urn
from sentinel_dagster.checks.copy import Copies
from sentinel_dagster.checks.runner import CheckRunner
from sentinel_dagster.containment import Recorder
from sentinel_dagster.containment.recording import Recording
from sentinel_dagster.containment.rules import is_needed
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.datahub.declared import read_declared
from sentinel_dagster.integrations.datahub.lineage import names_of
from sentinel_dagster.integrations.datahub.sync import queue_all
from sentinel_dagster.ledger import Transaction
from sentinel_dagster.ledger.records import LastReport, TaskRun
from sentinel_dagster.ledger.writer import WritableLedger
from sentinel_dagster.model import Change, Fault, Finding, Severity
from sentinel_dagster.project import Project

_SCHEMA = "datahub:schema"
_NOTED_FOR = timedelta(days=1)
_FOLLOW_EVERY = timedelta(minutes=5)
_MOST_PAGES = 20


@dataclass(frozen=True)
class CatalogEvents:
    project: Project
    ledger: WritableLedger
    recorder: Recorder
    catalog: Catalog
    copies: Copies
    checks: CheckRunner

    def take(self, text: str) -> str:
        """Act on one event, and say what came of it."""
        event = parse_event(text)
        if event is None:
            return "It says nothing of the data."
        names = names_of(self.project)
        if event.actor == names.options.actor or event.subject.startswith(own_urn("assertion", "")):
            return "It is Sentinel's own write."
        report = LastReport(f"{event.urn} {event.subject}", datetime.fromtimestamp(event.time / 1000, UTC), event.kind)
        with self.ledger.read() as tx:
            if _is_seen(tx, report):
                return "It, or a later one, was taken before."
        copies = [
            name
            for name, copy in self.project.with_declared().copies.items()
            if event.kind not in ("assertion", "run")
            and event.urn.lower()
            in {urn.lower() for table in (copy.source, copy.target) for urn in names.of_table(table)}
        ]
        # The tables themselves know better than the catalog, and can say when it is put right.
        for name in copies:
            self.checks.run(self.copies.check(name))
        assets = [] if copies else self._assets(names, event)
        if not (copies or assets):
            return "It is about no asset that Sentinel knows."
        with self.recorder.recording() as recording:
            if _is_seen(recording.tx, report):
                return "It, or a later one, was taken before."
            recording.tx.catalog_reports.put(report)
            for asset in assets:
                _file(recording, asset, event)
        return f"Scanned {', '.join(copies)}." if copies else f"Recorded for {', '.join(assets)}."

    def _assets(self, names: Names, event: ChangeEvent) -> list[str]:
        urns = [event.urn]
        if event.kind == "run":
            # Dagster's own runs are seen in Dagster, and one op's failure there says nothing of its other outputs.
            jobs = [job for job in self.catalog.reader.entities(urns).values() if job.platform != "dagster"]
            urns = [below for job in jobs for above, below in job.edges if above == job.urn]
        return list(dict.fromkeys(filter(None, map(names.asset, urns))))

    def follow(self, *, patiently: bool = False) -> list[str]:
        """Take in what has changed in DataHub, and return what failed. `patiently` spaces out all but the events."""
        if not self.project.settings.datahub:
            return []
        problems = []
        if self.project.settings.datahub.poll_events:
            try:
                self.poll()
            except SentinelError as error:
                problems.append(f"DataHub's change events could not be read. {error}")
        if not patiently or self.ledger.is_due("catalog", _FOLLOW_EVERY):
            problems += read_declared(self.project, self.recorder, self.catalog)
            with self.recorder.recording() as recording:
                # Schema findings end without an event too: with time, or when no asset needs the column any more.
                for finding in recording.tx.findings.all(origin=_SCHEMA):
                    _file_schema(recording, finding.asset, dict(finding.evidence["fields"]))
                queue_all(recording.tx)
            self.ledger.note_done("catalog")
        return problems

    def poll(self) -> list[str]:
        """Take the events since the last call. The first call only notes where the stream is."""
        said = []
        for _ in range(_MOST_PAGES):
            with self.ledger.read() as tx:
                last = tx.task_runs.get(task="events")
            events, offset = self.catalog.server().events(last.offset if last else None)
            for text in events:
                try:
                    parse_event(text)
                except SentinelError as error:
                    # It would fail again at each call, and keep all later ones out.
                    with self.ledger.write() as tx:
                        tx.log("unreadable", None, reason=str(error))
                    said.append(f"An event was left out. {error}")
                    continue
                said.append(self.take(text))
            if not offset or (last and last.offset == offset):
                break
            with self.ledger.write() as tx:
                tx.task_runs.put(TaskRun("events", tx.now, offset))
        return said


def _is_seen(tx: Transaction, report: LastReport) -> bool:
    """Events have no id. One change can also come as a removal and an addition of the same moment."""
    last = tx.catalog_reports.get(subject=report.subject)
    return bool(last and (report.at < last.at or (report.at == last.at and last.event in (report.event, "added"))))


def _file(recording: Recording, asset: str, event: ChangeEvent) -> None:
    if event.kind in ("assertion", "run"):
        kind, what = ("failed_check", "assertion") if event.kind == "assertion" else ("failed_run", "job")
        summary, cure = f"DataHub reports that the {what} {event.subject} failed.", "Fix it, and run it again."
        origin, faults = f"datahub:{event.subject}", (Fault(Change.ROWS),)
        finding = Finding(asset, origin, kind, Severity.ERROR, summary, f"{cure} Its success clears this.", faults)
        recording.report(asset, origin, [finding] if event.failed else [])
        return
    earlier = recording.tx.findings.get(asset=asset, origin=_SCHEMA)
    changes = dict(earlier.evidence["fields"]) if earlier else {}
    path = plain_path(event.subject)
    if changes.pop(path, [None])[0] != "dropped" or event.kind != "added":
        changes[path] = [event.kind, recording.tx.now.isoformat()]
    _file_schema(recording, asset, changes)


def _file_schema(recording: Recording, asset: str, changes: dict[str, list[str]]) -> None:
    """A dropped column is an error while an asset needs it. An event doesn't say what a new type is, so that warns."""
    dropped = [path for path, (kind, _) in changes.items() if kind == "dropped"]
    gone = [path for path in dropped if is_needed(recording.graph, asset, column_of(path))]
    since = recording.tx.now - _NOTED_FOR
    changes = {path: c for path, c in changes.items() if path in gone or datetime.fromisoformat(c[1]) > since}
    summary = f"DataHub reports that {'; '.join(f'{path} was {kind}' for path, (kind, _) in changes.items())}."
    severity, cure, faults = Severity.WARN, "It clears after a day.", []
    if gone:
        severity, faults = Severity.ERROR, [Fault(Change.DROPPED, tuple(dict.fromkeys(map(column_of, gone))))]
        cure = "Restore the column and ingest the table again, or take it out of the assets that need it."
    finding = Finding(asset, _SCHEMA, "schema", severity, summary, cure, tuple(faults), {"fields": changes})
    recording.report(asset, _SCHEMA, [finding] if changes else [])
