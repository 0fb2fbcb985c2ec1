"""Reads a Snowflake table as of one moment, where it has time travel."""

import copy
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

import pyarrow as pa
from snowflake.connector.constants import FIELD_ID_TO_NAME

from sentinel_dagster.config import TableName
from sentinel_dagster.engines.abilities import DELETED, Past, Position
from sentinel_dagster.engines.caching import cached
from sentinel_dagster.engines.datatypes import Field
from sentinel_dagster.engines.dialect import Dialect
from sentinel_dagster.engines.snowflake import metadata, self_test, types
from sentinel_dagster.engines.snowflake.dialect import SNOWFLAKE, EmulatorDialect, literal
from sentinel_dagster.engines.snowflake.errors import translated
from sentinel_dagster.engines.snowflake.history import TableWithHistory
from sentinel_dagster.engines.snowflake.metadata import Metadata
from sentinel_dagster.engines.snowflake.protection import Protected
from sentinel_dagster.engines.snowflake.session import Row, SnowflakeSession
from sentinel_dagster.engines.table import in_batches
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.model import Unknown

_EXCESS = ("ACCOUNTADMIN", "SECURITYADMIN", "SYSADMIN", "OWNERSHIP", "INSERT", "UPDATE", "DELETE", "TRUNCATE")
_MILLISECOND = timedelta(milliseconds=1)


def _timestamp(moment: datetime) -> str:
    spelled = f"{moment:%Y-%m-%d %H:%M:%S}.{moment.microsecond // 1000:03}+00:00"
    return f"(TIMESTAMP => CAST('{spelled}' AS TIMESTAMP_TZ))"


