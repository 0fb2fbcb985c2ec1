"""A Delta table at one version."""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cache
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from deltalake import DeltaTable as Loaded
from deltalake.exceptions import DeltaError

from sentinel_dagster.config import TableName
from sentinel_dagster.engines.abilities import PART, ROW, ColumnStatistics, Commit, Part, Past, TableHistory
from sentinel_dagster.engines.datatypes import Kind
from sentinel_dagster.engines.delta.log import DeltaFile, Log, fields_in, operation_of, translated
from sentinel_dagster.engines.delta.schema import DeltaField, field_of, renamed, stored_name, stored_type
from sentinel_dagster.engines.dialect import DAY, numbers
from sentinel_dagster.engines.table import short_hash
from sentinel_dagster.engines.workspace.dialect import literal
from sentinel_dagster.engines.workspace.files import file_database, not_among, per_file, read_parquet
from sentinel_dagster.engines.workspace.table import WorkspaceTable
from sentinel_dagster.errors import SentinelError


class DeltaLakeTable(WorkspaceTable):
    """One version, read with the table's current schema."""

    sql = ""

    def __init__(self, name: TableName, log: Log, stack: ExitStack) -> None:
        self.name, self._log = name, log
        loaded = log.load()
        native, self._partitions = fields_in(loaded), loaded.metadata().partition_columns
        self.fields = tuple(map(field_of, native))
        self._native = {f.sql: each for f, each in zip(self.fields, native, strict=True) if not f.unreadable}
        self._database = cache(lambda: stack.enter_context(file_database(log.open, len(native), log.location)))
        self._pin(loaded)

    def _pin(self, loaded: Loaded) -> None:
        self._loaded, self._files, number = loaded, list[DeltaFile](), loaded.version()
        self._deleted = cache(lambda: self._read_deletion_vectors(loaded))
        actions = self._log.actions(number)
        self.written_at = self._log.time_of(number, actions) if actions else None
        # With its time, as a folder that is put back from a backup gives the same numbers again.
        self.version = self.proof = f"{loaded.metadata().id}:{number}:{self.written_at}:{short_hash(self._schema)}"
        if not actions:
            self.proof += short_hash(sorted(part.token for part in self.parts()))

    @property
    def _schema(self) -> list[tuple[str, str, str]]:
        return [
            (sql, stored_name(each), renamed(stored_type(each["type"]), each["type"]))
            for sql, each in self._native.items()
        ]

    @property
    def database(self) -> duckdb.DuckDBPyConnection:  # type: ignore[override]
        return self._database()

    def parts(self) -> Sequence[DeltaFile]:
        if not self._files:
            with translated(self.name):
                self._files = self._log.files(self._loaded, short_hash(self._schema))
        return self._files

    def partition_column(self) -> str | None:
        return next(iter(self._partitions), None)

    def bounds(self, part: Part, column: str) -> tuple[Any, Any] | None:
        known = self._statistics(part, column)
        is_whole = self._kind(column) is Kind.INTEGER and known.nulls == 0
        return (known.low, known.high) if is_whole and known.low is not None else None

    def statistics(self, part: Part, columns: Collection[str]) -> Mapping[str, ColumnStatistics] | None:
        if not isinstance(part, DeltaFile) or part.action.get("deletion_vector"):
            return None
        return {column: self._statistics(part, column) for column in columns}

    def _kind(self, column: str) -> Kind:
        return next(field.type.kind for field in self.fields if field.sql == column)

    def _statistics(self, part: Part, column: str) -> ColumnStatistics:
        """Writers round decimals and timestamps there, and cut text short. So only integers and dates have bounds."""
        assert isinstance(part, DeltaFile)
        field = self._native[column]
        nulls, low, high = ((part.action.get(k) or {}).get(stored_name(field)) for k in ("null_count", "min", "max"))
        if field["name"] in self._partitions:
            low = high = part.action["partition"][field["name"]]
            nulls = part.rows if low is None else 0
        nulls = nulls if isinstance(nulls, int) else None
        if low is None or high is None or self._kind(column) not in (Kind.INTEGER, Kind.DATE):
            return ColumnStatistics(nulls)
        days = ((value - date(1970, 1, 1)).days * DAY if isinstance(value, date) else value for value in (low, high))
        return ColumnStatistics(nulls, *days)

    def relation(self) -> str:
        return f"(SELECT * EXCLUDE ({PART}, {ROW}) FROM {self.relation_of(self.parts())})"

    def relation_of(self, parts: Sequence[Part]) -> str:
        files = [part for part in parts if isinstance(part, DeltaFile)]
        values, stored = [], []
        for number, (sql, field) in enumerate(self._native.items()):
            value, kind = f"data.c{number}", stored_type(field["type"])
            stored.append(
                f"{literal(stored_name(field))}: {{name: 'c{number}', type: {literal(kind)}, default_value: NULL}}"
            )
            if not files:
                value = f"CAST(NULL AS {kind})"
            elif field["name"] in self._partitions:
                value = f"CAST({per_file((_partition_value(file, field) for file in files), 'data')} AS {kind})"
            values.append(f"{renamed(value, field['type'])} AS {sql}")
        if not files:
            return f"(SELECT {', '.join(values)}, 0 AS {PART}, 0 AS {ROW} WHERE false)"
        sizes = [(file.location, file.action["size_bytes"]) for file in files]
        scan = read_parquet(sizes, f", schema = MAP {{{', '.join(stored)}}}")
        deleted = [
            f"SELECT {place} AS place, unnest(CAST('[{self._deleted_in(file)}]' AS BIGINT[])) AS pos"
            for place, file in enumerate(files)
            if file.action.get("deletion_vector")
        ]
        kept = not_among(deleted, "data") if deleted else "true"
        values += [f"CAST(data.file_index AS INTEGER) AS {PART}", f"data.file_row_number AS {ROW}"]
        return f"(SELECT {', '.join(values)} FROM {scan} AS data WHERE {kept})"

    numbered = relation_of

    def _deleted_in(self, file: DeltaFile) -> str:
        with translated(self.name):
            positions = self._deleted().get(file.location.removeprefix("file://"), [])
        if len(positions) != file.action["deletion_vector"]["cardinality"]:
            raise SentinelError(f"A deletion vector of {self.name} can't be read. Rewrite its files with OPTIMIZE.")
        return numbers(positions)

    def _read_deletion_vectors(self, loaded: Loaded) -> dict[str, list[int]]:
        found = {}
        for batch in pa.RecordBatchReader.from_stream(loaded.deletion_vectors()):
            for path, kept in zip(batch["filepath"], batch["selection_vector"], strict=True):
                location = self._log.located(path.as_py()).removeprefix("file://")
                found[location] = np.flatnonzero(~kept.values.to_numpy(zero_copy_only=False)).tolist()
        return found

    def history(self) -> TableHistory:
        with translated(self.name):
            return self._log.history(self._loaded.version())

    def earlier(self, max_lag: timedelta, now: datetime, hint: datetime | None) -> Iterator[Past]:
        lacks: tuple[Commit, ...] = ()
        for newer in range(self._loaded.version(), 0, -1):
            with translated(self.name):
                if not (actions := self._log.actions(newer)):
                    return
                if not (operation := operation_of(actions)):
                    continue
                lacks = (Commit(str(newer), self._log.time_of(newer, actions), operation), *lacks)
                try:
                    older = self._log.load(newer - 1)
                except DeltaError:
                    return  # The log no longer goes back so far.
                if not self._can_read(older):
                    return
                table = copy.copy(self)
                table._pin(older)
            yield Past(table, str(newer - 1), lacks, lacks[0].at, sum(part.rows for part in table.parts()))

    def _can_read(self, older: Loaded) -> bool:
        """An overwrite may have given a column's name to another type, or partitioned the table otherwise."""
        kinds = {stored_name(field): field_of(field).type.kind for field in fields_in(older)}
        is_alike = all(kinds.get(stored_name(f), self._kind(sql)) is self._kind(sql) for sql, f in self._native.items())
        return is_alike and older.metadata().partition_columns == self._partitions

    def earlier_name(self, column: str) -> tuple[str, str] | None:
        name = column
        for old, change, new in self.history().schema_changes:
            name = new if change == "renamed" and old.lower() == name.lower() else name
        if name == column or name not in (field.name for field in self.fields):
            return None
        return name, f'renamed from "{column}" to "{name}": the Delta log stores both under one physical name'


def _partition_value(file: DeltaFile, field: DeltaField) -> str:
    value = file.action["partition"][field["name"]]
    if isinstance(value, bytes):
        return f"unhex('{value.hex()}')"
    return "NULL" if value is None else literal(format(value, "f") if isinstance(value, Decimal) else str(value))
