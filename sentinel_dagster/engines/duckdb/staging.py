"""DuckDB. The throwaway schema is a file of its own, and a rehearsal opens the user's file read-only."""

import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import timedelta
from typing import ClassVar, Self

import duckdb
import pyarrow as pa
from sqlglot import exp

from sentinel_dagster.config import Settings, TableName
from sentinel_dagster.engines.datatypes import DataType, Kind
from sentinel_dagster.engines.duckdb.config import DuckDBConnection
from sentinel_dagster.engines.duckdb.files import open_file
from sentinel_dagster.engines.staging import REHEARSAL_CONNECTION, StagingArea
from sentinel_dagster.engines.states import Run
from sentinel_dagster.engines.table import Table
from sentinel_dagster.engines.workspace.dialect import WORKSPACE, literal
from sentinel_dagster.engines.workspace.table import WorkspaceTable


class DuckDBStagingArea(StagingArea):
    types: ClassVar = {Kind.BINARY: "BLOB", Kind.NUMERIC: "HUGEINT", Kind.JSON: "JSON", Kind.INTERVAL: "INTERVAL"}

    def __init__(self, settings: Settings, table: TableName) -> None:
        super().__init__(settings, table)
        self.path = settings.folder / "rehearsals" / self.id / f"{self.schema}.duckdb"
        self.settings.connections[REHEARSAL_CONNECTION] = DuckDBConnection(type="duckdb", path=self.path)

    @property
    def location(self) -> str:
        return str(self.path)

    def named(self, name: str) -> TableName:
        return TableName(REHEARSAL_CONNECTION, ("main", name), (True, True))

    def create(self) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True)

    def clear(self) -> None:
        shutil.rmtree(self.path.parent, ignore_errors=True)

    def type_name(self, of: DataType) -> str:
        inner = [self.type_name(child) for _, child in of.children]
        if of.kind is Kind.STRUCT:
            return f"STRUCT({', '.join(f'{WORKSPACE.quote(n)} {self.type_name(t)}' for n, t in of.children)})"
        if of.kind is Kind.LIST:
            return f"{inner[0]}[]"
        return f"MAP({', '.join(inner)})" if inner else super().type_name(of)

    @contextmanager
    def transaction(self, live: Sequence[Self] = ()) -> Iterator[Run]:
        with self._open(live or [self], may_write=bool(live)) as database:
            database.begin()
            yield lambda sql: database.execute(sql).fetchall()
            database.commit()

    def _outside(self) -> AbstractContextManager[Run]:
        return self.transaction([self])

    def _hazards(self, run: Run, dropped: Collection[str]) -> Iterator[str]:
        linked = f"{self._is_target} OR (database_name = current_database() AND referenced_table = {self._name})"
        if run(f"FROM duckdb_constraints() WHERE constraint_type = 'FOREIGN KEY' AND ({linked})"):
            yield "a foreign key leads to it or from it"
        if run(f"FROM duckdb_triggers() WHERE {self._is_target}"):
            yield "it has a trigger"
        if run(f"FROM duckdb_tables() WHERE {self._is_target} AND contains(sql, ' GENERATED ALWAYS AS(')"):
            yield "it has a generated column"
        if not dropped:
            return
        if run(f"FROM duckdb_indexes() WHERE {self._is_target}"):
            yield "DuckDB drops no column of a table that has an index"
        used = run(
            f"SELECT unnest(constraint_column_names) FROM duckdb_constraints() WHERE {self._is_target} "
            f"AND constraint_type <> 'NOT NULL' UNION SELECT column_name FROM duckdb_columns() WHERE {self._is_target} "
            "AND column_default IS NOT NULL"
        )
        if any(name in dropped for (name,) in used):
            yield "a column that would be dropped has a constraint or a default"

    def unrehearsable_defaults(self) -> set[str]:
        drawing = (
            f"SELECT column_name FROM duckdb_columns() WHERE {self._is_target} AND column_default ILIKE '%nextval%'"
        )
        return {name for (name,) in self.run(drawing)}

    def clone_table(self, name: str, scope: str | None = None, *, is_approved: bool = False) -> str:
        # The table's own definition has its collations too. Sequences belong to the other file.
        [(definition,)] = self.run(f"SELECT sql FROM duckdb_tables() WHERE {self._is_target}")
        columns = re.sub(r'^CREATE TABLE (?:"(?:[^"]|"")*"|[^"(])+', "", definition)
        columns = re.sub(r"nextval\('(?:[^']|'')*'\)", "NULL", columns)
        self.run(f"CREATE TABLE {self.place(name)} {columns}", f"INSERT INTO {self.place(name)} FROM {self.target}")
        return self.state(name, scope)

    def capture(self, name: str, table: Table) -> bool:
        if not isinstance(table, WorkspaceTable):
            return super().capture(name, table)
        if table.is_own_database:
            table.lift_memory_limit()
        with self._translated(duckdb.Error), self._attached(table.database):
            table.database.execute(f"CREATE TABLE {self.place(name)} AS FROM {table.relation()}")
            with suppress(duckdb.TransactionException):
                table.database.commit()
        return True

    @property
    def _name(self) -> str:
        return literal(exp.to_table(self.target, dialect="duckdb").name)

    @property
    def _is_target(self) -> str:
        schema = literal(exp.to_table(self.target, dialect="duckdb").db)
        return f"(database_name = current_database() AND schema_name = {schema} AND table_name = {self._name})"

    def load(self, name: str, columns: Sequence[str], batches: Iterable[pa.RecordBatch]) -> None:
        with self._translated(duckdb.Error), self._scratch() as database:
            database.begin()
            for batch in batches:
                database.register("given", pa.Table.from_batches([batch]))
                database.execute(f"INSERT INTO {self.place(name)} ({', '.join(columns)}) FROM given")
            database.commit()

    def _scratch(self) -> duckdb.DuckDBPyConnection:
        return open_file(self.path, read_only=False, timeout=timedelta(0))[0]

    @contextmanager
    def _attached(self, database: duckdb.DuckDBPyConnection) -> Iterator[None]:
        database.execute(f"ATTACH {literal(str(self.path))} AS {WORKSPACE.quote(self.schema)} (READ_WRITE)")
        try:
            yield
        finally:
            with suppress(duckdb.TransactionException):
                database.rollback()
            database.execute(f"DETACH {WORKSPACE.quote(self.schema)}")

    @contextmanager
    def _open(self, areas: Sequence[Self], *, may_write: bool) -> Iterator[duckdb.DuckDBPyConnection]:
        assert isinstance(self.connection, DuckDBConnection)
        database, _ = open_file(self.connection.path, read_only=not may_write, timeout=self.connection.lock_timeout)
        with self._translated(duckdb.Error), database, ExitStack() as attached:
            for area in areas:
                attached.enter_context(area._attached(database))
            yield database
