"""A process's login to Snowflake, through dagster-snowflake's resource."""

import os
import time
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from math import ceil
from pathlib import Path
from threading import Lock, RLock
from typing import Any

from pydantic import TypeAdapter, ValidationError
from snowflake.connector import errors

from sentinel_dagster.engines.caching import cached
from sentinel_dagster.engines.cost import Cost, charge
from sentinel_dagster.engines.snowflake.config import SnowflakeConnection
from sentinel_dagster.engines.snowflake.dialect import SNOWFLAKE, EmulatorDialect, SnowflakeDialect, literal
from sentinel_dagster.engines.snowflake.errors import SESSION_ENDED, is_refusal
from sentinel_dagster.errors import SentinelError, suggest

Row = dict[str, Any]
# Times within a VARIANT are printed in these formats, whose defaults leave out digits.
_OUTPUT_FORMATS = {
    "DATE_OUTPUT_FORMAT": "YYYY-MM-DD",
    "TIME_OUTPUT_FORMAT": "HH24:MI:SS.FF6",
    "TIMESTAMP_NTZ_OUTPUT_FORMAT": "YYYY-MM-DD HH24:MI:SS.FF6",
    "TIMESTAMP_LTZ_OUTPUT_FORMAT": "YYYY-MM-DD HH24:MI:SS.FF6TZH:TZM",
    "TIMESTAMP_TZ_OUTPUT_FORMAT": "YYYY-MM-DD HH24:MI:SS.FF6TZH:TZM",
    "BINARY_OUTPUT_FORMAT": "HEX",
}
_SECONDS_BETWEEN_REFUSED_LOGINS = 60
_sessions: dict[object, "SnowflakeSession"] = {}


def session_of(
    name: str, connection: SnowflakeConnection, root: Path, *, for_writing: bool = False
) -> "SnowflakeSession":
    """The same for all threads. Writing has its own, as a transaction takes in every statement of its session."""
    key = os.getpid(), repr(connection), root, for_writing
    return _sessions.setdefault(key, SnowflakeSession(name, connection, root))


