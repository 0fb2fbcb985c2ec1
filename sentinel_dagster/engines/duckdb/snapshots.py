"""Private copies of DuckDB files. DuckDB refuses a writer while anyone reads, and most loaders don't try again."""

import os
import subprocess
import sys
import time
import weakref
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock, Timer

import duckdb

from sentinel_dagster.engines.duckdb.config import FileState, file_stamp
from sentinel_dagster.engines.duckdb.files import OpenFile, in_utc
from sentinel_dagster.engines.workspace.table import OFFLINE

_KEPT_FOR = 3.0
"""Seconds since it was last asked for. Tables that are open keep it longer."""
_LOCKED = 75
# In a process of its own: closing a file gives up every lock that the process has on it, other threads' too.
_COPY = f"""
import fcntl, os, sys
with open(sys.argv[1], "rb") as database:
    try:
        fcntl.lockf(database, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        sys.exit({_LOCKED})
files = [path for path in (sys.argv[1], sys.argv[1] + ".wal") if os.path.exists(path)]
os.execvp("cp", ["cp", *files, sys.argv[2]])
"""
_turn = Lock()
_kept: dict[tuple[int, Path], "FileSnapshot"] = {}
"""By process, since a forked one has none of a database's threads."""


class FileSnapshot:
    def __init__(self, path: Path, state: FileState, folder: TemporaryDirectory[str]) -> None:
        self.file, self.wanted_at = OpenFile(path, None, state=state), time.monotonic()
        weakref.finalize(self, folder.cleanup)
        self._database = duckdb.connect(Path(folder.name, path.name), read_only=True, config=OFFLINE)
        for copied in Path(folder.name).iterdir():
            copied.unlink()  # It stays readable while it is open, and a killed process leaves no rows behind.

    def cursor(self) -> duckdb.DuckDBPyConnection:
        with _turn:
            return in_utc(self._database.cursor())


def snapshot_of(path: Path, most_bytes: int, deadline: float) -> FileSnapshot | None:
    """Of the file as it is now, once no other process writes to it. None where it has to be opened itself."""
    with suppress(OSError, ValueError, duckdb.Error):  # Opening the file itself says what is wrong.
        while os.name == "posix" and not path.is_symlink() and path.stat().st_size <= most_bytes:
            if _is_open_here(path):
                return None
            if found := _current(path):
                return found
            if time.monotonic() >= deadline:
                return None
            time.sleep(0.02 if not file_stamp(path)[0] else 0.1)
    return None


def _current(path: Path) -> FileSnapshot | None:
    with _turn:
        key, state = (os.getpid(), path), file_stamp(path)
        if not state[0]:
            return None
        if key not in _kept or _kept[key].file.state != state:
            folder = TemporaryDirectory(prefix="sentinel-")
            status = subprocess.run(
                [sys.executable, "-IS", "-c", _COPY, path, folder.name], capture_output=True
            ).returncode
            if status or file_stamp(path) != state:
                folder.cleanup()
                if status in (0, _LOCKED):
                    return None
                raise OSError(status, "The file could not be copied.")
            _kept[key] = FileSnapshot(path, state, folder)
            _forget_later(key)
        _kept[key].wanted_at = time.monotonic()
        return _kept[key]


def _forget_later(key: tuple[int, Path]) -> None:
    def forget() -> None:
        with _turn:
            if key in _kept and time.monotonic() < _kept[key].wanted_at + _KEPT_FOR:
                _forget_later(key)
            else:
                _kept.pop(key, None)

    timer = Timer(_KEPT_FOR, forget)
    timer.daemon = True
    timer.start()


def _is_open_here(path: Path) -> bool:
    """Other code in this process may then be writing to it, and only its own database has every commit."""
    wanted = path.stat()
    for descriptor in Path("/dev/fd").iterdir():
        with suppress(OSError):
            if os.path.samestat(os.fstat(int(descriptor.name)), wanted):
                return True
    return False
