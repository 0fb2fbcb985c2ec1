"""Iceberg tables. pyiceberg reads the metadata, and DuckDB the files."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
import pyarrow as pa
from pyiceberg import exceptions
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.table import Table as Loaded
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import IdentityTransform, TimeTransform

from sentinel_dagster.config import IcebergConnection, TableName
from sentinel_dagster.engines.caching import cached
from sentinel_dagster.engines.duckdb import DuckDBReader
from sentinel_dagster.engines.iceberg_manifests import DataPart, Manifests, bounds
from sentinel_dagster.engines.iceberg_reading import FileReader, file_database
from sentinel_dagster.engines.iceberg_schema import fields_of
from sentinel_dagster.engines.stamps import sqlite_catalog
from sentinel_dagster.engines.table import Commit, Listing, Part, Past, Table, Version
from sentinel_dagster.errors import SentinelError, suggest

if TYPE_CHECKING:
    from sentinel_dagster.engines.spark import Cluster


def load(connection: IcebergConnection, root: Path, *, create: bool = False) -> Catalog:
    options = dict(connection.model_extra or {})
    if connection.catalog_type:
        options["type"] = connection.catalog_type
    if found := sqlite_catalog(connection, root):
        path, options["uri"] = found
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
        elif not path.is_file():
            raise SentinelError(f"The Iceberg catalog {path} does not exist. Check the connection's uri.")
    # A REST catalog's warehouse is a name, not a place.
    is_path = "://" not in options.get("warehouse", "://") and not str(options.get("uri")).startswith("http")
    if is_path and options.get("type", "sql") == "sql":
        options["warehouse"] = f"file://{root / Path(options['warehouse'].removeprefix('file:')).expanduser()}"
    if not create:
        options.setdefault("init_catalog_tables", "false")
    return load_catalog(connection.catalog, **options)


@contextmanager
def _translated(subject: object) -> Iterator[None]:
    """Catalogs and file systems raise errors of many libraries."""
    try:
        yield
    except SentinelError:
        raise
    except (exceptions.UnauthorizedError, exceptions.ForbiddenError, exceptions.OAuthError) as error:
        message = f"The catalog refused the login for {subject} ({error}). Check the connection's credentials."
        raise SentinelError(message) from None
    except Exception as error:
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise SentinelError(
            f"{subject} can't be read: {reason.rstrip('.')}. Check the connection's options and the table's files.",
            transient=isinstance(error, OSError) and not isinstance(error, FileNotFoundError | PermissionError),
        ) from None


class IcebergTable(DuckDBReader):
    """One snapshot, read with the table's current schema."""

    has_parts = True

    def __init__(
        self,
        name: TableName,
        loaded: Loaded,
        snapshot: Snapshot | None,
        manifests: Manifests,
        database: Callable[[], duckdb.DuckDBPyConnection],
        spark_options: Mapping[str, Any],
    ) -> None:
        self._spark_options = spark_options
        self._cluster: Cluster | None = None
        self.name, self._loaded, self._snapshot = name, loaded, snapshot
        self._manifests, self._database = manifests, database
        self.fields = fields_of(loaded.schema())
        self._reader = FileReader(loaded)
        self._schema = f"{loaded.metadata.table_uuid}:{loaded.schema().schema_id}"
        # Dropping or renaming a column makes no snapshot.
        self.version = f"{self._schema}:{snapshot.snapshot_id if snapshot else 'empty'}"
        self.proof = f"{self.version}:{snapshot and snapshot.manifest_list}:{self._reader.token}"
        self.written_at = _time(snapshot) if snapshot else None
        summary = snapshot.summary if snapshot else None
        if summary and summary["total-records"] and summary["total-delete-files"] == "0":
            self.rows = int(summary["total-records"] or 0)
        for field in loaded.spec().fields:
            if isinstance(field.transform, IdentityTransform | TimeTransform):
                self.partitioned_by = self.partitioned_by or loaded.schema().find_column_name(field.source_id)

    @property
    def database(self) -> duckdb.DuckDBPyConnection:  # type: ignore[override]
        return self._database()

    def on_spark(self) -> Table:
        from sentinel_dagster.engines.spark import Cluster

        self._cluster = Cluster(self.name, self._spark_options, _opener(self._loaded))
        self.in_this_process = False
        return self

    def bounds(self, part: Part, column: str) -> tuple[Any, Any] | None:
        field = self._loaded.schema().fields[[field.sql for field in self.fields].index(column)]
        return bounds(part, field) if isinstance(part, DataPart) else None

    def split(self, parts: Sequence[Part]) -> list[Sequence[Part]]:
        return self._cluster.split(parts) if self._cluster else [parts]

    def run_all(self, statements: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return self._cluster.run(statements) if self._cluster and statements else super().run_all(statements)

    def count_repeats(self, statements: Sequence[str]) -> int | None:
        return self._cluster.count_repeats(statements) if self._cluster else None

    @cached
    def _parts(self) -> list[DataPart]:
        with _translated(self.name):
            return self._manifests.parts(self._loaded, self._snapshot, self._reader.token) if self._snapshot else []

    def parts(self) -> Sequence[Part]:
        return self._parts

    def relation(self, parts: Sequence[Part] | None = None) -> str:
        chosen = [part for part in (self._parts if parts is None else parts) if isinstance(part, DataPart)]
        with _translated(self.name):
            return self._reader.relation(chosen, numbered=parts is not None)

    def earlier(self, max_lag: timedelta, now: datetime, hint: datetime | None) -> Iterator[Past]:
        known = {snapshot.snapshot_id: snapshot for snapshot in self._loaded.snapshots()}
        line = [self._snapshot] if self._snapshot else []
        while line and line[-1].parent_snapshot_id in known:
            line.append(known.pop(line[-1].parent_snapshot_id or 0))
        lacks: tuple[Commit, ...] = ()
        for child, parent in pairwise(line):
            operation = child.summary.operation.value if child.summary else "unknown"
            lacks = (Commit(str(child.snapshot_id), _time(child), operation), *lacks)
            table = IcebergTable(self.name, self._loaded, parent, self._manifests, self._database, self._spark_options)
            table._cluster, table._reader, table.in_this_process = self._cluster, self._reader, self.in_this_process
            yield Past(table, str(parent.snapshot_id), lacks, lacks[0].at)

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


class Iceberg:
    def __init__(self, name: str, connection: IcebergConnection, root: Path) -> None:
        self._name, self._connection, self._root = name, connection, root
        self._manifests = Manifests()
        self._idle: list[Catalog] = []

    @contextmanager
    def _catalog(self, subject: object) -> Iterator[Catalog]:
        with _translated(subject):
            uri = str((self._connection.model_extra or {}).get("uri"))
            try:
                catalog = self._idle.pop()
            except IndexError:
                catalog = load(self._connection, self._root)
            try:
                yield catalog
            finally:
                if uri.startswith("sqlite"):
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
                raise SentinelError(
                    f'The table {name} does not exist in the catalog "{catalog.name}". {hint}'
                ) from None
        with ExitStack() as stack:
            database = cache(lambda: stack.enter_context(_opener(loaded)()))
            with _translated(name):
                table = IcebergTable(
                    name, loaded, loaded.current_snapshot(), self._manifests, database, self._connection.spark
                )
            table.stamp = loaded.metadata_location if sqlite_catalog(self._connection, self._root) else None
            yield table

    @contextmanager
    def glance(self, names: Collection[TableName]) -> Iterator[Mapping[TableName, Version]]:
        with self._catalog(f'The connection "{self._name}"'):
            pass
        yield {}

    def list_tables(self) -> list[Listing]:
        with self._catalog(f'The connection "{self._name}"') as catalog:
            schemas = {parts: catalog.load_table(parts).schema() for parts in sorted(_identifiers(catalog, ()))}
            return [
                Listing(
                    TableName(self._name, parts, tuple("." in part for part in parts)),
                    fields_of(schema),
                    tuple(schema.find_column_name(field) or "" for field in schema.identifier_field_ids),
                )
                for parts, schema in schemas.items()
            ]


def _identifiers(catalog: Catalog, namespace: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if namespace:
        yield from catalog.list_tables(namespace)
    for child in catalog.list_namespaces(namespace):
        if len(child) > len(namespace):
            yield from _identifiers(catalog, child)


def _opener(loaded: Loaded) -> Callable[[], AbstractContextManager[duckdb.DuckDBPyConnection]]:
    return partial(file_database, loaded.io, len(loaded.schema().fields), loaded.location())


def _time(snapshot: Snapshot) -> datetime:
    return datetime.fromtimestamp(snapshot.timestamp_ms / 1000, UTC)