class SnowflakeSession:
    """It logs in at its first statement, and again only if Snowflake has ended the session."""

    def __init__(self, name: str, options: SnowflakeConnection, root: Path) -> None:
        self._name, self._options, self._root = name, options, root
        self._logging_in = Lock()
        self._connection: Any = None
        self._refusal: tuple[float, SentinelError] | None = None
        self._namespace: list[str | None] = []
        self.writing = RLock()
        self.refused: set[object] = set()
        """What Snowflake has refused, and is not asked for again."""
        self.self_test: dict[str, str] | None = None

    @property
    def account(self) -> str:
        return str(self._connected().account)

    @property
    def namespace(self) -> list[str | None]:
        """The database and schema that it started in."""
        self._connected()
        return self._namespace

    def _connected(self) -> Any:
        with self._logging_in:
            if self._refusal and time.monotonic() - self._refusal[0] < _SECONDS_BETWEEN_REFUSED_LOGINS:
                raise self._refusal[1]  # One for each table would lock the user out.
            if self._connection is None:
                self._connection = self._log_in()
                self._namespace = [self._connection.database, self._connection.schema]
            return self._connection

    def _log_in(self) -> Any:
        stack, name = ExitStack(), self._name
        try:
            connection = stack.enter_context(_resource(name, self._options, self._root).get_connection())
        except errors.Error as error:
            failure = SentinelError(
                f'The login to Snowflake for the connection "{name}" failed: {str(error.raw_msg).rstrip(". ")}. '
                "Check its account, user, role, and key or password.",
                transient=isinstance(error, errors.OperationalError),
            )
            self._refusal = time.monotonic(), failure
            raise failure from None
        except (OSError, ValueError, TypeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is no PEM key, or its password is wrong"
            raise SentinelError(f'The private key of the connection "{name}" can\'t be read: {cause}.') from None
        weakref.finalize(self, _close, stack)
        return connection

    def execute(self, sql: str, *, describe_only: bool = False, may_log_in_again: bool = True) -> Any:
        """Returns the cursor. A statement that is only described is compiled, and needs no warehouse."""
        connection = self._connected()
        cursor = connection.cursor()
        charge(self._options.billed_to, Cost(statements=1))
        try:
            if describe_only:
                cursor.describe(sql)
            else:
                cursor.execute(sql)
        except errors.Error as error:
            if error.errno not in SESSION_ENDED:
                raise
            with self._logging_in:
                if self._connection is connection:
                    self._connection = None
            if not may_log_in_again:
                raise
            return self.execute(sql, describe_only=describe_only, may_log_in_again=False)
        return cursor

    def rows(self, sql: str) -> list[Row]:
        with self.execute(sql) as cursor:
            names = [column.name for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def ask(self, sql: str) -> list[Row] | None:
        """For a statement that some objects and accounts refuse. None if this one is refused."""
        try:
            return self.rows(sql)
        except errors.Error as error:
            if not is_refusal(error):
                raise
            return None

    def values(self, expressions: Sequence[str]) -> dict[str, Any]:
        """In one statement. Any that Snowflake refuses are left out, and found by halving."""
        selected = ", ".join(f"{expression} AS c{number}" for number, expression in enumerate(expressions))
        if answer := self.ask(f"SELECT {selected}"):
            return dict(zip(expressions, answer[0].values(), strict=True))
        half = len(expressions) // 2
        return self.values(expressions[:half]) | self.values(expressions[half:]) if half else {}

    def charge_bytes(self, query_ids: Sequence[str]) -> None:
        """For queries that have just run, so that the warehouse is awake."""
        history = "TABLE(SNOWFLAKE.INFORMATION_SCHEMA.QUERY_HISTORY_BY_SESSION(RESULT_LIMIT => 10000))"
        sql = f"SELECT bytes_scanned FROM {history} WHERE query_id IN ({', '.join(map(literal, query_ids))})"
        told: list[int] = []
        with suppress(errors.Error, SentinelError):
            told = [int(row["BYTES_SCANNED"] or 0) for row in self.rows(sql)]
        charge(self._options.billed_to, Cost(0, sum(told), has_unknown_bytes=len(told) < len(query_ids)))

    @cached
    def dialect(self) -> SnowflakeDialect:
        try:
            self.execute("SELECT " + SNOWFLAKE.md5("''"), describe_only=True).close()
        except errors.Error as error:
            if not is_refusal(error):
                raise
            return EmulatorDialect()
        return SNOWFLAKE


def _close(stack: ExitStack) -> None:
    with suppress(errors.Error):
        stack.close()


def _resource(name: str, connection: SnowflakeConnection, root: Path) -> Any:
    from dagster_shared.check import CheckError
    from dagster_snowflake import SnowflakeResource

    options = dict(connection.model_extra or {})
    known = [field.alias or option for option, field in SnowflakeResource.model_fields.items()]
    for option in options:
        if option not in known:
            raise SentinelError(f'connections.{name} has no option "{option}". {suggest(option, known)}')
    if "private_key_path" in options:
        options["private_key_path"] = str(root / Path(options["private_key_path"]).expanduser())
    given = options.get("additional_snowflake_connection_args") or {}
    arguments = {option: value for option, value in given.items() if value not in (None, "")}
    arguments["session_parameters"] = (
        {"QUERY_TAG": connection.query_tag}
        | _OUTPUT_FORMATS
        | arguments.get("session_parameters", {})
        | {
            "STATEMENT_TIMEOUT_IN_SECONDS": ceil(connection.query_timeout.total_seconds()),
            "TIMEZONE": "UTC",
            "QUOTED_IDENTIFIERS_IGNORE_CASE": False,
        }
    )
    if "port" in arguments:
        arguments["port"] = int(arguments["port"])
    fixed = {"additional_snowflake_connection_args": arguments, "autocommit": True, "connector": None, "timezone": None}
    options = {"login_timeout": 30} | options | fixed
    try:
        for option, value in options.items():
            # The resource hands its options to the connector as they were given, and sentinel.yaml gives text.
            annotation: Any = SnowflakeResource.model_fields[option if option != "schema" else "schema_"].annotation
            options[option] = TypeAdapter(annotation).validate_python(value)
        return SnowflakeResource(**{option: value for option, value in options.items() if value is not None})
    except ValidationError as invalid:
        first = invalid.errors()[0]
        about = ".".join(map(str, first["loc"])) or option
        raise SentinelError(f"connections.{name}.{about} is wrong: {first['msg']}.") from None
    except CheckError:
        raise SentinelError(f"connections.{name} needs one of password, private_key and private_key_path.") from None
