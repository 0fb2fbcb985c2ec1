"""The statements and tasks that lately wrote to a Snowflake table, as far as Sentinel's role may see them."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal

from sentinel_dagster.engines.abilities import Write
from sentinel_dagster.engines.snowflake.dialect import literal
from sentinel_dagster.engines.table import Table
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.masking import gist, without_literals

_LOADS = """SELECT DISTINCT query_text, database_name, schema_name FROM SNOWFLAKE.ACCOUNT_USAGE.QUERY_HISTORY
WHERE query_type IN ('CREATE_TABLE', 'CREATE_TABLE_AS_SELECT', 'INSERT', 'MERGE') AND execution_status = 'SUCCESS'
AND DATEDIFF(day, start_time, CURRENT_TIMESTAMP()) <= 7 AND query_text ILIKE {}"""
_MOST = 15
_WRITES = "'INSERT', 'UPDATE', 'DELETE', 'MERGE', 'COPY', 'TRUNCATE_TABLE', 'CREATE_TABLE_AS_SELECT', 'CREATE_TABLE'"
_WEEK_AGO = "DATEADD(day, -6, CURRENT_TIMESTAMP())"
_TARGET = r"""\b(?:into|update|delete\s+from|truncate|table|exists)\s+(?:[\w$"]+\.){0,2}"?%s"?(?![\w$.])"""
_IS_WRITE = f"(query_type IN ({_WRITES}) OR query_type LIKE 'ALTER_TABLE%')"
# The columns for who, what and how it ended; that for when; the filter; and the argument of the table function.
_VIEWS = {
    "query": ("user_name, query_type, execution_status", "start_time", _IS_WRITE, "END_TIME_RANGE_START"),
    "task": ("name, 'TASK', state", "query_start_time", "state <> 'SCHEDULED'", "SCHEDULED_TIME_RANGE_START"),
}


class TableWithHistory(Table):
    """Has the ability `QueryHistory`."""

    def writes(self, view: Literal["query", "task"]) -> list[Write]:
        name, columns, found = self.name.parts[-1], [field.name for field in self.fields], []
        for by, kind, status, at, text, error in self._mentions(view):
            is_ended = status.upper() not in ("RUNNING", "EXECUTING", "SKIPPED")
            if is_ended and re.search(_TARGET % re.escape(name), text, re.IGNORECASE):
                succeeded, when = status.upper().startswith("SUCCE"), datetime.fromtimestamp(int(at) / 1000, UTC)
                found.append(Write(by, kind, succeeded, when, without_literals(text)[:400], gist(error or "", columns)))
        return found[:_MOST]

    def _mentions(self, view: str) -> list[Any]:
        """Newest first. INFORMATION_SCHEMA is current but needs MONITOR; ACCOUNT_USAGE trails by up to 45 minutes."""
        who, when, wanted, start = _VIEWS[view]
        pattern, rows = re.sub(r"\W", "_", self.name.parts[-1]), None
        for place in (
            f"TABLE(SNOWFLAKE.INFORMATION_SCHEMA.{view}_history({start} => {_WEEK_AGO}, RESULT_LIMIT => 10000))",
            f"SNOWFLAKE.ACCOUNT_USAGE.{view}_history",
        ):
            with suppress(SentinelError):
                rows = rows or self.fetch(
                    f"SELECT {who}, DATE_PART(EPOCH_MILLISECOND, {when}), query_text, error_message FROM {place} "
                    f"WHERE {wanted} AND {when} > {_WEEK_AGO} AND query_text ILIKE '%{pattern}%' "
                    f"ORDER BY {when} DESC LIMIT 200"
                )
        if rows is None:
            raise SentinelError(f"Sentinel's role may not read Snowflake's {view} history.")
        return rows

    def loads_naming(self) -> list[tuple[str, str | None, str | None]]:
        return self.fetch(_LOADS.format(literal(f"%{self.name.parts[-1]}%")))

    def missing_grant(self) -> str | None:
        try:
            self.fetch("SELECT query_type FROM SNOWFLAKE.ACCOUNT_USAGE.QUERY_HISTORY LIMIT 1")
        except SentinelError:
            return "GRANT DATABASE ROLE SNOWFLAKE.GOVERNANCE_VIEWER TO ROLE Sentinel's role."
        return None
