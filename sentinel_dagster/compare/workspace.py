"""Where fetched rows land, in slices small enough to join in memory."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import pairwise
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pyarrow as pa

from sentinel_dagster.compare.plan import Pair, Plan
from sentinel_dagster.compare.side import Role, Side
from sentinel_dagster.compare.spelling import respelled
from sentinel_dagster.compare.sums import MODULUS, Numbers
from sentinel_dagster.engines import Family, Kind
from sentinel_dagster.engines.dialect import Term
from sentinel_dagster.engines.workspace.dialect import WORKSPACE
from sentinel_dagster.engines.workspace.table import scratch, translated

CELLS_IN_A_SLICE = 6_000_000
_MOST_SLICES = 400
_BLOCKS_IN_A_SLICE = 32
_LONG_RUN = 1_000
_MOST_UNCOMPRESSED = 32
"""Slices. Beyond these, temporary disk counts for more than time."""
_CHUNK_BYTES = 96_000_000
_SLICE_BYTES = 128_000_000
"""Of both sides together."""


class Workspace:
    """Each slice is two views, `source` and `copy`, with the columns v0, v1..., `k`, `mark` and `place`."""

    def __init__(self, stack: ExitStack, source: Side, copy: Side, rows: int, place_unit: str) -> None:
        self.plan: Plan = source.plan
        self._respelled = [n for n, pair in enumerate(self.plan.pairs) if _is_respelled(pair, source.native)]
        has_functions = self._respelled or any(pair.tolerance for pair in self.plan.pairs)
        self.database = stack.enter_context(scratch(320 + 2 * len(source.terms), reusable=not has_functions))
        self.count = min(max(ceil(rows * (len(source.terms) + 2) / CELLS_IN_A_SLICE), 1), _MOST_SLICES)
        self._expected_rows, self.has_unique_keys = rows, False
        is_plain = source.native and source.whole_key and not (source.carried or copy.carried or self._respelled)
        self._needs_no_sql = is_plain and self.count > 1
        self.totals: dict[Role, int] = {"source": 0, "copy": 0}
        """The sum of the hashes that came with each side's rows."""
        self._place_unit = place_unit
        self._folder = Path(stack.enter_context(TemporaryDirectory(prefix="sentinel-")))
        self._held: dict[Role, list[pa.Table]] | None = {"source": [], "copy": []}
        """Each side's rows, while they are few enough to stay in memory."""
        self._writers: dict[Path, pa.ipc.RecordBatchFileWriter] = {}
        self._empty: pa.Table | None = None
        for side in (source, copy):
            for position in self._respelled:
                self._define(f"{side.role}{position}", side.terms[position])

    def _define(self, name: str, term: Term) -> None:
        self.database.create_function(name, lambda text: respelled(text, term.type, term.form), ["VARCHAR"], "VARCHAR")

    def land(self, side: Side, batches: Iterable[pa.RecordBatch], *roles: Role) -> None:
        """Add rows fetched from `side` to its own view, or to those of `roles`."""
        chunk, size = [], 0
        for batch in batches:
            chunk.append(pa.Table.from_batches([batch]))
            size += batch.nbytes
            if size > _CHUNK_BYTES:
                self._add(side, chunk, roles or (side.role,))
                chunk, size = [], 0
        if chunk:
            self._add(side, chunk, roles or (side.role,))

    def _add(self, side: Side, chunk: list[pa.Table], roles: Iterable[Role]) -> None:
        fetched = pa.concat_tables(chunk, promote_options="permissive")
        rows = self._landed(side, fetched)
        self._empty = rows.schema.empty_table()
        for role in roles:
            self.totals[role] += int(fetched["h"].cast(pa.int64()).to_numpy().sum()) % MODULUS
            if self._held is None:
                self._spill(role, rows)
            else:
                self._held[role].append(rows)
        held = [table for tables in (self._held or {}).values() for table in tables]
        size = sum(table.nbytes for table in held)
        if self._held and (self.count > 1 or size > _SLICE_BYTES):
            # Only now is it known how large a row is.
            expected = max(size, 2 * self._expected_rows * size / max(sum(map(len, held)), 1))
            self.count = min(max(self.count, ceil(expected / _SLICE_BYTES)), _MOST_SLICES)
            for role, table in ((role, table) for role, tables in self._held.items() for table in tables):
                self._spill(role, table)
            self._held = None

    def _landed(self, side: Side, fetched: pa.Table) -> pa.Table:
        """With the column `slice`, unless `k` is to decide that."""
        if self._needs_no_sql:
            empty = {"mark": pa.timestamp("us"), "place": pa.string()}
            columns = {name: pa.nulls(len(fetched), kind) for name, kind in empty.items()}
            return pa.table({name: fetched[name] for name in fetched.column_names[:-1]} | columns)
        self.database.register("fetched", fetched)
        values = [self._value(side, position) for position in range(len(side.terms))]
        select = f"SELECT {', '.join([*values, 'CAST(fetched.k AS BIGINT) AS k', *self._carried(side)])} FROM fetched"
        forms = [pair.form for pair in self.plan.pairs]
        identity = WORKSPACE.hash_of([(WORKSPACE.relaxed(f"v{n}", forms[n]), forms[n]) for n in self.plan.identity])
        rows = self.database.sql(
            f"SELECT *, CAST({identity} % {2**31} AS INTEGER) AS slice FROM ({select})"
        ).to_arrow_table()
        self.database.unregister("fetched")
        return rows

    def _value(self, side: Side, position: int) -> str:
        value = side.table.dialect.landed(replace(side.terms[position], sql=f"fetched.v{position}"))
        return f"{f'{side.role}{position}({value})' if position in self._respelled else value} AS v{position}"

    def _carried(self, side: Side) -> list[str]:
        landed = {name: side.table.dialect.landed(replace(term, sql=name)) for name, term in side.carried.items()}
        place = "NULL"
        if term := side.carried.get("place"):
            place = WORKSPACE.shown(landed["place"], term.form)
            if term.type.family is Family.TIME:
                hour = "T%H:00:00+00:00" if self._place_unit == "hour" and term.type.kind is not Kind.DATE else ""
                place = f"strftime({landed['place']}, '%Y-%m-%d{hour}')"
        return [f"CAST({landed.get('mark', 'NULL')} AS TIMESTAMP) AS mark", f"CAST({place} AS VARCHAR) AS place"]

    def _slices_of(self, rows: pa.Table) -> Numbers:
        """A block of neighbouring keys shares a slice, so that an ordered table can be split without sorting."""
        if not self._needs_no_sql:
            return np.asarray(rows["slice"].to_numpy() % self.count)
        block = max(self._expected_rows // (self.count * _BLOCKS_IN_A_SLICE), 1)
        return np.asarray((rows["k"].to_numpy() // block * 0x9E3779B1 >> 8) % self.count)

    def _spill(self, role: Role, rows: pa.Table) -> None:
        slices = self._slices_of(rows).astype(np.uint16)
        if np.count_nonzero(np.diff(slices)) > len(slices) // _LONG_RUN:
            order = np.argsort(slices, kind="stable")
            rows, slices = rows.combine_chunks().take(order), slices[order]
        starts = [0, *(np.flatnonzero(np.diff(slices)) + 1).tolist(), len(slices)] if len(slices) else []
        for start, end in pairwise(starts):
            path = self._folder / f"{role}{slices[start]}"
            if path not in self._writers:
                options = pa.ipc.IpcWriteOptions(compression="lz4" if self.count > _MOST_UNCOMPRESSED else None)
                self._writers[path] = pa.ipc.new_file(path, rows.schema, options=options)
            self._writers[path].write_table(rows.slice(start, end - start))

    def slices(self) -> Iterator[duckdb.DuckDBPyConnection]:
        for writer in self._writers.values():
            writer.close()
        for number in range(self.count if self._empty is not None else 0):
            roles: tuple[Role, ...] = ("source", "copy")
            for role in roles:
                path = self._folder / f"{role}{number}"
                if path in self._writers:
                    self.database.register(role, pa.ipc.open_file(pa.memory_map(str(path))).read_all())
                else:
                    self.database.register(role, pa.concat_tables([self._empty, *(self._held or {}).get(role, ())]))
            yield self.database


def _is_respelled(pair: Pair, native: bool) -> bool:
    is_loosely_printed = any(t.holds(Kind.JSON) or t.holds(Kind.INTERVAL) for t in (pair.source.type, pair.copy.type))
    is_nested = pair.form.type.family is Family.NESTED
    if pair.form.type.kind is Kind.NUMERIC:
        return pair.source.type.has_exponent or pair.copy.type.has_exponent
    return pair.form.type.kind is Kind.INTERVAL or (is_nested and (is_loosely_printed or not native))


@contextmanager
def workspace(source: Side, copy: Side, rows: int, place_unit: str) -> Iterator[Workspace]:
    with translated("The fetched rows"), ExitStack() as stack:
        yield Workspace(stack, source, copy, rows, place_unit)
