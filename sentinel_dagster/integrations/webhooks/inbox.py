"""Quality events from other tools: stored, then turned into findings once each."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import timedelta

from sentinel_dagster.containment import Recorder
from sentinel_dagster.containment.failures import failed_check
from sentinel_dagster.containment.graphs import asset_of
from sentinel_dagster.containment.recording import Recording
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.webhooks.quality import QualityEvent, Result
from sentinel_dagster.ledger import Job, Transaction
from sentinel_dagster.ledger.records import LastReport, Received
from sentinel_dagster.ledger.worker import Drained, Retries, Worker
from sentinel_dagster.ledger.writer import WritableLedger
from sentinel_dagster.lineage import Graph
from sentinel_dagster.lineage.questions import known_columns
from sentinel_dagster.model import Severity
from sentinel_dagster.project import Project
from sentinel_dagster.signing import digest

_RETRIES = Retries(timedelta(seconds=10), timedelta(minutes=10), most_attempts=6)


@dataclass(frozen=True)
class Inbox:
    project: Project
    ledger: WritableLedger
    recorder: Recorder

    def receive(self, event: QualityEvent, key: str) -> tuple[Received, bool]:
        """The stored event, and whether it is new. One with this id that says something else is refused."""
        name, content = digest(event.source, event.id)[:24], event.model_dump(mode="json")
        with self.ledger.write() as tx:
            if earlier := tx.inbox.get(id=name):
                if earlier.event != content:
                    raise SentinelError("Another event from this source has that id. Give each event its own.")
                return earlier, False
            tx.inbox.put(received := Received(name, content, key, tx.now))
            tx.enqueue("event", name)
            return received, True

    def process(self) -> Drained:
        return Worker(self.ledger, "event", lambda job: self._take(job.subject), _RETRIES, _note_failure).drain()

    def file_new(self, event_ids: Iterable[str]) -> None:
        """For a gate, which can't leave a failure that was reported to a worker that may not be running."""
        for event_id in event_ids:
            with self.recorder.recording() as recording:
                self._file(recording, event_id)

    def _take(self, event_id: str) -> None:
        with self.recorder.recording() as recording:
            problems = self._file(recording, event_id)
        if problems:
            raise SentinelError(problems[0])

    def retry(self, event_id: str) -> None:
        with self.ledger.write() as tx:
            if not (entry := tx.inbox.get(id=event_id, state="parked")):
                raise SentinelError(f'No parked event has the id "{event_id}".')
            tx.inbox.put(replace(entry, state="waiting"))
            tx.enqueue("event", entry.id)

    def _file(self, recording: Recording, event_id: str) -> list[str]:
        """Returns why some of its failures could not be filed."""
        tx = recording.tx
        if not (entry := tx.inbox.get(id=event_id, state="waiting")):
            return []
        event = QualityEvent.model_validate(entry.event)
        graph, at, problems = recording.graph, min(event.at, entry.at), []
        names = {node.unique_id: node.name for node in graph.nodes.values() if node.unique_id}
        checks: dict[tuple[str, str], list[Result]] = defaultdict(list)
        for result in event.results:
            try:
                checks[names.get(result.asset) or self._asset(tx, graph, result.asset), result.check].append(result)
            except SentinelError as error:
                if result.status != "pass":
                    problems.append(str(error))
        for (asset, check), results in checks.items():
            origin, result = f"event:{event.source}:{check}", _worst(results)
            last = tx.quality_reports.get(subject=f"{asset} {origin}")
            if last and (last.at > at or last.event == entry.id):
                continue
            tx.quality_reports.put(LastReport(f"{asset} {origin}", at, entry.id))
            if result.status == "pass":
                recording.report(asset, origin, [])
            else:
                # A column that the asset lacks would reach nothing, and let everything through.
                known = {column.lower() for column in known_columns(graph, asset)} if asset in graph.nodes else set()
                columns = result.columns if known.issuperset(map(str.lower, result.columns)) else ()
                severity = Severity.ERROR if result.status == "fail" else Severity.WARN
                finding = failed_check(asset, f"{result.check} of {event.source}", severity, columns)
                recording.report_failure(replace(finding, origin=origin))
        if not problems:
            tx.inbox.put(replace(entry, state="done", error=None))
            tx.jobs.clear(queue="event", subject=event_id)
        return problems

    def _asset(self, tx: Transaction, graph: Graph, name: str) -> str:
        copies = self.project.with_declared(tx).copies
        if name in copies and name not in graph.nodes:
            return asset_of(graph, name, copies[name])
        return graph.resolve(name)


def _worst(results: list[Result]) -> Result:
    """Of one check that is reported several times, as for each of its columns."""
    worst = max(results, key=lambda result: ("pass", "warn", "fail").index(result.status))
    lists = [result.columns for result in results if result.status == worst.status]
    return worst.model_copy(update={"columns": sorted({c for each in lists for c in each}) if all(lists) else []})


def _note_failure(tx: Transaction, job: Job, is_final: bool) -> None:
    for entry in tx.inbox.all(id=job.subject):
        tx.inbox.put(replace(entry, state="parked" if is_final else "waiting", error=job.error))
    if is_final:
        tx.log("parked", None, event=job.subject, reason=job.error)
