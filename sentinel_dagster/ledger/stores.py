"""Where a ledger is kept. Each talks to its driver itself: importing SQLAlchemy takes as long as a whole gate may."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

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
    def lock(self, name: str, seconds: float, *, shared: bool) -> Iterator[bool]:
        from filelock import ReadWriteLock, Timeout

        (folder := self._path.parent / "locks").mkdir(parents=True, exist_ok=True)
        with closing(ReadWriteLock(folder / name, seconds, is_singleton=False)) as lock, ExitStack() as held:
            is_locked = False
            with suppress(Timeout):
                held.enter_context(lock.read_lock() if shared else lock.write_lock())
                is_locked = True
            yield is_locked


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

            from sentinel_dagster.engines.postgres.session import Pool, url_options
        try:
            options = url_options(url)
            # libpq would take what follows a bare @ in the password for the host, and quote it.
            if any("@" in str(options.get(part)) for part in ("host", "port", "dbname")):
                raise ValueError
        except (ValueError, psycopg.Error):
            raise SentinelError(
                "`state` in sentinel.yaml must be a folder, or a URL such as postgresql://user:password@host/name, "
                "with any special characters in the password percent-encoded."
            ) from None
        self.error: type[Exception] = psycopg.Error
        self.name = f"postgresql://{options.get('host', '')}/{options.get('dbname', '')}"
        self.identity = repr([options.get(part) for part in ("host", "port", "dbname", "options")])
        self._pool = Pool({"application_name": "sentinel ledger", **_TIMEOUTS, **options, "autocommit": True})
        self.connect = self._pool.connect

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Execute]:
        with self._pool.borrow() as connection:
            connection.execute(self.begin_writing if write else "BEGIN ISOLATION LEVEL REPEATABLE READ")
            yield lambda sql, values: connection.execute(sql.replace("?", "%s"), values)
            connection.execute("COMMIT")

    @contextmanager
    def lock(self, name: str, seconds: float, *, shared: bool) -> Iterator[bool]:
        from psycopg.errors import LockNotAvailable

        with closing(self.connect()) as connection:
            is_locked = False
            with suppress(LockNotAvailable):
                connection.execute(f"SET statement_timeout = 0; SET lock_timeout = {max(int(seconds * 1000), 1)}")
                connection.execute(f"SELECT pg_advisory_lock{'_shared' if shared else ''}(%s)", [int(name, 16)])
                is_locked = True
            yield is_locked
