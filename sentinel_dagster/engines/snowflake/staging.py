"""Snowflake, where a rehearsal starts from a zero-copy clone."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any, ClassVar

import pyarrow as pa
from snowflake.connector import errors
from sqlglot import exp

from sentinel_dagster.config import Settings, TableName
from sentinel_dagster.engines.datatypes import DataType, Kind
from sentinel_dagster.engines.engine import Connectors
from sentinel_dagster.engines.snowflake.config import SnowflakeConnection
from sentinel_dagster.engines.snowflake.dialect import literal
from sentinel_dagster.engines.snowflake.session import SnowflakeSession
from sentinel_dagster.engines.staging import StagingArea, StatementRefusedError
from sentinel_dagster.engines.table import rows_of

_LONGEST_STATEMENT = 800_000
_MOST_ROWS = 16_000


class SnowflakeStagingArea(StagingArea):
    connection: SnowflakeConnection
    types: ClassVar = {
        Kind.BINARY: "BINARY",
        Kind.TIMESTAMP: "TIMESTAMP_NTZ",
        Kind.INSTANT: "TIMESTAMP_TZ",
        Kind.NUMERIC: "NUMBER(38, 12)",
        **dict.fromkeys([Kind.JSON, Kind.LIST, Kind.STRUCT, Kind.MAP], "VARIANT"),
    }

    def __init__(self, settings: Settings, table: TableName) -> None:
        super().__init__(settings, table)
        self.database = (exp.to_table(self.target, dialect="snowflake").catalog,)

    def folded(self, name: str) -> str:
        return self.dialect.folded(name)

    def is_denied(self, error: Exception) -> bool:
        return getattr(error, "sqlstate", None) == "42501"

    def run(self, *statements: str, live: bool = False) -> list[tuple[Any, ...]]:
        with self._translated(errors.Error), self._session.connection.cursor() as cursor:
            if not live:
                return list([cursor.execute(sql).fetchall() for sql in statements][-1])
            try:
                for sql in ("BEGIN", *statements, "COMMIT"):
                    cursor.execute(sql)
            except BaseException:
                with suppress(errors.Error):
                    cursor.execute("ROLLBACK")
                raise
            return []

    def clone(self, name: str, relation: str | None = None) -> None:
        try:
            self.run(self._cloning(self.place(name), relation or self.target))
        except StatementRefusedError:
            super().clone(name, relation)  # a view or a share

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

    def _reshaped(self, name: str) -> list[str]:
        # Not in this session, whose current schema changed when it made one.
        wary = self.settings.with_connection_option("exempt_from_policies", False)
        with Connectors(wary)[self.writer].open(self.table) as table:
            policies = table.policies()
        # A tag may assign a masking policy, which DESCRIBE doesn't show.
        is_tagged = "WITH TAG" in self.run(f"SELECT GET_DDL('TABLE', {literal(self.target)})")[0][0].upper()
        if policies.masks or policies.rows or is_tagged:
            raise StatementRefusedError(
                "New columns mean a new table, which would lack its policies or tags. Alter it yourself."
            )
        return [f"CREATE OR REPLACE TABLE {self.target} COPY GRANTS AS SELECT * FROM {self.place(name)}"]

    def _cloning(self, new: str, old: str) -> str:
        return f"CREATE OR REPLACE TRANSIENT TABLE {new} CLONE {old}"

    @cached_property
    def _session(self) -> SnowflakeSession:
        return SnowflakeSession(self.writer, self.connection, self.settings.root)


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
