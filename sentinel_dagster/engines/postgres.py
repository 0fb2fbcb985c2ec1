"""Tables and views in Postgres, each read within one read-only transaction."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any

import psycopg
import pyarrow as pa

from sentinel_dagster.config import PostgresConnection, TableName
from sentinel_dagster.engines.caching import cached
from sentinel_dagster.engines.datatypes import DataType, Kind
from sentinel_dagster.engines.dialects.dialect import quote
from sentinel_dagster.engines.dialects.postgres import POSTGRES
from sentinel_dagster.engines.table import BATCH_ROWS, Field, Listing, Part, Policies, Table, Version, pick
from sentinel_dagster.errors import SentinelError, suggest
from sentinel_dagster.model import Unknown

Session = psycopg.Connection[tuple[Any, ...]]

_KINDS = {
    **dict.fromkeys(["int2", "int4", "int8"], Kind.INTEGER),
    # Whatever its declared precision, a numeric may be NaN.
    **dict.fromkeys(["numeric", "money"], Kind.NUMERIC),
    **dict.fromkeys(["text", "varchar"], Kind.TEXT),
    **dict.fromkeys(["json", "jsonb", "hstore"], Kind.JSON),
    "float4": Kind.FLOAT,
    "float8": Kind.DOUBLE,
    "bool": Kind.BOOLEAN,
    "date": Kind.DATE,
    "timestamp": Kind.TIMESTAMP,
    "timestamptz": Kind.INSTANT,
    "time": Kind.TIME,
    "timetz": Kind.ZONED_TIME,
    "interval": Kind.INTERVAL,
    "bytea": Kind.BINARY,
}
_SETTINGS = {
    "TimeZone": "UTC",
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "standard_conforming_strings": "on",
    # Compiling an expression over hundreds of columns takes longer than running it.
    "jit": "off",
    # The other table may take a long time.
    "idle_in_transaction_session_timeout": "0",
}
# These classes of SQLSTATE are about the query, the login or the server. Others may quote a cell.
_QUOTABLE = ("08", "0A", "25", "28", "3D", "3F", "40", "42", "53", "54", "55", "57")
_TABLES = """
    SELECT n.nspname, c.relname, c.oid, pg_table_is_visible(c.oid) FROM pg_class c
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


@contextmanager
def _translated(subject: object) -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        state, reason = error.sqlstate, error.diag.message_primary or str(error).partition("\n")[0]
        if state is None or state.startswith(("08", "28", "3D")):
            advice = "Check the connection's url, and that the server is up."
        elif state == "42501":
            advice = "Grant Sentinel's role USAGE on the schema and SELECT on the table."
        elif state == "57014":
            advice = "Raise the connection's query_timeout."
        elif state.startswith(_QUOTABLE):
            advice = "Check the table, and the copy's `where` or `query`."
        else:
            reason = f"{type(error).__name__} ({state}), whose text is left out as it may quote a value"
            advice = "Check that its view, `where` or `query` works on every row."
        transient = isinstance(error, psycopg.OperationalError) and "authentication" not in reason
        raise SentinelError(f"{subject} can't be read: {reason.rstrip('.')}. {advice}", transient=transient) from None


def _is_here(name: TableName, session: Session) -> bool:
    return [part.lower() for part in name.parts[:-2]] in ([], [session.info.dbname.lower()])


def _find(names: Collection[TableName], session: Session) -> dict[TableName, tuple[str, str, int]]:
    """The schema, name and oid of each that exists."""
    alike, found = defaultdict(list), dict[TableName, Any]()
    wanted = "AND lower(c.relname) IN (SELECT lower(unnest(CAST(%s AS text[]))))"
    for row in session.execute(f"{_TABLES} {wanted}", [[name.parts[-1] for name in names]]):
        alike[row[1].lower()].append(row)
    for name in names:
        rows = alike[name.parts[-1].lower()]
        if len(name.parts) == 1:
            rows = [row for row in rows if row[3]]
        else:
            schema = pick(name.parts[-2], name.quoted[-2], [row[0] for row in rows], POSTGRES.folded)
            rows = [row for row in rows if row[0] == schema]
        table = pick(name.parts[-1], name.quoted[-1], [row[1] for row in rows], POSTGRES.folded)
        found.update((name, row[:3]) for row in rows if row[1] == table)
    return found


