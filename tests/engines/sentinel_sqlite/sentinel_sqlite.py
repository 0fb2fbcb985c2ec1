"""SQLite as an engine for Sentinel: integers, doubles, text and bytes."""

import math
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from hashlib import md5
from typing import Any

import pyarrow as pa

from sentinel_dagster import SentinelError
from sentinel_dagster.config import ConnectionConfig, LocalPath, TableName
from sentinel_dagster.engines import DataType, Engine, Field, Kind, Listing, Table
from sentinel_dagster.engines.dialect import Term
from sentinel_dagster.engines.server_dialect import ServerDialect
from sentinel_dagster.engines.table import in_batches
from sentinel_dagster.errors import suggest

_TYPES = {
    "INT": DataType(Kind.INTEGER, 19, name="INTEGER"),
    "REAL": DataType(Kind.DOUBLE, name="REAL"),
    "TEXT": DataType(Kind.TEXT, name="TEXT"),
    "BLOB": DataType(Kind.BINARY, name="BLOB"),
}


class SQLiteConnection(ConnectionConfig):
    path: LocalPath

    has_databases = False


class SQLiteDialect(ServerDialect):
    """What SQLite lacks are Python functions, which `_connect` gives it."""

    name = "sqlite"
    has_grouping_sets = False

    def plain(self, term: Term) -> str:
        if term.type.kind is Kind.BINARY:
            return f"CASE WHEN {term.sql} IS NOT NULL THEN lower(hex({term.sql})) END"
        return f"CAST({term.sql} AS TEXT) COLLATE BINARY"

    def single(self, double: str) -> str:
        return f"as_single({double})"

    def float_text(self, double: str) -> str:
        return f"float_text({double})"

    def md5(self, text: str) -> str:
        return f"md5_number({text})"

    def total(self, whole_number: str) -> str:
        return f"wrapping_sum({whole_number})"


class _WrappingSum:
    """SQLite's own sum overflows."""

    def __init__(self) -> None:
        self.total = 0

    def step(self, number: int) -> None:
        self.total += number

    def finalize(self) -> int:
        return self.total % 2**62


def _float_text(value: float | None) -> str | None:
    if value is None or math.isinf(value):
        return value and str(value)
    if value == 0:
        return "0"
    exponent = min(max(math.floor(math.log2(abs(value)) + 0.5), -1021), 1023)
    return f"{int(value / 2.0**exponent * 2**53)}p{exponent}"


class SQLiteTable(Table):
    dialect = SQLiteDialect()

    def __init__(self, name: TableName, database: sqlite3.Connection) -> None:
        self.name, self._database, self.sql = name, database, self.dialect.quote(name.parts[-1])
        declared = self.fetch(f"PRAGMA table_info({self.sql})")
        if not declared:
            raise SentinelError(f"The table {name} does not exist. {suggest(name.parts[-1], _names(database))}")
        self.fields = tuple(self._field(column, spelled) for _, column, spelled, *_ in declared)
        self.key = tuple(row[1] for row in sorted(declared, key=lambda row: row[5]) if row[5])

    def _field(self, column: str, spelled: str) -> Field:
        # A computed column has no declared type, and is taken for a number.
        known = next((each for word, each in _TYPES.items() if word in spelled.upper()), _TYPES["INT"])
        return Field(column, known, self.dialect.quote(column))

    def run(self, sql: str) -> Iterator[pa.RecordBatch]:
        with _translated(self.name):
            yield from in_batches(self._database.execute(sql))

    def describe(self, sql: str) -> tuple[Field, ...]:
        self.fetch(f"CREATE TEMP VIEW described AS {sql}")
        declared = self.fetch("PRAGMA table_info(described)")
        self.fetch("DROP VIEW described")
        return tuple(self._field(column, spelled) for _, column, spelled, *_ in declared)


class SQLiteEngine(Engine):
    config, dialect, table = SQLiteConnection, SQLiteTable.dialect, SQLiteTable
    connection: SQLiteConnection

    @contextmanager
    def open(self, name: TableName) -> Iterator[Table]:
        with self._connect() as database:
            yield SQLiteTable(name, database)

    def list_tables(self) -> list[Listing]:
        with self._connect() as database:
            names = (TableName(self.name, ("main", name), (False, "." in name)) for name in _names(database))
            return [Listing(table.name, table.fields, table.key) for table in (SQLiteTable(n, database) for n in names)]

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        with _translated(self.subject):
            database = sqlite3.connect(f"{self.connection.path.as_uri()}?mode=ro", uri=True, isolation_level=None)
        with closing(database):
            functions: dict[str, Any] = {
                "md5_number": lambda text: int(md5(text.encode()).hexdigest()[-15:], 16),
                "concat_ws": lambda separator, *texts: separator.join(texts),
                "as_single": lambda double: pa.scalar(double, pa.float32()).as_py(),
                "float_text": _float_text,
            }
            for name, function in functions.items():
                database.create_function(name, -1, function, deterministic=True)
            database.create_aggregate("wrapping_sum", 1, _WrappingSum)
            database.execute("BEGIN")  # so that every query sees the same rows
            yield database


def _names(database: sqlite3.Connection) -> list[str]:
    return [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")]


@contextmanager
def _translated(subject: object) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise SentinelError(f"{subject} can't be read: {error}.") from None
