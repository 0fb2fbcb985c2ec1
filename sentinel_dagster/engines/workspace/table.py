"""The scratch databases of this process, and the tables that they read."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import islice
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import pyarrow as pa

from sentinel_dagster.engines.datatypes import DataType, Field, Kind
from sentinel_dagster.engines.table import BATCH_ROWS, Table
from sentinel_dagster.engines.workspace.dialect import TOO_LATE, WORKSPACE, literal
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
        if reason.endswith(TOO_LATE):
            reason = f"{TOO_LATE} Put its column under `ignore`, or the row outside `where`."
        elif reason.startswith("Out of Memory"):
            reason = "it ran out of memory or temporary disk. Set SENTINEL_MEMORY_LIMIT (such as 4GB) or TMPDIR."
        elif not isinstance(error, QUOTABLE) and not reason.startswith(("IO Error", "[Errno")):
            kind = reason.partition(":")[0] if isinstance(error, duckdb.Error) or " Error:" in reason[:30] else "error"
            reason = (
                f"DuckDB stopped with a {kind}, whose text is left out as it may quote a value. "
                "Check that its files are intact, and that its view, `where` or `query` works on every row."
            )
        raise SentinelError(f"{subject} can't be read: {reason}") from None


_TYPES = {
    **{name: DataType(Kind(name)) for name in ("float", "double", "interval", "boolean", "date", "time")},
    **{name: DataType(Kind.INTEGER, 3) for name in ("tinyint", "utinyint")},
    **{name: DataType(Kind.INTEGER, 5) for name in ("smallint", "usmallint")},
    **{name: DataType(Kind.INTEGER, 10) for name in ("integer", "uinteger", "null")},
    **{name: DataType(Kind.NUMERIC, 39) for name in ("hugeint", "uhugeint", "bignum")},
    **{name: DataType(Kind.TIMESTAMP) for name in ("timestamp", "timestamp_s", "timestamp_ms")},
    **{name: DataType(Kind.JSON) for name in ("json", "variant", "union", "tuple")},
    "bigint": DataType(Kind.INTEGER, 19),
    "ubigint": DataType(Kind.DECIMAL, 20),
    "varchar": DataType(Kind.TEXT),
    "timestamp_ns": DataType(Kind.TIMESTAMP, scale=9),
    "timestamp with time zone": DataType(Kind.INSTANT),
    "timestamptz_ns": DataType(Kind.INSTANT, scale=9),
    "time_ns": DataType(Kind.TIME, scale=9),
    "time with time zone": DataType(Kind.ZONED_TIME),
    "blob": DataType(Kind.BINARY),
}


class WorkspaceTable(Table):
    """A table that the workspace reads, such as a folder of files. A subclass sets `database`."""

    dialect = WORKSPACE
    hash_family = "duckdb"
    database: duckdb.DuckDBPyConnection
    is_own_database = True
    """False where other code has it open for writing: its settings are theirs, and only a transaction pins it."""
    is_versioned = True
    """False where a hash of its rows stands for its version, and for its proof unless that gives a reason not to."""

    def run(self, sql: str) -> Iterator[pa.RecordBatch]:
        with translated(self.name):
            try:
                reader = self.database.sql(sql).to_arrow_reader(BATCH_ROWS)
                first = list(islice(reader, 1))
            except (duckdb.Error, OSError) as error:
                if "Out of Memory" not in str(error)[:60] or not self.is_own_database or chosen_memory_limit():
                    raise
                # Sentinel's own limit suits a scan. Long values, or a view or query that joins, may need more.
                with suppress(duckdb.TransactionException):
                    self.database.rollback()
                self.lift_memory_limit()
                reader, first = self.database.sql(sql).to_arrow_reader(BATCH_ROWS), []
            yield from first
            yield from reader

    def lift_memory_limit(self) -> None:
        self.database.execute("RESET memory_limit")

    def describe(self, sql: str) -> tuple[Field, ...]:
        with translated(self.name):
            return result_fields(self.database, sql)


def result_fields(database: duckdb.DuckDBPyConnection, sql: str) -> tuple[Field, ...]:
    result = database.sql(sql)
    pairs = zip(result.columns, result.types, strict=True)
    return tuple(WORKSPACE.field(name, _data_type(native)) for name, native in pairs)


def _data_type(native: Any) -> DataType:
    name = str(native)
    match native.id:
        case "decimal":
            return DataType(Kind.DECIMAL, native.children[0][1], native.children[1][1], name=name)
        case "list" | "array":
            return DataType(Kind.LIST, children=(("element", _data_type(native.children[0][1])),), name=name)
        case "struct" | "map":
            children = tuple((child, _data_type(inner)) for child, inner in native.children)
            return DataType(Kind(native.id), children=children, name=name)
    return replace(_TYPES.get("json" if name == "JSON" else native.id, DataType(Kind.PRINTED)), name=name)
