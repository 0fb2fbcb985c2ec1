"""From a connection's name to its engine."""

from contextlib import AbstractContextManager

from sentinel_dagster.config import Settings, TableName
from sentinel_dagster.config.connections import PLUGINS, built_in_class
from sentinel_dagster.engines.engine import Engine
from sentinel_dagster.engines.table import Listing, Table
from sentinel_dagster.errors import SentinelError, needs_extra, suggest
from sentinel_dagster.masking import scrub

REHEARSAL_SCHEMA = "sentinel_rehearsal_"
UNDO_SCHEMA = "sentinel_undo"


class Connectors:
    """Keeps each connection's engine, and with it whatever is worth keeping between scans. Threads may share it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._made: dict[str, Engine] = {}

    def __getitem__(self, name: str) -> Engine:
        if name not in self._settings.connections:
            raise SentinelError(f'There is no connection named "{name}". {suggest(name, self._settings.connections)}')
        if name not in self._made:
            connection = self._settings.connections[name]
            with needs_extra(f'The connection "{name}"', connection.type):
                engine = PLUGINS.get(connection.type) or built_in_class(connection.type, "engine", Engine)
            self._made.setdefault(name, engine(name, connection, self._settings.root))
        return self._made[name]

    def open(self, name: TableName) -> AbstractContextManager[Table]:
        return self[name.connection].open(name)

    def can(self, name: TableName, ability: type) -> bool:
        """Whether the table would have one of the protocols in `abilities`. Without its driver it has none."""
        try:
            return issubclass(self[name.connection].table, ability)
        except SentinelError:
            return False

    def list_tables(self, connection: str) -> list[Listing]:
        """Every table and view that the connection can see, but for those that repairs make."""
        try:
            listed, own = self[connection].list_tables(), (REHEARSAL_SCHEMA, UNDO_SCHEMA)
        except SentinelError as error:
            raise SentinelError(scrub(str(error), self._settings.secrets), transient=error.transient) from None
        return [each for each in listed if not any(part.lower().startswith(own) for part in each.name.parts[:-1])]
