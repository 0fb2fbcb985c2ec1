"""While any thread has a DuckDB file open, all that open it get the same database, with one limit on memory."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from threading import Condition

from duckdb import DuckDBPyConnection

from sentinel_dagster.engines.workspace.database import limit_memory
from sentinel_dagster.errors import SentinelError

_turn = Condition()
_open: dict[Path, "OpenFile"] = {}


@dataclass
class OpenFile:
    path: Path
    inode: int | None
    readers: int = 0
    wanted: int = 0
    limit: float = 0
    """In megabytes for each of DuckDB's threads, as `wanted` is."""
    listing: tuple[str, list[tuple[str, str, str, bool, bool]]] = ("", [])
    """Its tables, with the stamp that they were listed under."""

    @property
    def is_replaced(self) -> bool:
        """If so, the database still has the old file's rows."""
        return _inode(self.path) != self.inode

    @contextmanager
    def memory_for(self, database: DuckDBPyConnection, megabytes: int) -> Iterator[None]:
        """The limit only rises, since lowering it would fail another thread's query."""
        with _turn:
            if (wanted := self.wanted + megabytes) > self.limit:
                limit_memory(database, wanted)
                self.limit = wanted
            self.wanted = wanted
        try:
            yield
        finally:
            with _turn:
                self.wanted -= megabytes


@contextmanager
def joined(path: Path, timeout: timedelta) -> Iterator[OpenFile]:
    with _turn:
        if not _turn.wait_for(lambda: path not in _open or not _open[path].is_replaced, timeout.total_seconds()):
            raise SentinelError(f"The DuckDB file {path} was replaced while it was read. Scan again.", transient=True)
        file = _open.setdefault(path, OpenFile(path, _inode(path)))
        file.readers += 1
    try:
        yield file
    finally:
        with _turn:
            file.readers -= 1
            if not file.readers:
                del _open[path]
                _turn.notify_all()


def _inode(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_ino
    return None
