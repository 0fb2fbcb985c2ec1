"""Sessions that read Postgres, and its errors as Sentinel's."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import psycopg

from sentinel_dagster.engines.caching import cached
from sentinel_dagster.engines.postgres.config import PostgresConnection
from sentinel_dagster.engines.postgres.pool import Pool, Session, url_options
from sentinel_dagster.errors import SentinelError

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
                settings = _SETTINGS | {"statement_timeout": int(self._connection.query_timeout.total_seconds() * 1000)}
                session.execute("; ".join(f"SET {option} = '{value}'" for option, value in settings.items()))
            yield session

    @cached
    def _pool(self) -> Pool:
        try:
            given = url_options(self._connection.url.get_secret_value())
        except psycopg.Error:
            raise SentinelError(
                f'The url of the connection "{self._name}" must look like postgresql://user:password@host/database, '
                "with any special characters in the password percent-encoded."
            ) from None
        return Pool({"connect_timeout": 15, "application_name": "sentinel", **given, "client_encoding": "UTF8"})
