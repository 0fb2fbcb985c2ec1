"""Connections to Postgres and the sessions that read it, and its errors as Sentinel's."""

import logging
import os
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg_pool import ConnectionPool, PoolTimeout

from sentinel_dagster.engines.caching import cached
from sentinel_dagster.engines.postgres.config import PostgresConnection
from sentinel_dagster.errors import SentinelError

Session = psycopg.Connection[tuple[Any, ...]]
_LIMITS: dict[str, Any] = {"min_size": 0, "max_size": 16, "timeout": 2, "max_idle": 60, "reconnect_timeout": 0}
logging.getLogger("psycopg.pool").setLevel(logging.ERROR)  # Its warnings quote the server's own messages.


def url_options(url: str) -> dict[str, Any]:
    """SQLAlchemy's URLs name a driver too. Raises psycopg's error, which may quote the password."""
    scheme, separator, rest = url.partition("://")
    return psycopg.conninfo.conninfo_to_dict(f"{scheme.lower().partition('+')[0]}://{rest}" if separator else url)


class Pool:
    """Threads may share it. Making one opens nothing."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options, self._last_login_worked = options | {"prepare_threshold": None}, False
        self._pools: dict[int, ConnectionPool[Session]] = {}
        """By process, since a forked one must not speak on its parent's connections."""

    def connect(self) -> Session:
        """A connection of the caller's own."""
        self._last_login_worked = False
        session = psycopg.connect(**self._options)
        self._last_login_worked = True
        return session

    @contextmanager
    def borrow(self) -> Iterator[Session]:
        # A pool logs in in the background, again and again, and never says why it can't. So `connect` goes first.
        session = None
        if self._last_login_worked:
            with suppress(PoolTimeout):
                session = (pool := self._own_pool()).getconn()
        if session is None:
            with closing(self.connect()) as session:
                yield session
                with suppress(psycopg.Error):
                    session.rollback()  # A pooler drops the server's session of a client that leaves mid-transaction.
            return
        try:
            yield session
            with suppress(psycopg.Error):
                session.rollback()
        except BaseException:
            session.close()  # A COPY that was left half read has the session's lock, and a rollback would wait for it.
            raise
        finally:
            pool.putconn(session)

    def _own_pool(self) -> ConnectionPool[Session]:
        if os.getpid() not in self._pools:
            check = ConnectionPool.check_connection
            self._pools[os.getpid()] = pool = ConnectionPool(kwargs=self._options, check=check, open=True, **_LIMITS)
            weakref.finalize(self, _close, pool, os.getpid())
        return self._pools[os.getpid()]


def _close(pool: ConnectionPool[Session], owner: int) -> None:
    if owner == os.getpid():
        pool.close(timeout=0)


_SETTINGS = {
    "TimeZone": "UTC",
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "standard_conforming_strings": "on",
    # The server would compile a hash of many columns for so few rows that it is slower. A large table undoes this.
    "jit": "off",
    # The sums' groups fit in this. With less, the server would write most rows to disk.
    "work_mem": "32MB",
    # The other table may take a long time.
    "idle_in_transaction_session_timeout": "0",
}
# These classes of SQLSTATE are about the query, the login or the server. Others may quote a cell.
_QUOTABLE = ("08", "0A", "25", "28", "3D", "3F", "40", "42", "53", "54", "55", "57")


@contextmanager
def translated(subject: object) -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        state, reason = error.sqlstate, error.diag.message_primary or str(error).partition("\n")[0]
        if state is None or state.startswith(("08", "28", "3D")):
            advice = "Check the connection's url, and that the server is up."
        elif state == "42501":
            advice = "Grant Sentinel's role USAGE on the schema and SELECT on the table."
        elif state == "57014":
            advice = "Raise the connection's query_timeout."
        elif state.startswith(_QUOTABLE):
            advice = "Check the table, and the copy's `where` or `query`."
        else:
            reason = f"{type(error).__name__} ({state}), whose text is left out as it may quote a value"
            advice = "Check that its view, `where` or `query` works on every row."
        transient = isinstance(error, psycopg.OperationalError) and "authentication" not in reason
        raise SentinelError(f"{subject} can't be read: {reason.rstrip('.')}. {advice}", transient=transient) from None


class Sessions:
    """The sessions of one entry of `connections:`. Threads may share it."""

    def __init__(self, name: str, connection: PostgresConnection) -> None:
        self._name, self._connection = name, connection

    @contextmanager
    def open(self, subject: object, *, read_only: bool = True) -> Iterator[Session]:
        """A writer's is never pooled, as Postgres publishes a session's write counters at once only when it ends."""
        with ExitStack() as stack:
            with translated(subject):
                session = stack.enter_context(self._pool.borrow() if read_only else closing(self._pool.connect()))
                if session.info.server_version < 140_000:
                    raise SentinelError(f"{subject} is in a Postgres older than 14, which Sentinel can't read exactly.")
                session.read_only, session.isolation_level = read_only, psycopg.IsolationLevel.REPEATABLE_READ
                self.begin(session)
            yield session

    def begin(self, session: Session) -> None:
        """End the session's transaction, and start one that has no snapshot yet.

        Settings last for that transaction alone, as a pooler may give the server's session to another client after it.
        """
        session.commit()
        settings = _SETTINGS | {"statement_timeout": int(self._connection.query_timeout.total_seconds() * 1000)}
        settings["max_parallel_workers_per_gather"] = self._connection.parallel_workers
        if not session.info.get_parameters().get("application_name"):
            settings["application_name"] = "sentinel"
        session.execute("; ".join(f"SET LOCAL {option} = '{value}'" for option, value in settings.items()))

    @cached
    def _pool(self) -> Pool:
        try:
            given = url_options(self._connection.url.get_secret_value())
        except psycopg.Error:
            raise SentinelError(
                f'The url of the connection "{self._name}" must look like postgresql://user:password@host/database, '
                "with any special characters in the password percent-encoded."
            ) from None
        return Pool({"connect_timeout": 15, **given, "client_encoding": "UTF8"})
