"""Iceberg. A repair is made in DuckDB, and lands as one commit."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa
from pyiceberg.exceptions import CommitFailedException, ForbiddenError, RESTError, UnauthorizedError, ValidationError
from pyiceberg.table import Table

from sentinel_dagster.engines.duckdb.staging import DuckDBStagingArea
from sentinel_dagster.engines.engine import UNDO_SCHEMA
from sentinel_dagster.engines.iceberg.catalog import load
from sentinel_dagster.engines.iceberg.config import IcebergConnection


class IcebergStagingArea(DuckDBStagingArea):
    can_patch = False
    connection: IcebergConnection

    def is_denied(self, error: Exception) -> bool:
        return isinstance(error, ForbiddenError | UnauthorizedError | PermissionError)

    def clone(self, name: str, relation: str | None = None) -> None:
        if relation:
            super().clone(name, relation)
        else:
            self._read(name, self._table().scan().to_arrow_batch_reader())

    def keep(self, label: str) -> None:
        with self._writing() as table:
            if snapshot := table.current_snapshot():
                table.manage_snapshots().create_tag(snapshot.snapshot_id, f"{UNDO_SCHEMA}_{label}").commit()

    def recall(self, label: str, name: str) -> None:
        table = self._table()
        kept = table.snapshot_by_name(f"{UNDO_SCHEMA}_{label}")
        self._read(name, (table.scan(snapshot_id=kept.snapshot_id) if kept else table.scan(limit=0)).to_arrow())

    def forget(self, label: str) -> None:
        with self._writing() as table:
            if table.snapshot_by_name(f"{UNDO_SCHEMA}_{label}"):
                table.manage_snapshots().remove_tag(f"{UNDO_SCHEMA}_{label}").commit()

    def replace(self, name: str) -> None:
        with self._open(live=False) as database:
            rows = database.sql(f"FROM {self.place(name)}").to_arrow_table()
        with self._writing() as table, table.transaction() as change:
            before, after = set(table.schema().as_arrow().names), set(rows.column_names)
            if before != after:
                with change.update_schema() as update:
                    for column in before - after:
                        update.delete_column((column,))
                    update.union_by_name(rows.drop_columns(list(before & after)).schema)
            schema = change.table_metadata.schema().as_arrow()
            change.overwrite(rows.select(schema.names).cast(schema))

    def _read(self, name: str, rows: pa.Table | pa.RecordBatchReader) -> None:
        with self._open(live=False) as database:
            database.register("given", rows)
            database.execute(f"CREATE OR REPLACE TABLE {self.place(name)} AS FROM given")

    def _table(self) -> Table:
        return load(self.connection, self.settings.root).load_table(self.table.parts)

    @contextmanager
    def _writing(self) -> Iterator[Table]:
        errors = (CommitFailedException, RESTError, ValidationError, OSError, ValueError, pa.ArrowException)
        with self._translated(*errors), warnings.catch_warnings(action="ignore"):
            yield self._table()

    @contextmanager
    def _open(self, *, live: bool) -> Iterator[duckdb.DuckDBPyConnection]:
        with self._translated(duckdb.Error, OSError, ValueError), self._scratch() as database:
            yield database
