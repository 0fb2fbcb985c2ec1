"""Opens Iceberg tables, each at one snapshot."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timedelta
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import duckdb
from pyiceberg import exceptions
from pyiceberg.catalog import Catalog
from pyiceberg.table import Table as Loaded
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import IdentityTransform, TimeTransform

from sentinel_dagster.config import TableName
from sentinel_dagster.engines.abilities import Cluster, Commit, Part, Past, TableHistory
from sentinel_dagster.engines.engine import Engine
from sentinel_dagster.engines.iceberg.catalog import current_states, history, load, time_of, translated
from sentinel_dagster.engines.iceberg.config import IcebergConnection
from sentinel_dagster.engines.iceberg.folders import is_numbered, refuse_if_frozen
from sentinel_dagster.engines.iceberg.manifests import DataPart, Manifests, bounds
from sentinel_dagster.engines.iceberg.reading import FileReader, file_database
from sentinel_dagster.engines.iceberg.schema import fields_of
from sentinel_dagster.engines.iceberg.staging import IcebergStagingArea
from sentinel_dagster.engines.table import Listing, Table
from sentinel_dagster.engines.workspace.dialect import WORKSPACE
from sentinel_dagster.engines.workspace.table import WorkspaceTable
from sentinel_dagster.errors import SentinelError, suggest


class IcebergTable(WorkspaceTable):
    """One snapshot, read with the table's current schema."""

    sql = ""

    def __init__(self, name: TableName, loaded: Loaded, engine: "IcebergEngine", stack: ExitStack) -> None:
        self.name, self._loaded, self._engine = name, loaded, engine
        self._opener = opener = partial(file_database, loaded.io, len(loaded.schema().fields), loaded.location())
        self._database = cache(lambda: stack.enter_context(opener()))
        self.fields = fields_of(loaded.schema())
        self._reader = FileReader(loaded)
        self._pin(loaded.current_snapshot())

    def _pin(self, snapshot: Snapshot | None) -> None:
        self._snapshot, self._parts, self.stamp = snapshot, list[DataPart](), None
        state = snapshot.snapshot_id if snapshot else "empty"
        # Dropping or renaming a column makes no snapshot.
        self.version = f"{self._loaded.metadata.table_uuid}:{self._loaded.schema().schema_id}:{state}"
        self.proof = f"{self.version}:{snapshot and snapshot.manifest_list}:{self._reader.token}"
        self.written_at = time_of(snapshot.timestamp_ms) if snapshot else None

    @property
    def database(self) -> duckdb.DuckDBPyConnection:  # type: ignore[override]
        return self._database()

    def cluster(self) -> Cluster:
        from sentinel_dagster.engines.iceberg.spark import SparkCluster

        return SparkCluster(self.name, self._engine.connection.spark, self._opener)

    def partition_column(self) -> str | None:
        plain = (f for f in self._loaded.spec().fields if isinstance(f.transform, IdentityTransform | TimeTransform))
        return next(filter(None, (self._loaded.schema().find_column_name(field.source_id) for field in plain)), None)

    def bounds(self, part: Part, column: str) -> tuple[Any, Any] | None:
        field = self._loaded.schema().fields[[field.sql for field in self.fields].index(column)]
        return bounds(part, field) if isinstance(part, DataPart) else None

    def parts(self) -> Sequence[DataPart]:
        if self._snapshot and not self._parts:
            with translated(self.name):
                self._parts = self._engine.manifests.parts(self._loaded, self._snapshot, self._reader.token)
        return self._parts

    def relation(self) -> str:
        with translated(self.name):
            return self._reader.relation(self.parts(), numbered=False)

    def relation_of(self, parts: Sequence[Part]) -> str:
        with translated(self.name):
            return self._reader.relation([part for part in parts if isinstance(part, DataPart)], numbered=True)

    def history(self) -> TableHistory:
        return history(self._loaded.metadata)

    def earlier(self, max_lag: timedelta, now: datetime, hint: datetime | None) -> Iterator[Past]:
        lacks: tuple[Commit, ...] = ()
        for (newer, at), (older, _) in pairwise(current_states(self._loaded.metadata)):
            operation = newer.summary.operation.value if newer.summary else "unknown"
            is_rollback = newer.timestamp_ms < older.timestamp_ms and newer.parent_snapshot_id != older.snapshot_id
            lacks = (Commit(str(newer.snapshot_id), at, "rollback" if is_rollback else operation), *lacks)
            table = copy.copy(self)
            table._pin(older)
            yield Past(table, str(older.snapshot_id), lacks, at, _row_count(older))

    def earlier_name(self, column: str) -> tuple[str, str] | None:
        now = {field.field_id: field.name for field in self._loaded.schema().fields}
        for schema in reversed(self._loaded.metadata.schemas):
            for field in schema.fields:
                if field.name.lower() == column.lower():
                    if field.field_id not in now:
                        return None
                    return now[field.field_id], (
                        f'renamed from "{field.name}" to "{now[field.field_id]}": both are Iceberg field '
                        f"{field.field_id}, in schemas {schema.schema_id} and {self._loaded.schema().schema_id}"
                    )
        return None


