"""Throwaway schemas, and the only code that writes to a user's table: for a repair, an undo or a publication.

The table's next state is made whole in the schema, as an image. `prepare` and `commit` then move the table to it.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

import pyarrow as pa

from sentinel_dagster.config import Settings, TableName
from sentinel_dagster.engines.datatypes import DataType, Field, Kind
from sentinel_dagster.engines.engine import REHEARSAL_SCHEMA, UNDO_SCHEMA, Connectors
from sentinel_dagster.engines.states import Run, state_of_rows
from sentinel_dagster.engines.table import MissingTableError, Table
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.masking import gist
from sentinel_dagster.signing import digest

REHEARSAL_CONNECTION = "sentinel rehearsal"
"""The connection that reads the throwaway schema."""


class StatementRefusedError(SentinelError):
    """The engine was reached, and refused a statement."""


class NotWrittenError(SentinelError):
    """A write was called off before its commit."""


@dataclass(frozen=True)
class PreparedWrite:
    area: "StagingArea"
    image: str
    fields: tuple[Field, ...]
    """The image's."""
    before: str | None
    """The state that the table must be in. None if it must not exist."""
    after: str
    label: str
    """Under which the earlier rows are kept."""
    scope: str | None = None
    """A condition. Rows outside it are neither checked nor changed."""
    key: Sequence[str] = ()
    """Quoted columns that are unique in the table and the image, if any are."""
    updated: Collection[str] = ()
    """With those, the columns in which a row that stays may differ."""


