"""A connection to a DuckDB file, and what its size and times tell."""

import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import ByteSize

from sentinel_dagster.config import ConnectionConfig, Duration, LocalPath, TableName

FileState = tuple[str, datetime]


class DuckDBConnection(ConnectionConfig):
    path: LocalPath
    lock_timeout: Duration = timedelta(seconds=30)
    snapshot_up_to: ByteSize = ByteSize(256_000_000)
    """A file up to this size is read from a private copy, so that a scan never locks a loader out."""

    flow_rank = 3

    @property
    def file(self) -> Path:
        return self.path

    @property
    def only_database(self) -> str:
        return self.path.stem

    @property
    def default_namespace(self) -> list[str]:
        return [self.only_database, "main"]

    def stamps(self, root: Path, names: Iterable[TableName]) -> dict[TableName, str]:
        with suppress(OSError, ValueError):
            if stamp := file_stamp(self.path)[0]:
                return dict.fromkeys(names, stamp)
        return {}


def file_stamp(path: Path) -> FileState:
    """The state of the file and its log, and when they were written. Empty if too fresh to rely on."""
    found = []
    for file in (path, Path(f"{path.resolve()}.wal")):
        with suppress(FileNotFoundError):
            found.append(file.stat())
    newest = max(stat.st_mtime for stat in found)
    stamp = repr([str(path), *((s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in found)])
    # A second write within the same tick of the file system's clock would leave the same stamp.
    tick = 2.0 if newest.is_integer() else 0.02
    return "" if abs(time.time() - newest) < tick else stamp, datetime.fromtimestamp(newest, UTC)
