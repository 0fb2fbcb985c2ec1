"""Iceberg. An image is made in DuckDB, or is another table's snapshot. It lands as one commit."""

import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Self

import duckdb
import pyarrow as pa
from pyiceberg import exceptions
from pyiceberg.catalog import Catalog
from pyiceberg.table import Table as Loaded
from pyiceberg.table import Transaction
from pyiceberg.table import update as updates
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.table.update.snapshot import ManageSnapshots

from sentinel_dagster.config import Settings, TableName
from sentinel_dagster.engines.duckdb.staging import DuckDBStagingArea
from sentinel_dagster.engines.engine import UNDO_SCHEMA
from sentinel_dagster.engines.iceberg import sharing
from sentinel_dagster.engines.iceberg.catalog import load
from sentinel_dagster.engines.iceberg.config import IcebergConnection
from sentinel_dagster.engines.iceberg.manifests import Manifests
from sentinel_dagster.engines.iceberg.schema import sql_type
from sentinel_dagster.engines.iceberg.table import IcebergTable
from sentinel_dagster.engines.staging import NotWrittenError, PreparedWrite
from sentinel_dagster.engines.states import Run, state_of, state_of_rows
from sentinel_dagster.engines.table import Table

_NO_RETRIES = {"commit.retry.num-retries": "0"}
"""A retry would put the commit on top of another writer's."""


