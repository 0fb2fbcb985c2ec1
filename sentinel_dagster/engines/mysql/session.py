"""A read-only session of MySQL or MariaDB, and its errors as Sentinel's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pymysql
from pymysql import converters, cursors
from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from sentinel_dagster.engines.mysql.config import MySQLConnection
from sentinel_dagster.engines.mysql.dialect import MySQLDialect
from sentinel_dagster.errors import SentinelError

_LOGIN = "Check the connection's url, and that the server is up."
_ADVICE = {
    **dict.fromkeys([1040, 1044, 1045, 1049, 1130, 1698, 2002, 2003, 2006, 2013, 2026], _LOGIN),
    **dict.fromkeys([1142, 1143, 1356], "Grant Sentinel's user SELECT on the table."),
    **dict.fromkeys([1205, 1317, 1969, 3024], "Raise the connection's query_timeout."),
    **dict.fromkeys([1021, 1114, 1412], "Check the server's temporary space, and scan again."),
    **dict.fromkeys(
        [1052, 1054, 1055, 1060, 1064, 1111, 1146, 1267, 1305, 1582, 1792],
        "Check the table, and the copy's `where` or `query`.",
    ),
}
"""For the errors that are about the query, the login or the server. Others may quote a cell."""
_TRANSIENT = (1040, 1205, 1412, 2002, 2003, 2006, 2013)
_TOO_LONG = (1260, 1301)


@contextmanager
def translated(subject: object) -> Iterator[None]:
    try:
        yield
    except pymysql.Error as error:
        code, reason = [*error.args, "", ""][:2]
        if code not in _ADVICE:
            reason = f"error {code}, whose text is left out as it may quote a value"
        advice = _ADVICE.get(code, "Check that its view, `where` or `query` works on every row.")
        message = f"{subject} can't be read: {reason.rstrip('.')}. {advice}"
        raise SentinelError(message, transient=code in _TRANSIENT) from None


class MySQLSession:
    """Every value comes as text, or as bytes."""

    def __init__(self, name: str, connection: MySQLConnection) -> None:
        try:
            url = make_url(connection.url.get_secret_value()).set(drivername="mysql+pymysql")
            options = url.get_dialect()().create_connect_args(url)[1]
            own = {"charset": "utf8mb4", "conv": converters.encoders, "local_infile": False, "program_name": "sentinel"}
            self._link = pymysql.connect(**{"connect_timeout": 15, **options, **own})
        except (ArgumentError, ValueError, TypeError, OSError):
            raise SentinelError(
                f'The url of the connection "{name}" must look like mysql://user:password@host/database, with any '
                "special characters in the password percent-encoded, and only PyMySQL's options after it."
            ) from None
        self.database, seconds = url.database, max(int(connection.query_timeout.total_seconds()), 1)
        is_mariadb = "MariaDB" in self._link.get_server_info()
        self.dialect = MySQLDialect(is_mariadb, connection.zero_dates_are_null, self._has_md5())
        limits = f"max_execution_time = {seconds * 1000}, information_schema_stats_expiry = 0"
        limits = f"max_statement_time = {seconds}" if self.dialect.is_mariadb else limits
        self.fetch(
            "SET SESSION time_zone = '+00:00', sql_mode = 'NO_UNSIGNED_SUBTRACTION,ALLOW_INVALID_DATES', "
            f"sql_select_limit = {2**64 - 1}, max_error_count = 65535, net_write_timeout = 3600, "
            f"wait_timeout = 86400, lock_wait_timeout = {seconds}, {limits}"
        )
        self.fetch("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")

    def _has_md5(self) -> bool:
        """From MySQL 9.6 on, only a server with the component classic_hashing has."""
        try:
            return self.fetch("SELECT LENGTH(MD5(''))") == [("32",)]
        except pymysql.OperationalError:
            return False

    def close(self) -> None:
        if self._link.open:
            self._link.close()

    def fetch(self, sql: str, values: Sequence[object] | None = None) -> list[tuple[Any, ...]]:
        with self._link.cursor() as cursor:
            cursor.execute(sql, values)
            return list(cursor.fetchall())

    def stream(self, sql: str) -> Iterator[tuple[Any, ...]]:
        with self._link.cursor(cursors.SSCursor) as cursor:
            cursor.execute(sql)
            yield from iter(cursor.fetchone, None)
            warned = cursor.warning_count
        # Text that grows too long becomes NULL with only a warning, and would compare as NULL.
        if warned and any(int(code) in _TOO_LONG for _, code, _ in self.fetch("SHOW WARNINGS")):
            raise SentinelError("A row is too long for the server's max_allowed_packet. Raise that, or use `ignore`.")

    def columns(self, sql: str) -> list[Any]:
        """The driver's own descriptions, as the standard ones leave out the sign and the character set."""
        with self._link.cursor() as cursor:
            cursor.execute(sql)
            return list(cursor._result.fields)
