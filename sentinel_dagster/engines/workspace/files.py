"""How the workspace reads a table format's Parquet files, on disk or in an object store."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import duckdb
from fsspec import AbstractFileSystem

from sentinel_dagster.engines.workspace.dialect import literal
from sentinel_dagster.engines.workspace.table import scratch

Opener = Callable[[str], Any]
"""Gives a binary file for a location."""


class _RemoteFiles(AbstractFileSystem):  # type: ignore[misc]
    """Lets DuckDB read through the format's own library, which has the credentials, with no extension downloaded."""

    protocol = "fileio"
    cachable = False

    def __init__(self, opener: Opener) -> None:
        super().__init__()
        self._opener = opener

    def _location(self, path: str) -> tuple[int, str]:
        size, _, location = self._strip_protocol(path).partition("-")
        return int(size), bytes.fromhex(location).decode()

    def _open(self, path: str, mode: str = "rb", **options: Any) -> Any:
        return self._opener(self._location(path)[1])

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        return {"name": path, "size": self._location(path)[0], "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)


@contextmanager
def file_database(opener: Opener, columns: int, location: str) -> Iterator[duckdb.DuckDBPyConnection]:
    with scratch(384 + 2 * columns) as database:
        if not is_remote(location):
            # Reading row groups ahead takes hundreds of megabytes, and only pays over a network.
            database.execute("SET read_ahead_depth = 0")
        database.register_filesystem(_RemoteFiles(opener))
        yield database
        database.unregister_filesystem(_RemoteFiles.protocol)


def is_remote(location: str) -> bool:
    return ":" in location and not location.startswith(("file:", "/"))


def read_parquet(sizes: Iterable[tuple[str, int]], options: str = "") -> str:
    """What goes after FROM for these files, each a location and a size."""
    paths = []
    for location, size in sizes:
        if is_remote(location):
            paths.append(f"fileio://{size}-{location.encode().hex()}")
        else:
            paths.append(re.sub(r"[*?\[]", r"[\g<0>]", re.sub(r"^file:(//)?", "", location)))
    # With Hive partitioning, a folder named a=x would override the column a.
    # Parquet's statistics leave NaN out, and DuckDB would take them to say that there is none.
    options += ", hive_partitioning = false, can_have_nan = true"
    return f"read_parquet([{', '.join(map(literal, paths))}]{options})"


def per_file(values: Iterable[str], alias: str) -> str:
    """For each row of a `read_parquet`, the value at its file's position."""
    return f"[{', '.join(values)}][CAST({alias}.file_index AS BIGINT) + 1]"


def union(selects: Sequence[str]) -> str:
    """As a balanced tree, since DuckDB limits how deep a query nests."""
    middle = len(selects) // 2
    return f"({union(selects[:middle])}) UNION ALL ({union(selects[middle:])})" if middle else selects[0]


def not_among(deleted: Sequence[str], alias: str) -> str:
    """A condition that leaves out rows. Each query gives a file's position as `place`, and a row's in it as `pos`."""
    return (
        f"NOT EXISTS (SELECT 1 FROM ({union(deleted)}) AS gone "
        f"WHERE gone.place = CAST({alias}.file_index AS INTEGER) AND gone.pos = {alias}.file_row_number)"
    )