def _hints(oids: list[int], session: Session) -> dict[int, str]:
    """From counters of writes. They trail a commit by seconds, so they may wake a scan, but never spare one."""
    rows = session.execute(_COUNTERS, [oids])
    return {oid: sha256(repr(facts).encode()).hexdigest()[:24] for oid, *facts in rows if facts[0]}


def _proof(name: TableName, snapshot: str, doubt: str | None) -> str | Unknown:
    return Unknown(f"{name} {doubt}.") if doubt else snapshot


class PostgresTable(Table):
    dialect = POSTGRES
    is_local = False

    def __init__(self, name: TableName, session: Session, is_exempt: bool) -> None:
        self.name, self._session, self._is_exempt = name, session, is_exempt
        if not _is_here(name, session):
            raise SentinelError(f"{name} must be a connection, a schema and a table in the url's database.")
        if not (found := _find([name], session).get(name)):
            hint = suggest(".".join(name.parts), [f"{row[0]}.{row[1]}" for row in session.execute(_TABLES)])
            raise SentinelError(f"The table {name} does not exist. {hint}")
        schema, table, oid = found
        self.sql = f"{quote(schema)}.{quote(table)}"
        self.version = _hints([oid], session).get(oid)
        # The lock comes before the snapshot. Otherwise a TRUNCATE and reload between them would read as no rows.
        session.commit()
        session.execute("SAVEPOINT locking")
        try:
            session.execute(f"LOCK TABLE {self.sql} IN ACCESS SHARE MODE")
        except psycopg.errors.WrongObjectType:
            session.execute("ROLLBACK TO locking")
        self.fields = self.describe(f"SELECT * FROM {self.sql}")
        for _, snapshot, doubt in session.execute(_PROOFS, [[oid]]):
            self.proof = _proof(name, snapshot, doubt)

    def defines(self, functions: Collection[str]) -> bool:
        sql = (
            "SELECT FROM pg_proc WHERE pronamespace <> CAST('pg_catalog' AS regnamespace) AND provolatile <> 'i' "
            "AND lower(proname) = ANY(%s)"
        )
        with _translated(self.name):
            return bool(self._session.execute(sql, [list(functions)]).fetchall())

    def relation(self, parts: Sequence[Part] | None = None) -> str:
        return self.sql

    def run(self, sql: str) -> Iterator[pa.RecordBatch]:
        # COPY streams like a cursor, but may use a parallel plan.
        with _translated(self.name), self._session.cursor().copy(f"COPY ({sql}) TO STDOUT") as copy:
            rows = copy.rows()
            while batch := list(islice(rows, BATCH_ROWS // 4)):
                columns = [pa.array(column, pa.string()) for column in zip(*batch, strict=True)]
                yield pa.record_batch(columns, names=list(map(str, range(len(columns)))))

    def describe(self, sql: str) -> tuple[Field, ...]:
        with _translated(self.name):
            result = self._session.execute(f"{sql} LIMIT 0").description or []
            types = _Types(self._session)
            return tuple(Field(column.name, types.of(column.type_code), quote(column.name)) for column in result)

    @cached
    def _policies(self) -> Policies:
        # With row security off, a query that a policy would filter fails, also through a view.
        with _translated(self.name):
            self._session.execute("SAVEPOINT policies; SET LOCAL row_security = off")
            try:
                self._session.execute(f"SELECT FROM {self.sql} LIMIT 0")
            except psycopg.errors.InsufficientPrivilege:
                return Policies({}, "A row-level security policy")
            finally:
                self._session.execute("ROLLBACK TO policies")
        return Policies({})

    def policies(self) -> Policies:
        return Policies({}) if self._is_exempt else self._policies


class _Types:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._known: dict[int, DataType] = {}

    def of(self, oid: int) -> DataType:
        if oid not in self._known:
            [(name, spelled, category, element, base)] = self._session.execute(
                "SELECT typname, format_type(oid, NULL), typcategory, typelem, typbasetype FROM pg_type WHERE oid = %s",
                [oid],
            ).fetchall()
            if base:
                self._known[oid] = self.of(base)
            elif category == "A":
                self._known[oid] = DataType(Kind.LIST, children=(("element", self.of(element)),), name=spelled)
            else:
                kind = _KINDS.get(name, Kind.JSON if category == "C" else Kind.PRINTED)
                self._known[oid] = DataType(kind, 19 * (kind is Kind.INTEGER), name=spelled)
        return self._known[oid]


class Postgres:
    def __init__(self, name: str, connection: PostgresConnection, root: Path) -> None:
        self._name, self._connection = name, connection

    @contextmanager
    def session(self, subject: object, *, read_only: bool = True) -> Iterator[Session]:
        url = self._connection.url.get_secret_value()
        scheme, separator, rest = url.partition("://")
        try:
            # SQLAlchemy's URLs name a driver too.
            given = psycopg.conninfo.conninfo_to_dict(f"{scheme.partition('+')[0]}://{rest}" if separator else url)
        except psycopg.Error:
            raise SentinelError(
                f'The url of the connection "{self._name}" must look like postgresql://user:password@host/database, '
                "with any special characters in the password percent-encoded."
            ) from None
        options: dict[str, Any] = {"connect_timeout": 15, "application_name": "sentinel"} | given
        timeout = str(int(self._connection.query_timeout.total_seconds() * 1000))
        with _translated(subject):
            session = psycopg.connect(**options | {"client_encoding": "UTF8"}, prepare_threshold=None)
        with closing(session):
            with _translated(subject):
                if session.info.server_version < 140_000:
                    raise SentinelError(f"{subject} is in a Postgres older than 14, which Sentinel can't read exactly.")
                session.read_only, session.isolation_level = read_only, psycopg.IsolationLevel.REPEATABLE_READ
                settings = _SETTINGS | {"statement_timeout": timeout}
                session.execute("; ".join(f"SET {name} = '{value}'" for name, value in settings.items()))
            yield session

    @contextmanager
    def open(self, name: TableName) -> Iterator[Table]:
        with self.session(name) as session:
            with _translated(name):
                table = PostgresTable(name, session, self._connection.exempt_from_policies)
            yield table

    @contextmanager
    def glance(self, names: Collection[TableName]) -> Iterator[Mapping[TableName, Version]]:
        subject = f'The connection "{self._name}"'
        with self.session(subject) as session, _translated(subject):
            found = _find([name for name in names if _is_here(name, session)], session)
            oids = [oid for _, _, oid in found.values()]
            hints, proofs = _hints(oids, session), {oid: rest for oid, *rest in session.execute(_PROOFS, [oids])}
        yield {name: Version(hints.get(oid), _proof(name, *proofs[oid])) for name, (_, _, oid) in found.items()}

    def list_tables(self) -> list[Listing]:
        subject = f'The connection "{self._name}"'
        with self.session(subject) as session, _translated(subject):
            types, found = _Types(session), []
            readable = f"{_TABLES} AND NOT c.relispartition AND has_table_privilege(c.oid, 'SELECT') ORDER BY 1, 2"
            for schema, table, oid, _ in session.execute(readable).fetchall():
                columns = session.execute(
                    "SELECT attname, atttypid, array_position(conkey, attnum) FROM pg_attribute "
                    "LEFT JOIN pg_constraint ON conrelid = attrelid AND contype = 'p' "
                    "WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
                    [oid],
                ).fetchall()
                name = TableName(
                    self._name, (schema, table), tuple("." in p or p != p.lower() for p in (schema, table))
                )
                fields = tuple(Field(column, types.of(kind), quote(column)) for column, kind, _ in columns)
                key = sorted((place, column) for column, _, place in columns if place)
                found.append(Listing(name, fields, tuple(column for _, column in key)))
            return found