class IcebergStagingArea(DuckDBStagingArea):
    keeps_snapshots = True
    connection: IcebergConnection

    def __init__(self, settings: Settings, table: TableName) -> None:
        super().__init__(settings, table)
        self._shared: dict[str, Loaded] = {}
        """The images that are snapshots."""
        self._committing: Callable[[], object] | None = None

    def is_denied(self, error: Exception) -> bool:
        return isinstance(error, exceptions.ForbiddenError | exceptions.UnauthorizedError | PermissionError)

    def _hazards(self, run: Run, dropped: Collection[str]) -> Iterator[str]:
        if self.connection.catalog_type == "hadoop":
            yield "a table in Hadoop's layout has no catalog to commit to"
        elif self.fields and self._load().format_version > 2:
            yield "pyiceberg can't write Iceberg's format version 3"
        if len({field.name.lower() for field in self.fields}) < len(self.fields):
            yield "two of its columns differ only in letter case"

    def unrehearsable_defaults(self) -> set[str]:
        return set()

    def clone_table(self, name: str, scope: str | None = None, *, is_approved: bool = False) -> str:
        with self._read(loaded := self._load()) as table:
            self._copy_rows(name, loaded)
            return state_of(table)

    def capture(self, name: str, table: Table) -> bool:
        if isinstance(table, IcebergTable) and table.name.connection == self.table.connection:
            with self._writing():
                own = self._load().metadata if self.fields else None
                if sharing.can_share(table.loaded.metadata, own):
                    self._shared[name] = _with(table.loaded, table.loaded.metadata, self._catalog)
                    return True
        return super().capture(name, table)

    def recall(self, label: str, name: str) -> None:
        table = self._load()
        kept, schema = table.snapshot_by_name(_tag(label)), table.properties.get(_tag(label))
        schema_id = int(schema) if schema else kept.schema_id if kept else table.metadata.current_schema_id
        then = {"current_snapshot_id": kept.snapshot_id if kept else None, "current_schema_id": schema_id}
        earlier = _with(table, table.metadata.model_copy(update=then))
        # Where expiry deletes files, two snapshots must not have one manifest list.
        if kept and sharing.KEEPS_FILES.items() <= table.properties.items():
            self._shared[name] = earlier
        self._copy_rows(name, earlier, are_needed=name not in self._shared)

    def forget(self, label: str) -> None:
        with self._writing(), (table := self._load()).transaction() as change:
            if _tag(label) in table.refs():
                ManageSnapshots(change).remove_tag(_tag(label)).commit()
            if _tag(label) in table.properties:
                change.remove_properties(_tag(label))

    def prepare(self, image: str, before: str | None, label: str, scope: str | None = None) -> PreparedWrite:
        """It writes the files and reads them back. The commit fails if the table has had another since."""
        self.require_safe()
        with self._writing():
            table = self._load() if before else None
            if table:
                with self._read(table) as opened:
                    if state_of(opened) != before:
                        raise self._changed()
            else:
                self._catalog.create_namespace_if_not_exists(self.table.parts[:-1])
            if image in self._shared:
                result = self._by_sharing(self._shared[image], table, label)
            else:
                result = self._by_rows(image, table, label)
        with self._read(result) as opened:
            if image not in self._shared and _state_of_rows(opened) != self.state(image):
                raise NotWrittenError(f"{self.table} would not read back as it was staged, so it was left alone.")
            return PreparedWrite(self, image, opened.fields, before, state_of(opened), label, scope)

    def commit(self, writes: Sequence[PreparedWrite]) -> None:
        """One table after another, as pyiceberg has no commit of several."""
        for write in writes:
            assert isinstance(write.area, IcebergStagingArea) and write.area._committing
            with self._writing():
                write.area._committing()

    def _by_rows(self, image: str, table: Loaded | None, label: str) -> Loaded:
        with self._open([self], may_write=False) as database:
            database.execute("SET arrow_lossless_conversion = false")
            rows = database.sql(f"FROM {self.place(image)}").to_arrow_table()
        if table is None:
            change: Transaction = self._catalog.create_table_transaction(self.table.parts, rows.schema)
        else:
            metadata = table.metadata.model_copy(update={"properties": table.properties | _NO_RETRIES})
            change = _with(table, metadata).transaction()
            self._reshape(change, image, rows.schema)
        schema = change.table_metadata.schema().as_arrow()
        change.overwrite(rows.select(schema.names).cast(schema))
        if table:
            change.set_properties({_tag(label): str(table.metadata.current_schema_id)})
            if snapshot := table.current_snapshot():
                ManageSnapshots(change).create_tag(snapshot.snapshot_id, _tag(label)).commit()
        self._committing = change.commit_transaction
        io = (
            table.io
            if table
            else self._catalog._load_file_io(change.table_metadata.properties, change.table_metadata.location)
        )
        return Loaded(self.table.parts, change.table_metadata, "", io, self._catalog)

    def _reshape(self, change: Transaction, image: str, wanted: pa.Schema) -> None:
        types = {field.name: field.type for field in self.columns(image)}
        kept = [f.name for f in self.fields if f.name in types and types[f.name].family is f.type.family]
        if dropped := [field.name for field in self.fields if field.name not in kept]:
            with change.update_schema() as update:
                for name in dropped:
                    update.delete_column((name,))
        if added := [field for field in wanted if field.name not in kept]:
            change.update_schema().union_by_name(pa.schema(added)).commit()

    def _by_sharing(self, origin: Loaded, table: Loaded | None, label: str) -> Loaded:
        changes: list[updates.TableUpdate] = []
        requirements: tuple[updates.TableRequirement, ...] = (updates.AssertCreate(),)
        own = table.metadata if table else None
        if table is None:
            staged = self._catalog.create_table_transaction(self.table.parts, origin.schema()).table_metadata
            base, changes = (
                _with(origin, staged, identifier=self.table.parts),
                [*sharing.creating(origin.metadata, staged)],
            )
        else:
            base, current = table, table.metadata.current_snapshot_id
            requirements = (updates.AssertRefSnapshotId(ref=MAIN_BRANCH, snapshot_id=current),)
            changes.append(updates.SetPropertiesUpdate(updates={_tag(label): str(table.metadata.current_schema_id)}))
            if current is not None:
                changes.append(sharing.pointing(_tag(label), "tag", current))
        changes += sharing.sharing(origin.metadata, own, base.metadata.new_snapshot_id())
        if table:
            named = {ref.snapshot_id for name, ref in table.refs().items() if name != _tag(label)}
            if old := [each.snapshot_id for each in table.snapshots() if each.snapshot_id not in named]:
                changes.append(updates.RemoveSnapshotsUpdate(snapshot_ids=old))
        is_another = origin.metadata.table_uuid != base.metadata.table_uuid
        prefix = f"sentinel_published_{self.id}_"

        def commit() -> None:
            if is_another:
                sharing.hold_files(origin, prefix)
            committed = self._catalog.commit_table(base, requirements, tuple(changes)).metadata
            if is_another:
                with suppress(exceptions.CommitFailedException):  # the next publication takes them off
                    sharing.release_files(origin, prefix, committed)

        self._committing = commit
        return origin

    def _copy_rows(self, name: str, loaded: Loaded, *, are_needed: bool = True) -> None:
        quote = self.dialect.quote
        columns = (
            f"{quote(f.name)} {sql_type(f.field_type)}{' NOT NULL' if f.required else ''}"
            for f in loaded.schema().fields
        )
        self.run(f"CREATE OR REPLACE TABLE {self.place(name)} ({', '.join(columns)})")
        if are_needed:
            with self._read(loaded) as table, self._translated(duckdb.Error), self._attached(table.database):
                table.lift_memory_limit()
                table.database.execute(f"INSERT INTO {self.place(name)} FROM {table.relation()}")

    @contextmanager
    def _read(self, loaded: Loaded) -> Iterator[IcebergTable]:
        with ExitStack() as stack:
            yield IcebergTable(self.table, loaded, Manifests(), {}, stack)

    @cached_property
    def _catalog(self) -> Catalog:
        return load(self.connection, self.settings.root)

    def _load(self) -> Loaded:
        with self._writing():
            return self._catalog.load_table(self.table.parts)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        errors = (exceptions.RESTError, exceptions.ValidationError, exceptions.ValidationException, pa.ArrowException)
        with self._translated(*errors, OSError, ValueError, TypeError), warnings.catch_warnings(action="ignore"):
            try:
                yield
            except (exceptions.CommitFailedException, exceptions.TableAlreadyExistsError):
                raise self._changed() from None

    @contextmanager
    def _open(self, areas: Sequence[Self], *, may_write: bool) -> Iterator[duckdb.DuckDBPyConnection]:
        with self._translated(duckdb.Error, OSError, ValueError), self._scratch() as database:
            yield database


def _state_of_rows(table: Table) -> str:
    return state_of_rows(table.fetch, table.dialect, table.fields, table.relation())


def _tag(label: str) -> str:
    """The name of the tag on the earlier snapshot, and of the property that has its schema's id."""
    return f"{UNDO_SCHEMA}_{label}"


def _with(
    table: Loaded, metadata: TableMetadata, catalog: Catalog | None = None, identifier: tuple[str, ...] = ()
) -> Loaded:
    return Loaded(identifier or table.name(), metadata, table.metadata_location, table.io, catalog or table.catalog)
