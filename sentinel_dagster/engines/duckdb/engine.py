"""Reads a DuckDB file, and has it open no longer than that takes."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from math import inf

import duckdb

from sentinel_dagster.config import TableName
from sentinel_dagster.engines.abilities import PART, ROW, Part
from sentinel_dagster.engines.caching import cached
from sentinel_dagster.engines.duckdb.config import DuckDBConnection, FileState, file_stamp
from sentinel_dagster.engines.duckdb.files import Listed, OpenFile, open_file, shared_file
from sentinel_dagster.engines.duckdb.layout import layout_of
from sentinel_dagster.engines.duckdb.snapshots import snapshot_of
from sentinel_dagster.engines.duckdb.staging import DuckDBStagingArea
from sentinel_dagster.engines.engine import Engine
from sentinel_dagster.engines.table import Listing, MissingTableError, Table, short_hash
from sentinel_dagster.engines.workspace.dialect import WORKSPACE
from sentinel_dagster.engines.workspace.table import WorkspaceTable, result_fields, translated
from sentinel_dagster.errors import SentinelError, suggest
from sentinel_dagster.model import Unknown

_WORTH_A_LOOK = 100_000
"""A table with fewer rows is hashed in less time than its layout is read."""


class DuckDBTable(WorkspaceTable):
    is_versioned = False

    def __init__(
        self, name: TableName, database: duckdb.DuckDBPyConnection, file: OpenFile, shared: bool, state: FileState
    ) -> None:
        """`database` is in a transaction that began after the file had that state."""
        self.name, self.database, self._file = name, database, file
        stamp, self.written_at = state
        catalog, schema, table, self.is_view, is_computed, self.estimated_rows = self._find(stamp)
        self.sql = WORKSPACE.quote(catalog, schema, table)
        self.fields = self.describe(f"SELECT * FROM {self.sql}")
        mode = None if shared else database.execute("SELECT lower(current_setting('access_mode'))").fetchone()
        self.is_own_database = mode == ("read_only",)
        if is_computed:
            self.proof = Unknown(f"{name} is a view or has generated columns, which may read other files or the clock.")
        # A writer in this process changes the file before others can see its commit.
        self.stamp = stamp if stamp and self.is_own_database and not (is_computed or file.is_replaced) else None

    def _find(self, stamp: str) -> Listed:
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
        raise MissingTableError(f"The table {self.name} does not exist in {self._file.path}. {hint}")

    @property
    def _has_rowid(self) -> bool:
        """A file that no one can write to keeps its rows' ids. A column of that name would hide them."""
        return bool(self.stamp) and "rowid" not in (field.name.lower() for field in self.fields)

    def numbered(self, parts: Sequence[Part]) -> str | None:
        return f"(SELECT *, 0 AS {PART}, rowid AS {ROW} FROM {self.sql})" if self._has_rowid else None

    def stored_as(self) -> str | None:
        return self._layout

    @cached
    def _layout(self) -> str | None:
        if not (self.stamp and self._has_rowid) or self.estimated_rows < _WORTH_A_LOOK:
            return None
        with translated(self.name):
            layout = layout_of(self.database, self.sql, self._file.path, self.stamp)
        return layout and short_hash((layout, [(field.name, field.type.name) for field in self.fields]))

    def defines(self, functions: Collection[str]) -> bool:
        macros = "SELECT 1 FROM duckdb_functions() WHERE NOT internal AND list_contains(?, lower(function_name))"
        return bool(self.database.execute(macros, [list(functions)]).fetchall())

    def lift_memory_limit(self) -> None:
        self._file.limit = inf
        super().lift_memory_limit()


class DuckDBEngine(Engine):
    config, dialect, table, staging_area = DuckDBConnection, WORKSPACE, DuckDBTable, DuckDBStagingArea
    connection: DuckDBConnection

    @contextmanager
    def open(self, name: TableName) -> Iterator[Table]:
        with self.open_together([name]) as (table,):
            yield table

    @contextmanager
    def open_together(self, names: Sequence[TableName]) -> Iterator[list[Table]]:
        with self._database() as (database, shared, file), ExitStack() as stack:
            state, tables = file.state or file_stamp(file.path), list[Table]()
            database.begin()
            for name in names:
                with translated(name):
                    tables.append(table := DuckDBTable(name, database, file, shared, state))
                    if table.is_own_database:
                        stack.enter_context(file.memory_for(database, 32 + 2 * len(table.fields)))
                        database.execute("SET read_ahead_depth = 0")
            yield tables

    @contextmanager
    def connected(self) -> Iterator[None]:
        with self._database():
            pass  # Kept open, it would lock a loader out until the last table is read.
        yield

    @contextmanager
    def _database(self) -> Iterator[tuple[duckdb.DuckDBPyConnection, bool, OpenFile]]:
        path, timeout = self.connection.path, self.connection.lock_timeout
        deadline = time.monotonic() + timeout.total_seconds()
        if snapshot := snapshot_of(path, self.connection.snapshot_up_to, deadline):
            with snapshot.cursor() as database:
                yield database, False, snapshot.file
            return
        with shared_file(path, timeout) as file:
            database, shared = open_file(path, read_only=True, timeout=timeout, deadline=deadline)
            with database:
                yield database, shared, file

    def list_tables(self) -> list[Listing]:
        with self._database() as (database, _, _), translated(self.connection.path):
            declared = database.execute(
                "SELECT schema_name, table_name, constraint_column_names FROM duckdb_constraints() "
                "WHERE constraint_type = 'PRIMARY KEY' AND database_name = current_database()"
            ).fetchall()
            keys = {(schema, table): tuple(columns) for schema, table, columns in declared}
            found = []
            for _, schema, table, *_ in _tables(database):
                name = TableName(self.name, (schema, table), ("." in schema, "." in table))
                try:
                    with translated(name):
                        fields = result_fields(database, f"FROM {WORKSPACE.quote(schema, table)}")
                    found.append(Listing(name, fields, keys.get((schema, table), ())))
                except SentinelError as error:
                    found.append(Listing(name, (), (), str(error)))
            return found


def _tables(database: duckdb.DuckDBPyConnection) -> list[Listed]:
    return database.execute(
        "SELECT database_name, schema_name, table_name, false, contains(sql, ' GENERATED ALWAYS AS('), estimated_size "
        "FROM duckdb_tables() WHERE database_name = current_database() UNION ALL "
        "SELECT database_name, schema_name, view_name, true, true, 0 FROM duckdb_views() "
        "WHERE database_name = current_database() AND NOT internal ORDER BY ALL"
    ).fetchall()
