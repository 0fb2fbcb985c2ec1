"""Reads each MySQL table within one read-only transaction."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

import pyarrow as pa

from sentinel_dagster.config import TableName
from sentinel_dagster.engines.datatypes import Field
from sentinel_dagster.engines.engine import Engine
from sentinel_dagster.engines.mysql.config import MySQLConnection
from sentinel_dagster.engines.mysql.dialect import MySQLDialect
from sentinel_dagster.engines.mysql.session import MySQLSession, translated
from sentinel_dagster.engines.mysql.types import data_type, of_result
from sentinel_dagster.engines.table import (
    NO_PROOF,
    Listing,
    MissingTableError,
    Table,
    Version,
    in_batches,
    pick,
    short_hash,
)
from sentinel_dagster.errors import suggest

# A write's time is kept in whole seconds. So while it is that recent, another write may have the same one.
_TABLES = """
    SELECT table_schema, table_name, table_type = 'VIEW', COALESCE(engine, 'InnoDB') = 'InnoDB',
        CONCAT_WS(' ', create_time, update_time, IF(update_time > NOW() - INTERVAL 2 SECOND, NOW(6), NULL)),
        COALESCE(table_rows, 0)
    FROM information_schema.tables
    WHERE table_schema NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys') AND table_type <> 'SEQUENCE'
