"""Pooled logins to Postgres, and its errors as Sentinel's."""

import logging
import os
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg_pool import ConnectionPool, PoolTimeout

from sentinel_dagster.engines.caching import cached
from sentinel_dagster.engines.postgres.config import PostgresConnection
from sentinel_dagster.errors import SentinelError

Session = psycopg.Connection[tuple[Any, ...]]

_SETTINGS = {
    "TimeZone": "UTC",
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "standard_conforming_strings": "on",
    # Compiling an expression over hundreds of columns takes longer than running it.
    "jit": "off",
    # The other table may take a long time.
    "idle_in_transaction_session_timeout": "0",
}
_POOL_LIMITS: dict[str, Any] = {"min_size": 0, "max_size": 16, "timeout": 2, "max_idle": 60, "reconnect_timeout": 0}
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
        self._name, self._connection, self._process = name, connection, os.getpid()
        self._last_login_worked = False

    @contextmanager
    def open(self, subject: object, *, read_only: bool = True) -> Iterator[Session]:
        """A writer's is never pooled, as Postgres publishes a session's write counters at once only when it ends."""
        with (read_only and self._from_pool()) or closing(self._log_in(subject)) as session:
            with translated(subject):
                if session.info.server_version < 140_000:
                    raise SentinelError(f"{subject} is in a Postgres older than 14, which Sentinel can't read exactly.")
                session.read_only, session.isolation_level = read_only, psycopg.IsolationLevel.REPEATABLE_READ
                settings = _SETTINGS | {"statement_timeout": int(self._connection.query_timeout.total_seconds() * 1000)}
                session.execute("; ".join(f"SET {option} = '{value}'" for option, value in settings.items()))
            yield session

    def _from_pool(self) -> AbstractContextManager[Session] | None:
        # A pool logs in in the background, again and again, and never says why it can't. So `_log_in` goes first.
        # A forked process must not speak on its parent's sessions.
        if self._last_login_worked and self._process == os.getpid():
            with suppress(PoolTimeout):
                return _returning(pool := self._pool, pool.getconn())
        return None

    def _log_in(self, subject: object) -> Session:
        self._last_login_worked = False
        with translated(subject):
            session = psycopg.connect(**self._options())
        self._last_login_worked = True
        return session

    @cached
    def _pool(self) -> ConnectionPool[Session]:
        logging.getLogger("psycopg.pool").setLevel(logging.ERROR)  # Its warnings quote the server's own messages.
        pool = ConnectionPool[Session](
            kwargs=self._options(), check=ConnectionPool.check_connection, open=True, **_POOL_LIMITS
        )
        weakref.finalize(self, _close, pool, self._process)
        return pool

    def _options(self) -> dict[str, Any]:
        url = self._connection.url.get_secret_value()
        scheme, separator, rest = url.partition("://")
        try:
            # SQLAlchemy's URLs name a driver too.
            given = psycopg.conninfo.conninfo_to_dict(f"{scheme.partition('+')[0]}://{rest}" if separator else url)
        except psycopg.Error:
            raise SentinelError(
                f'The url of the connection "{self._name}" must look like postgresql://user:password@host/database, '
                "with any special characters in the password percent-encoded."
            ) from None
        defaults = {"connect_timeout": 15, "application_name": "sentinel"}
        return {**defaults, **given, "client_encoding": "UTF8", "prepare_threshold": None}


@contextmanager
def _returning(pool: ConnectionPool[Session], session: Session) -> Iterator[Session]:
    try:
        yield session
        with suppress(psycopg.Error):
            session.rollback()
    except BaseException:
        session.close()  # A COPY that was left half read has the session's lock, and a rollback would wait for it.
        raise
    finally:
        pool.putconn(session)


def _close(pool: ConnectionPool[Session], owner: int) -> None:
    if owner == os.getpid():
        pool.close(timeout=0)
