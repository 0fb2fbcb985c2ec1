"""What can be told of a table in a local file without loading its engine."""

import re
import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

from sentinel_dagster.config import Connection, DuckDBConnection, IcebergConnection, TableName

_SQLITE = re.compile(r"(sqlite[+\w]*:///)(?!:memory:|file:)([^?]+)(.*)")
_METADATA = (
    "SELECT metadata_location FROM iceberg_tables WHERE catalog_name = ? AND table_namespace = ? AND table_name = ?"
)


def stamps_of(connection: Connection, root: Path, names: Iterable[TableName]) -> dict[TableName, str]:
    """What `Table.stamp` would be, for each table that need not be opened for that."""
    found = {}
    with suppress(OSError, ValueError, sqlite3.Error):
        if isinstance(connection, DuckDBConnection) and (stamp := file_stamp(connection.path)[0]):
            found = dict.fromkeys(names, stamp)
        elif isinstance(connection, IcebergConnection) and (catalog := sqlite_catalog(connection, root)):
            with closing(sqlite3.connect(f"{catalog[0].as_uri()}?mode=ro", uri=True, timeout=1)) as database:
                for name in names:
                    key = (connection.catalog, ".".join(name.parts[:-1]), name.parts[-1])
                    for (location,) in database.execute(_METADATA, key).fetchall():
                        if location and ("://" in (path := location.removeprefix("file://")) or Path(path).exists()):
                            found[name] = location
    return found


def sqlite_catalog(connection: IcebergConnection, root: Path) -> tuple[Path, str] | None:
    """Its file, and its URI with that file's whole path."""
    if not (found := _SQLITE.fullmatch(str((connection.model_extra or {}).get("uri", "")))):
        return None
    path = root / Path(found[2]).expanduser()
    return path, f"{found[1]}{path}{found[3]}"


def file_stamp(path: Path) -> tuple[str, datetime]:
    """The state of the file and its log, and when they were written. Empty if too fresh to rely on."""
    found = []
    for file in (path, Path(f"{path.resolve()}.wal")):
        try:
            found.append(file.stat())
        except FileNotFoundError:
            continue
    newest = max(stat.st_mtime for stat in found)
    stamp = repr([str(path), *((s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in found)])
    # A second write within the same tick of the file system's clock would leave the same stamp.
    tick = 2.0 if newest.is_integer() else 0.02
    return "" if abs(time.time() - newest) < tick else stamp, datetime.fromtimestamp(newest, UTC)
