"""An Iceberg table at one snapshot."""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime, timedelta
from functools import cache, partial
from itertools import pairwise
from typing import Any

import duckdb
from pyiceberg.table import Table as Loaded
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import IdentityTransform, TimeTransform

from sentinel_dagster.config import TableName
from sentinel_dagster.engines.abilities import Cluster, ColumnStatistics, Commit, Part, Past, TableHistory
from sentinel_dagster.engines.iceberg.catalog import current_states, history, time_of, translated
from sentinel_dagster.engines.iceberg.manifests import DataPart, Manifests, bounds, statistics
from sentinel_dagster.engines.iceberg.reading import FileReader, open_file
from sentinel_dagster.engines.iceberg.schema import fields_of
from sentinel_dagster.engines.workspace.files import file_database
from sentinel_dagster.engines.workspace.table import WorkspaceTable


class IcebergTable(WorkspaceTable):
    """One snapshot, read with the table's current schema."""

    sql = ""

    def __init__(
        self, name: TableName, loaded: Loaded, manifests: Manifests, spark: Mapping[str, Any], stack: ExitStack
    ) -> None:
        self.name, self.loaded, self._manifests, self._spark = name, loaded, manifests, spark
        files = partial(open_file, loaded.io)
        self._opener = opener = partial(file_database, files, len(loaded.schema().fields), loaded.location())
        self._database = cache(lambda: stack.enter_context(opener()))
        self.fields = fields_of(loaded.schema())
        self._reader = FileReader(loaded)
        self._pin(loaded.current_snapshot())

    def _pin(self, snapshot: Snapshot | None) -> None:
        self._snapshot, self._parts, self.stamp = snapshot, list[DataPart](), None
        state = snapshot.snapshot_id if snapshot else "empty"
        # Dropping or renaming a column makes no snapshot.
        self.version = f"{self.loaded.metadata.table_uuid}:{self.loaded.schema().schema_id}:{state}"
        self.proof = f"{self.version}:{snapshot and snapshot.manifest_list}:{self._reader.token}"
        self.written_at = time_of(snapshot.timestamp_ms) if snapshot else None

    @property
    def database(self) -> duckdb.DuckDBPyConnection:  # type: ignore[override]
        return self._database()

    def cluster(self) -> Cluster:
        from sentinel_dagster.engines.iceberg.spark import SparkCluster

        return SparkCluster(self.name, self._spark, self._opener)

    def partition_column(self) -> str | None:
        plain = (f for f in self.loaded.spec().fields if isinstance(f.transform, IdentityTransform | TimeTransform))
        return next(filter(None, (self.loaded.schema().find_column_name(field.source_id) for field in plain)), None)

    def bounds(self, part: Part, column: str) -> tuple[Any, Any] | None:
        field = self.loaded.schema().fields[[field.sql for field in self.fields].index(column)]
        return bounds(part, field) if isinstance(part, DataPart) else None

    def statistics(self, part: Part, columns: Collection[str]) -> Mapping[str, ColumnStatistics] | None:
        if not isinstance(part, DataPart) or part.position_deletes or part.equality_deletes:
            return None
        stored = dict(zip((field.sql for field in self.fields), self.loaded.schema().fields, strict=True))
        return {column: statistics(part, stored[column]) for column in columns}

    def parts(self) -> Sequence[DataPart]:
        if self._snapshot and not self._parts:
            with translated(self.name):
                self._parts = self._manifests.parts(self.loaded, self._snapshot, self._reader.token)
        return self._parts

    def relation(self) -> str:
        with translated(self.name):
            return self._reader.relation(self.parts(), numbered=False)

    def relation_of(self, parts: Sequence[Part]) -> str:
        with translated(self.name):
            return self._reader.relation([part for part in parts if isinstance(part, DataPart)], numbered=True)

    numbered = relation_of

    def history(self) -> TableHistory:
        return history(self.loaded.metadata)

    def earlier(self, max_lag: timedelta, now: datetime, hint: datetime | None) -> Iterator[Past]:
        lacks: tuple[Commit, ...] = ()
        for (newer, at), (older, _) in pairwise(current_states(self.loaded.metadata)):
            operation = newer.summary.operation.value if newer.summary else "unknown"
            is_rollback = newer.timestamp_ms < older.timestamp_ms and newer.parent_snapshot_id != older.snapshot_id
            lacks = (Commit(str(newer.snapshot_id), at, "rollback" if is_rollback else operation), *lacks)
            table = copy.copy(self)
            table._pin(older)
            yield Past(table, str(older.snapshot_id), lacks, at, _row_count(older))

    def earlier_name(self, column: str) -> tuple[str, str] | None:
        now = {field.field_id: field.name for field in self.loaded.schema().fields}
        for schema in reversed(self.loaded.metadata.schemas):
            for field in schema.fields:
                if field.name.lower() == column.lower():
                    if field.field_id not in now:
                        return None
                    return now[field.field_id], (
                        f'renamed from "{field.name}" to "{now[field.field_id]}": both are Iceberg field '
                        f"{field.field_id}, in schemas {schema.schema_id} and {self.loaded.schema().schema_id}"
                    )
        return None


def _row_count(snapshot: Snapshot) -> int | None:
    summary = snapshot.summary
    if summary and (total := summary["total-records"]) and summary["total-delete-files"] == "0":
        return int(total)
    return None
