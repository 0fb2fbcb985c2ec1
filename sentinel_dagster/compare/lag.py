"""Tells a copy that is only old from one that is wrong."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np

from sentinel_dagster.compare.cache import Sealed
from sentinel_dagster.compare.differences import MOST_EXTRAS, Differences
from sentinel_dagster.compare.result import Behind
from sentinel_dagster.compare.side import Side
from sentinel_dagster.engines.abilities import Part, Past, TimeTravel
from sentinel_dagster.errors import SentinelError

# Past max_lag the verdict is settled, and the search only adds to the explanation.
_MOST_OVERDUE = 1_000
_MOST_OVERDUE_SUMMED = 200
_MOST_OVERDUE_PASSES = 4
_RECORD = np.dtype([("id", "<u8"), ("since", "<f8")])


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
        return next((past for past, side in self._candidates() if equals_copy(side)), None)

    def _candidates(self) -> Iterator[tuple[Past, Side]]:
        selection, meter = self.source.selection, self.source.meter
        if not isinstance(selection.table, TimeTravel):
            return
        is_whole = not (selection.where or selection.query)
        budget = _MOST_OVERDUE_PASSES * max(self.source.sums.rows, self.copy.sums.rows, 1_000_000)
        overdue = summed = 0
        for past in selection.table.earlier(self.max_lag, self.now, self.copy.table.written_at):
            is_overdue = self.now - past.since >= self.max_lag
            if is_overdue:
                overdue += 1
            if overdue > _MOST_OVERDUE or summed > _MOST_OVERDUE_SUMMED or budget < 0:
                return
            if is_whole and past.rows not in (None, self.copy.sums.rows):
                continue
            side, read = self.source.at(past.table), meter.read
            try:
                fits = side.sums.rows == self.copy.sums.rows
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

    def behind(self, past: Past) -> Behind:
        return Behind(past.label, past.lacks, past.since, past.since + self.max_lag)

    def is_in_time(self, behind: Behind | None) -> bool:
        return bool(behind and self.max_lag and self.now < behind.deadline)

    def by_watermark(self, found: Differences, extra_since: datetime | None) -> Behind | None:
        if not found.every_row_dated or found.extra > MOST_EXTRAS:
            return None
        since = min(filter(None, (found.oldest, extra_since, self.now)))
        behind = Behind(None, (), since, since + self.max_lag)
        return behind if self.now < behind.deadline or (not found.extra and self._is_past_copy(since)) else None

    def _is_past_copy(self, since: datetime) -> bool:
        """Whether the copy has no row newer than this: then it stopped, rather than went wrong."""
        copy, mark = self.copy, self.copy.carried.get("mark")
        if not mark:
            return False
        # As text it is microseconds, or a word for an infinite time.
        dialect = copy.table.dialect
        micros = dialect.cast(f"NULLIF(NULLIF({dialect.text(mark)}, 'infinity'), '-infinity')", "BIGINT")
        sql = f"SELECT MAX({micros}) AS newest FROM {copy.selection.sql()}"
        newest = copy.cache.text(lambda: str(copy.number(sql)), "newest", copy.method, mark, copy.token)
        return newest == "None" or int(newest) <= round(since.timestamp() * 1e6)


def note_extras(store: Sealed, name: object, ids: list[int], now: datetime) -> datetime | None:
    """Remember when each extra row was first seen, forget those that are gone, and give the earliest time."""
    key = store.name(name)
    try:
        known = np.frombuffer(store.read(key) or b"", _RECORD)
    except ValueError:
        if ids:
            raise SentinelError(
                f"extras/{key} in the state folder, which says since when rows have been extra, is damaged. Delete it."
            ) from None
        known = np.zeros(1, _RECORD)
    if not ids:
        if len(known):
            store.blobs.write(key, None)
        return None
    records = np.zeros(len(set(ids)), _RECORD)
    records["id"], records["since"] = np.unique(np.array(ids, np.uint64)), now.timestamp()
    _, ours, theirs = np.intersect1d(records["id"], known["id"], assume_unique=True, return_indices=True)
    records["since"][ours] = known["since"][theirs]
    store.write(key, records.tobytes())
    return datetime.fromtimestamp(records["since"].min(), UTC)
