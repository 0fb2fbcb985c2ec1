"""The statements and tasks that lately wrote to a Snowflake table, as far as Sentinel's role may see them."""

import re
from datetime import UTC, datetime
from typing import Literal

from sentinel_dagster.engines.abilities import Write
from sentinel_dagster.engines.table import Table
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.masking import gist, without_literals

LOADS = """SELECT DISTINCT query_text, database_name, schema_name FROM SNOWFLAKE.ACCOUNT_USAGE.QUERY_HISTORY
WHERE query_type IN ('CREATE_TABLE', 'CREATE_TABLE_AS_SELECT', 'INSERT', 'MERGE') AND execution_status = 'SUCCESS'
AND DATEDIFF(day, start_time, CURRENT_TIMESTAMP()) <= 7 AND query_text ILIKE {}"""
_MOST = 15
_WRITES = "'INSERT', 'UPDATE', 'DELETE', 'MERGE', 'COPY', 'TRUNCATE_TABLE', 'CREATE_TABLE_AS_SELECT', 'CREATE_TABLE'"
_WEEK_AGO = "DATEADD(day, -6, CURRENT_TIMESTAMP())"
_TARGET = r"""\b(?:into|update|delete\s+from|truncate|table|exists)\s+(?:[\w$"]+\.){0,2}"?%s"?(?![\w$.])"""
# The columns for who, what, how it ended and when; the filter; and the argument of the table function.
_VIEWS = {
    "query": (
        "user_name, query_type, execution_status, start_time",
        f"(query_type IN ({_WRITES}) OR query_type LIKE 'ALTER_TABLE%')",
        "END_TIME_RANGE_START",
    ),
    "task": ("name, 'TASK', state, query_start_time", "state <> 'SCHEDULED'", "SCHEDULED_TIME_RANGE_START"),
}


def writes(table: Table, view: Literal["query", "task"]) -> list[Write]:
    """Newest first. INFORMATION_SCHEMA is current but needs MONITOR; ACCOUNT_USAGE trails by up to 45 minutes."""
    columns, wanted, start = _VIEWS[view]
    who, _, when = columns.rpartition(", ")
    name, names = table.name.parts[-1], [field.name for field in table.fields]
    pattern = re.sub(r"\W", "_", name)
    places = (
        f"TABLE(SNOWFLAKE.INFORMATION_SCHEMA.{view}_history({start} => {_WEEK_AGO}, RESULT_LIMIT => 10000))",
        f"SNOWFLAKE.ACCOUNT_USAGE.{view}_history",
    )
    rows, is_granted = [], False
    for place in places:
        sql = (
            f"SELECT {who}, DATE_PART(EPOCH_MILLISECOND, {when}), query_text, error_message FROM {place} "
            f"WHERE {wanted} AND {when} > {_WEEK_AGO} AND query_text ILIKE '%{pattern}%' "
            f"ORDER BY {when} DESC LIMIT 200"
        )
        try:
            rows = table.fetch(sql)
        except SentinelError:
            continue
        is_granted = True
        if rows:
            break
    if not is_granted:
        raise SentinelError(f"Sentinel's role may not read Snowflake's {view} history.")
    return [
        Write(
            by,
            kind,
            status.upper().startswith("SUCCE"),
            datetime.fromtimestamp(int(at) / 1000, UTC),
            without_literals(text)[:400],
            gist(error or "", names),
        )
        for by, kind, status, at, text, error in rows
        if re.search(_TARGET % re.escape(name), text, re.IGNORECASE)
        and status.upper() not in ("RUNNING", "EXECUTING", "SKIPPED")
    ][:_MOST]
