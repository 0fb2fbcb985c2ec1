"""Reads each Snowflake table as of one moment, where it has time travel."""

import copy
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
from snowflake.connector import errors
from snowflake.connector.constants import FIELD_ID_TO_NAME

from sentinel_dagster.config import TableName
from sentinel_dagster.engines.abilities import Past
from sentinel_dagster.engines.caching import cached
from sentinel_dagster.engines.datatypes import DataType, Field, Kind
from sentinel_dagster.engines.dialect import Dialect
from sentinel_dagster.engines.engine import Engine
from sentinel_dagster.engines.snowflake.config import SnowflakeConnection
from sentinel_dagster.engines.snowflake.dialect import SNOWFLAKE, literal
from sentinel_dagster.engines.snowflake.history import TableWithHistory
from sentinel_dagster.engines.snowflake.protection import Protected
from sentinel_dagster.engines.snowflake.session import SnowflakeSession, translated
from sentinel_dagster.engines.snowflake.staging import SnowflakeStagingArea
from sentinel_dagster.engines.table import Listing, MissingTableError, Table, in_batches, pick, short_hash
from sentinel_dagster.errors import SentinelError, suggest
from sentinel_dagster.model import Unknown

_KINDS = {
    **dict.fromkeys(["NUMBER", "INTEGER"], Kind.DECIMAL),
    **dict.fromkeys(["FLOAT", "REAL"], Kind.DOUBLE),
    **dict.fromkeys(["VARCHAR", "TEXT"], Kind.TEXT),
    **dict.fromkeys(["TIMESTAMP_TZ", "TIMESTAMP_LTZ"], Kind.INSTANT),
    **dict.fromkeys(["VARIANT", "OBJECT", "ARRAY", "MAP"], Kind.JSON),
    **{name: Kind[name] for name in ("BOOLEAN", "DATE", "TIME", "BINARY")},
    "TIMESTAMP_NTZ": Kind.TIMESTAMP,
}
_WITHOUT_TEXT = ("GEOGRAPHY", "GEOMETRY", "VECTOR")
_EXCESS = ("ACCOUNTADMIN", "SECURITYADMIN", "SYSADMIN", "OWNERSHIP", "INSERT", "UPDATE", "DELETE", "TRUNCATE")
_MOST_IDLE_SECONDS = 600
_MILLISECOND = timedelta(milliseconds=1)


def _data_type(spelled: str) -> DataType:
    kind = _KINDS.get(spelled.partition("(")[0].split()[0], Kind.PRINTED)
    precision, scale = map(int, re.findall(r"\d+", spelled) or (38, 0)) if kind is Kind.DECIMAL else (0, 0)
    return DataType(kind, precision, scale, name=spelled)


def _field(name: str, type_name: str, precision: int | None = None, scale: int | None = None) -> Field:
    spelled = f"NUMBER({precision or 38},{scale or 0})" if type_name in ("NUMBER", "FIXED") else type_name
    why = f"Sentinel can't compare its type, {spelled}" if spelled.startswith(_WITHOUT_TEXT) else ""
    return Field(name, _data_type(spelled), SNOWFLAKE.quote(name), why)


