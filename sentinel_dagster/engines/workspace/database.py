"""Scratch databases, their memory, and their errors as Sentinel's."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from sentinel_dagster.engines.workspace.dialect import literal
from sentinel_dagster.errors import SentinelError

WORKSPACE_VERSION = duckdb.__version__
OFFLINE: dict[str, Any] = {"autoinstall_known_extensions": False}
# These messages are about the query or the machine. Others may quote a cell.
QUOTABLE = (duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException, duckdb.IOException)
_idle: dict[int, list[duckdb.DuckDBPyConnection]] = defaultdict(list)
"""By process, since a forked one has none of their threads."""


@contextmanager
def scratch(megabytes_per_thread: int, *, reusable: bool = True) -> Iterator[duckdb.DuckDBPyConnection]:
    """An empty database that spills to a private folder.

    Starting one takes longer than a small scan, so it is emptied and kept. One that is given functions is not
    `reusable`, as those would stay.
    """
    try:
        instance = _idle[os.getpid()].pop()
    except IndexError:
        instance = duckdb.connect(config=OFFLINE | {"enable_external_file_cache": False})
    with TemporaryDirectory(prefix="sentinel-") as folder, ExitStack() as closing:
        closing.enter_context(instance)
        with instance.cursor() as database:
            database.execute(
                f"SET temp_directory = {literal(folder)}; ATTACH ':memory:' AS scratch; USE scratch; RESET threads; "
                "RESET read_ahead_depth; SET TimeZone = 'UTC'; SET enable_progress_bar = false"
            )
            limit_memory(database, megabytes_per_thread)
            yield database
        if reusable:
            with suppress(duckdb.Error):  # One that has spilled can't give up its folder.
                instance.execute("DETACH scratch; SET temp_directory = ''")
                closing.pop_all()
                _idle[os.getpid()].append(instance)


def chosen_memory_limit() -> str | None:
    return os.environ.get("SENTINEL_MEMORY_LIMIT")


def limit_memory(database: duckdb.DuckDBPyConnection, megabytes_per_thread: int) -> None:
    """Left alone, DuckDB fills most of the machine with pages that a scan never needs again."""
    [(threads,)] = database.execute("SELECT current_setting('threads')").fetchall()
    limit = chosen_memory_limit() or f"{max(threads, 2) * megabytes_per_thread}MB"
    database.execute(f"SET memory_limit = {literal(limit)}")
    database.execute("SET preserve_insertion_order = false")
    # Otherwise each thread keeps what it has freed, and the next pass takes as much again.
    database.execute("SET allocator_flush_threshold = '8MB'; SET allocator_bulk_deallocation_flush_threshold = '8MB'")


@contextmanager
def translated(subject: object) -> Iterator[None]:
    """DuckDB's errors as Sentinel's."""
    try:
        yield
    except (duckdb.Error, OSError) as error:
        # While a result streams, Arrow raises DuckDB's errors as OSError.
        reason = str(error).partition("\n")[0]
        if reason.startswith("Out of Memory"):
            reason = "it ran out of memory or temporary disk. Set SENTINEL_MEMORY_LIMIT (such as 4GB) or TMPDIR."
        elif not isinstance(error, QUOTABLE) and not reason.startswith(("IO Error", "[Errno")):
            kind = reason.partition(":")[0] if isinstance(error, duckdb.Error) or " Error:" in reason[:30] else "error"
            reason = (
                f"DuckDB stopped with a {kind}, whose text is left out as it may quote a value. "
                "Check that its files are intact, and that its view, `where` or `query` works on every row."
            )
        raise SentinelError(f"{subject} can't be read: {reason}") from None
