"""Opens a user's DuckDB file, which others want too."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from math import inf
from pathlib import Path
from threading import Condition, get_ident
from typing import Any

import duckdb
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_exponential

from sentinel_dagster.engines.duckdb.config import FileState
from sentinel_dagster.engines.workspace.table import OFFLINE, limit_memory
from sentinel_dagster.errors import SentinelError

# A process that has a file open can only open it again with the same options. These are the usual ones.
_USUAL_OPTIONS: tuple[dict[str, Any], ...] = (OFFLINE, {}, {"custom_user_agent": "dagster"})
Listed = tuple[str, str, str, bool, bool, int]
"""A table's three names, whether it is a view, whether it is computed, and about how many rows it has."""
_turn = Condition()
_open: dict[Path, "OpenFile"] = {}
_LONGEST_BUSY, _PAUSE = 0.3, 0.06
"""In seconds. Once a file has been busy for the first, no table is opened until it has been closed for the second."""
_busy_since: dict[Path, float] = {}
_closed_at: dict[Path, float] = {}


def open_file(
    path: Path, *, read_only: bool, timeout: timedelta, deadline: float = inf
) -> tuple[duckdb.DuckDBPyConnection, bool]:
    """Open a file in UTC and without extension downloads, waiting while another process has it locked.

    Gives the connection, and whether its database is one that other code in this process opened.
    """
    if read_only and not path.is_file():
        raise SentinelError(f"The DuckDB file {path} does not exist. Check the connection's path, or build it first.")
    while_locked = Retrying(
        retry=retry_if_exception(lambda error: _holder(error) is not None),
        stop=stop_after_delay(min(timeout.total_seconds(), deadline - time.monotonic())),
        wait=wait_exponential(0.02, max=0.25, exp_base=1.5),
        reraise=True,
    )
    try:
        database, shared = while_locked(_connect, path, read_only)
    except duckdb.Error as error:
        if not (holder := _holder(error)):
            raise SentinelError(f"The DuckDB file {path} can't be opened: {str(error).splitlines()[0]}") from None
        raise SentinelError(
            f"The DuckDB file {path} is still locked after {timeout.total_seconds():g}s, by {holder}. "
            "Close it there, or raise the connection's lock_timeout.",
            transient=True,
        ) from None
    return in_utc(database), shared


def in_utc(database: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    return database.execute("SET SESSION TimeZone = 'UTC'; SET SESSION enable_progress_bar = false")


def _holder(error: BaseException) -> str | None:
    """Who has the file, if that is what is wrong. A lock has no error class or code of its own."""
    if isinstance(error, duckdb.ConnectionException):
        return "other code in this process, which opened it with other options"
    reason = str(error).partition("\n")[0]
    if any(sign in reason for sign in ("set lock", "already open", "file handle conflict")):
        return reason.partition("is held in ")[2].partition(". ")[0] or "another process"
    return None


def _connect(path: Path, read_only: bool) -> tuple[duckdb.DuckDBPyConnection, bool]:
    try:
        return duckdb.connect(path, read_only=read_only, config=OFFLINE), False
    except duckdb.ConnectionException:
        for mode in (False, True) if read_only else (False,):
            for options in _USUAL_OPTIONS:
                with suppress(duckdb.ConnectionException):
                    return duckdb.connect(path, read_only=mode, config=options), True
        raise


@dataclass
class OpenFile:
    """While any thread has a file open, all that open it get the same database, with one limit on memory."""

    path: Path
    inode: int | None
    readers: list[int] = field(default_factory=list)
    """Their threads."""
    wanted: int = 0
    limit: float = 0
    """In megabytes for each of DuckDB's threads, as `wanted` is."""
    listing: tuple[str, list[Listed]] = ("", [])
    """Its tables, with the stamp that they were listed under."""
    state: FileState | None = None
    """Of a snapshot: the file's, when that was taken."""

    @property
    def is_replaced(self) -> bool:
        """If so, the database still has the old file's rows."""
        return not self.state and _inode(self.path) != self.inode

    @contextmanager
    def memory_for(self, database: duckdb.DuckDBPyConnection, megabytes: int) -> Iterator[None]:
        """The limit only rises, since lowering it would fail another thread's query."""
        with _turn:
            if (wanted := self.wanted + megabytes) > self.limit:
                limit_memory(database, wanted)
                self.limit = wanted
            self.wanted = wanted
        try:
            yield
        finally:
            with _turn:
                self.wanted -= megabytes


@contextmanager
def shared_file(path: Path, timeout: timedelta) -> Iterator[OpenFile]:
    with _turn:
        # A thread that has a file open can't wait for others, which may be waiting for that file.
        if not any(get_ident() in file.readers for file in _open.values()):
            _let_writers_in(path, timeout)
        if not _turn.wait_for(lambda: path not in _open or not _open[path].is_replaced, timeout.total_seconds()):
            raise SentinelError(f"The DuckDB file {path} was replaced while it was read. Scan again.", transient=True)
        if path not in _open and time.monotonic() >= _closed_at.get(path, -inf) + _PAUSE:
            _busy_since[path] = time.monotonic()
        file = _open.setdefault(path, OpenFile(path, _inode(path)))
        file.readers.append(reader := get_ident())
    try:
        yield file
    finally:
        with _turn:
            file.readers.remove(reader)
            if not file.readers:
                del _open[path]
                _closed_at[path] = time.monotonic()
                _turn.notify_all()


def _let_writers_in(path: Path, timeout: timedelta) -> None:
    """Scans that overlap, or follow each other closely, would keep the file locked until the last one ends."""
    deadline = time.monotonic() + timeout.total_seconds()
    while _busy_since.get(path, inf) + _LONGEST_BUSY < (now := time.monotonic()) < deadline:
        until = deadline if path in _open else _closed_at[path] + _PAUSE
        if until <= now:
            return
        _turn.wait(until - now)


def _inode(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_ino
    return None
