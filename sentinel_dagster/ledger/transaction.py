"""The ledger's tables for one environment, within one transaction."""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, TypeVar

from pydantic import ValidationError

from sentinel_dagster import model
from sentinel_dagster.errors import SentinelError, suggest
from sentinel_dagster.ledger import chain, records
from sentinel_dagster.ledger.repository import Access, Execute, LedgerTable, Repository
from sentinel_dagster.signing import Signer

T = TypeVar("T")
SEQUENCE = "sequence"


class Transaction:
    builds = LedgerTable(model.Build, "asset partition", recorded=True)
    check_runs = LedgerTable(model.CheckRun, "check sequence", recorded=True)
    findings = LedgerTable(model.Finding, "asset origin kind", "incident origin", recorded=True)
    graphs = LedgerTable(model.StoredGraph, "digest", "state location", recorded=True)
    holds = LedgerTable(model.Hold, "asset incident", "incident", recorded=True)
    overrides = LedgerTable(model.Override, "asset incident", "incident", recorded=True)
    rebuilds = LedgerTable(model.PendingRebuild, "asset partition", recorded=True)
    scans = LedgerTable(model.Scan, "check", "shape", recorded=True)

    actions = LedgerTable(records.Action, "id", "incident state asked")
    announced_holds = LedgerTable(records.AnnouncedHold, "asset")
    blobs = LedgerTable(records.Blob, "name")
    catalog_reports = LedgerTable(records.LastReport, "subject")
    counters = LedgerTable(records.Counter, "name")
    declared_copies = LedgerTable(records.DeclaredCopy, "name")
    events = LedgerTable(records.Event, "number", "incident")
    evidence = LedgerTable(model.Evidence, "incident number")
    flagged_entities = LedgerTable(records.FlaggedEntities, "asset")
    heartbeats = LedgerTable(records.Heartbeat, "sensor")
    inbox = LedgerTable(records.Received, "id", "state received")
    incidents = LedgerTable(model.Incident, "id", "state asset opened open_asset")
    jobs = LedgerTable(records.Job, "queue subject target")
    lessons = LedgerTable(records.Lesson, "id", "asset")
    lineage_reads = LedgerTable(records.LineageRead, "asset")
    log_head = LedgerTable(records.LogHead, "name")
    notices = LedgerTable(records.Notice, "incident destination")
    phantom_comparisons = LedgerTable(records.PhantomComparison, "tables")
    quality_reports = LedgerTable(records.LastReport, "subject")
    spending = LedgerTable(records.Spending, "account")
    task_runs = LedgerTable(records.TaskRun, "task")

    def __init__(
        self, execute: Execute, environment: str, access: Access, now: datetime, signer: Callable[[], Signer]
    ) -> None:
        self.execute, self.environment, self.access, self.now = execute, environment, access, now
        self._signer = signer
        self._last_event: records.Event | None = None

    def repositories(self) -> dict[str, Repository[Any]]:
        return {name: getattr(self, name) for name, each in vars(Transaction).items() if isinstance(each, LedgerTable)}

    def sequence(self, name: str = SEQUENCE) -> int:
        """The last number that was issued."""
        counter = self.counters.get(name=name)
        return counter.value if counter else 0

    def next_sequence(self, name: str = SEQUENCE) -> int:
        self.counters.put(counter := records.Counter(name, self.sequence(name) + 1))
        return counter.value

    def incident(self, incident_id: str) -> model.Incident:
        if incident := self.incidents.get(id=incident_id):
            return incident
        raise SentinelError(f'There is no incident "{incident_id}". {suggest(incident_id, self.incidents.keys())}')

    def active_overrides(self, **which: str) -> list[model.Override]:
        """They apply as holds are read, so that a snooze ends by the clock with no process running."""
        return [each for each in self.overrides.all(**which) if each.until is None or each.until > self.now]

    def active_holds(self, **which: str) -> list[model.Hold]:
        lifted = {(override.asset, override.incident) for override in self.active_overrides(**which)}
        return [hold for hold in self.holds.all(**which) if (hold.asset, hold.incident) not in lifted]

    def enqueue(self, queue: records.Queue, subject: str, target: str = "", payload: str = "") -> None:
        """A job acts on the state at the time that it runs, so one for each subject will do."""
        job = records.Job(queue, subject, target, self.now, self.now, payload)
        if waiting := self.jobs.get(queue=queue, subject=subject, target=target):
            job = replace(job, queued_at=waiting.queued_at, error=waiting.error, revision=waiting.revision + 1)
        self.jobs.put(job)

    def log(self, event_type: str, incident: str | None, **details: Any) -> None:
        """Append to the event log. Each event's hash covers the one before it."""
        previous = self._last_event or self.events.last()
        number = 1 + (self._last_event.number if self._last_event else self._signed_end(previous))
        event = records.Event(number, incident or "", self.now, event_type, json.loads(json.dumps(details)), "")
        linked, signer = chain.link(previous.hash if previous else "", self.environment, event), self._signer()
        signature = signer.sign(chain.EVENT, linked.encode())
        self._last_event = replace(event, hash=linked, signer=signer.public, signature=signature)
        self.events.put(self._last_event)

    def _signed_end(self, last: records.Event | None) -> int:
        """Past the last event where some may have been removed, so that a gap stays for `verify` to find."""
        head = self._head()
        if not (head and chain.is_authentic(head)):
            return last.number + 1 if last else 0
        if last is None or (head.number, head.signer) == (last.number, last.signer):
            return head.number
        return max(head.number, last.number + 1)

    def _head(self) -> records.LogHead | None:
        return next((_readable(self.log_head, record) for (record,) in [*self.log_head.rows("record")]), None)

    def seal(self) -> None:
        """Sign the end of the log, before the transaction commits."""
        if last := self._last_event:
            signature = self._signer().sign(chain.HEAD, f"{last.number}:{last.hash}".encode())
            self.log_head.put(records.LogHead(last.number, last.hash, last.signer, signature))

    def log_faults(self, keys: Collection[str]) -> list[str]:
        """Each way in which the event log is not as those keys wrote it."""
        head, stored = self._head(), self.events.rows("record", "number", "incident")
        rows = ((number, incident, _readable(self.events, record)) for record, number, incident in stored)
        return list(chain.faults(rows, head, self.environment, keys))


def _readable(repository: Repository[T], record: str) -> T | None:
    with suppress(ValidationError):
        return repository.parse(record)
    return None
