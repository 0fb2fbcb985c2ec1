"""Connections to one Postgres database, for its tables and for a ledger."""

import logging
import os
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg_pool import ConnectionPool, PoolTimeout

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
