"""A login to Snowflake through dagster-snowflake's resource, and its errors as Sentinel's."""

import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from math import ceil
from pathlib import Path
from typing import Any

from dagster_shared.check import CheckError
from dagster_snowflake import SnowflakeResource
from pydantic import TypeAdapter, ValidationError
from snowflake.connector import DictCursor, errors

from sentinel_dagster.engines.caching import cached
from sentinel_dagster.engines.snowflake.config import SnowflakeConnection
from sentinel_dagster.engines.snowflake.dialect import SNOWFLAKE, EmulatorDialect, SnowflakeDialect
from sentinel_dagster.errors import SentinelError, suggest

# These classes of SQLSTATE are about the query, the login or the warehouse. Others may quote a cell.
_QUOTABLE = ("02", "08", "0A", "28", "42", "57")
_NO_TIME_TRAVEL = 707
_TIMED_OUT = (604, 630)


@contextmanager
def translated(subject: object) -> Iterator[None]:
    try:
        yield
    except errors.Error as error:
        reason = " ".join((error.raw_msg or str(error)).split())[:400].rstrip(".")
        is_query = isinstance(error, errors.ProgrammingError)
        if error.errno in _TIMED_OUT:
            advice = "Raise the connection's query_timeout, or use a larger warehouse."
        elif not is_query:
            advice = "Check the connection's account, user and key or password, and the network."
        elif str(error.sqlstate).startswith(_QUOTABLE) or error.errno == _NO_TIME_TRAVEL:
            advice = "Check its name, the role's grants and warehouse, and the copy's `where` or `query`."
        else:
            reason = f"Snowflake's error {error.errno} in query {error.sfqid}, left out as it may quote a value"
            advice = "Look it up in the query history."
        raise SentinelError(f"{subject} can't be read: {reason}. {advice}", transient=not is_query) from None


class SnowflakeSession:
    def __init__(self, name: str, connection: SnowflakeConnection, root: Path) -> None:
        stack = ExitStack()
        try:
            self.connection: Any = stack.enter_context(_resource(name, connection, root).get_connection())
        except errors.Error as error:
            raise SentinelError(
                f'The login to Snowflake for the connection "{name}" failed: {str(error.raw_msg).rstrip(". ")}. '
                "Check its account, user, role, and key or password.",
                transient=isinstance(error, errors.OperationalError),
            ) from None
        except (OSError, ValueError, TypeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is no PEM key, or its password is wrong"
            raise SentinelError(f'The private key of the connection "{name}" can\'t be read: {cause}.') from None
        weakref.finalize(self, _close, stack)
        self.used_at = time.monotonic()

    def rows(self, sql: str) -> list[dict[str, Any]]:
        with self.connection.cursor(DictCursor) as cursor:
            return list(cursor.execute(sql).fetchall())

    def ask(self, sql: str) -> list[Any] | None:
        """The first column of a statement that some objects and accounts refuse. None if this one is refused."""
        try:
            return [next(iter(row.values())) for row in self.rows(sql)]
        except errors.ProgrammingError as error:
            if error.errno in _TIMED_OUT:
                raise
            return None

    @cached
    def dialect(self) -> SnowflakeDialect:
        for dialect in (SNOWFLAKE, EmulatorDialect()):
            # The example in Snowflake's own documentation.
            if self.ask("SELECT " + dialect.md5("'Snowflake'")) == [9203306159527282910 % 2**60]:
                return dialect
        raise SentinelError("Snowflake refuses MD5_NUMBER_LOWER64. Check that the role may use its warehouse.")


def _close(stack: ExitStack) -> None:
    with suppress(errors.Error):
        stack.close()


def _resource(name: str, connection: SnowflakeConnection, root: Path) -> SnowflakeResource:
    options = dict(connection.model_extra or {})
    known = [field.alias or option for option, field in SnowflakeResource.model_fields.items()]
    for option in options:
        if option not in known:
            raise SentinelError(f'connections.{name} has no option "{option}". {suggest(option, known)}')
    if "private_key_path" in options:
        options["private_key_path"] = str(root / Path(options["private_key_path"]).expanduser())
    arguments = dict(options.get("additional_snowflake_connection_args") or {})
    arguments["session_parameters"] = (
        {"QUERY_TAG": connection.query_tag}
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
