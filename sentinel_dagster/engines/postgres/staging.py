"""Postgres, where a change of columns is part of the transaction too."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, ClassVar, Self

import psycopg
import pyarrow as pa
from psycopg.sql import quote

from sentinel_dagster.engines.datatypes import Kind
from sentinel_dagster.engines.postgres.config import PostgresConnection
from sentinel_dagster.engines.postgres.session import Session, Sessions
from sentinel_dagster.engines.staging import StagingArea, StatementRefusedError
from sentinel_dagster.engines.states import Run
from sentinel_dagster.engines.table import Table, rows_of

_HAZARDS = {
    "it is partitioned, or no plain table": "pg_class WHERE oid = {table} AND relkind <> 'r'",
    "it is a partition, or inherits or is inherited from": "pg_inherits WHERE {table} IN (inhrelid, inhparent)",
    "a foreign key leads to it or from it": "pg_constraint WHERE contype = 'f' AND {table} IN (conrelid, confrelid)",
    "it has a trigger": "pg_trigger WHERE tgrelid = {table} AND NOT tgisinternal",
    "it has a rule": "pg_rewrite WHERE ev_class = {table}",
    "it has a generated column": "pg_attribute WHERE attrelid = {table} AND attgenerated <> '' AND NOT attisdropped",
    "a row-level security policy applies to this role": "pg_class WHERE oid = {table} AND row_security_active(oid)",
    "it has a security label, which may mask it": "pg_seclabel WHERE objoid = {table}",
    "a publication replicates it": (
        "pg_publication_tables, pg_class, pg_namespace AS n WHERE pg_class.oid = {table} AND n.oid = relnamespace "
        "AND (schemaname, tablename) = (nspname, relname)"
    ),
    "a view, index, default, constraint, policy or grant depends on a column that would be dropped": (
        "pg_attribute WHERE attrelid = {table} AND attname = ANY(CAST({dropped} AS text[])) AND (attacl IS NOT NULL "
        "OR EXISTS (SELECT FROM pg_depend WHERE (refobjid, refobjsubid) = (attrelid, attnum)))"
    ),
}
# For each default with a side effect: the sequence, if drawing an integer from that is all that it does.
_DEFAULTS = """
    SELECT attname, CASE WHEN attidentity <> '' THEN pg_get_serial_sequence(CAST(attrelid AS regclass)::text, attname)
        WHEN atttypid IN (20, 21, 23)
        THEN substring(pg_get_expr(adbin, adrelid) FROM '^nextval\\(''([^'']*)''::regclass\\)$') END
    FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = {table} AND NOT attisdropped AND (attidentity <> '' OR EXISTS (
        SELECT FROM pg_depend WHERE classid = CAST('pg_attrdef' AS regclass) AND objid = pg_attrdef.oid
            AND (refclassid = CAST('pg_proc' AS regclass) OR refobjid IN (SELECT seqrelid FROM pg_sequence))))
