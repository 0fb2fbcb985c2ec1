"""The Snowflake connector's errors as Sentinel's."""

from collections.abc import Iterator
from contextlib import contextmanager

from snowflake.connector import errors

from sentinel_dagster.errors import SentinelError

# These classes of SQLSTATE are about the query, the login or the warehouse. Others may quote a cell.
_QUOTABLE = ("02", "08", "0A", "28", "42", "57")
_NO_TIME_TRAVEL = 707
_TIMED_OUT = (604, 630)
_NO_WAREHOUSE = 606
SESSION_ENDED = (250002, 390104, 390111, 390112, 390114)


def is_refusal(error: Exception) -> bool:
    """Whether Snowflake won't run that statement, as opposed to any statement just now."""
    return isinstance(error, errors.ProgrammingError) and error.errno not in (*_TIMED_OUT, _NO_WAREHOUSE)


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
