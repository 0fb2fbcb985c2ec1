"""A `max_lag` from how often tables have been written."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import islice, pairwise

from sentinel_dagster.config import TableName, parse_duration
from sentinel_dagster.engines import Connectors
from sentinel_dagster.engines.abilities import TimeTravel, WriteHistory
from sentinel_dagster.model import now

_RECENT_COMMITS = 200
_FEWEST_GAPS = 3
# An overwrite is two commits, and a load may be many.
_ONE_WRITE = timedelta(seconds=30)
_ROUND = ("5m", "15m", "30m", "1h", "2h", "3h", "6h", "12h", "18h", "1d", "36h")


def commit_times(connectors: Connectors, name: TableName) -> list[datetime]:
    """A table's recent commits, where its metadata lists them."""
    if not connectors.can(name, WriteHistory):
        return []
    with connectors.open(name) as table:
        earlier = table.earlier(timedelta(0), now(), None) if isinstance(table, TimeTravel) else ()
        times = (table.written_at, *(past.table.written_at for past in islice(earlier, _RECENT_COMMITS)))
        return [time for time in times if time]


def usual_gap(times: Sequence[datetime]) -> timedelta | None:
    """What nine in ten gaps between writes stay within, so that one outage doesn't set the limit."""
    gaps = sorted(later - earlier for earlier, later in pairwise(sorted(times)) if later - earlier > _ONE_WRITE)
    return gaps[math.ceil(0.9 * len(gaps)) - 1] if len(gaps) >= _FEWEST_GAPS else None


def with_margin(gap: timedelta) -> str:
    """A quarter more for a late run, and then up to a round length."""
    wanted = gap * 1.25
    return next(
        (text for text in _ROUND if parse_duration(text) >= wanted), f"{math.ceil(wanted / timedelta(days=1))}d"
    )


def in_words(length: timedelta) -> str:
    hours, minutes = divmod(max(round(length / timedelta(minutes=1)), 1), 60)
    return " ".join(f"{count}{unit}" for count, unit in ((hours, "h"), (minutes, "m")) if count)
