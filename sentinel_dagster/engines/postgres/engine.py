"""Reads each Postgres table within one read-only transaction."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg
import pyarrow as pa

from sentinel_dagster.config import TableName
from sentinel_dagster.engines.abilities import Mirror
from sentinel_dagster.engines.caching import cached
from sentinel_dagster.engines.datatypes import DataType, Field, Kind
from sentinel_dagster.engines.dialect import Term
from sentinel_dagster.engines.engine import Engine
from sentinel_dagster.engines.postgres.config import PostgresConnection
from sentinel_dagster.engines.postgres.dialect import POSTGRES
from sentinel_dagster.engines.postgres.hashing import mirror
from sentinel_dagster.engines.postgres.session import Session, Sessions, translated
from sentinel_dagster.engines.postgres.staging import PostgresStagingArea
from sentinel_dagster.engines.table import (
    Listing,
    MissingTableError,
    Policies,
    Table,
    Version,
    in_batches,
    pick,
    short_hash,
)
from sentinel_dagster.errors import SentinelError, suggest
from sentinel_dagster.model import Unknown

_KINDS = {
    **{name: Kind(name) for name in ("date", "timestamp", "time", "interval")},
    **dict.fromkeys(["int2", "int4", "int8"], Kind.INTEGER),
    # Whatever its declared precision, a numeric may be NaN.
    **dict.fromkeys(["numeric", "money"], Kind.NUMERIC),
    **dict.fromkeys(["text", "varchar"], Kind.TEXT),
    **dict.fromkeys(["json", "jsonb", "hstore"], Kind.JSON),
    "float4": Kind.FLOAT,
    "float8": Kind.DOUBLE,
    "bool": Kind.BOOLEAN,
    "timestamptz": Kind.INSTANT,
    "timetz": Kind.ZONED_TIME,
    "bytea": Kind.BINARY,
}
_DIGITS = {"int2": 5, "int4": 10, "int8": 19}
_Types = dict[tuple[int, int], DataType]
_TABLES = """
    SELECT n.nspname, c.relname, c.oid, c.relkind = 'v', pg_table_is_visible(c.oid) FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname <> 'information_schema' AND n.nspname !~ '^pg_'
