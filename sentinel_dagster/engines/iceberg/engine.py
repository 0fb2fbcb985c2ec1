"""Opens and lists the tables of an Iceberg catalog."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pyiceberg import exceptions
from pyiceberg.catalog import Catalog

from sentinel_dagster.config import TableName
from sentinel_dagster.engines.engine import Engine
from sentinel_dagster.engines.iceberg.catalog import load, translated
from sentinel_dagster.engines.iceberg.config import IcebergConnection
from sentinel_dagster.engines.iceberg.folders import is_numbered, refuse_if_frozen
from sentinel_dagster.engines.iceberg.manifests import Manifests
from sentinel_dagster.engines.iceberg.schema import fields_of
from sentinel_dagster.engines.iceberg.staging import IcebergStagingArea
from sentinel_dagster.engines.iceberg.table import IcebergTable
from sentinel_dagster.engines.table import Listing, MissingTableError, Table
from sentinel_dagster.engines.workspace.dialect import WORKSPACE
from sentinel_dagster.errors import SentinelError, suggest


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
                raise MissingTableError(message) from None
        with ExitStack() as stack:
            with translated(name):
                refuse_if_frozen(loaded)
                table = IcebergTable(name, loaded, self.manifests, self.connection.spark, stack)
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
