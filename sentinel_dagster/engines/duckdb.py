"""Tables and views in a DuckDB file."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from math import inf
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from sentinel_dagster.config import DuckDBConnection, TableName
from sentinel_dagster.engines.datatypes import DataType, Kind
from sentinel_dagster.engines.dialects.dialect import quote
from sentinel_dagster.engines.dialects.duckdb import DUCKDB
from sentinel_dagster.engines.duckdb_files import chosen_memory_limit, open_file
from sentinel_dagster.engines.duckdb_sharing import OpenFile, joined
from sentinel_dagster.engines.stamps import file_stamp
from sentinel_dagster.engines.table import BATCH_ROWS, Field, Listing, Part, Table, Version
from sentinel_dagster.errors import SentinelError, suggest
from sentinel_dagster.model import Unknown

_TYPES = {
    **{name: DataType(Kind.INTEGER, 3) for name in ("tinyint", "utinyint")},
    **{name: DataType(Kind.INTEGER, 5) for name in ("smallint", "usmallint")},
    **{name: DataType(Kind.INTEGER, 10) for name in ("integer", "uinteger", "null")},
    **{name: DataType(Kind.NUMERIC) for name in ("hugeint", "uhugeint", "bignum")},
    **{name: DataType(Kind.TIMESTAMP) for name in ("timestamp", "timestamp_s", "timestamp_ms")},
    **{name: DataType(Kind.JSON) for name in ("json", "variant", "union", "tuple")},
    "bigint": DataType(Kind.INTEGER, 19),
    "ubigint": DataType(Kind.DECIMAL, 20),
    "float": DataType(Kind.FLOAT),
    "double": DataType(Kind.DOUBLE),
    "varchar": DataType(Kind.TEXT),
    "interval": DataType(Kind.INTERVAL),
    "boolean": DataType(Kind.BOOLEAN),
    "date": DataType(Kind.DATE),
    "timestamp_ns": DataType(Kind.TIMESTAMP, scale=9),
    "timestamp with time zone": DataType(Kind.INSTANT),
    "timestamptz_ns": DataType(Kind.INSTANT, scale=9),
    "time": DataType(Kind.TIME),
    "time_ns": DataType(Kind.TIME, scale=9),
    "time with time zone": DataType(Kind.ZONED_TIME),
    "blob": DataType(Kind.BINARY),
}
# These messages are about the query or the machine. Others may quote a cell.
_QUOTABLE = (duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException, duckdb.IOException)


def data_type(native: Any) -> DataType:
    name = str(native)
    match native.id:
        case "decimal":
            return DataType(Kind.DECIMAL, native.children[0][1], native.children[1][1], name=name)
        case "list" | "array":
            return DataType(Kind.LIST, children=(("element", data_type(native.children[0][1])),), name=name)
        case "struct" | "map":
            children = tuple((child, data_type(inner)) for child, inner in native.children)
            return DataType(Kind(native.id), children=children, name=name)
    known = _TYPES.get("json" if name == "JSON" else native.id, DataType(Kind.PRINTED))
    return DataType(known.kind, known.precision, known.scale, name=name)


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
        elif not isinstance(error, _QUOTABLE) and not reason.startswith(("IO Error", "[Errno")):
            kind = reason.partition(":")[0] if isinstance(error, duckdb.Error) or " Error:" in reason[:30] else "error"
            reason = (
                f"DuckDB stopped with a {kind}, whose text is left out as it may quote a value. "
                "Check that its files are intact, and that its view, `where` or `query` works on every row."
            )
        raise SentinelError(f"{subject} can't be read: {reason}") from None


class DuckDBReader(Table):
    """A table that DuckDB reads in this process."""

    dialect = DUCKDB
    in_this_process = True
    database: duckdb.DuckDBPyConnection
    is_own_database = True
    """False where other code has it open for writing: its settings are theirs, and only a transaction pins it."""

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
            return _fields(self.database, sql)


class DuckDBTable(DuckDBReader):
    is_versioned = False

    def __init__(self, name: TableName, database: duckdb.DuckDBPyConnection, file: OpenFile, shared: bool) -> None:
        self.name, self.database, self._file, path = name, database, file, file.path
        # Before the transaction starts, so that it is never newer than what is read.
        stamp, self.written_at = file_stamp(path)
        database.begin()
        catalog, schema, table, self.is_view, is_computed = self._find(path, stamp)
        self.sql = ".".join(map(quote, (catalog, schema, table)))
        self.fields = self.describe(f"SELECT * FROM {self.sql}")
        self.is_own_database = not shared and _is_read_only(database)
        if is_computed:
            self.proof = Unknown(f"{name} is a view or has generated columns, which may read other files or the clock.")
        # A writer in this process changes the file before others can see its commit.
        self.stamp = stamp if stamp and self.is_own_database and not (is_computed or file.is_replaced) else None

    def _find(self, path: Path, stamp: str) -> tuple[str, str, str, bool, bool]:
        # Listing takes as long as there are tables, and is the same for each of them.
        listed_at, tables = self._file.listing
        if not stamp or stamp != listed_at:
            self._file.listing = stamp, (tables := _tables(self.database))
        wanted = [part.lower() for part in self.name.parts]
        wanted = ["main", *wanted] if len(wanted) == 1 else wanted
        for table in tables:
            if table[2].lower() == wanted[-1] and [part.lower() for part in table[:3]][-len(wanted) :] == wanted:
                return table
        hint = suggest(".".join(wanted), [f"{schema}.{table}" for _, schema, table, *_ in tables])
        raise SentinelError(f"The table {self.name} does not exist in {path}. {hint}")

    def relation(self, parts: Sequence[Part] | None = None) -> str:
        return self.sql

    def defines(self, functions: Collection[str]) -> bool:
        macros = "SELECT 1 FROM duckdb_functions() WHERE NOT internal AND list_contains(?, lower(function_name))"
        return bool(self.database.execute(macros, [list(functions)]).fetchall())

    def lift_memory_limit(self) -> None:
        self._file.limit = inf
        super().lift_memory_limit()


class DuckDB:
    def __init__(self, name: str, connection: DuckDBConnection, root: Path) -> None:
        self._name, self._connection = name, connection

    @contextmanager
    def open(self, name: TableName) -> Iterator[Table]:
        with self._reading() as (database, shared, file), ExitStack() as stack:
            with translated(name):
                table = DuckDBTable(name, database, file, shared)
                if table.is_own_database:
                    stack.enter_context(file.memory_for(database, 32 + 2 * len(table.fields)))
                    database.execute("SET read_ahead_depth = 0")
            yield table

    @contextmanager
    def glance(self, names: Collection[TableName]) -> Iterator[Mapping[TableName, Version]]:
        with self._reading():
            yield {}

    @contextmanager
    def _reading(self) -> Iterator[tuple[duckdb.DuckDBPyConnection, bool, OpenFile]]:
        path, timeout = self._connection.path, self._connection.lock_timeout
        with joined(path, timeout) as file:
            database, shared = open_file(path, True, timeout)
            with database:
                yield database, shared, file

    def list_tables(self) -> list[Listing]:
        with self._reading() as (database, _, _), translated(self._connection.path):
            declared = database.execute(
                "SELECT schema_name, table_name, constraint_column_names FROM duckdb_constraints() "
                "WHERE constraint_type = 'PRIMARY KEY' AND database_name = current_database()"
            ).fetchall()
            keys = {(schema, table): tuple(columns) for schema, table, columns in declared}
            found = []
            for _, schema, table, *_ in _tables(database):
                try:
                    fields = _fields(database, f"SELECT * FROM {quote(schema)}.{quote(table)}")
                except _QUOTABLE:
                    continue  # a view whose table is gone
                name = TableName(self._name, (schema, table), ("." in schema, "." in table))
                found.append(Listing(name, fields, keys.get((schema, table), ())))
            return found


def _tables(database: duckdb.DuckDBPyConnection) -> list[tuple[str, str, str, bool, bool]]:
    return database.execute(
        "SELECT database_name, schema_name, table_name, false, contains(sql, ' GENERATED ALWAYS AS(') "
        "FROM duckdb_tables() WHERE database_name = current_database() UNION ALL "
        "SELECT database_name, schema_name, view_name, true, true FROM duckdb_views() "
        "WHERE database_name = current_database() AND NOT internal ORDER BY ALL"
    ).fetchall()


def _fields(database: duckdb.DuckDBPyConnection, sql: str) -> tuple[Field, ...]:
    result = database.sql(sql)
    pairs = zip(result.columns, result.types, strict=True)
    return tuple(Field(name, data_type(native), quote(name)) for name, native in pairs)


def _is_read_only(database: duckdb.DuckDBPyConnection) -> bool:
    return database.execute("SELECT lower(current_setting('access_mode'))").fetchall() == [("read_only",)]