class StagingArea(ABC):
    """A throwaway schema beside one table. Only `commit` and `forget` write outside it.

    A subclass gives the abstract methods, and overrides those whose standard SQL its engine lacks. A `name` is
    that of a table in the schema. Methods raise `StatementRefusedError`, by way of `_translated`.
    """

    keeps_snapshots: ClassVar[bool] = False
    """Whether it writes whole snapshots, which never change, and not single rows."""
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
        self.connectors = Connectors(self.settings)
        self.dialect = self.connectors[table.connection].dialect
        parts = [p if quoted else self.dialect.folded(p) for p, quoted in zip(table.parts, table.quoted, strict=True)]
        self.target, self.alias = self.dialect.quote(*parts), self.dialect.quote(parts[-1])
        self.fields: tuple[Field, ...] = ()
        """Empty if the table does not exist yet."""
        self._is_view = False
        with suppress(MissingTableError), self.connectors.open(table) as opened:
            self.target, self.fields, self._is_view = opened.sql, opened.fields, opened.is_view
        self._parent = parts[:-1]
        self.id = digest(settings.environment, str(table))[:10]
        self.schema = self.folded(REHEARSAL_SCHEMA + self.id)
        self.database: tuple[str, ...] = ()
        self.names: set[str] = {field.name for field in self.fields}
        """What an error's gist may keep."""

    @abstractmethod
    def transaction(self, live: Sequence[Self] = ()) -> AbstractContextManager[Run]:
        """It commits unless the block raises. `live` are the areas whose tables it will write, and locks."""

    @abstractmethod
    def load(self, name: str, columns: Sequence[str], batches: Iterable[pa.RecordBatch]) -> None:
        """Add rows that another session has read. Columns are quoted."""

    def fill(self, name: str, columns: Sequence[str], table: Table, select: str) -> None:
        """Add the result of a query of another table, as its open snapshot shows it."""
        self.load(name, columns, table.run(select))

    def _hazards(self, run: Run, dropped: Collection[str]) -> Iterator[str]:
        """Why a write that drops these columns could do more, or less, than its image shows."""
        yield from ()

    def unrehearsable_defaults(self) -> set[str]:
        """The columns whose default a new row of the image does not get."""
        return set()

    def is_denied(self, error: Exception) -> bool:
        """Whether the driver's error says that the login may not write."""
        return False

    def require_safe(self, dropped: Collection[str] = ()) -> None:
        """Raises `NotWrittenError` if a write could reach anything that its image does not show."""
        with self.transaction() as run:
            self._require_safe(run, dropped)

    def _require_safe(self, run: Run, dropped: Collection[str]) -> None:
        known = ["it is a view"] if self._is_view else []
        known += [f'its column "{field.name}" can\'t be read' for field in self.fields if field.unreadable]
        if why := next(chain(known, self._hazards(run, dropped)), None):
            instead = "Write it with its own loader, and then run `sentinel scan`."
            raise NotWrittenError(f"Sentinel won't write to {self.table}: {why}. {instead}")

    def run(self, *statements: str) -> list[Any]:
        """Within the schema. Returns the last one's rows."""
        with self.transaction() as run:
            return [run(sql) for sql in statements][-1]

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
        with self.connectors.open(self.named(name)) as table:
            return table.fields

    def create(self) -> None:
        self.run(f"CREATE SCHEMA {self._qualified(self.schema)}")

    def clear(self) -> None:
        self.run(f"DROP SCHEMA IF EXISTS {self._qualified(self.schema)} CASCADE")

    def build(self, name: str, select: str) -> None:
        self.run(f"DROP TABLE IF EXISTS {self.place(name)}", f"CREATE TABLE {self.place(name)} AS ({select}\n)")

    def clone(self, name: str, relation: str) -> None:
        self.build(name, f"SELECT * FROM {relation}")

    def clone_table(self, name: str, scope: str | None = None, *, is_approved: bool = False) -> str:
        """The table, with its defaults and constraints where the engine allows. Returns the state that it was in.

        Only if the write `is_approved` may a default draw on the table's own sequences.
        """
        self.clone(name, self.target)
        return self.state(name, scope)

    def capture(self, name: str, table: Table) -> bool:
        """Another table, as its open snapshot shows it. Returns whether that is certain to be exact."""
        columns = [self.dialect.quote(self.folded(field.name)) for field in table.fields]
        typed = (f"{column} {self.type_name(field.type)}" for column, field in zip(columns, table.fields, strict=True))
        self.run(f"CREATE TABLE {self.place(name)} ({', '.join(typed)})")
        self.fill(name, columns, table, f"SELECT {_listed(table.fields)} FROM {table.relation()} AS captured")
        return False

    def state(self, name: str, scope: str | None = None) -> str:
        return state_of_rows(self.run, self.dialect, self.columns(name), f"{self.place(name)} {self.alias}", scope)

    def type_name(self, of: DataType) -> str:
        if of.kind is Kind.DECIMAL:
            return f"DECIMAL({of.precision}, {of.scale})"
        return self.types.get(of.kind) or _USUAL.get(of.kind, "VARCHAR")

    def recall(self, label: str, name: str) -> None:
        """Make an image of the rows that a write kept."""
        self.clone(name, self._kept(label))

    def forget(self, label: str) -> None:
        with self._outside() as run:
            run(f"DROP TABLE IF EXISTS {self._kept(label)}")

    def _outside(self) -> AbstractContextManager[Run]:
        """For Sentinel's own tables outside the schema."""
        return self.transaction()

    def prepare(self, image: str, before: str | None, label: str, scope: str | None = None) -> PreparedWrite:
        """It changes nothing yet. Note `after` somewhere, so that another process can tell whether it was committed."""
        return PreparedWrite(self, image, self.columns(image), before, self.state(image, scope), label, scope)

    def commit(self, writes: Sequence[PreparedWrite]) -> None:
        """All or none, in areas of this connection: lock, check, keep the earlier rows, write, and verify."""
        with self.transaction([write.area for write in writes]) as run:
            for write in writes:
                write.area._write(write, run)

    def swap(self, writes: Sequence[PreparedWrite]) -> None:
        """As `commit`, for tables that hold nothing but what Sentinel puts there. An engine may have a cheaper way."""
        self.commit(writes)

    def _write(self, write: PreparedWrite, run: Run) -> None:
        if write.before is None:
            self._create_parent(run)
            run(f"CREATE TABLE {self.target} AS SELECT * FROM {self.place(write.image)}")
        else:
            dropped, added = self._check(write, run)
            self._keep(write.label, run)
            for name in dropped:
                run(f"ALTER TABLE {self.target} DROP COLUMN {self.dialect.quote(name)}")
            for name, spelled in added.items():
                run(f"ALTER TABLE {self.target} ADD COLUMN {self.dialect.quote(name)} {spelled}")
            self._move_rows(write, run)
        self._verify(write, run)

    def _check(self, write: PreparedWrite, run: Run) -> tuple[list[str], dict[str, str]]:
        """Returns the columns to drop, and those to add with their types. One that is retyped is among both."""
        now, wanted = self._types(run, self.target), self._types(run, self.place(write.image))
        dropped = [name for name in now if now[name] != wanted.get(name)]
        self._require_safe(run, dropped)
        if now.keys() != {field.name for field in self.fields}:
            raise self._changed()
        self._require_state(write, run)
        return dropped, {name: spelled for name, spelled in wanted.items() if spelled != now.get(name)}

    def _require_state(self, write: PreparedWrite, run: Run) -> None:
        if state_of_rows(run, self.dialect, self.fields, f"{self.target} {self.alias}", write.scope) != write.before:
            raise self._changed()

    def _changed(self) -> NotWrittenError:
        return NotWrittenError(
            f"{self.table} was written to after it was checked, so it was left alone.", transient=True
        )

    def _keep(self, label: str, run: Run) -> None:
        run(f"CREATE SCHEMA IF NOT EXISTS {self._qualified(self.folded(UNDO_SCHEMA))}")
        run(f"DROP TABLE IF EXISTS {self._kept(label)}")
        run(f"CREATE TABLE {self._kept(label)} AS SELECT * FROM {self.target}")

    def _create_parent(self, run: Run) -> None:
        if self._parent:
            run(f"CREATE SCHEMA IF NOT EXISTS {self.dialect.quote(*self._parent)}")

    def _move_rows(self, write: PreparedWrite, run: Run, may_delete: str = "1 = 1") -> None:
        """Rows that the table and the image hold equally often are not touched."""
        hashed, scope = self.dialect.row_hash(write.fields), write.scope or "1 = 1"
        ours, theirs = (f"{table} {self.alias} WHERE {scope}" for table in (self.target, self.place(write.image)))
        signed = f"SELECT {hashed} AS h, 1 AS n FROM {ours} UNION ALL SELECT {hashed}, -1 FROM {theirs}"
        uneven = f"SELECT h FROM ({signed}) AS signed GROUP BY h HAVING SUM(n) <> 0"
        run(f"DELETE FROM {ours} AND {hashed} IN ({uneven}) AND {may_delete}")
        columns = _listed(write.fields)
        inserting = f"INSERT INTO {self.target} ({columns}) {self.overriding}"
        run(f"{inserting} SELECT {columns} FROM {theirs} AND {hashed} IN ({uneven})")

    def _verify(self, write: PreparedWrite, run: Run) -> None:
        if state_of_rows(run, self.dialect, write.fields, f"{self.target} {self.alias}", write.scope) != write.after:
            raise NotWrittenError(f"{self.table} did not read back as it was staged, so the write was rolled back.")

    def _types(self, run: Run, table: str) -> dict[str, str]:
        """Each column's type, as a column's definition spells it."""
        return {name: spelled for name, spelled, *_ in run(f"DESCRIBE TABLE {table}")}

    def updating(
        self, table: str, given: str, key: Sequence[str], fields: Sequence[Field], scope: str = "1 = 1"
    ) -> str:
        """The UPDATE that gives these fields the values in `given`, in rows of the same key that differ."""
        names = {field.sql: f"sentinel_{number}" for number, field in enumerate(fields)}
        values = ", ".join(f"{column} AS {name}" for column, name in names.items())
        hashed = self.dialect.row_hash(fields)
        rows = f"(SELECT {values}, {hashed} AS sentinel_hash FROM {given} {self.alias} WHERE {scope}) AS sentinel_given"
        setting = ", ".join(f"{column} = {name}" for column, name in names.items() if column not in key)
        matches = " AND ".join(f"{column} = {names[column]}" for column in key)
        differing = f"{matches} AND {scope} AND {hashed} <> sentinel_hash"
        return f"UPDATE {table} {self.alias} SET {setting} FROM {rows} WHERE {differing}"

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
    """The ability of an `Engine` whose tables Sentinel can repair and publish."""

    staging_area: ClassVar[type[StagingArea]]


@contextmanager
def staging_area(settings: Settings, table: TableName) -> Iterator[StagingArea]:
    """Its name depends only on the table, so what a killed process left is cleared here too."""
    engine = Connectors(settings)[table.connection]
    if not isinstance(engine, Staging):
        raise SentinelError(f"Sentinel can't write to {table}, as its engine only reads.")
    area = engine.staging_area(settings, table)
    area.clear()
    try:
        area.create()
        yield area
    finally:
        area.clear()


def _listed(fields: Iterable[Field]) -> str:
    return ", ".join(field.sql for field in fields)


_USUAL = {
    **{kind: kind.name for kind in (Kind.NUMERIC, Kind.BOOLEAN, Kind.DATE, Kind.TIMESTAMP, Kind.TIME)},
    Kind.INTEGER: "BIGINT",
    Kind.FLOAT: "REAL",
    Kind.DOUBLE: "DOUBLE PRECISION",
    Kind.INSTANT: "TIMESTAMPTZ",
}