class SnowflakeTable(TableWithHistory, Protected):
    """Opening one reads metadata only, and so does not wake the warehouse."""

    def __init__(self, name: TableName, session: SnowflakeSession, is_exempt: bool) -> None:
        self.name, self._session, self._is_exempt = name, session, is_exempt
        self._shown = self._find()
        self.sql = SNOWFLAKE.quote(self._shown["database_name"], self._shown["schema_name"], self._shown["name"])
        self.is_view = "VIEW" in self._shown["kind"]
        self._change = self._last_change()
        self._described = session.rows(f"DESCRIBE TABLE {self.sql}")
        self.fields = tuple(_field(c["name"], c["type"]) for c in self._described)
        [now] = session.rows('SELECT DATE_PART(EPOCH_MILLISECOND, CURRENT_TIMESTAMP()) AS "now"')
        self._at = datetime.fromtimestamp(0, UTC) + int(now["now"]) * _MILLISECOND
        if self._change is not None:
            schema = [(field.name, field.type.name) for field in self.fields]
            self.version = short_hash((self._change, str(self._shown["created_on"]), schema))
            # Only roughly a time, so only ever a guess that checksums then prove or refute.
            self.written_at = datetime.fromtimestamp(self._change / (1e9 if self._change > 1e15 else 1e3), UTC)

    def _find(self) -> dict[str, Any]:
        connection, parts = self._session.connection, self.name.parts
        written = [p if quoted else SNOWFLAKE.folded(p) for p, quoted in zip(parts, self.name.quoted, strict=True)]
        *where, _ = [connection.database, connection.schema][: max(3 - len(written), 0)] + written
        if len(where) != 2 or not all(where):
            raise SentinelError(f"{self.name} must be a connection, then a database, a schema and a table.")
        schema, table = SNOWFLAKE.quote(*where), parts[-1]
        pattern = re.sub(r"\W", "_", table)
        found = {row["name"]: row for row in self._session.rows(f"SHOW OBJECTS LIKE '{pattern}' IN SCHEMA {schema}")}
        if (name := pick(table, self.name.quoted[-1], found, SNOWFLAKE)) is None:
            hint = suggest(table, [row["name"] for row in self._session.rows(f"SHOW OBJECTS IN SCHEMA {schema}")])
            raise MissingTableError(f"The table {self.name} does not exist, or Sentinel's role may not see it. {hint}")
        return found[name]

    def _last_change(self) -> int | None:
        answer = self._ask(f"SELECT SYSTEM$LAST_CHANGE_COMMIT_TIME({literal(self.sql)})")
        return int(answer[0]) if answer and answer[0] else None

    def _as_of(self, moment: datetime) -> str:
        spelled = f"{moment:%Y-%m-%d %H:%M:%S}.{moment.microsecond // 1000:03}+00:00"
        return f"{self.sql} AT(TIMESTAMP => CAST('{spelled}' AS TIMESTAMP_TZ))"

    def _travels_to(self, moment: datetime) -> bool:
        return self._ask(f"SELECT 1 FROM {self._as_of(moment)} LIMIT 0") is not None

    @property
    def dialect(self) -> Dialect:  # type: ignore[override]
        with translated(self.name):
            return self._session.dialect

    @cached
    def pinned(self) -> bool:
        return not self.is_view and self._travels_to(self._at)

    @cached
    def proof(self) -> str | Unknown:
        """Snowflake promises its change token for DML. Policies, and other writers' files, change without any."""
        is_native = all(self._shown.get(flag) != "Y" for flag in ("is_iceberg", "is_hybrid"))
        if not (self.version and is_native and self.pinned):
            return Unknown(f"{self.name} is no native table with a change token and time travel.")
        if self._policies.masks or self._policies.rows:
            return Unknown(f"{self.name} has a policy, which may read anything.")
        if self._last_change() != self._change:
            return Unknown(f"{self.name} was written to while it was opened.")
        return f"{self._session.connection.account}:{self.sql}:{self.version}:{self._shown.get('rows')}"

    def has_moved(self) -> bool:
        return not self.pinned and self._last_change() != self._change

    def relation(self) -> str:
        return self._as_of(self._at) if self.pinned else self.sql

    def run(self, sql: str) -> Iterator[pa.RecordBatch]:
        with translated(self.name), self._session.connection.cursor() as cursor:
            yield from in_batches(cursor.execute(sql))

    def describe(self, sql: str) -> tuple[Field, ...]:
        with translated(self.name), self._session.connection.cursor() as cursor:
            result = cursor.execute(f"{sql} LIMIT 0").description
            return tuple(_field(c.name, FIELD_ID_TO_NAME[c.type_code], c.precision, c.scale) for c in result)

    def earlier(self, max_lag: timedelta, now: datetime, hint: datetime | None) -> Iterator[Past]:
        """Snowflake lists no commits, so these are likely moments. Each costs a pass over the table."""
        just_before = self.written_at - _MILLISECOND if self.written_at else None
        in_time = [self._at - max_lag * share for share in (0.25, 0.5, 0.95)] if max_lag else []
        for moment in sorted({m for m in (just_before, hint, *in_time) if m}, reverse=True):
            if moment <= min(self._at, just_before or self._at) and self._travels_to(moment):
                past = copy.copy(self)
                past._at, past.pinned = moment, True
                past.proof = self.proof if isinstance(self.proof, Unknown) else f"{self.proof}:{moment}"
                yield Past(past, f"as of {moment:%Y-%m-%d %H:%M:%S} UTC", (), moment)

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


