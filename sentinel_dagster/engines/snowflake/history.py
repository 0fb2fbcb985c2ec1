"""The statements and tasks that lately wrote to a Snowflake table, as far as Sentinel's role may see them."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from sentinel_dagster.engines.abilities import Write
from sentinel_dagster.engines.snowflake.dialect import literal
from sentinel_dagster.engines.table import Table
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.masking import gist, without_literals

_WEEK_AGO = "DATEADD(day, -6, CURRENT_TIMESTAMP())"
# The view holds a year. Only a plain condition on its start_time keeps a query to a part of that.
_LOADS = f"""SELECT DISTINCT query_text, database_name, schema_name FROM SNOWFLAKE.ACCOUNT_USAGE.QUERY_HISTORY
WHERE query_type IN ('CREATE_TABLE', 'CREATE_TABLE_AS_SELECT', 'INSERT', 'MERGE') AND execution_status = 'SUCCESS'
AND start_time > {_WEEK_AGO} AND ({{}})"""
_MOST = 15
_LATENCY = timedelta(minutes=45)
_WRITES = "'INSERT', 'UPDATE', 'DELETE', 'MERGE', 'COPY', 'TRUNCATE_TABLE', 'CREATE_TABLE_AS_SELECT', 'CREATE_TABLE'"
_TARGET = r"""\b(?:into|update|delete\s+from|truncate|table|exists)\s+(?:[\w$"]+\.){0,2}"?%s"?(?![\w$.])"""
_IS_WRITE = f"(query_type IN ({_WRITES}) OR query_type LIKE 'ALTER_TABLE%')"
# The columns for who, what and how it ended; that for when; the filter; and the argument of the table function.
_VIEWS = {
    "query": ("user_name, query_type, execution_status", "start_time", _IS_WRITE, "END_TIME_RANGE_START"),
    "task": ("name, 'TASK', state", "query_start_time", "state <> 'SCHEDULED'", "SCHEDULED_TIME_RANGE_START"),
}


class TableWithHistory(Table):
    """Has the ability `QueryHistory`."""

    _changed_at: datetime | None = None

    def writes(self, view: Literal["query", "task"]) -> list[Write]:
        """INFORMATION_SCHEMA is current, and without MONITOR silently has only one's own statements. ACCOUNT_USAGE
        has everyone's, late. So finding none is an answer only where the second could have shown it."""
        *_, start = _VIEWS[view]
        function = f"SNOWFLAKE.INFORMATION_SCHEMA.{view}_history({start} => {_WEEK_AGO}, RESULT_LIMIT => 10000)"
        current = self._writes_in(view, f"TABLE({function})")
        complete = self._writes_in(view, f"SNOWFLAKE.ACCOUNT_USAGE.{view}_history")
        if found := {*(current or ()), *(complete or ())}:
            return sorted(found, key=lambda write: write.at, reverse=True)[:_MOST]
        if complete is None:
            raise SentinelError(
                f"Sentinel's role may not read all of Snowflake's {view} history, so who wrote is unknown."
            )
        if self._changed_at and datetime.now(UTC) - self._changed_at < _LATENCY:
            raise SentinelError(f"Snowflake's {view} history trails by up to 45 minutes, so who last wrote is unknown.")
        return []

    def _writes_in(self, view: str, place: str) -> list[Write] | None:
        who, when, wanted, _ = _VIEWS[view]
        name, columns = self.name.parts[-1], [field.name for field in self.fields]
        pattern, rows = re.sub(r"\W", "_", name), None
        with suppress(SentinelError):
            rows = self.fetch(
                f"SELECT {who}, DATE_PART(EPOCH_MILLISECOND, {when}), query_text, error_message FROM {place} "
                f"WHERE {wanted} AND {when} > {_WEEK_AGO} AND query_text ILIKE '%{pattern}%' "
                f"ORDER BY {when} DESC LIMIT 200"
            )
        if rows is None:
            return None
        found = []
        for by, kind, status, at, text, error in rows:
            is_ended = status.upper() not in ("RUNNING", "EXECUTING", "SKIPPED")
            if is_ended and re.search(_TARGET % re.escape(name), text, re.IGNORECASE):
                succeeded, began = status.upper().startswith("SUCCE"), datetime.fromtimestamp(int(at) / 1000, UTC)
                found.append(
                    Write(by, kind, succeeded, began, without_literals(text)[:400], gist(error or "", columns))
                )
        return found

    def loads_naming(self, names: Collection[str]) -> list[Any]:
        return self.fetch(_LOADS.format(" OR ".join(f"query_text ILIKE {literal(f'%{name}%')}" for name in names)))

    def missing_grant(self) -> str | None:
        try:
            self.describe("SELECT query_type FROM SNOWFLAKE.ACCOUNT_USAGE.QUERY_HISTORY")
        except SentinelError:
            return "GRANT DATABASE ROLE SNOWFLAKE.GOVERNANCE_VIEWER TO ROLE Sentinel's role."
        return None
