"""Asks many tables for their versions, again and again, and waits for none that is slow."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime, timedelta
from threading import Condition, Semaphore, Thread
from typing import NamedTuple

from sentinel_dagster.compare.versions import VersionReader
from sentinel_dagster.config import Settings, TableName
from sentinel_dagster.deadline import side_by_side
from sentinel_dagster.engines import Version
from sentinel_dagster.errors import SentinelError, why
from sentinel_dagster.model import Clock

_AT_ONCE = 8
"""For each connection."""
PATIENCE = 5.0
"""Seconds without any answer, after which a look stops waiting."""
_LONGEST_LOOK = 30.0
"""Dagster gives a sensor's tick a minute."""
AroundFile = Callable[[list[TableName]], AbstractContextManager[object]]


class PolledVersion(NamedTuple):
    asked_at: datetime
    answer: Version | SentinelError


class VersionPoller:
    """A table that is late goes on being read in the background, and a later look has its answer."""

    def __init__(
        self,
        settings: Settings,
        clock: Clock,
        around_file: AroundFile = nullcontext,
        charging: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        """`around_file` is entered while tables of a local file are read, and raises if they may not be."""
        self._around_file, self._charging = around_file, charging
        self._reader = VersionReader(settings.with_connection_option("lock_timeout", timedelta(seconds=1)))
        self._clock = clock
        self._turns = {name: Semaphore(_AT_ONCE) for name in settings.connections}
        self._answered = Condition()
        self._answers: dict[TableName, PolledVersion] = {}
        self._asking: set[TableName] = set()
        self._late: set[TableName] = set()

    def look(self, tables: Collection[TableName]) -> dict[TableName, PolledVersion]:
        """The latest answer of each table that has ever given one."""
        now, wanted, threads = self._clock(), defaultdict(list), {}
        for table in set(tables) - self._asking:
            wanted[table.connection].append(table)
        for connection, own in wanted.items():
            known = self._reader.remembered(connection, own)
            self._answers.update((name, PolledVersion(now, version)) for name, version in known.items())
            if not (names := [name for name in own if name not in known]):
                continue
            with suppress(SentinelError):
                # Loading a driver takes seconds, and is not the table being slow.
                self._reader.connectors[connection]
            self._asking.update(names)
            threads[connection] = Thread(target=self._ask_connection, args=(connection, names, now), daemon=True)
            threads[connection].start()
        end = time.monotonic() + _LONGEST_LOOK
        with self._answered:
            late = self._late
            while not self._asking <= late and self._answered.wait(min(PATIENCE, end - time.monotonic())):
                pass
            # One that has since answered without being waited for gets another chance.
            self._late = set(self._asking)
        for connection in threads.keys() - {name.connection for name in self._late}:
            threads[connection].join(PATIENCE)  # A DuckDB file that is still open would refuse the scan's writer.
        return dict(self._answers)

    def _ask_connection(self, connection: str, names: list[TableName], now: datetime) -> None:
        is_file = self._reader.settings.connections[connection].file
        try:
            with (
                self._around_file(names) if is_file else nullcontext(),
                self._charging(),
                self._reader.translated(),
                self._reader.connectors[connection].connected(),
            ):
                known = self._reader.connectors[connection].versions(names)
                for name, version in known.items():
                    self._note([name], PolledVersion(now, version))
                rest = sorted((name for name in names if name not in known), key=lambda name: name in self._late)
                for name, outcome in side_by_side(self._read, [rest], _AT_ONCE):
                    try:
                        self._note([name], PolledVersion(now, outcome.result()))
                    except SentinelError as error:
                        self._note([name], PolledVersion(now, error))
        except Exception as error:
            # Asked once, and not for each table: refused logins can lock an account.
            failure = error if isinstance(error, SentinelError) else SentinelError(why(error))
            self._note(names, PolledVersion(now, failure))

    def _read(self, name: TableName) -> Version:
        with self._turns[name.connection]:  # an earlier look's thread may still be at work
            return self._reader.read(name, is_poll=True)

    def _note(self, names: Iterable[TableName], answer: PolledVersion) -> None:
        with self._answered:
            for name in names:
                self._answers[name] = answer
                self._asking.discard(name)
            self._answered.notify_all()
