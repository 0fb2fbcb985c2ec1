"""Where fetched rows land, in slices small enough to join in memory."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pyarrow as pa

from sentinel_dagster.compare.plan import Pair, Plan
from sentinel_dagster.compare.side import Role, Side
from sentinel_dagster.compare.spelling import respelled
from sentinel_dagster.compare.sums import MODULUS
from sentinel_dagster.engines import Family, Kind
from sentinel_dagster.engines.dialect import Term
from sentinel_dagster.engines.workspace.dialect import WORKSPACE
from sentinel_dagster.engines.workspace.table import scratch, translated

CELLS_IN_A_SLICE = 6_000_000
_MOST_SLICES = 400
_CHUNK_BYTES = 96_000_000


class Workspace:
    """Each slice is two views, `source` and `copy`, with the columns v0, v1..., `k`, `mark` and `place`."""

    def __init__(self, stack: ExitStack, source: Side, copy: Side, rows: int, place_unit: str) -> None:
        self.plan: Plan = source.plan
        self._respelled = [n for n, pair in enumerate(self.plan.pairs) if _is_respelled(pair, source.native)]
        has_functions = self._respelled or any(pair.tolerance for pair in self.plan.pairs)
        self.database = stack.enter_context(scratch(320 + 2 * len(source.terms), reusable=not has_functions))
        self.count = min(max(ceil(rows * (len(source.terms) + 2) / CELLS_IN_A_SLICE), 1), _MOST_SLICES)
        self.totals: dict[Role, int] = {"source": 0, "copy": 0}
        """The sum of the hashes that came with each side's rows."""
        self._place_unit = place_unit
        self._folder = Path(stack.enter_context(TemporaryDirectory(prefix="sentinel-")))
        self._held: dict[Role, pa.Table | None] = {}
        """A side's rows, while they are few enough to stay in memory."""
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
        self.database.register("fetched", fetched)
        values = [self._value(side, position) for position in range(len(side.terms))]
        select = f"SELECT {', '.join([*values, 'CAST(fetched.k AS BIGINT) AS k', *self._carried(side)])} FROM fetched"
        forms = [pair.form for pair in self.plan.pairs]
        identity = WORKSPACE.hash_of([(WORKSPACE.relaxed(f"v{n}", forms[n]), forms[n]) for n in self.plan.identity])
        rows = self.database.sql(f"SELECT *, {identity} % {self.count} AS slice FROM ({select})").to_arrow_table()
        self.database.unregister("fetched")
        slices, rows = rows["slice"].to_numpy().astype(np.uint16), rows.drop_columns("slice")
        self._empty = rows.schema.empty_table()
        for role in roles:
            self.totals[role] += int(fetched["h"].cast(pa.int64()).to_numpy().sum()) % MODULUS
            if self.count == 1 and role not in self._held and rows.nbytes <= _CHUNK_BYTES:
                self._held[role] = rows
                continue
            if (held := self._held.get(role)) is not None:
                self._spill(role, held, np.zeros(len(held), np.uint16))
            self._held[role] = None
            self._spill(role, rows, slices)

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

    def _spill(self, role: Role, rows: pa.Table, slices: "np.ndarray[tuple[int], np.dtype[np.uint16]]") -> None:
        rows, start = rows.combine_chunks().take(np.argsort(slices, kind="stable")), 0
        for number, size in enumerate(np.bincount(slices)):
            if size:
                path = self._folder / f"{role}{number}"
                if path not in self._writers:
                    options = pa.ipc.IpcWriteOptions(compression="lz4")
                    self._writers[path] = pa.ipc.new_file(path, rows.schema, options=options)
                self._writers[path].write_table(rows.slice(start, size))
                start += size

    def slices(self) -> Iterator[duckdb.DuckDBPyConnection]:
        from pyarrow import dataset

        for writer in self._writers.values():
            writer.close()
        for number in range(self.count if self._empty is not None else 0):
            roles: tuple[Role, ...] = ("source", "copy")
            for role in roles:
                path = self._folder / f"{role}{number}"
                if path in self._writers:
                    self.database.register(role, dataset.dataset(path, format="arrow"))
                else:
                    self.database.register(role, self._held.get(role) or self._empty)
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
