"""Postgres, where a change of columns is part of the transaction too."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import psycopg
import pyarrow as pa

from sentinel_dagster.engines.datatypes import Family, Kind
from sentinel_dagster.engines.postgres.config import PostgresConnection
from sentinel_dagster.engines.postgres.session import Session, Sessions
from sentinel_dagster.engines.staging import StagingArea
from sentinel_dagster.engines.table import rows_of

_TABLE = "CAST(%(table)s AS regclass)"
_HAZARDS = {
    "it is no plain table": f"SELECT FROM pg_class WHERE oid = {_TABLE} AND relkind NOT IN ('r', 'p')",
    "a foreign key would carry its deletes into another table": (
        f"SELECT FROM pg_constraint WHERE confrelid = {_TABLE} AND confdeltype NOT IN ('a', 'r')"
    ),
    "it has triggers or rules": (
        f"SELECT FROM pg_trigger WHERE tgrelid = {_TABLE} AND NOT tgisinternal "
        f"UNION ALL SELECT FROM pg_rewrite WHERE ev_class = {_TABLE}"
    ),
    "it has a generated column": f"SELECT FROM pg_attribute WHERE attrelid = {_TABLE} AND attgenerated <> ''",
    "a view reads a column that would be dropped": (
        "SELECT FROM pg_depend JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid) "
        f"WHERE refobjid = {_TABLE} AND classid = CAST('pg_rewrite' AS regclass) "
        "AND attname = ANY(CAST(%(dropped)s AS text[]))"
    ),
}


class PostgresStagingArea(StagingArea):
    connection: PostgresConnection
    overriding = "OVERRIDING SYSTEM VALUE"
    types: ClassVar = {
        Kind.BINARY: "BYTEA",
        Kind.INTERVAL: "INTERVAL",
        **dict.fromkeys([Kind.JSON, Kind.LIST, Kind.STRUCT, Kind.MAP], "JSONB"),
    }

    def run(self, *statements: str, live: bool = False) -> list[tuple[Any, ...]]:
        with self._session() as session:
            if live:
                # Before the snapshot is taken, so that no row that another writer adds is missed.
                session.execute(f"LOCK TABLE {self.target} IN EXCLUSIVE MODE")
            cursor = [session.execute(sql) for sql in statements][-1]
            return cursor.fetchall() if cursor.description else []

    def is_denied(self, error: Exception) -> bool:
        return isinstance(error, psycopg.errors.InsufficientPrivilege | psycopg.errors.ReadOnlySqlTransaction)

    def hazard(self, dropped: Sequence[str]) -> str | None:
        with self._session() as session:
            for why, sql in _HAZARDS.items():
                if session.execute(sql, {"table": self.target, "dropped": list(dropped)}).fetchall():
                    return why
        return None

    def load(self, name: str, columns: Sequence[str], batches: Iterable[pa.RecordBatch]) -> None:
        as_json = {field.sql for field in self.columns(name) if field.type.kind is Kind.JSON}
        copying = f"COPY {self.place(name)} ({', '.join(columns)}) FROM STDIN"
        with self._session() as session, session.cursor().copy(copying) as to:
            for row in rows_of(batches):
                to.write_row([_as_json(v) if c in as_json else v for c, v in zip(columns, row, strict=True)])

    def _reshaped(self, name: str) -> list[str]:
        wanted = self.columns(name)
        spelled = f"SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = {_TABLE}"
        with self._session() as session:
            types: dict[str, str] = dict(session.execute(spelled, {"table": self.place(name)}).fetchall())
        changes = [f"DROP COLUMN {field.sql}" for field in self.fields if field not in wanted]
        changes += [f"ADD COLUMN {field.sql} {types[field.name]}" for field in wanted if field not in self.fields]
        emptying, filling = self._refilled(name, wanted)
        return [emptying, f"ALTER TABLE {self.target} {', '.join(changes)}", filling]

    def _differs(self, column: str) -> str:
        """`json` has no equality."""
        if any(field.sql == column and field.type.family is Family.NESTED for field in self.fields):
            return f"CAST(t.{column} AS TEXT) IS DISTINCT FROM CAST(n.{column} AS TEXT)"
        return super()._differs(column)

    @contextmanager
    def _session(self) -> Iterator[Session]:
        sessions = Sessions(self.writer, self.connection)
        with sessions.open(self.table, read_only=False) as session, self._translated(psycopg.Error):
            yield session
            session.commit()


def _as_json(value: object) -> object:
    return json.dumps(value, default=str) if isinstance(value, list | dict) else value