"""
_COLUMNS = "SELECT table_name, column_name, column_type, privileges FROM information_schema.columns"
_KEYS = "SELECT table_name, column_name FROM information_schema.statistics"
# MariaDB's JSON is text with such a check.
_CHECKS = "SELECT table_name, check_clause FROM information_schema.check_constraints WHERE constraint_schema = %s"


class _Found(NamedTuple):
    schema: str
    table: str
    is_view: bool
    has_snapshots: bool
    written: str
    rows: int
    fields: tuple[Field, ...] = ()

    @property
    def hint(self) -> str | None:
        return None if self.is_view else short_hash((self.written, [(f.name, f.type.name) for f in self.fields]))


def _tables(session: MySQLSession, named: Collection[str] | None = None) -> list[_Found]:
    """All that the user may see, or those of these names in any case."""
    test, values = (" AND LOWER(table_name) IN %s", [[name.lower() for name in named]]) if named else ("", None)
    rows = session.fetch(_TABLES + test, values)
    return [
        _Found(schema, table, view == "1", innodb == "1", written, int(size))
        for schema, table, view, innodb, written, size in rows
    ]


def _with_fields(session: MySQLSession, tables: Sequence[_Found]) -> list[_Found]:
    fields = defaultdict[tuple[str, str], list[Field]](list)
    for schema in {each.schema for each in tables}:
        names = [each.table for each in tables if each.schema == schema]
        checks = session.fetch(_CHECKS, [schema]) if session.dialect.is_mariadb else []
        sql = f"{_COLUMNS} WHERE table_schema = %s AND table_name IN %s ORDER BY ordinal_position"
        for table, name, spelled, privileges in session.fetch(sql, [schema, names]):
            quoted = session.dialect.quote(name)
            spelled = "json" if (table, f"json_valid({quoted})") in checks else spelled
            why = "" if "select" in privileges else "Sentinel's user has no SELECT on it"
            fields[schema, table].append(Field(name, data_type(spelled), quoted, why))
    return [each._replace(fields=tuple(fields[each.schema, each.table])) for each in tables]


def _primary_keys(session: MySQLSession, schema: str, tables: Sequence[str]) -> dict[str, tuple[str, ...]]:
    sql = f"{_KEYS} WHERE table_schema = %s AND table_name IN %s AND index_name = 'PRIMARY' ORDER BY seq_in_index"
    keys = defaultdict[str, tuple[str, ...]](tuple)
    for table, column in session.fetch(sql, [schema, tables]):
        keys[table] += (column,)
    return keys


def _find(session: MySQLSession, names: Collection[TableName]) -> dict[TableName, _Found]:
    rows, found = _tables(session, [name.parts[-1] for name in names]), {}
    for name in (name for name in names if len(name.parts) <= 2):
        schema = session.database
        if len(name.parts) == 2:
            schema = pick(name.parts[0], name.quoted[0], [row.schema for row in rows], session.dialect)
        there = {row.table: row for row in rows if row.schema == schema}
        if table := pick(name.parts[-1], name.quoted[-1], there, session.dialect):
            found[name] = there[table]
    return dict(zip(found, _with_fields(session, list(found.values())), strict=True))


class MySQLTable(Table):
    def __init__(self, name: TableName, found: _Found, session: MySQLSession) -> None:
        self.name, self._session, self.dialect = name, session, session.dialect
        self.sql, self.fields = self.dialect.quote(found.schema, found.table), found.fields
        self.is_view, self.pinned, self.version = found.is_view, found.has_snapshots, found.hint
        self.estimated_rows, self.primary_key = (
            found.rows,
            _primary_keys(session, found.schema, [found.table])[found.table],
        )
        self._checksum = None if self.pinned else self._current_checksum()

    def _current_checksum(self) -> object:
        with translated(self.name):
            return self._session.fetch(f"CHECKSUM TABLE {self.sql}")

    def has_moved(self) -> bool:
        return not self.pinned and self._current_checksum() != self._checksum

    def relation(self) -> str:
        # By name, as * leaves out invisible columns, and fails on those that are not granted.
        return f"(SELECT {', '.join(field.sql for field in self.fields if not field.unreadable)} FROM {self.sql})"

    def run(self, sql: str) -> Iterator[pa.RecordBatch]:
        with translated(self.name):
            yield from in_batches(self._session.stream(sql))

    def describe(self, sql: str) -> tuple[Field, ...]:
        with translated(self.name):
            return tuple(self.dialect.field(c.name, of_result(c)) for c in self._session.columns(f"{sql} LIMIT 0"))

    def excess_privileges(self) -> list[str]:
        sql = f"{_COLUMNS} WHERE CONCAT('`', table_schema, '`.`', table_name, '`') = %s"
        with translated(self.name):
            granted = {each for row in self._session.fetch(sql, [self.sql]) for each in row[3].upper().split(",")}
        return sorted(granted & {"INSERT", "UPDATE"})


class MySQLEngine(Engine):
    config, dialect, table = MySQLConnection, MySQLDialect(), MySQLTable
    connection: MySQLConnection

    @contextmanager
    def _session(self, subject: object) -> Iterator[MySQLSession]:
        with translated(subject):
            session = MySQLSession(self.name, self.connection)
        with closing(session):
            yield session

    @contextmanager
    def open(self, name: TableName) -> Iterator[Table]:
        with self.open_together([name]) as (table,):
            yield table

    @contextmanager
    def open_together(self, names: Sequence[TableName]) -> Iterator[list[Table]]:
        with self._session(names[0]) as session:
            with translated(names[0]):
                found = _find(session, names)
                for name in (name for name in names if name not in found):
                    hint = suggest(".".join(name.parts), [f"{row.schema}.{row.table}" for row in _tables(session)])
                    raise MissingTableError(
                        f"The table {name} does not exist, or Sentinel's user may not read it. {hint}"
                    )
                session.fetch("START TRANSACTION")
                # The first keeps TRUNCATE and ALTER off each table. Only the second starts the snapshot.
                for rows in (0, 1):
                    for each in found.values():
                        session.fetch(f"SELECT 1 FROM {session.dialect.quote(each.schema, each.table)} LIMIT {rows}")
                tables: list[Table] = [MySQLTable(name, found[name], session) for name in names]
            yield tables

    def versions(self, names: Collection[TableName]) -> Mapping[TableName, Version]:
        with self._session(self.subject) as session, translated(self.subject):
            return {name: Version(found.hint, NO_PROOF) for name, found in _find(session, names).items()}

    def list_tables(self) -> list[Listing]:
        with self._session(self.subject) as session, translated(self.subject):
            tables = _with_fields(session, sorted(_tables(session)))
            names = [each.table for each in tables]
            keys = {schema: _primary_keys(session, schema, names) for schema in {each.schema for each in tables}}
        return [
            Listing(self.dialect.table_name(self.name, t.schema, t.table), t.fields, keys[t.schema][t.table])
            for t in tables
        ]
