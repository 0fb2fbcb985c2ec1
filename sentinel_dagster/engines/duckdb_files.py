"""Opens DuckDB: a user's file, which others want too, or a scratch database of Sentinel's own."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from sentinel_dagster.engines.dialects.dialect import literal
from sentinel_dagster.errors import SentinelError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_OFFLINE: dict[str, Any] = {"autoinstall_known_extensions": False}
# A process that has a file open can only open it again with the same options. These are the usual ones.
_USUAL_OPTIONS: tuple[dict[str, Any], ...] = (_OFFLINE, {}, {"custom_user_agent": "dagster"})


@contextmanager
def connect_duckdb(path: Path, *, read_only: bool, timeout: timedelta) -> Iterator["DuckDBPyConnection"]:
    """Open a file in UTC and without extension downloads, waiting while another process has it locked."""
    with open_file(Path(path), read_only, timeout)[0] as database:
        yield database


def open_file(path: Path, read_only: bool, timeout: timedelta) -> tuple["DuckDBPyConnection", bool]:
    """The connection, and whether its database is one that other code in this process opened."""
    import duckdb

    if read_only and not path.is_file():
        raise SentinelError(f"The DuckDB file {path} does not exist. Check the connection's path, or build it first.")
    deadline, pause = time.monotonic() + timeout.total_seconds(), 0.02
    while True:
        try:
            database, shared = _connect(path, read_only)
        except duckdb.Error as error:
            reason = str(error).splitlines()[0]
            if isinstance(error, duckdb.ConnectionException):
                holder = "other code in this process, which opened it with other options"
            elif any(sign in reason for sign in ("set lock", "already open", "file handle conflict")):
                holder = reason.partition("is held in ")[2].partition(". ")[0] or "another process"
            else:
                raise SentinelError(f"The DuckDB file {path} can't be opened: {reason}") from None
            if time.monotonic() >= deadline:
                raise SentinelError(
                    f"The DuckDB file {path} is still locked after {timeout.total_seconds():g}s, by {holder}. "
                    "Close it there, or raise the connection's lock_timeout.",
                    transient=True,
                ) from None
            time.sleep(pause)
            pause = min(pause * 1.5, 0.25)
        else:
            database.execute("SET SESSION TimeZone = 'UTC'; SET SESSION enable_progress_bar = false")
            return database, shared


def _connect(path: Path, read_only: bool) -> tuple["DuckDBPyConnection", bool]:
    import duckdb

    try:
        return duckdb.connect(path, read_only=read_only, config=_OFFLINE), False
    except duckdb.ConnectionException:
        for mode in (False, True) if read_only else (False,):
            for options in _USUAL_OPTIONS:
                with suppress(duckdb.ConnectionException):
                    return duckdb.connect(path, read_only=mode, config=options), True
        raise


@contextmanager
def scratch(megabytes_per_thread: int) -> Iterator["DuckDBPyConnection"]:
    """An empty database that spills to a private folder."""
    import duckdb

    with TemporaryDirectory(prefix="sentinel-") as folder:
        options = _OFFLINE | {"temp_directory": folder, "enable_external_file_cache": False}
        with duckdb.connect(config=options) as database:
            database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            limit_memory(database, megabytes_per_thread)
            yield database


def chosen_memory_limit() -> str | None:
    return os.environ.get("SENTINEL_MEMORY_LIMIT")


def limit_memory(database: "DuckDBPyConnection", megabytes_per_thread: int) -> None:
    """Left alone, DuckDB fills most of the machine with pages that a scan never needs again."""
    [(threads,)] = database.execute("SELECT current_setting('threads')").fetchall()
    limit = chosen_memory_limit() or f"{max(threads, 2) * megabytes_per_thread}MB"
    database.execute(f"SET memory_limit = {literal(limit)}")
    database.execute("SET preserve_insertion_order = false")
    # Otherwise each thread keeps what it has freed, and the next pass takes as much again.
    database.execute("SET allocator_flush_threshold = '8MB'; SET allocator_bulk_deallocation_flush_threshold = '8MB'")
