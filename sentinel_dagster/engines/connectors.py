"""From a connection's name to its engine."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from importlib import import_module
from typing import TYPE_CHECKING, Protocol

from sentinel_dagster.config import IcebergConnection, Settings, TableName
from sentinel_dagster.engines.table import Listing, Table, Version
from sentinel_dagster.errors import SentinelError, needs_extra, suggest
from sentinel_dagster.masking import scrub

if TYPE_CHECKING:
    from pyiceberg.catalog import Catalog

# Each is a class in the module named after its connection type.
_CONNECTORS = {"iceberg": "Iceberg", "duckdb": "DuckDB", "snowflake": "Snowflake", "postgres": "Postgres"}
OWN = ("sentinel_rehearsal_", "sentinel_undo")
"""How the schemas that repairs make begin."""


class Connector(Protocol):
    """One entry of `connections:`. Making one opens nothing."""

    def open(self, name: TableName) -> AbstractContextManager[Table]: ...

    def glance(self, names: Collection[TableName]) -> AbstractContextManager[Mapping[TableName, Version]]:
        """Reach the engine once, and give the versions that this alone tells. The rest open quickly while it lasts."""

    def list_tables(self) -> list[Listing]: ...


class Connectors:
    """Keeps each connector, and with it whatever is worth keeping between scans."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._made: dict[str, Connector] = {}

    def __getitem__(self, name: str) -> Connector:
        if name not in self._settings.connections:
            raise SentinelError(f'There is no connection named "{name}". {suggest(name, self._settings.connections)}')
        if name not in self._made:
            connection = self._settings.connections[name]
            with needs_extra(f'The connection "{name}"', connection.type):
                module = import_module(f"{__package__}.{connection.type}")
            made = getattr(module, _CONNECTORS[connection.type])(name, connection, self._settings.root)
            self._made.setdefault(name, made)
        return self._made[name]


def list_tables(settings: Settings, connection_name: str) -> list[Listing]:
    """Every table and view that the connection can see, with its columns and declared key."""
    try:
        listed = Connectors(settings)[connection_name].list_tables()
        return [each for each in listed if not any(part.lower().startswith(OWN) for part in each.name.parts[:-1])]
    except SentinelError as error:
        raise SentinelError(scrub(str(error), settings.secrets), transient=error.transient) from None


def iceberg_catalog(settings: Settings, connection_name: str) -> "Catalog":
    """The connection's catalog, for writing too. A SQLite catalog is created if it doesn't exist."""
    from sentinel_dagster.engines.iceberg import load

    connection = settings.connections.get(connection_name)
    if not isinstance(connection, IcebergConnection):
        raise SentinelError(f'There is no Iceberg connection named "{connection_name}".')
    return load(connection, settings.root, create=True)
