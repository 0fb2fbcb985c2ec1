"""Finds the rows that differ between two sides, moving as few as it can."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from sentinel_dagster.compare.changes import changed_rows
from sentinel_dagster.compare.differences import Differences, RowSink, summarize
from sentinel_dagster.compare.fetching import fetch, fetch_suspects
from sentinel_dagster.compare.movement import Judge
from sentinel_dagster.compare.repeats import repeated_keys
from sentinel_dagster.compare.side import Role, Side
from sentinel_dagster.compare.sums import MODULUS, SHAPES, Numbers, Suspects
from sentinel_dagster.compare.workspace import Workspace, workspace
from sentinel_dagster.engines.abilities import Part
from sentinel_dagster.masking import Masker
from sentinel_dagster.model import Progress

_STORED = TypeAdapter(Differences)
_MOST_APPENDED = 2_000_000
# Below this, joining two local tables outright is faster than summing them again.
_FEW_ROWS = 300_000
_FEW_KEYS = 500
_MOST_KEYS = 1_000_000


class MovedError(Exception):
    """A table that can't be pinned was written to while it was read."""


@dataclass(frozen=True)
class RowFinder:
    masker: Masker
    progress: Progress
    place_unit: str
    may_retry: bool
    sink: RowSink | None = None
    on_fetched: Callable[[], None] = lambda: None
    """Called before a long join, which needs neither table any more."""
    judge: Judge | None = None
    changes: dict[Role, str] | None = None
    """What each side has changed since they agreed, where that is known and no key repeats."""

    def differences(self, source: Side, copy: Side, appended: Sequence[Part] | None = None) -> Differences:
        """`appended` is given where the source is known to be the copy's rows and those parts."""
        if source.unverified or copy.unverified:
            return self._of_everything(source, copy)
        if source.sums.digest == copy.sums.digest:
            return Differences()
        masking = (self.masker.salt, sorted(self.masker.protected), self.masker.everything)
        key = ("differences", source.plan.pairs, masking, self.place_unit, *_content(source), *_content(copy))
        key += (self.judge.id if self.judge else "",)
        if not self.sink and (known := source.cache.get(*key)):
            return _STORED.validate_json(known)
        if appended is not None and sum(part.rows for part in appended) <= _MOST_APPENDED:
            found = self._of_appended(source, copy, appended)
        else:
            found = (
                self._of_changes(source, copy) or self._of_suspects(source, copy) or self._of_everything(source, copy)
            )
        if _is_steady(source) and _is_steady(copy):
            source.cache.put(_STORED.dump_json(found), *key)
        return found

    def _of_appended(self, source: Side, copy: Side, parts: Sequence[Part]) -> Differences:
        """Without reading the source's older files, for which the copy can stand in."""
        self.progress("reading the rows that the copy lacks")
        with workspace(source, copy, sum(part.rows for part in parts), self.place_unit) as space:
            space.land(source, fetch(source, ["true"], hashed=False, parts=parts))
            if source.plan.key:
                batches = source.run_all([f"SELECT {source.k} AS k FROM {sql}" for sql in source.shares(parts)])
                # These show whether a new row repeats an old key.
                space.land(copy, fetch_suspects(copy, Suspects(_numbers(batches))), "source", "copy")
            return self._summarize(space)

    def _of_changes(self, source: Side, copy: Side) -> Differences | None:
        """Without reading either table."""
        gap = source.sums - copy.sums
        moved = abs(gap.rows)
        if not self.changes or moved > _FEW_ROWS:
            return None
        suspects = gap.suspects()
        self.progress("fetching the rows that changed")
        with workspace(source, copy, len(suspects.keys) + moved, self.place_unit) as space:
            for side, batches, role in changed_rows(source, copy, self.changes, suspects):
                space.land(side, batches, role)
            is_whole = (space.totals["source"] - space.totals["copy"]) % MODULUS == gap.total
            return self._summarize(space) if is_whole else None

    def _of_suspects(self, source: Side, copy: Side) -> Differences | None:
        rows = max(source.sums.rows, copy.sums.rows)
        if not (suspects := self._suspects(source, copy, rows)):
            return None
        self.progress("fetching the rows that differ")
        gap = source.sums - copy.sums
        expected = len(suspects.keys) + int(suspects.share * rows) + abs(gap.rows)
        with workspace(source, copy, expected, self.place_unit) as space:
            for side in (source, copy):
                space.land(side, fetch_suspects(side, suspects))
            # The fetched rows must account for the whole difference between the sums.
            if (space.totals["source"] - space.totals["copy"]) % MODULUS == gap.total:
                return self._summarize(space)
        if self.may_retry and not (_is_steady(source) and _is_steady(copy)):
            raise MovedError
        return None

    def _suspects(self, source: Side, copy: Side, rows: int) -> Suspects | None:
        """None where so many differ that it is cheaper to fetch them all."""
        gap = source.sums - copy.sums
        suspects = gap.suspects()
        is_local = source.is_local and copy.is_local
        is_one_server = not is_local and source.table.name.connection == copy.table.name.connection
        if is_one_server and suspects.share * rows > max(_FEW_KEYS, rows // 500):
            self.progress("many rows differ: joining the tables where they are")
            return _joined_in_place(source, copy)
        for shape in SHAPES[-1:] if is_local else [each for each in SHAPES if sum(each) > sum(source.shape)]:
            if suspects.share * rows < 2 * sum(shape) or rows < (_FEW_ROWS if is_local else 2 * sum(shape)):
                break
            # A changed row is in the surplus twice.
            if max(abs(gap.rows), gap.estimated_surplus / 2) < sum(shape):
                self.progress("many rows differ: summing both tables more finely")
                suspects = (source.finer_sums(shape) - copy.finer_sums(shape)).suspects()
        return suspects if suspects.share < 0.5 else None

    def _of_everything(self, source: Side, copy: Side) -> Differences:
        with workspace(source, copy, max(source.sums.rows, copy.sums.rows), self.place_unit) as space:
            # Cheaper for a whole local table than for each slice.
            space.has_unique_keys = source.native and not any(map(repeated_keys, (source, copy)))
            for side in (copy, source):
                self.progress(f"many rows differ: reading the {side.role}")
                space.land(side, fetch(side, ["true"], hashed=False))
            return self._summarize(space)

    def _summarize(self, space: Workspace) -> Differences:
        if space.count > 1:
            self.on_fetched()
        return summarize(space, self.masker, self.sink, self.progress, self.judge)


def _joined_in_place(source: Side, copy: Side) -> Suspects | None:
    ours, theirs = (side.hashed(sign, side.selection.sql()) for side, sign in ((source, "1"), (copy, "-1")))
    sql = (
        f"SELECT k FROM (SELECT * FROM ({ours}) AS ours UNION ALL SELECT * FROM ({theirs}) AS theirs) AS together "
        f"GROUP BY k HAVING {source.table.dialect.total('p * h')} <> 0 LIMIT {_MOST_KEYS}"
    )
    keys = _numbers(source.table.run(sql))
    source.meter.read += source.sums.rows + copy.sums.rows
    source.meter.fetched += len(keys)
    return Suspects(keys) if len(keys) < _MOST_KEYS else None


def _numbers(batches: Iterable[pa.RecordBatch]) -> Numbers:
    columns = [batch.column(0).cast(pa.int64()).to_numpy() for batch in batches]
    return np.unique(np.concatenate([np.zeros(0, np.int64), *columns]))


def _is_steady(side: Side) -> bool:
    return side.table.pinned and side.selection.is_stable


def _content(side: Side) -> tuple[object, ...]:
    """Identifies all that is fetched from a side. The sums only cover the compared columns, as they are compared."""
    covered = {term.sql for term in side.terms if term.form.tick == 1 and not term.form.trim}
    is_covered = all(term.sql in covered for term in side.carried.values())
    return side.method, side.sums.digest, side.carried, is_covered or side.token
