"""DuckDB. The throwaway schema is a file of its own, and a rehearsal opens the user's file read-only."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, ClassVar

import duckdb
import pyarrow as pa

from sentinel_dagster.config import Settings, TableName
from sentinel_dagster.engines.datatypes import DataType, Kind
from sentinel_dagster.engines.duckdb.config import DuckDBConnection
from sentinel_dagster.engines.duckdb.files import open_file
from sentinel_dagster.engines.staging import REHEARSAL_CONNECTION, StagingArea
from sentinel_dagster.engines.workspace.dialect import WORKSPACE, literal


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

    def run(self, *statements: str, live: bool = False) -> list[tuple[Any, ...]]:
        with self._open(live=live) as database:
            database.begin()
            rows = [database.execute(sql).fetchall() for sql in statements][-1]
            database.commit()
            return rows

    def load(self, name: str, columns: Sequence[str], batches: Iterable[pa.RecordBatch]) -> None:
        with self._translated(duckdb.Error), self._scratch() as database:
            database.begin()
            for batch in batches:
                database.register("given", pa.Table.from_batches([batch]))
                database.execute(f"INSERT INTO {self.place(name)} ({', '.join(columns)}) FROM given")
            database.commit()

    def _reshaped(self, name: str) -> list[str]:
        return [f"CREATE OR REPLACE TABLE {self.target} AS FROM {self.place(name)}"]

    def _scratch(self) -> duckdb.DuckDBPyConnection:
        return open_file(self.path, read_only=False, timeout=timedelta(0))[0]

    @contextmanager
    def _open(self, *, live: bool) -> Iterator[duckdb.DuckDBPyConnection]:
        assert isinstance(self.connection, DuckDBConnection)
        database, _ = open_file(self.connection.path, read_only=not live, timeout=self.connection.lock_timeout)
        with self._translated(duckdb.Error), database:
            database.execute(f"ATTACH {literal(str(self.path))} AS {WORKSPACE.quote(self.schema)} (READ_WRITE)")
            try:
                with database.cursor() as cursor:
                    yield cursor.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            finally:
                database.execute(f"DETACH {WORKSPACE.quote(self.schema)}")