"""
_COUNTERS = """
    SELECT c.oid,
        ARRAY(SELECT concat_ws(' ', relid, pg_relation_filenode(relid), pg_stat_get_tuples_inserted(relid),
                pg_stat_get_tuples_updated(relid), pg_stat_get_tuples_deleted(relid))
            FROM (SELECT c.oid AS relid UNION SELECT CAST(relid AS oid) FROM pg_partition_tree(c.oid)) AS parts
            ORDER BY relid),
        ARRAY(SELECT concat_ws(' ', attname, atttypid, atttypmod) FROM pg_attribute
            WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
        has_any_column_privilege(c.oid, 'SELECT')
    FROM pg_class c WHERE c.oid = ANY(CAST(%s AS oid[])) AND c.relkind IN ('r', 'p', 'm')
        AND NOT pg_is_in_recovery() AND current_setting('track_counts') = 'on'
"""
# Every commit that writes, DDL and TRUNCATE too, changes the server's snapshot. A crash empties unlogged tables.
_PROOFS = """
    SELECT c.oid,
        concat_ws(' ', pg_postmaster_start_time(), current_database(), current_user, c.oid, pg_current_snapshot()),
        CASE WHEN pg_is_in_recovery() THEN 'is on a standby, whose snapshot leaves out running transactions'
            WHEN c.relkind NOT IN ('r', 'p', 'm') THEN 'is a view or a foreign table, which may read anything'
            WHEN row_security_active(c.oid) THEN 'has row security, which may read anything'
            WHEN EXISTS (
                WITH RECURSIVE family(oid) AS (
                    SELECT c.oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid)
                SELECT FROM family JOIN pg_foreign_table ON ftrelid = family.oid
            ) THEN 'has a foreign table as a part' END
    FROM pg_class c WHERE c.oid = ANY(CAST(%s AS oid[]))
"""
_IS_CURRENT = """
    SELECT bool_and(relfilenode = COALESCE(pg_relation_filenode(oid), 0)) FROM pg_class
    WHERE oid IN (SELECT CAST(%(oid)s AS oid) UNION SELECT CAST(relid AS oid) FROM pg_partition_tree(%(oid)s))
"""
_COLUMNS = """
    SELECT attname, atttypid, atttypmod, has_column_privilege(attrelid, attnum, 'SELECT'),
        array_position(conkey, attnum)
    FROM pg_attribute LEFT JOIN pg_constraint ON conrelid = attrelid AND contype = 'p'
    WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
# A primary key does not cover the tables that inherit from its own. In another encoding, the same bytes are other text.
_SIZE = """
    SELECT COALESCE(CAST(sum(GREATEST(reltuples, 0)) FILTER (WHERE relkind <> 'p') AS BIGINT), 0),
        bool_or(relkind = 'r' AND relhassubclass),
        concat_ws(' ', 'postgres', current_setting('server_encoding'), hashtextextended('byte order', 1))
    FROM pg_class
    WHERE oid IN (SELECT CAST(%(oid)s AS oid) UNION SELECT CAST(relid AS oid) FROM pg_partition_tree(%(oid)s))
"""
_MIRRORED = "postgres UTF8 -4852155109145801072"
_ATTEMPTS = 5
_FEWEST_COMPILED_ROWS, _MOST_COMPILED_COLUMNS = 1_000_000, 200
"""Postgres's JIT takes about 10 ms to compile a column's hash, which then runs a third faster."""


def _is_here(name: TableName, session: Session) -> bool:
    return [part.lower() for part in name.parts[:-2]] in ([], [session.info.dbname.lower()])


def _find(names: Collection[TableName], session: Session) -> dict[TableName, tuple[str, str, int, bool]]:
    """The schema, name and oid of each that exists, and whether it is a view."""
    alike, found = defaultdict(list), dict[TableName, Any]()
    wanted = "AND lower(c.relname) IN (SELECT lower(unnest(CAST(%s AS text[]))))"
    for row in session.execute(f"{_TABLES} {wanted}", [[name.parts[-1] for name in names]]):
        alike[row[1].lower()].append(row)
    for name in names:
        rows = alike[name.parts[-1].lower()]
        if len(name.parts) == 1:
            rows = [row for row in rows if row[4]]
        else:
            schema = pick(name.parts[-2], name.quoted[-2], [row[0] for row in rows], POSTGRES)
            rows = [row for row in rows if row[0] == schema]
        table = pick(name.parts[-1], name.quoted[-1], [row[1] for row in rows], POSTGRES)
        found.update((name, row[:4]) for row in rows if row[1] == table)
    return found


def _hints(oids: list[int], session: Session) -> dict[int, str]:
    """From counters of writes. They trail a commit by seconds, so they may wake a scan, but never spare one."""
    return {oid: short_hash(facts) for oid, *facts in session.execute(_COUNTERS, [oids]) if facts[0]}


def _proof(name: TableName, snapshot: str, doubt: str | None) -> str | Unknown:
    return Unknown(f"{name} {doubt}.") if doubt else snapshot


class PostgresTable(Table):
    dialect = POSTGRES

    def __init__(self, name: TableName, session: Session, is_exempt: bool) -> None:
        """Only finds it. In the transaction that reads it, `lock` comes first and then `read_columns`."""
        self.name, self._session, self._is_exempt = name, session, is_exempt
        if not _is_here(name, session):
            raise SentinelError(f"{name} must be a connection, a schema and a table in the url's database.")
        if not (found := _find([name], session).get(name)):
            hint = suggest(".".join(name.parts), [f"{row[0]}.{row[1]}" for row in session.execute(_TABLES)])
            raise MissingTableError(f"The table {name} does not exist. {hint}")
        schema, table, self._oid, self.is_view = found
        self.sql = POSTGRES.quote(schema, table)
        self.version = _hints([self._oid], session).get(self._oid)
        self._is_locked = False

    def lock(self) -> None:
        """Before the snapshot. Otherwise a TRUNCATE and reload between the two would read as no rows."""
        self._session.execute("SAVEPOINT locking")
        try:
            self._session.execute(f"LOCK TABLE {self.sql} IN ACCESS SHARE MODE")
            self._is_locked = True
        except (psycopg.errors.WrongObjectType, psycopg.errors.InsufficientPrivilege):
            self._session.execute("ROLLBACK TO locking")  # A grant on some columns allows no lock.
        self._session.execute("RELEASE locking")

    def read_columns(self) -> None:
        # By name again, as a loader may have swapped the table since it was found.
        [(oid,)] = self._session.execute("SELECT CAST(CAST(%s AS regclass) AS oid)", [self.sql])
        self._session.execute(f"SELECT FROM {self.sql} LIMIT 0")
        self._oid, (self.fields, key) = oid, _columns(oid, self._session, {})
        [(self.estimated_rows, is_inherited, self.hash_family)] = self._session.execute(_SIZE, {"oid": oid})
        if self.estimated_rows >= _FEWEST_COMPILED_ROWS and len(self.fields) <= _MOST_COMPILED_COLUMNS:
            self._session.execute("SET LOCAL jit TO DEFAULT")
        self.primary_key = () if is_inherited else key
        for _, snapshot, doubt in self._session.execute(_PROOFS, [[oid]]):
            self.proof = _proof(self.name, snapshot, doubt)

    def relation(self) -> str:
        readable = [field.sql for field in self.fields if not field.unreadable]
        return self.sql if len(readable) == len(self.fields) else f"(SELECT {', '.join(readable)} FROM {self.sql})"

    def is_in_snapshot(self) -> bool:
        """False if it was emptied or swapped after the snapshot began, which a lock would have kept off."""
        if self._is_locked:
            return True
        [(is_current,)] = self._session.execute(_IS_CURRENT, {"oid": self._oid})
        return bool(is_current)

    def defines(self, functions: Collection[str]) -> bool:
        sql = (
            "SELECT FROM pg_proc WHERE pronamespace <> CAST('pg_catalog' AS regnamespace) AND provolatile <> 'i' "
            "AND lower(proname) = ANY(%s)"
        )
        with translated(self.name):
            return bool(self._session.execute(sql, [list(functions)]).fetchall())

    def excess_privileges(self) -> list[str]:
        sql = (
            "SELECT 'SUPERUSER' FROM pg_roles WHERE rolname = current_user AND rolsuper UNION ALL SELECT each FROM "
            "unnest(ARRAY['INSERT', 'UPDATE', 'DELETE', 'TRUNCATE']) AS each WHERE has_table_privilege(%s, each)"
        )
        with translated(self.name):
            return [privilege for (privilege,) in self._session.execute(sql, [self.sql])]

    def run(self, sql: str) -> Iterator[pa.RecordBatch]:
        # COPY streams like a cursor, but may use a parallel plan.
        with translated(self.name), self._session.cursor().copy(f"COPY ({sql}) TO STDOUT") as copy:
            yield from in_batches(copy.rows())

    def mirror(self) -> Callable[[Sequence[Term]], Mirror] | None:
        return mirror if self.hash_family == _MIRRORED else None

    def describe(self, sql: str) -> tuple[Field, ...]:
        with translated(self.name):
            result = self._session.execute(f"{sql} LIMIT 0").description or []
            known: _Types = {}
            return tuple(POSTGRES.field(c.name, _data_type(c.type_code, -1, self._session, known)) for c in result)

    @cached
    def _policies(self) -> Policies:
        # With row security off, a query that a policy would filter fails, also through a view.
        with translated(self.name):
            self._session.execute("SAVEPOINT policies; SET LOCAL row_security = off")
            try:
                self._session.execute(f"SELECT FROM {self.sql} LIMIT 0")
            except psycopg.errors.InsufficientPrivilege:
                return Policies({}, "A row-level security policy")
            finally:
                self._session.execute("ROLLBACK TO policies; RELEASE policies")
        return Policies({})

    def policies(self) -> Policies:
        return Policies({}) if self._is_exempt else self._policies


def _columns(oid: int, session: Session, known: _Types) -> tuple[tuple[Field, ...], tuple[str, ...]]:
    """With the primary key."""
    rows, fields = session.execute(_COLUMNS, [oid]).fetchall(), []
    for name, kind, modifier, is_granted, _ in rows:
        why = "" if is_granted else "Sentinel's role has no SELECT on it"
        fields.append(Field(name, _data_type(kind, modifier, session, known), POSTGRES.quote(name), why))
    return tuple(fields), tuple(name for _, name in sorted((row[4], row[0]) for row in rows if row[4]))


def _data_type(oid: int, modifier: int, session: Session, known: _Types) -> DataType:
    if (oid, modifier) not in known:
        [(name, spelled, category, element, base, base_modifier, in_full)] = session.execute(
            "SELECT typname, format_type(oid, NULL), typcategory, typelem, typbasetype, typtypmod, "
            "format_type(oid, %s) FROM pg_type WHERE oid = %s",
            [modifier, oid],
        )
        if base:
            found = _data_type(base, base_modifier, session, known)
        elif category == "A":
            children = (("element", _data_type(element, modifier, session, known)),)
            found = DataType(Kind.LIST, children=children, name=spelled)
        else:
            kind = _KINDS.get(name, Kind.JSON if category == "C" else Kind.PRINTED)
            declared = re.fullmatch(r"numeric\((\d+),(\d+)\)", in_full)
            precision, scale = map(int, declared.groups()) if declared else (_DIGITS.get(name, 0), 0)
            found = DataType(kind, precision, scale, name=spelled)
        known[oid, modifier] = found
    return known[oid, modifier]


class PostgresEngine(Engine):
    config, dialect, table, staging_area = PostgresConnection, POSTGRES, PostgresTable, PostgresStagingArea
    connection: PostgresConnection

    def __init__(self, name: str, connection: PostgresConnection, root: Path) -> None:
        super().__init__(name, connection, root)
        self._sessions = Sessions(name, connection)

    @contextmanager
    def open(self, name: TableName) -> Iterator[Table]:
        with self.open_together([name]) as (table,):
            yield table

    @contextmanager
    def open_together(self, names: Sequence[TableName]) -> Iterator[list[Table]]:
        with self._sessions.open(names[0]) as session:
            tables = []
            for name in names:
                with translated(name):
                    tables.append(PostgresTable(name, session, self.connection.exempt_from_policies))
            if not any(self._pin(tables, session) for _ in range(_ATTEMPTS)):
                raise SentinelError(f"{names[0]} was reloaded each time that it was opened.", transient=True)
            yield list(tables)

    def _pin(self, tables: Sequence[PostgresTable], session: Session) -> bool:
        with translated(tables[0].name):
            self._sessions.begin(session)
        for step in (PostgresTable.lock, PostgresTable.read_columns):
            for table in tables:
                with translated(table.name):
                    step(table)
        with translated(tables[0].name):
            return all(table.is_in_snapshot() for table in tables)

    def versions(self, names: Collection[TableName]) -> Mapping[TableName, Version]:
        with self._sessions.open(self.subject) as session, translated(self.subject):
            found = _find([name for name in names if _is_here(name, session)], session)
            oids = [oid for _, _, oid, _ in found.values()]
            hints, proofs = _hints(oids, session), {oid: rest for oid, *rest in session.execute(_PROOFS, [oids])}
        return {name: Version(hints.get(oid), _proof(name, *proofs[oid])) for name, (_, _, oid, _) in found.items()}

    def list_tables(self) -> list[Listing]:
        with self._sessions.open(self.subject) as session, translated(self.subject):
            known, may_read = _Types(), "has_any_column_privilege(c.oid, 'SELECT')"
            rows = session.execute(f"{_TABLES} AND NOT c.relispartition AND {may_read} ORDER BY 1, 2").fetchall()
            return [
                Listing(POSTGRES.table_name(self.name, schema, table), *_columns(oid, session, known))
                for schema, table, oid, *_ in rows
            ]
