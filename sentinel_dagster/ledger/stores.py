"""Where a ledger is kept. Each talks to its driver itself: importing SQLAlchemy takes as long as a whole gate may."""

import logging
import os
import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from sentinel_dagster.errors import SentinelError, needs_extra
from sentinel_dagster.ledger.repository import Execute

VERSION_TABLE = "sentinel_version"
_WRITE_LOCK = int.from_bytes(b"sentinel")
# Without these, a server that vanishes would be waited for a quarter of an hour.
_TIMEOUTS = {"connect_timeout": 10, "keepalives_idle": 20, "keepalives_interval": 5, "tcp_user_timeout": 40_000}


class FileStore:
    url = "sqlite://"
    identity = "file"
    error: type[Exception] = sqlite3.Error
    has_version = f"SELECT 1 FROM sqlite_master WHERE name = '{VERSION_TABLE}'"
    begin_writing = "BEGIN IMMEDIATE"

    def __init__(self, path: Path) -> None:
        self._path, self.name = path, str(path)

    @property
    def exists(self) -> bool:
        return self._path.exists()

    def connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        return sqlite3.connect(self._path, timeout=60, isolation_level=None)

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Execute]:
        # Not kept, as it would go on reading a file that was replaced. Closing rolls back.
        with closing(self.connect()) as connection:
            connection.execute(self.begin_writing if write else "BEGIN")
            yield connection.execute
            connection.commit()

    @contextmanager
    def lock(self, name: str, seconds: float) -> Iterator[bool]:
        from filelock import FileLock, Timeout

        lock = FileLock(self._path.parent / "locks" / name, timeout=seconds)
        with suppress(Timeout):
            lock.acquire()
        try:
            yield lock.is_locked
        finally:
            lock.release()


class PostgresStore:
    url = "postgresql+psycopg://"
    exists = True
    has_version = f"SELECT 1 WHERE to_regclass('{VERSION_TABLE}') IS NOT NULL"
    # A writer that hangs, or whose machine is gone, must not keep all others out for good.
    begin_writing = (
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '150s'; "
        f"SET LOCAL idle_in_transaction_session_timeout = '120s'; SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
    )

    def __init__(self, url: str) -> None:
        with needs_extra("A Postgres ledger", "postgres"):
            import psycopg
            import psycopg_pool  # noqa: F401
        scheme, _, rest = url.partition("://")
        try:
            if scheme.lower().partition("+")[0] not in ("postgres", "postgresql"):
                raise ValueError
            self._options: dict[str, Any] = psycopg.conninfo.conninfo_to_dict(f"postgresql://{rest}")
            # libpq would take what follows a bare @ in the password for the host, and quote it.
            if any("@" in str(self._options.get(part)) for part in ("host", "port", "dbname")):
                raise ValueError
        except (ValueError, psycopg.Error):
            raise SentinelError(
                "`state` in sentinel.yaml must be a folder, or a URL such as postgresql://user:password@host/name, "
                "with any special characters in the password percent-encoded."
            ) from None
        self.error: type[Exception] = psycopg.Error
        self.name = f"postgresql://{self._options.get('host', '')}/{self._options.get('dbname', '')}"
        self.identity = repr([self._options.get(part) for part in ("host", "port", "dbname", "options")])
        self._options = {"application_name": "sentinel ledger", **_TIMEOUTS, **self._options}
        self._options |= {"autocommit": True, "prepare_threshold": None}
        self._pools: dict[int, Any] = {}
        """By process, since a forked one must not speak on its parent's connections."""

    def connect(self) -> Any:
        import psycopg

        return psycopg.connect(**self._options)

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Execute]:
        from psycopg_pool import PoolTimeout

        with ExitStack() as stack:
            connection = None
            if pool := self._pools.get(os.getpid()):
                with suppress(PoolTimeout):
                    connection = stack.enter_context(pool.connection())
            if connection is None:
                # A pool connects in the background, and never says why it can't. This does.
                connection = stack.enter_context(self.connect())
                self._pools[os.getpid()] = pool or self._new_pool()
            connection.execute(self.begin_writing if write else "BEGIN ISOLATION LEVEL REPEATABLE READ")
            yield lambda sql, values: connection.execute(sql.replace("?", "%s"), values)
            connection.execute("COMMIT")

    def _new_pool(self) -> Any:
        from psycopg_pool import ConnectionPool

        def close(owner: int) -> None:
            if owner == os.getpid():
                pool.close()

        logging.getLogger("psycopg.pool").setLevel(logging.ERROR)  # Its warnings quote the server's own messages.
        check = ConnectionPool.check_connection
        pool = ConnectionPool(kwargs=self._options, min_size=1, max_size=16, timeout=2, check=check, open=True)
        weakref.finalize(self, close, os.getpid())
        return pool

    @contextmanager
    def lock(self, name: str, seconds: float) -> Iterator[bool]:
        from psycopg.errors import LockNotAvailable

        with closing(self.connect()) as connection:
            is_locked = False
            with suppress(LockNotAvailable):
                connection.execute(f"SET statement_timeout = 0; SET lock_timeout = {max(int(seconds * 1000), 1)}")
                connection.execute("SELECT pg_advisory_lock(%s)", [int(name, 16)])
                is_locked = True
            yield is_locked
