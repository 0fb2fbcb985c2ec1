"""Tells a copy that is only old from one that is wrong: by the source's history, or else key by key."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from sentinel_dagster.compare.baseline import State, Summary
from sentinel_dagster.compare.movement import Flags, totals_of
from sentinel_dagster.compare.result import Behind, Movement
from sentinel_dagster.compare.side import Side
from sentinel_dagster.compare.sums import Numbers, Sums
from sentinel_dagster.engines.abilities import Part, Past, TimeTravel
from sentinel_dagster.errors import SentinelError, counted

# Past max_lag the verdict is settled, and the search only adds to the explanation.
_MOST_OVERDUE = 1_000
_MOST_OVERDUE_SUMMED = 200
_MOST_OVERDUE_PASSES = 4
_EMPTY = "The copy is empty, and its source is not."


@dataclass(frozen=True)
class LagFinder:
    source: Side
    copy: Side
    max_lag: timedelta
    now: datetime

    def find(self, equals_copy: Callable[[Side], bool]) -> Past | None:
        """The newest earlier version of the source that the copy equals."""
        if self.copy.sums.rows == 0:
            # An overwrite leaves an empty snapshot in the history, which no copy was made from.
            return None
        for past, side in self._candidates(self.copy.sums.rows):
            try:
                if equals_copy(side):
                    return past
            except SentinelError:
                if self.now - past.since >= self.max_lag:
                    return None  # its files may have been cleaned up since its sums were cached
                raise
        return None

    def moved_since(self, sums: Sums, keys: Numbers) -> Flags | None:
        """Which of the keys the source has changed since it had those sums, if that version can still be read."""
        then = next((side for _, side in self._candidates(sums.rows) if side.sums.digest == sums.digest), None)
        if then is None:
            return None
        ordered, places = np.unique(keys, return_inverse=True)
        moved: Flags = (totals_of(then, ordered) != totals_of(self.source, ordered))[places]
        return moved

    def _candidates(self, rows: int) -> Iterator[tuple[Past, Side]]:
        """Earlier versions of the source that have so many rows."""
        selection, meter = self.source.selection, self.source.meter
        if not isinstance(selection.table, TimeTravel):
            return
        is_whole = not (selection.where or selection.query)
        budget = _MOST_OVERDUE_PASSES * max(self.source.sums.rows, rows, 1_000_000)
        overdue = summed = 0
        for past in selection.table.earlier(self.max_lag, self.now, self.copy.table.written_at):
            is_overdue = self.now - past.since >= self.max_lag
            if is_overdue:
                overdue += 1
            if overdue > _MOST_OVERDUE or summed > _MOST_OVERDUE_SUMMED or budget < 0:
                return
            if is_whole and past.rows not in (None, rows):
                continue
            side, read = self.source.at(past.table), meter.read
            try:
                fits = side.sums.rows == rows
            except SentinelError:
                if is_overdue:
                    return  # its files may have been cleaned up
                raise
            if fits:
                yield past, side
            if is_overdue:
                summed, budget = summed + 1, budget - (meter.read - read)

    def appended_since(self, past: Past) -> list[Part] | None:
        """The source's new parts, if it has lost none."""
        now, then = self.source.selection.parts, self.source.at(past.table).selection.parts
        if now is None or then is None:
            return None
        old = {part.token for part in then}
        new = [part for part in now if part.token not in old]
        return new if len(now) - len(new) == len(then) else None

    def by_history(self, past: Past) -> tuple[Movement, Behind]:
        behind = Behind(past.label, past.lacks, past.since, past.since + self.max_lag)
        reason = f"The copy equals the source {past.label}."
        if past.lacks:
            lacks = f"{counted(len(past.lacks), 'later commit')}, since {_time(past.since)}"
            reason = f"The copy equals source snapshot {past.label} and lacks {lacks}."
        return Movement("source", "history", reason, behind.since, behind.deadline), behind

    def by_keys(self, summary: Summary) -> tuple[Movement, Behind | None]:
        """The copy is behind only if lag explains every key."""
        states, since = summary.states, summary.since if self.max_lag else None
        deadline = since and since + self.max_lag
        if self.copy.sums.rows == 0 and not self.source.plan.watermark and not states[State.COPY_MOVED]:
            return Movement("unknown", "none", _EMPTY, proven=False), None
        if fault := _fault(summary, since, deadline):
            return fault, None
        assert summary.since
        behind = Behind(None, (), since, deadline) if since and deadline else None
        start = _time(summary.since)
        if unproven := states[State.BOTH_MOVED]:
            reason = f"Unproven: {counted(unproven, 'key')} may have changed in both tables, and still differ."
            reason = f"The copy has differed from its source since {start}. {reason}"
            return Movement("both", "scans", reason, since, deadline, proven=False), behind
        if states[State.SOURCE_MOVED]:
            reason = f"The source changed and the copy did not. A scan first saw that at {start}."
            return Movement("source", "scans", reason, since, deadline), behind
        if behind and behind.deadline <= self.now and self._has_rows_after(behind.since):
            reason = "By its watermark, the copy lacks changes that are older than its newest row."
            return Movement("source", "watermark", reason, since, deadline), None
        reason = f"By its watermark, the copy lacks changes made since {start}."
        return Movement("source", "watermark", reason, since, deadline), behind

    def _has_rows_after(self, since: datetime) -> bool:
        """Then the copy did not stop, but went wrong."""
        copy, mark = self.copy, self.copy.carried.get("mark")
        if not mark:
            return False
        # As text it is microseconds, or a word for an infinite time.
        dialect = copy.table.dialect
        micros = dialect.cast(f"NULLIF(NULLIF({dialect.text(mark)}, 'infinity'), '-infinity')", "BIGINT")
        sql = f"SELECT MAX({micros}) AS newest FROM {copy.selection.sql()}"
        newest = copy.cache.text(lambda: str(copy.number(sql)), "newest", copy.method, mark, copy.token)
        return newest != "None" and int(newest) > round(since.timestamp() * 1e6)


def _fault(summary: Summary, since: datetime | None, deadline: datetime | None) -> Movement | None:
    """The times are those of any other keys, which only lag."""
    if count := summary.states[State.DOUBLED]:
        reason = f"The copy holds {counted(count, 'key')} more than once, and the source does not."
        return Movement("copy", "scans", reason, since, deadline)
    if count := summary.states[State.COPY_MOVED]:
        reason = f"The copy changed and the source did not, in {counted(count, 'key')}."
        return Movement("copy", "scans", reason, since, deadline)
    if count := summary.states[State.SAME_WATERMARK]:
        reason = f"The values of {counted(count, 'key')} differ under equal watermarks."
        advice = "The copy was altered, or the source was without raising its watermark."
        return Movement("unknown", "watermark", f"{reason} {advice}", since, deadline)
    if count := summary.states[State.NO_EVIDENCE]:
        reason = f"Nothing tells which table changed in {counted(count, 'key')}."
        return Movement("unknown", "none", reason, since, deadline, proven=False)
    return None


def _time(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S} UTC"