"""


class PostgresStagingArea(StagingArea):
    connection: PostgresConnection
    overriding = "OVERRIDING SYSTEM VALUE"
    types: ClassVar = {
        Kind.BINARY: "BYTEA",
        Kind.INTERVAL: "INTERVAL",
        **dict.fromkeys([Kind.JSON, Kind.LIST, Kind.STRUCT, Kind.MAP], "JSONB"),
    }

    @contextmanager
    def transaction(self, live: Sequence[Self] = ()) -> Iterator[Run]:
        with self._session() as session:

            def run(sql: str) -> list[Any]:
                cursor = session.execute(sql)
                return cursor.fetchall() if cursor.description else []

            if tables := sorted(area.target for area in live if area.fields):
                # Before the snapshot is taken, so that it has all that other writers have committed. Readers go on.
                run(f"SET LOCAL lock_timeout = '60s'; LOCK TABLE {', '.join(tables)} IN EXCLUSIVE MODE")
            yield run

    def is_denied(self, error: Exception) -> bool:
        return isinstance(error, psycopg.errors.InsufficientPrivilege | psycopg.errors.ReadOnlySqlTransaction)

    def _hazards(self, run: Run, dropped: Collection[str]) -> Iterator[str]:
        for why, rows in _HAZARDS.items():
            if run(f"SELECT 1 FROM {rows.format(table=_oid(self.target), dropped=quote(list(dropped)))}"):
                yield why

    def unrehearsable_defaults(self) -> set[str]:
        return {name for name, sequence in self._defaults.items() if not sequence}

    @cached_property
    def _defaults(self) -> dict[str, str | None]:
        return dict(self.run(_DEFAULTS.format(table=_oid(self.target))))

    def clone_table(self, name: str, scope: str | None = None, *, is_approved: bool = False) -> str:
        place, including = self.place(name), "INCLUDING DEFAULTS INCLUDING CONSTRAINTS INCLUDING INDEXES"
        statements = [f"CREATE UNLOGGED TABLE {place} (LIKE {self.target} {including})"]
        statements.append(f"INSERT INTO {place} SELECT * FROM {self.target}")
        for number, (column, sequence) in enumerate(self._defaults.items()):
            column = self.dialect.quote(column)
            if sequence and not is_approved:
                statements.append(f"CREATE SEQUENCE {(sequence := self.place(f'sentinel_sequence_{number}'))}")
                statements.append(f"SELECT setval({quote(sequence)}, GREATEST(MAX({column}), 1)) FROM {place}")
            default = f"SET DEFAULT nextval({quote(sequence)})" if sequence else "DROP DEFAULT"
            statements.append(f"ALTER TABLE {place} ALTER COLUMN {column} {default}")
        self.run(*statements)
        return self.state(name, scope)

    def capture(self, name: str, table: Table) -> bool:
        creating = f"CREATE UNLOGGED TABLE {self.place(name)} AS SELECT * FROM {table.sql}"
        return self._run_in_snapshot(table, creating) or super().capture(name, table)

    def fill(self, name: str, columns: Sequence[str], table: Table, select: str) -> None:
        if not self._run_in_snapshot(table, f"INSERT INTO {self.place(name)} ({', '.join(columns)}) {select}"):
            super().fill(name, columns, table, select)

    def _run_in_snapshot(self, table: Table, sql: str) -> bool:
        """False if the table is in another database, is read on a standby, or can't be read by this role.

        Also if a loader has asked for the table. It waits for the session that has the table open, and this second
        session would wait behind it, in a deadlock that the server can't see.
        """
        if table.name.connection == self.table.connection:
            [(snapshot,)] = table.fetch("SELECT pg_export_snapshot()")
            with suppress(StatementRefusedError):
                self.run(f"SET TRANSACTION SNAPSHOT {quote(snapshot)}", "SET LOCAL lock_timeout = '100ms'", sql)
                return True
        return False

    def load(self, name: str, columns: Sequence[str], batches: Iterable[pa.RecordBatch]) -> None:
        as_json = {field.sql for field in self.columns(name) if field.type.kind is Kind.JSON}
        copying = f"COPY {self.place(name)} ({', '.join(columns)}) FROM STDIN"
        with self._session() as session, session.cursor().copy(copying) as to:
            for row in rows_of(batches):
                to.write_row([_as_json(v) if c in as_json else v for c, v in zip(columns, row, strict=True)])

    def _create_parent(self, run: Run) -> None:
        if self._parent:
            run(f"CREATE SCHEMA IF NOT EXISTS {self.dialect.quote(self._parent[-1])}")

    def _types(self, run: Run, table: str) -> dict[str, str]:
        columns = f"pg_attribute WHERE attrelid = {_oid(table)} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        return dict(run(f"SELECT attname, format_type(atttypid, atttypmod) FROM {columns}"))

    @contextmanager
    def _session(self) -> Iterator[Session]:
        sessions = Sessions(self.writer, self.connection)
        with sessions.open(self.table, read_only=False) as session, self._translated(psycopg.Error):
            yield session
            session.commit()


def _oid(table: str) -> str:
    return f"CAST({quote(table)} AS regclass)"


def _as_json(value: object) -> object:
    return json.dumps(value, default=str) if isinstance(value, list | dict) else value
