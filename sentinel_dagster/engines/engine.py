"""The interface that a database or a table format implements, and the engines of one sentinel.yaml."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from sentinel_dagster.config import ConnectionConfig, Settings, TableName
from sentinel_dagster.config.connections import PLUGINS, built_in_class
from sentinel_dagster.engines.table import Listing, Table, Version
from sentinel_dagster.errors import SentinelError, needs_extra, suggest
from sentinel_dagster.masking import scrub

if TYPE_CHECKING:
    from sentinel_dagster.engines.dialect import Dialect


class Engine(ABC):
    """Reads the tables of one entry of `connections:`. Making one opens nothing, and threads share it.

    Every method raises `SentinelError` for what its driver raises, with a message that quotes no cell. Another
    package names its subclass in the entry points `sentinel.engines`, under the connection's `type`:

        class SQLiteEngine(Engine):
            config, dialect, table = SQLiteConnection, SQLiteDialect(), SQLiteTable

    Args:
        name: The connection's name in sentinel.yaml.
        connection: Its options, as an instance of `config`.
        root: The folder where relative paths start.
    """

    config: ClassVar[type[ConnectionConfig]]
    dialect: ClassVar["Dialect"]
    table: ClassVar[type[Table]]
    """What `open` gives. Its methods say which of the protocols in `abilities` the engine has."""

    def __init__(self, name: str, connection: ConnectionConfig, root: Path) -> None:
        self.name, self.connection, self.root = name, connection, root
        self.subject = f'The connection "{name}"'

    @abstractmethod
    def open(self, name: TableName) -> AbstractContextManager[Table]:
        """The table as it is now, until the block ends. Raises `MissingTableError` if it does not exist."""

    @contextmanager
    def open_together(self, names: Sequence[TableName]) -> Iterator[list[Table]]:
        """An engine that can read several tables in one snapshot does so here. They are used by one thread."""
        with ExitStack() as stack:
            yield [stack.enter_context(self.open(name)) for name in names]

    @abstractmethod
    def list_tables(self) -> list[Listing]:
        """Every table and view that the connection may read, without reading a row."""

    def versions(self, names: Collection[TableName]) -> Mapping[TableName, Version]:
        """The versions that one round trip can tell. A table that is left out is opened and asked."""
        return {}

    def connected(self) -> AbstractContextManager[object]:
        """Around the opening of many tables: it logs in, or fails, once for all of them."""
        return nullcontext()


REHEARSAL_SCHEMA = "sentinel_rehearsal_"
UNDO_SCHEMA = "sentinel_undo"


class Connectors:
    """Keeps each connection's engine, and with it whatever is worth keeping between scans. Threads may share it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._made: dict[str, Engine] = {}
        self._pinned: Mapping[TableName, Table] = {}

    def pinning(self, *tables: Table) -> "Connectors":
        """Connectors that give these open tables for their names, so that several steps read one state of them."""
        pinned = copy(self)
        pinned._pinned = {table.name: table for table in tables}
        return pinned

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
        return nullcontext(self._pinned[name]) if name in self._pinned else self[name.connection].open(name)

    def can(self, name: TableName, ability: type) -> bool:
        """Whether the table would have one of the protocols in `abilities`. Without its driver it has none."""
        try:
            return issubclass(self[name.connection].table, ability)
        except SentinelError:
            return False

    @contextmanager
    def open_together(self, *names: TableName) -> Iterator[list[Table]]:
        """In this order. Tables of one database are read in one snapshot, where its engine can."""
        first, *others = (self._settings.connections[name.connection] for name in names)
        with ExitStack() as stack:
            if all(other == first for other in others) and self._pinned.keys().isdisjoint(names):
                yield stack.enter_context(self[names[0].connection].open_together(names))
            else:
                yield [stack.enter_context(self.open(name)) for name in names]

    def list_tables(self, connection: str) -> list[Listing]:
        """Every table and view that the connection can see, but for those that repairs make."""
        try:
            listed, own = self[connection].list_tables(), (REHEARSAL_SCHEMA, UNDO_SCHEMA)
        except SentinelError as error:
            raise SentinelError(scrub(str(error), self._settings.secrets), transient=error.transient) from None
        return [
            each._replace(error=each.error and scrub(each.error, self._settings.secrets))
            for each in listed
            if not any(part.lower().startswith(own) for part in each.name.parts[:-1])
        ]
