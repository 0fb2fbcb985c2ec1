"""The interface that a database or a table format implements."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from sentinel_dagster.config import ConnectionConfig, TableName
from sentinel_dagster.engines.table import Listing, Table, Version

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
        """The table as it is now, until the block ends. Raises `SentinelError` if it does not exist."""

    @abstractmethod
    def list_tables(self) -> list[Listing]:
        """Every table and view that the connection may read, without reading a row."""

    def versions(self, names: Collection[TableName]) -> Mapping[TableName, Version]:
        """The versions that one round trip can tell. A table that is left out is opened and asked."""
        return {}

    def connected(self) -> AbstractContextManager[object]:
        """Around the opening of many tables: it logs in, or fails, once for all of them."""
        return nullcontext()
