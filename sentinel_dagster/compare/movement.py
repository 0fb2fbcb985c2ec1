"""Judges each differing key by which side moved it, from its watermark and from the scan before."""

import secrets
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property

import duckdb
import numpy as np
from numpy.typing import NDArray

from sentinel_dagster.compare.baseline import MOST_KEYS, RECORD, Baseline, Habits, Records, State, Summary
from sentinel_dagster.compare.fetching import fetch_suspects
from sentinel_dagster.compare.side import SAMPLED, Side
from sentinel_dagster.compare.sums import MODULUS, Numbers, Sums, Suspects
from sentinel_dagster.engines import Kind
from sentinel_dagster.engines.workspace.dialect import WORKSPACE
from sentinel_dagster.signing import digest

Flags = NDArray[np.bool_]
Columns = dict[str, NDArray[np.generic]]
_END_OF_A_DATE = 36 * 3600
"""Seconds from its midnight in UTC until it has ended in every time zone."""


@dataclass
class Judge:
    """One for each attempt at a comparison. It is shown the differing rows slice by slice."""

    source: Side
    copy: Side
    max_lag: timedelta
    now: datetime
    last: Baseline | None
    hides_watermark: bool
    moved_by_history: Callable[[Sums, Numbers], Flags | None]
    """Which of the keys the source has changed since it had those sums. None if its history does not tell."""
    extra_since: datetime | None = None

    def __post_init__(self) -> None:
        watermark = self.source.plan.watermark
        self._method = digest(self.source.method, self.copy.method, self.source.shape, watermark and watermark.name)
        self._before = self.last if self.last and self.last.summary.method == self._method else None
        self._states: Counter[State] = Counter()
        self._records = np.zeros(0, RECORD)
        self._has_judged = False
        self.id = self._before.summary.id if self._before and self.is_unchanged else secrets.token_hex(8)
        """The same for as long as neither table changes."""

    @cached_property
    def is_unchanged(self) -> bool:
        return bool(self._before) and not self._moved_in_source.filled and not self._moved_in_copy.filled

    @cached_property
    def _source_before(self) -> Sums:
        return sum(self._before.source[1:], self._before.source[0]) if self._before else self.source.sums

    @cached_property
    def _moved_in_source(self) -> Sums:
        return self.source.sums - self._source_before

    @cached_property
    def _moved_in_copy(self) -> Sums:
        return self.copy.sums - (self._before.copy if self._before else self.copy.sums)

    @cached_property
    def _source_suspects(self) -> Suspects:
        return self._moved_in_source.suspects()

    @cached_property
    def _copy_suspects(self) -> Suspects:
        return self._moved_in_copy.suspects()

    @cached_property
    def _habits(self) -> Habits:
        habits = replace(self.last.summary.habits) if self.last else Habits()
        now = self.now.timestamp()
        habits.deletes_rows |= self._moved_in_source.has_lost_rows
        moved = len(self._source_suspects.keys) + int(self._source_suspects.share * self.source.sums.rows)
        if now - habits.moved_at > self.max_lag.total_seconds():
            habits.moved_before, habits.moved_keys, habits.moved_at = habits.moved_keys, 0, now
        habits.moved_keys = max(habits.moved_keys, moved)
        return habits

    def faults_in(self, database: duckdb.DuckDBPyConnection) -> Numbers:
        """The `k` in the table `diff` that no change in the source explains."""
        keys, now = self._keys(database), self.now.timestamp()
        found = np.zeros(len(keys["k"]), RECORD)
        found["k"], found["source"], found["copy"] = keys["k"], keys["source"], keys["copy"]
        found["state"], found["since"], found["moved_at"] = State.NO_EVIDENCE, now, now
        if self._before:
            self._by_scans(found, self._before, keys["copy_mark"])
        elif self.last and not self._had_drifted(self.last.summary):
            found["state"] = State.BOTH_MOVED
        self._by_watermark(found, keys)
        if not self._habits.repeats_keys:
            found["state"][keys["doubled"].astype(bool)] = State.DOUBLED
        self._keep(found)
        return found["k"][found["state"] >= State.NO_EVIDENCE].astype(np.int64)

    def _keys(self, database: duckdb.DuckDBPyConnection) -> Columns:
        pairs, hashes = self.source.plan.pairs, []
        for name, absent in (("source", "extra"), ("copy", "missing")):
            row = WORKSPACE.hash_of([(WORKSPACE.relaxed(f"{name[0]}{n}", p.form), p.form) for n, p in enumerate(pairs)])
            total = f"sum({row}) FILTER (kind <> '{absent}') % 4294967295 + 1"
            hashes.append(f"CAST(COALESCE({total}, 0) AS UINTEGER) AS {name}")
        ours, theirs = (
            f"epoch_us(least(greatest({name}, TIMESTAMP '0001-01-02'), TIMESTAMP '9000-01-01'))"
            for name in ("mark", "copy_mark")
        )
        # least() and greatest() pass over NULL.
        ours, theirs = f"if(mark IS NULL, NULL, {ours})", f"if(copy_mark IS NULL, NULL, {theirs})"
        tick, mark = pairs[0].form.tick, self.source.carried.get("mark")
        later = _END_OF_A_DATE if mark and mark.type.kind is Kind.DATE else 0
        return database.execute(
            f"SELECT k, {', '.join(hashes)}, bool_or(doubled) AS doubled, "
            f"COALESCE(min({ours}) / 1e6 + {later}, 'NaN') AS mark, "
            f"COALESCE(min({theirs}) / 1e6 + {later}, 'NaN') AS copy_mark, "
            f"COALESCE(min(sign({ours} // {tick} - {theirs} // {tick})), 1) AS ahead FROM diff GROUP BY k"
        ).fetchnumpy()  # type: ignore[return-value]

    def _had_drifted(self, last: Summary) -> bool:
        return last.has_fault or bool(last.since and last.since + self.max_lag <= self.now)

    def _by_scans(self, found: Records, before: Baseline, copy_marks: NDArray[np.generic]) -> None:
        is_known = np.isin(found["k"], before.records["k"])
        earlier = before.records[np.searchsorted(before.records["k"], found["k"][is_known])]
        found[is_known] = _followed(earlier, found[is_known], self._source_suspects, self._copy_suspects)
        if not before.is_complete:
            found["state"][~is_known] = State.NO_EVIDENCE if before.summary.has_fault else State.BOTH_MOVED
            return
        new = found[~is_known]
        keys = new["k"].astype(np.int64)
        in_copy = self._copy_suspects.may_hold(keys)
        plan = self.source.plan
        if self._moved_in_copy.filled and any(plan.pairs[n].is_loose(self.source.native) for n in plan.identity):
            # These have the source's `k`. The copy may have changed them under another.
            in_copy |= new["source"] != 0
        in_source = ~in_copy
        in_source[in_copy] = self._has_source_moved(keys[in_copy], before)
        in_source |= self._may_have_come_back(new, ~in_source, copy_marks[~is_known])
        states = np.select([~in_source, in_copy], [State.COPY_MOVED, State.BOTH_MOVED], State.SOURCE_MOVED)
        found["state"][~is_known] = states

    def _has_source_moved(self, keys: Numbers, before: Baseline) -> Flags:
        """False only where that is proven. Where too many keys moved for the sums to spell out, a sample of them or
        the source's history may still tell."""
        moved = self._source_suspects.may_hold(keys)
        if not (self._source_suspects.stuck and moved.any()):
            return moved
        if (exactly := self.moved_by_history(self._source_before, keys[moved])) is not None:
            moved[moved] = exactly
        elif len(before.source) == len(self.source.strata) > 1:
            in_sample = (self.source.strata[1] - before.source[1]).suspects()
            moved &= (keys % SAMPLED != 0) | in_sample.may_hold(keys)
        return moved

    def _may_have_come_back(self, new: Records, left_alone: Flags, copy_marks: NDArray[np.generic]) -> Flags:
        """A row that the source inserts and deletes between two scans, or changes and changes back, looks left alone.

        A load in between rightly has it. That is believed of a source that has been seen to do so, for no more keys
        than it moves between two scans.
        """
        habits, oldest = self._habits, (self.now - self.max_lag).timestamp()
        is_extra, is_changed = new["source"] == 0, (new["source"] != 0) & (new["copy"] != 0)
        was_deleted = is_extra & habits.deletes_rows & ~(copy_marks.astype(float) < oldest)
        possible: Flags = left_alone & (was_deleted | (is_changed & habits.reverts_values))
        return possible if possible.sum() <= max(habits.moved_keys, habits.moved_before) else np.zeros(len(new), bool)

    def _by_watermark(self, found: Records, keys: Columns) -> None:
        if not (mark := self.source.carried.get("mark")):
            return
        state, oldest = found["state"], (self.now - self.max_lag).timestamp()
        marks, copy_marks, ahead = (keys[name].astype(float) for name in ("mark", "copy_mark", "ahead"))
        is_newer = ~np.isnan(marks) & (ahead > 0)
        if not self.last:
            # A row can't have been deleted before it was written.
            is_extra = (found["source"] == 0) & (state == State.NO_EVIDENCE)
            deleted_at = np.fmax(copy_marks, self.extra_since.timestamp() if self.extra_since else np.nan)
            is_recent = is_extra & (deleted_at > oldest)
            state[is_recent], marks = State.BOTH_MOVED, np.where(is_recent, deleted_at, marks)
            is_newer |= is_recent
        is_lag = is_newer & (state <= (State.BOTH_MOVED if self._before else State.NO_EVIDENCE))
        state[is_lag & (found["source"] != 0)] = State.NEWER_WATERMARK
        if self.hides_watermark:
            marks = np.where(marks <= oldest, oldest, np.inf)
        found["since"][is_lag] = np.minimum(found["since"], marks)[is_lag]
        # Two changes on one day have the same date.
        if mark.type.kind is not Kind.DATE:
            state[(ahead == 0) & (state < State.SAME_WATERMARK)] = State.SAME_WATERMARK

    def _keep(self, found: Records) -> None:
        """Faults first, then the oldest lag, so that leaving records out delays no verdict."""
        self._has_judged = True
        self._states.update({State(n): int(count) for n, count in enumerate(np.bincount(found["state"])) if count})
        records = np.concatenate([self._records, found])
        self._records = records[np.lexsort((records["since"], records["state"] < State.NO_EVIDENCE))[:MOST_KEYS]]

    def baseline(self, *, repeats_keys: bool, since_by_history: datetime | None) -> Baseline:
        """Once every slice is judged. `since_by_history` is given where the copy equals an earlier source."""
        before, records, states = self._before, self._records, self._states
        if before and self.is_unchanged and not self._has_judged:
            records, states = before.records.copy(), before.summary.states
        if since_by_history:
            records["state"], states = State.SOURCE_MOVED, Counter({State.SOURCE_MOVED: states.total()})
        elif before and states and not self._moved_in_copy.filled:
            since_by_history = before.summary.since_by_history
        starts = records["since"][records["state"] < State.NO_EVIDENCE]
        since = datetime.fromtimestamp(starts.min(), UTC) if len(starts) else None
        if since and since_by_history:
            since = min(since, since_by_history)
        habits = replace(self._habits, repeats_keys=self._habits.repeats_keys or repeats_keys)
        if before and states.total() == len(records):
            settled = before.records[~np.isin(before.records["k"], records["k"])]
            by_source = settled[~self._copy_suspects.may_hold(settled["k"].astype(np.int64))]
            habits.reverts_values |= bool(((by_source["source"] != 0) & (by_source["copy"] != 0)).any())
        summary = Summary(self.id, self._method, self.source.shape, habits, states, since, since_by_history)
        return Baseline(summary, self.source.strata, self.copy.sums, records[np.argsort(records["k"], kind="stable")])