class SnowflakeTable(TableWithHistory, Protected):
    """Opening one reads metadata only, and so does not wake the warehouse."""

    def __init__(
        self, name: TableName, found: Metadata, session: SnowflakeSession, is_exempt: bool, query_ids: list[str]
    ) -> None:
        """It adds the id of each query that it runs to `query_ids`."""
        self.name, self._session, self._is_exempt, self._query_ids = name, session, is_exempt, query_ids
        self._metadata, self._shown, self._at = found, found.shown, found.at
        self.sql, self.is_view, self.version = found.sql, found.is_view, found.hint
        if not self.is_view:
            self.row_count, self.byte_count = self._shown.get("rows"), self._shown.get("bytes")
        self._described = session.rows(f"DESCRIBE TABLE {self.sql}")
        self.fields = tuple(types.field(column["name"], column["type"]) for column in self._described)
        if token := found.token:
            # Only roughly a time, so only ever a guess that checksums then prove or refute.
            self._changed_at = datetime.fromtimestamp(token / (1e9 if token > 1e15 else 1e3), UTC)

    @cached
    def written_at(self) -> datetime | None:
        """A dynamic table shows its sources as of its `data_timestamp`, which is earlier than its refresh's commit."""
        if self._shown.get("is_dynamic") != "Y":
            return self._changed_at
        schema = SNOWFLAKE.quote(self._shown["database_name"], self._shown["schema_name"])
        rows = self._ask(f"SHOW DYNAMIC TABLES IN SCHEMA {schema} STARTS WITH {literal(self._shown['name'])}") or []
        moments = [row.get("data_timestamp") for row in rows if row["name"] == self._shown["name"]]
        return moments[0].astimezone(UTC) if moments and moments[0] else self._changed_at

    @property
    def dialect(self) -> Dialect:  # type: ignore[override]
        with translated(self.name):
            return self._session.dialect

    def _explain(self, relation: str) -> list[Row] | None:
        """None if a query of it is refused. Only compiling needs no warehouse."""
        if isinstance(self.dialect, EmulatorDialect):
            return None
        return self._ask(f"EXPLAIN SELECT * FROM {relation}")

    @cached
    def _pinned_plan(self) -> list[Row] | None:
        return None if self.is_view else self._explain(f"{self.sql} AT{_timestamp(self._at)}")

    def _query_plan(self) -> list[Row]:
        return self._pinned_plan or self._explain(self.sql) or []

    @cached
    def pinned(self) -> bool:
        return self._pinned_plan is not None

    @cached
    def proof(self) -> str | Unknown:
        found = self._metadata.version(self._session.account, self._is_exempt).proof
        if isinstance(found, Unknown):
            return found
        if not self.pinned:
            return Unknown(f"{self.name} has no time travel, as in a share.")
        if self._declared.masks or self._declared.rows:
            return Unknown(f"{self.name} has a policy, which may read anything.")
        with translated(self.name):
            if metadata.token_of(self._session, self._metadata) != self._metadata.token:
                return Unknown(f"{self.name} was written to while it was opened.")
        return found

    def has_moved(self) -> bool:
        if self.pinned:
            return False
        with translated(self.name):
            now = metadata.survey(self._session, [self.name]).get(self.name)
        return now is None or now.hint != self.version

    def relation(self) -> str:
        return f"{self.sql} AT{_timestamp(self._at)}" if self.pinned else self.sql

    def run(self, sql: str) -> Iterator[pa.RecordBatch]:
        with translated(self.name), self._session.execute(sql) as cursor:
            self._query_ids.append(cursor.sfqid)
            yield from in_batches(cursor)

    def describe(self, sql: str) -> tuple[Field, ...]:
        with translated(self.name), self._session.execute(sql, describe_only=True) as cursor:
            return tuple(
                types.field(c.name, FIELD_ID_TO_NAME[c.type_code], c.precision, c.scale) for c in cursor.description
            )

    def earlier(self, max_lag: timedelta, now: datetime, hint: datetime | None) -> Iterator[Past]:
        """Snowflake lists no commits, so these are likely moments. Without change tracking, each costs a pass."""
        just_before = self._changed_at - _MILLISECOND if self._changed_at else None
        in_time = [self._at - max_lag * share for share in (0.25, 0.5, 0.95)] if max_lag else []
        for moment in sorted({m for m in (just_before, hint, *in_time) if m and self.pinned}, reverse=True):
            is_earlier = moment <= min(self._at, just_before or self._at)
            if is_earlier and self._explain(f"{self.sql} AT{_timestamp(moment)}") is not None:
                proof, past = self.proof, copy.copy(self)
                past._at, past.row_count, past.byte_count = moment, None, None
                past.proof = proof if isinstance(proof, Unknown) else f"{proof}:{moment}"
                yield Past(past, f"as of {moment:%Y-%m-%d %H:%M:%S} UTC", (), moment)

    def position(self) -> Position | None:
        """A standard stream, and so CHANGES, can't return geospatial values."""
        is_spatial = any(field.type.name.startswith("GEO") for field in self.fields)
        if is_spatial or not self.pinned or self._declared.masks or self._declared.rows:
            return None
        return Position(f"{self._session.account}:{self._metadata.identity}:{self._is_exempt}", self._at)

    def changes(self, start: datetime, end: datetime) -> str | None:
        changed = f"{self.sql} CHANGES(INFORMATION => DEFAULT) AT{_timestamp(start)} END{_timestamp(end)}"
        if self._explain(changed) is None:
            return None
        return f"(SELECT *, CASE WHEN METADATA$ACTION = 'DELETE' THEN 1 ELSE 0 END AS {DELETED} FROM {changed})"

    def self_test(self) -> dict[str, str]:
        with translated(self.name):
            return self_test.run(self._session)

    def unverified(self, fields: Sequence[Field]) -> list[Field]:
        outcomes, found = self.self_test(), []
        for field in fields:
            name = types.base_name(field.type.name)
            outcome = max(outcomes.get(name, "wrong value"), outcomes[self_test.SUMS])
            if outcome == "wrong value":
                why = "fails Sentinel's self-test on this account" if name in outcomes else "has no self-test"
                raise SentinelError(
                    f'The column "{field.name}" of {self.name} can\'t be compared: its type, {name}, {why}. '
                    "Put it under `ignore`. `sentinel doctor` lists each type that fails."
                )
            if outcome == "wrong hash":
                found.append(field)
        return found

    def excess_privileges(self) -> list[str]:
        schema = f"{SNOWFLAKE.quote(self._shown['database_name'])}.INFORMATION_SCHEMA"
        roles = f"SELECT role_name FROM {schema}.ENABLED_ROLES"
        granted = (
            f"SELECT privilege_type FROM {schema}.TABLE_PRIVILEGES WHERE grantee IN ({roles}) AND "
            f"table_schema = {literal(self._shown['schema_name'])} AND table_name = {literal(self._shown['name'])}"
        )
        try:
            found = {name for sql in (roles, granted) for (name,) in self.fetch(sql)}
        except SentinelError:
            return ["perhaps, as its grants could not be read"]
        return [each for each in _EXCESS if each in found]
