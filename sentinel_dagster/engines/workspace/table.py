"""Tables that are read in this process."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import duckdb
import pyarrow as pa

from sentinel_dagster.engines.datatypes import DataType, Field, Kind
from sentinel_dagster.engines.table import BATCH_ROWS, Table
from sentinel_dagster.engines.workspace.database import chosen_memory_limit, translated
from sentinel_dagster.engines.workspace.dialect import WORKSPACE

_TYPES = {
    **{name: DataType(Kind(name)) for name in ("float", "double", "interval", "boolean", "date", "time")},
    **{name: DataType(Kind.INTEGER, 3) for name in ("tinyint", "utinyint")},
    **{name: DataType(Kind.INTEGER, 5) for name in ("smallint", "usmallint")},
    **{name: DataType(Kind.INTEGER, 10) for name in ("integer", "uinteger", "null")},
    **{name: DataType(Kind.NUMERIC) for name in ("hugeint", "uhugeint", "bignum")},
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