class SnowflakeEngine(Engine):
    config, dialect, table, staging_area = SnowflakeConnection, SNOWFLAKE, SnowflakeTable, SnowflakeStagingArea
    connection: SnowflakeConnection

    def __init__(self, name: str, connection: SnowflakeConnection, root: Path) -> None:
        super().__init__(name, connection, root)
        self._idle: list[SnowflakeSession] = []

    @contextmanager
    def _session(self) -> Iterator[SnowflakeSession]:
        """A login takes longer than most scans, so one that worked is kept for a while."""
        try:
            session = self._idle.pop()
        except IndexError:
            session = None
        if session is None or time.monotonic() - session.used_at > _MOST_IDLE_SECONDS:
            session = SnowflakeSession(self.name, self.connection, self.root)
        yield session
        session.used_at = time.monotonic()
        self._idle.append(session)

    @contextmanager
    def open(self, name: TableName) -> Iterator[Table]:
        with self.open_together([name]) as (table,):
            yield table

    @contextmanager
    def open_together(self, names: Sequence[TableName]) -> Iterator[list[Table]]:
        with self._session() as session:
            tables = []
            for name in names:
                with translated(name):
                    tables.append(SnowflakeTable(name, session, self.connection.exempt_from_policies))
            for table in tables:
                table._at = tables[-1]._at
            yield list(tables)

    @contextmanager
    def connected(self) -> Iterator[None]:
        with self._session():
            pass  # It is kept, and the first table takes it.
        yield

    def list_tables(self) -> list[Listing]:
        with self._session() as session, translated(self.subject):
            given = session.connection.database
            databases = [given] if given else [row["name"] for row in session.rows("SHOW DATABASES")]
            found: list[Listing] = []
            for name in (name for name in databases if name != "SNOWFLAKE"):
                try:
                    found += self._list(session, name)
                except errors.ProgrammingError as error:
                    if given:
                        raise
                    why = f"The database {name} can't be listed (error {error.errno}). Its share may have been revoked."
                    found.append(Listing(SNOWFLAKE.table_name(self.name, name), (), (), why))
            return found

    def _list(self, session: SnowflakeSession, database: str) -> Iterator[Listing]:
        fields: dict[tuple[str, str], list[Field]] = defaultdict(list)
        for row in session.rows(
            "SELECT table_schema, table_name, column_name, data_type, numeric_precision, numeric_scale "
            f"FROM {SNOWFLAKE.quote(database)}.INFORMATION_SCHEMA.COLUMNS WHERE table_schema <> 'INFORMATION_SCHEMA' "
            "ORDER BY table_schema, table_name, ordinal_position"
        ):
            schema, table, *column = row.values()
            fields[schema, table].append(_field(*column))
        keys: dict[tuple[str, str], list[str]] = defaultdict(list)
        for schema in {schema for schema, _ in fields}:
            try:
                declared = session.rows(f"SHOW PRIMARY KEYS IN SCHEMA {SNOWFLAKE.quote(database, schema)}")
            except errors.ProgrammingError:
                continue  # shares don't show them
            for row in sorted(declared, key=lambda row: row["key_sequence"]):
                keys[schema, row["table_name"]].append(row["column_name"])
        for (schema, table), columns in fields.items():
            name = SNOWFLAKE.table_name(self.name, database, schema, table)
            yield Listing(name, tuple(columns), tuple(keys[schema, table]))