class IcebergEngine(Engine):
    config, dialect, table, staging_area = IcebergConnection, WORKSPACE, IcebergTable, IcebergStagingArea
    connection: IcebergConnection

    def __init__(self, name: str, connection: IcebergConnection, root: Path) -> None:
        super().__init__(name, connection, root)
        self.manifests = Manifests()
        self._idle: list[Catalog] = []

    @contextmanager
    def _catalog(self, subject: object) -> Iterator[Catalog]:
        with translated(subject):
            try:
                catalog = self._idle.pop()
            except IndexError:
                catalog = load(self.connection, self.root)
            try:
                yield catalog
            finally:
                if str((self.connection.model_extra or {}).get("uri")).startswith("sqlite"):
                    # A kept connection would go on reading a file that was since deleted and made again.
                    catalog.close()
            self._idle.append(catalog)

    @contextmanager
    def open(self, name: TableName) -> Iterator[Table]:
        with self._catalog(name) as catalog:
            try:
                loaded = catalog.load_table(name.parts)
            except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError, exceptions.NoSuchIdentifierError):
                hint = suggest(".".join(name.parts), [".".join(parts) for parts in _identifiers(catalog, ())])
                message = f'The table {name} does not exist in the catalog "{catalog.name}". {hint}'
                raise SentinelError(message) from None
        with ExitStack() as stack:
            with translated(name):
                refuse_if_frozen(loaded)
                table = IcebergTable(name, loaded, self, stack)
            if self.connection.sqlite_catalog(self.root) and not is_numbered(loaded):
                table.stamp = loaded.metadata_location
            yield table

    @contextmanager
    def connected(self) -> Iterator[None]:
        with self._catalog(self.subject):
            pass  # It is kept, and the first table takes it.
        yield

    def list_tables(self) -> list[Listing]:
        with self._catalog(self.subject) as catalog:
            return [self._listing(catalog, parts) for parts in sorted(_identifiers(catalog, ()))]

    def _listing(self, catalog: Catalog, parts: tuple[str, ...]) -> Listing:
        name = TableName(self.name, parts, tuple("." in part for part in parts))
        try:
            with translated(name):
                schema = catalog.load_table(parts).schema()
        except SentinelError as error:
            return Listing(name, (), (), str(error))
        key = tuple(schema.find_column_name(field) or "" for field in schema.identifier_field_ids)
        return Listing(name, fields_of(schema), key)


def _identifiers(catalog: Catalog, namespace: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if namespace:
        yield from catalog.list_tables(namespace)
    for child in catalog.list_namespaces(namespace):
        if len(child) > len(namespace):
            with suppress(exceptions.ForbiddenError, exceptions.NoSuchNamespaceError, PermissionError):
                yield from _identifiers(catalog, child)


def _row_count(snapshot: Snapshot) -> int | None:
    summary = snapshot.summary
    if summary and (total := summary["total-records"]) and summary["total-delete-files"] == "0":
        return int(total)
    return None
