"""Snowflake, where a rehearsal starts from a zero-copy clone."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from decimal import Decimal
from typing import Any, ClassVar, Self

import pyarrow as pa
from snowflake.connector import errors
from sqlglot import exp

from sentinel_dagster.config import Settings, TableName
from sentinel_dagster.engines.datatypes import DataType, Kind
from sentinel_dagster.engines.engine import UNDO_SCHEMA
from sentinel_dagster.engines.snowflake.config import SnowflakeConnection
from sentinel_dagster.engines.snowflake.dialect import literal
from sentinel_dagster.engines.snowflake.errors import translated
from sentinel_dagster.engines.snowflake.protection import EXEMPTING, Protected
from sentinel_dagster.engines.snowflake.session import session_of
from sentinel_dagster.engines.staging import NotWrittenError, PreparedWrite, StagingArea, StatementRefusedError
from sentinel_dagster.engines.states import Run
from sentinel_dagster.engines.table import Table, rows_of

_LONGEST_STATEMENT = 800_000
_MOST_ROWS = 16_000


class SnowflakeStagingArea(StagingArea):
    connection: SnowflakeConnection
    _inherited: set[str] | None = None
    """The policies and tags that the captured image came with."""
    types: ClassVar = {
        Kind.BINARY: "BINARY",
        Kind.TIMESTAMP: "TIMESTAMP_NTZ",
        Kind.INSTANT: "TIMESTAMP_TZ",
        Kind.NUMERIC: "NUMBER(38, 12)",
        **dict.fromkeys([Kind.JSON, Kind.LIST, Kind.STRUCT, Kind.MAP], "VARIANT"),
    }

    def __init__(self, settings: Settings, table: TableName) -> None:
        super().__init__(settings, table)
        self._session = session_of(self.writer, self.connection, settings.root, for_writing=True)
        self._parent = [*filter(None, self._session.namespace[: max(2 - len(self._parent), 0)]), *self._parent]
        if self.fields:
            self._parent = [part.name for part in exp.to_table(self.target, dialect="snowflake").parts[:2]]
        else:
            self.target = f"{self.dialect.quote(*self._parent)}.{self.alias}"
        self.database = (self._parent[0],)
        with translated(table):
            self.dialect = self._session.dialect

    def folded(self, name: str) -> str:
        return self.dialect.folded(name)

    def is_denied(self, error: Exception) -> bool:
        return getattr(error, "sqlstate", None) == "42501"

    @contextmanager
    def transaction(self, live: Sequence[Self] = ()) -> Iterator[Run]:
        """DDL commits by itself, so without `live` each statement stands alone."""
        with self._translated(errors.Error), self._session.writing:

            def run(sql: str) -> list[Any]:
                # A new session would go on outside the transaction.
                with self._session.execute(sql, may_log_in_again=not live) as cursor:
                    return list(cursor.fetchall())

            if not live:
                yield run
                return
            run("BEGIN")
            try:
                for area in live:
                    # For its lock, which keeps out every writer but an INSERT or a COPY.
                    run(f"DELETE FROM {area.target} WHERE 1 = 0")
                yield run
                run("COMMIT")
            except BaseException:
                with suppress(errors.Error):
                    run("ROLLBACK")
                raise

    def create(self) -> None:
        with self.transaction() as run:
            self._create_schema(self._qualified(self.schema), run)

    def _create_parent(self, run: Run) -> None:
        self._create_schema(self.dialect.quote(*self._parent), run)

    def _create_schema(self, schema: str, run: Run) -> None:
        """That makes it the session's own, where a user's condition would not find its functions."""
        database, current = self._session.namespace
        run(f"CREATE SCHEMA IF NOT EXISTS {schema}")
        if database and current:
            run(f"USE SCHEMA {self.dialect.quote(database, current)}")

    def _hazards(self, run: Run, dropped: Collection[str]) -> Iterator[str]:
        with self.connectors[self.writer].open(self.table) as table:
            assert isinstance(table, Protected)
            if table.kind:
                yield f"it is {table.kind}"
            if policy := table.possible_policy():
                yield f"{policy[0].lower()}{policy[1:]} may hide its rows or values. {EXEMPTING}"
            if dropped and table.protections():
                yield "a column that would be dropped may have a policy or a tag"

    def unrehearsable_defaults(self) -> set[str]:
        with self.transaction():
            described = self._session.rows(f"DESCRIBE TABLE {self.target}")
        return {row["name"] for row in described if re.search("IDENTITY|NEXTVAL", row.get("default") or "", re.I)}

    def clone(self, name: str, relation: str) -> None:
        try:
            self.run(_cloning(self.place(name), relation))
        except StatementRefusedError:
            super().clone(name, relation)  # a view or a share

    def capture(self, name: str, table: Table) -> bool:
        if table.name.connection != self.table.connection:
            return super().capture(name, table)
        assert isinstance(table, Protected)
        self._inherited = table.protections()
        try:
            self.run(_cloning(self.place(name), table.relation()))
        except StatementRefusedError:
            if policy := table.possible_policy():
                raise NotWrittenError(
                    f"{table.name} can't be cloned. {policy} may hide its values. {EXEMPTING}."
                ) from None
            self.build(name, f"SELECT * FROM {table.relation()}")
        return table.pinned

    def commit(self, writes: Sequence[PreparedWrite]) -> None:
        """Columns are added before the transaction and dropped after it, so that a failure loses nothing."""
        with self.transaction() as outside, ExitStack() as on_failure:
            dropping, guards = [], []
            for write in writes:
                area = write.area
                if write.before is None:
                    area._create_parent(outside)
                    outside(f"CREATE TABLE {area.target} AS SELECT * FROM {area.place(write.image)} WHERE 1 = 0")
                    on_failure.callback(outside, f"DROP TABLE {area.target}")
                    guards.append("1 = 0")
                    continue
                dropped, added = area._check(write, outside)
                if retyped := added.keys() & dropped:
                    raise NotWrittenError(f"Snowflake can't change the type of {min(retyped)} within a transaction.")
                area._keep(write.label, outside)
                for name, spelled in added.items():
                    outside(f"ALTER TABLE {area.target} ADD COLUMN {self.dialect.quote(name)} {spelled}")
                    on_failure.callback(outside, f"ALTER TABLE {area.target} DROP COLUMN {self.dialect.quote(name)}")
                dropping += [f"ALTER TABLE {area.target} DROP COLUMN {self.dialect.quote(name)}" for name in dropped]
                # No lock keeps an INSERT out. Its rows must fail the write, and not be deleted by it.
                known = self.dialect.row_hash(area.fields)
                guards.append(f"{known} IN (SELECT {known} FROM {area._kept(write.label)})")
            with self.transaction([write.area for write in writes]) as run:  # type: ignore[misc]
                for write, guard in zip(writes, guards, strict=True):
                    _write_rows(write, run, guard)
            on_failure.pop_all()
            for sql in dropping:
                outside(sql)

    def swap(self, writes: Sequence[PreparedWrite]) -> None:
        """One table is replaced by a clone. No statement replaces several, so a group's rows are written."""
        if len(writes) > 1:
            return self.commit(writes)
        [write] = writes
        with self.transaction() as run:
            if write.before is None:
                self._create_parent(run)
                run(f"CREATE TRANSIENT TABLE {self.target} CLONE {self.place(write.image)}")
                return None
            with self.connectors[self.writer].open(self.table) as table:
                assert isinstance(table, Protected)
                lost = table.protections() - self._inherited if self._inherited is not None else set()
                if why := "it is a view" if table.is_view else table.kind and f"it is {table.kind}":
                    raise NotWrittenError(f"Sentinel won't write to {self.table}: {why}.")
                if lost:
                    raise NotWrittenError(
                        f"{self.table} would lose {min(lost)}. Put that on the copy, which it is cloned from."
                    )
            self._require_state(write, run)
            self._keep(write.label, run)
            run(f"{_cloning(self.target, self.place(write.image))} COPY GRANTS")
        return None

    def _keep(self, label: str, run: Run) -> None:
        self._create_schema(self._qualified(self.folded(UNDO_SCHEMA)), run)
        run(_cloning(self._kept(label), self.target))

    def fill(self, name: str, columns: Sequence[str], table: Table, select: str) -> None:
        if table.name.connection != self.table.connection:
            return super().fill(name, columns, table, select)
        self.run(f"INSERT INTO {self.place(name)} ({', '.join(columns)}) {select}")
        return None

    def load(self, name: str, columns: Sequence[str], batches: Iterable[pa.RecordBatch]) -> None:
        types = {field.sql: field.type for field in self.columns(name)}
        casts = ", ".join(_read_as(f"column{number}", types[column]) for number, column in enumerate(columns, 1))
        inserting = f"INSERT INTO {self.place(name)} ({', '.join(columns)}) SELECT {casts} FROM VALUES "
        waiting: list[str] = []
        size = 0
        for row in rows_of(batches):
            waiting.append(f"({', '.join(map(_spelled, row))})")
            size += len(waiting[-1].encode())
            if size > _LONGEST_STATEMENT or len(waiting) == _MOST_ROWS:
                self.run(inserting + ", ".join(waiting))
                waiting, size = [], 0
        if waiting:
            self.run(inserting + ", ".join(waiting))


def _write_rows(write: PreparedWrite, run: Run, may_delete: str) -> None:
    area = write.area
    if write.before is not None:
        area._require_state(write, run)
    if write.key and len(write.key) < len(write.updated):
        # In place, so that no other column's value passes through a mask that this role can't see.
        fields = [field for field in write.fields if field.sql in write.updated]
        run(area.updating(area.target, area.place(write.image), write.key, fields, write.scope or "1 = 1"))
    area._move_rows(write, run, may_delete)
    area._verify(write, run)


def _cloning(new: str, old: str) -> str:
    """Transient, since only that kind can be cloned from every other."""
    return f"CREATE OR REPLACE TRANSIENT TABLE {new} CLONE {old}"


def _read_as(text: str, wanted: DataType) -> str:
    if wanted.kind is Kind.BINARY:
        return f"TO_BINARY({text}, 'HEX')"
    value = f"PARSE_JSON({text})" if wanted.kind is Kind.JSON else text
    return f"CAST({value} AS {wanted.name.partition(' COLLATE')[0]})"


def _spelled(value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, list | dict):
        return literal(json.dumps(value, default=str))
    if isinstance(value, bytes):
        return literal(value.hex())
    return literal(format(value, "f" if isinstance(value, Decimal) else ""))
