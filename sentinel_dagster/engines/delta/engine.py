"""Opens and lists the Delta tables under one folder."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from deltalake.exceptions import TableNotFoundError
from pyarrow import fs

from sentinel_dagster.config import TableName
from sentinel_dagster.engines.delta.config import DeltaConnection
from sentinel_dagster.engines.delta.log import Log, fields_in, file_system, translated
from sentinel_dagster.engines.delta.schema import field_of
from sentinel_dagster.engines.delta.table import DeltaLakeTable
from sentinel_dagster.engines.engine import Engine
from sentinel_dagster.engines.table import Listing, MissingTableError, Table
from sentinel_dagster.engines.workspace.dialect import WORKSPACE
from sentinel_dagster.engines.workspace.files import is_remote
from sentinel_dagster.errors import SentinelError, suggest

_DEEPEST = 3


class DeltaEngine(Engine):
    config, dialect, table = DeltaConnection, WORKSPACE, DeltaLakeTable
    connection: DeltaConnection

    def __init__(self, name: str, connection: DeltaConnection, root: Path) -> None:
        super().__init__(name, connection, root)
        self._options = {option: value.get_secret_value() for option, value in connection.storage_options.items()}

    def _log(self, name: TableName) -> Log:
        return Log(self.connection.location(self.root, *name.parts), self._options)

    @contextmanager
    def open(self, name: TableName) -> Iterator[Table]:
        with ExitStack() as stack:
            with translated(name):
                log = self._log(name)
                try:
                    # deltalake would make a folder that is not there.
                    is_there = is_remote(log.location) or Path(log.location.removeprefix("file://")).is_dir()
                    table = DeltaLakeTable(name, log, stack) if is_there else None
                except TableNotFoundError:
                    table = None
                if table is None:
                    hint = suggest(".".join(name.parts), [".".join(parts) for parts in self._folders()])
                    raise MissingTableError(f"The table {name} does not exist at {log.location}. {hint}")
            yield table

    def list_tables(self) -> list[Listing]:
        with translated(self.subject):
            return [self._listing(parts) for parts in sorted(self._folders())]

    def _listing(self, parts: tuple[str, ...]) -> Listing:
        name = TableName(self.name, parts, tuple("." in part for part in parts))
        try:
            with translated(name):
                return Listing(name, tuple(map(field_of, fields_in(self._log(name).load()))), ())
        except SentinelError as error:
            return Listing(name, (), (), str(error))

    def _folders(self) -> Iterator[tuple[str, ...]]:
        """Those that have a log. No table's own folders are looked into."""
        files, pending = file_system(self.connection.location(self.root), self._options), list[tuple[str, ...]]([()])
        while pending:
            parts = pending.pop()
            listed = files.get_file_info(fs.FileSelector("/".join(parts)))
            inner = [each.base_name for each in listed if each.type == fs.FileType.Directory]
            if parts and "_delta_log" in inner:
                yield parts
            elif len(parts) < _DEEPEST:
                pending += [(*parts, folder) for folder in inner if not folder.startswith((".", "_"))]