def _followed(earlier: Records, found: Records, source: Suspects, copy: Suspects) -> Records:
    """Keys that differed at the last scan too. A deadline moves only when the copy does, and then only as far as the
    source's latest change to that key."""
    # A record covers only the rows that differ. Where a key has several rows, the sums tell which table changed them.
    keys = found["k"].astype(np.int64)
    in_source = np.isin(keys, source.keys) | ((found["source"] != earlier["source"]) & source.may_hold(keys))
    in_copy = np.isin(keys, copy.keys) | (found["copy"] != earlier["copy"])
    moved_at = np.where(in_source, found["moved_at"], earlier["moved_at"])
    was_lag = earlier["state"] < State.NO_EVIDENCE
    has_progressed = in_copy & (was_lag | (moved_at > earlier["since"]))
    is_proven = found["copy"] == earlier["source"]
    progress = np.where(is_proven, State.SOURCE_MOVED, State.BOTH_MOVED)
    found["state"] = np.where(has_progressed, progress, earlier["state"])
    found["since"], found["moved_at"] = np.where(has_progressed, moved_at, earlier["since"]), moved_at
    return found


def totals_of(side: Side, keys: Numbers) -> Numbers:
    """The sum of the hashes of each key's rows. `keys` are in order."""
    totals = np.zeros(len(keys), np.int64)
    for batch in fetch_suspects(side, Suspects(keys)):
        found, hashes = (batch.column(name).cast("int64").to_numpy() for name in ("k", "h"))
        np.add.at(totals, np.searchsorted(keys, found), hashes)
    return totals % MODULUS
