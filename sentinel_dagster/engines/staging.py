"""Throwaway schemas, and the only code that writes to a user's table."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Protocol, runtime_checkable

import pyarrow as pa

from sentinel_dagster.config import Settings, TableName
from sentinel_dagster.engines.datatypes import DataType, Field, Kind
from sentinel_dagster.engines.engine import REHEARSAL_SCHEMA, UNDO_SCHEMA, Connectors
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.masking import gist
from sentinel_dagster.signing import digest

REHEARSAL_CONNECTION = "sentinel rehearsal"
"""The connection that reads the throwaway schema."""


class StatementRefusedError(SentinelError):
    """The engine was reached, and refused a statement."""


class StagingArea(ABC):
    """A throwaway schema beside one table. Only `replace`, `patch` and `keep` write outside it.

    A subclass gives the three abstract methods, and overrides those whose standard SQL its engine lacks. A `name` is
    that of a table in the schema. Methods raise `StatementRefusedError`, by way of `_translated`.
    """

    can_patch: ClassVar[bool] = True
    """Whether the engine can write single rows."""
    types: ClassVar[Mapping[Kind, str]] = {}
    """Where the engine's name for a type is not the usual one."""
    overriding: ClassVar[str] = ""
    """What lets an INSERT give an identity column its value."""

    def __init__(self, settings: Settings, table: TableName) -> None:
        self.table = table
        self.writer = settings.repair.write_with.get(table.connection, table.connection)
        self.connection = settings.connections[self.writer]
        connections = settings.connections | {REHEARSAL_CONNECTION: self.connection}
        self.settings = settings.model_copy(update={"connections": connections})
        connectors = Connectors(settings)
        self.dialect = connectors[table.connection].dialect
        with connectors.open(table) as opened:
            self.target, self.fields, self._is_view = opened.sql, opened.fields, opened.is_view
        self.id = digest(settings.environment, str(table))[:10]
        self.schema = self.folded(REHEARSAL_SCHEMA + self.id)
        self.database: tuple[str, ...] = ()
        self.names: set[str] = {field.name for field in self.fields}
        """What an error's gist may keep."""

    @abstractmethod
    def run(self, *statements: str, live: bool = False) -> list[tuple[Any, ...]]:
        """In one transaction. Returns the last one's rows. `live` says that they write outside the schema."""

    @abstractmethod
    def load(self, name: str, columns: Sequence[str], batches: Iterable[pa.RecordBatch]) -> None:
        """Add rows from another engine. Columns are quoted."""

    @abstractmethod
    def _reshaped(self, name: str) -> list[str]:
        """The statements that give the table these rows and their different columns, all at once."""

    def hazard(self, dropped: Sequence[str]) -> str | None:
        """Why a write that drops these columns would do more, or less, than its rehearsal can show."""
        return "it is a view" if self._is_view else None

    def is_denied(self, error: Exception) -> bool:
        """Whether the driver's error says that the login may not write."""
        return False

    @property
    def location(self) -> str:
        """Where another program finds the schema."""
        return ".".join([*self.database, self.schema])

    def folded(self, name: str) -> str:
        """How a new table or column is spelled, so that SQL finds it without quotes."""
        return name

    def place(self, name: str) -> str:
        return self._qualified(self.schema, name)

    def named(self, name: str) -> TableName:
        parts = (*self.database, self.schema, name)
        return TableName(REHEARSAL_CONNECTION, parts, (True,) * len(parts))

    def columns(self, name: str) -> tuple[Field, ...]:
        with Connectors(self.settings).open(self.named(name)) as table:
            return table.fields

    def create(self) -> None:
        self.run(f"CREATE SCHEMA {self._qualified(self.schema)}")

    def clear(self) -> None:
        self.run(f"DROP SCHEMA IF EXISTS {self._qualified(self.schema)} CASCADE")

    def build(self, name: str, select: str) -> None:
        self.run(f"DROP TABLE IF EXISTS {self.place(name)}", f"CREATE TABLE {self.place(name)} AS ({select}\n)")

    def clone(self, name: str, relation: str | None = None) -> None:
        self.build(name, f"SELECT * FROM {relation or self.target}")

    def type_name(self, of: DataType) -> str:
        if of.kind is Kind.DECIMAL:
            return f"DECIMAL({of.precision}, {of.scale})"
        return self.types.get(of.kind) or _USUAL.get(of.kind, "VARCHAR")

    def keep(self, label: str) -> None:
        """Set the table's rows aside."""
        schema = self._qualified(self.folded(UNDO_SCHEMA))
        self.run(f"CREATE SCHEMA IF NOT EXISTS {schema}", self._cloning(self._kept(label), self.target), live=True)

    def recall(self, label: str, name: str) -> None:
        """Make a table of what `keep` set aside."""
        self.clone(name, self._kept(label))

    def forget(self, label: str) -> None:
        self.run(f"DROP TABLE IF EXISTS {self._kept(label)}", live=True)

    def replace(self, name: str) -> None:
        """The table takes these rows, wholly or not at all."""
        with Connectors(self.settings).open(self.table) as opened:
            self.fields = opened.fields
        if set(self.columns(name)) == set(self.fields):
            self.run(*self._refilled(name, self.fields), live=True)
        else:
            self.run(*self._reshaped(name), live=True)

    def patch(
        self, name: str, key: Sequence[str], updated: Sequence[str], inserted: Sequence[str], into: str | None = None
    ) -> None:
        """Write only the rows that differ from those in `name`, wholly or not at all. Columns are quoted."""
        target, given, listed = self.place(into) if into else self.target, self.place(name), ", ".join(inserted)
        # A NULL key matches nothing, so its row is deleted and inserted again.
        matches = " AND ".join(f"t.{column} = n.{column}" for column in key)
        statements = [f"DELETE FROM {target} t WHERE NOT EXISTS (SELECT 1 FROM {given} AS n WHERE {matches})"]
        if values := [column for column in updated if column not in key]:
            differs = " OR ".join(map(self._differs, values))
            setting = ", ".join(f"{column} = n.{column}" for column in values)
            statements.append(f"UPDATE {target} t SET {setting} FROM {given} AS n WHERE {matches} AND ({differs})")
        statements.append(
            f"INSERT INTO {target} ({listed}) {self.overriding} SELECT {listed} FROM {given} AS n "
            f"WHERE NOT EXISTS (SELECT 1 FROM {target} AS t WHERE {matches})"
        )
        self.run(*statements, live=not into)

    def _differs(self, column: str) -> str:
        return f"t.{column} IS DISTINCT FROM n.{column}"

    def _refilled(self, name: str, fields: Sequence[Field]) -> list[str]:
        """Keeps the table's grants, constraints and indexes, and the views on it."""
        listed = ", ".join(field.sql for field in fields)
        return [
            f"DELETE FROM {self.target}",
            f"INSERT INTO {self.target} ({listed}) {self.overriding} SELECT {listed} FROM {self.place(name)}",
        ]

    def _cloning(self, new: str, old: str) -> str:
        return f"CREATE TABLE {new} AS SELECT * FROM {old}"

    def _qualified(self, *names: str) -> str:
        return self.dialect.quote(*self.database, *names)

    def _kept(self, label: str) -> str:
        return self._qualified(self.folded(UNDO_SCHEMA), self.folded(label.replace("-", "_")))

    @contextmanager
    def _translated(self, *errors: type[Exception]) -> Iterator[None]:
        try:
            yield
        except errors as error:
            said = gist(str(error), self.names) or type(error).__name__
            hint = " Name a connection that may write under `repair.write_with`." if self.is_denied(error) else ""
            raise StatementRefusedError(f"{self.writer} refused it ({said}).{hint}") from None


@runtime_checkable
class Staging(Protocol):
    """The ability of an `Engine` whose tables Sentinel can repair."""

    staging_area: ClassVar[type[StagingArea]]


@contextmanager
def staging_area(settings: Settings, table: TableName) -> Iterator[StagingArea]:
    """Its name depends only on the table, so what a killed process left is cleared here too."""
    engine = Connectors(settings)[table.connection]
    if not isinstance(engine, Staging):
        raise SentinelError(f"Sentinel can't write to {table}, as its engine only reads. Repair it yourself.")
    area = engine.staging_area(settings, table)
    area.clear()
    try:
        area.create()
        yield area
    finally:
        area.clear()


_USUAL = {
    **{kind: kind.name for kind in (Kind.NUMERIC, Kind.BOOLEAN, Kind.DATE, Kind.TIMESTAMP, Kind.TIME)},
    Kind.INTEGER: "BIGINT",
    Kind.FLOAT: "REAL",
    Kind.DOUBLE: "DOUBLE PRECISION",
    Kind.INSTANT: "TIMESTAMPTZ",
}
