"""Keeps scans and loads of the same table apart: a scan sees no half-loaded table, and locks no loader out."""

import json
import os
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta

from sentinel_dagster.config import TableName
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger.writer import WritableLedger
from sentinel_dagster.model import Progress, quietly
from sentinel_dagster.project import Project

_OWN = "SENTINEL_LOADING"
"""What the step that this process belongs to is loading. A gate inside that step must not wait for it."""
_LONGEST_LOAD = timedelta(hours=1)
_LONGEST_SCAN = timedelta(minutes=5)
_PROBE = timedelta(seconds=0.2)
"""Others who only ask whether a lock is free hold it for less than this."""


class Loads:
    """Loads share the lock `loading X`, and readers `reading X`. Each takes its own first, and then waits until
    nobody has the other. Where both wait, the reader gives way."""

    def __init__(self, project: Project, ledger: WritableLedger) -> None:
        self._project, self._settings, self._ledger = project, project.settings, ledger
        self._loaded = {self._subject(copy.target) for copy in self._settings.copies.values()}

    @contextmanager
    def loading(self, tables: Collection[TableName]) -> Iterator[None]:
        """Around a step that writes these tables. It runs even if the ledger is down, or a scan does not end."""
        subjects = self._subjects(tables)
        with ExitStack() as stack:
            with suppress(SentinelError):
                for subject in subjects:
                    stack.enter_context(self._ledger.lock(f"loading {subject}", _LONGEST_SCAN, shared=True))
                for subject in subjects:
                    self._becomes_free(f"reading {subject}", _LONGEST_SCAN)
            if subjects:
                os.environ[_OWN] = json.dumps(subjects)
                stack.callback(os.environ.pop, _OWN, None)
            yield

    @contextmanager
    def reading(
        self, tables: Iterable[TableName], progress: Progress = quietly, *, wait: bool = True
    ) -> Iterator[None]:
        own = json.loads(os.environ.get(_OWN, "[]")) if wait else []
        subjects = [subject for subject in self._subjects(tables) if subject not in own]
        while True:
            with ExitStack() as locks:
                for subject in subjects:
                    locks.enter_context(self._ledger.lock(f"reading {subject}", _LONGEST_SCAN, shared=True))
                busy = next((subject for subject in subjects if not self._is_free(f"loading {subject}")), None)
                if busy is None:
                    yield
                    return
            if wait:
                progress(f"Waiting for the load of {busy} to end")
            if not (wait and self._becomes_free(f"loading {busy}", _LONGEST_LOAD)):
                raise SentinelError(f"{busy} is still being loaded. It is scanned when that ends.", transient=True)

    def being_loaded(self, copies: Iterable[str]) -> set[str]:
        """Those of the copies whose table, or whose source, is."""
        checked = self._project.with_declared().checked
        chosen = {name: checked[name] for name in copies if name in checked}
        subjects = {name: self._subjects(entry.ends) for name, entry in chosen.items()}
        busy = {each for each in set[str]().union(*subjects.values()) if not self._is_free(f"loading {each}")}
        return {name for name in chosen if busy.intersection(subjects[name])}

    def _is_free(self, lock: str) -> bool:
        with self._ledger.lock(lock, _PROBE) as is_free:
            return is_free

    def _becomes_free(self, lock: str, within: timedelta) -> bool:
        """By asking again and again. Waiting in the lock's queue would keep others from sharing it."""
        deadline = time.monotonic() + within.total_seconds()
        while not (is_free := self._is_free(lock)) and time.monotonic() < deadline:
            time.sleep(_PROBE.total_seconds())
        return is_free

    def _subjects(self, tables: Iterable[TableName]) -> list[str]:
        """Of those that are copies. A file is locked whole, so it stands for all its tables."""
        patterns = [entry.target for entry in self._settings.wildcards.values()]
        loaded = self._loaded | {self._subject(pattern) for pattern in patterns}
        own = (t for t in tables if self._subject(t) in loaded or any(t.is_beside(pattern) for pattern in patterns))
        return sorted(set(map(self._subject, own)))

    def _subject(self, table: TableName) -> str:
        return str(self._settings.connections[table.connection].file or table)
