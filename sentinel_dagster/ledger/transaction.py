"""The ledger's records for one environment, within one transaction."""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from pydantic import ValidationError

from sentinel_dagster.ledger import chain, records
from sentinel_dagster.ledger.repository import Execute, Repository
from sentinel_dagster.model import Evidence, Finding
from sentinel_dagster.signing import Signer


class Transaction:
    def __init__(self, execute: Execute, environment: str, now: datetime, signer: Callable[[], Signer]) -> None:
        self.now = now
        self._environment, self._signer = environment, signer
        self._last_event: records.Event | None = None
        self.actions = Repository(execute, environment, "actions", records.Action)
        self.builds = Repository(execute, environment, "builds", records.Build)
        self.events = Repository(execute, environment, "events", records.Event)
        self.evidence = Repository(execute, environment, "evidence", Evidence)
        self.findings = Repository(execute, environment, "findings", Finding)
        self.graphs = Repository(execute, environment, "graphs", records.StoredGraph)
        self.holds = Repository(execute, environment, "holds", records.Hold)
        self.inbox = Repository(execute, environment, "inbox", records.Received)
        self.incidents = Repository(execute, environment, "incidents", records.Incident)
        self.lessons = Repository(execute, environment, "lessons", records.Lesson)
        self.memos = Repository(execute, environment, "memos", records.Memo)
        self.notices = Repository(execute, environment, "notices", records.Notice)
        self.outbox = Repository(execute, environment, "outbox", records.Delivery)
        self.overrides = Repository(execute, environment, "overrides", records.Override)
        self.rebuilds = Repository(execute, environment, "rebuilds", records.Rebuild)
        self.scans = Repository(execute, environment, "scans", records.Scan)
        self.spending = Repository(execute, environment, "spending", records.Spending)

    def log(self, event_type: str, incident: str | None, **details: Any) -> None:
        """Append to the event log. Each event's hash covers the one before it."""
        previous = self._last_event or self.events.last()
        number = 1 + (self._last_event.number if self._last_event else self._signed_end(previous))
        event = records.Event(number, incident or "", self.now, event_type, json.loads(json.dumps(details)), "")
        linked, signer = chain.link(previous.hash if previous else "", self._environment, event), self._signer()
        signature = signer.sign(chain.EVENT, linked.encode())
        self._last_event = replace(event, hash=linked, signer=signer.public, signature=signature)
        self.events.put(self._last_event)

    def _signed_end(self, last: records.Event | None) -> int:
        """Past the last event where some may have been removed, so that a gap stays for `verify` to find."""
        number = last.number if last else 0
        if end := chain.end_of(self.memos.get(kind="log", subject="head")):
            is_last = last is None or (end["number"], end["signer"]) == (number, last.signer)
            return max(int(end["number"]), number + (not is_last))
        return number + bool(last)

    def seal(self) -> None:
        """Sign the end of the log, before the transaction commits."""
        if last := self._last_event:
            signature = self._signer().sign(chain.HEAD, f"{last.number}:{last.hash}".encode())
            end = {"number": last.number, "hash": last.hash, "signer": last.signer, "signature": signature}
            self.memos.put(records.Memo("log", "head", self.now, end))

    def log_faults(self, keys: Collection[str]) -> list[str]:
        """Each way in which the event log is not as those keys wrote it."""

        def readable(record: str) -> records.Event | None:
            with suppress(ValidationError):
                return self.events.parse(record)
            return None

        head = self.memos.get(kind="log", subject="head")
        stored = self.events.rows("record", "number", "incident")
        rows = ((number, incident, readable(record)) for record, number, incident in stored)
        return list(chain.faults(rows, head, self._environment, keys))

    def queue(self, kind: records.Subject, subject: str) -> None:
        """Note that the catalog must be told. It gets the state at the time of delivery, so one entry will do."""
        waiting = self.outbox.get(kind=kind, subject=subject)
        since, error = (waiting.queued_at, waiting.error) if waiting else (self.now, None)
        self.outbox.put(records.Delivery(kind, subject, since, self.now, error=error))

    def forget_everything(self) -> None:
        self._last_event = None
        for repository in vars(self).values():
            if isinstance(repository, Repository):
                repository.clear()
