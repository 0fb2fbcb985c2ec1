"""A `max_lag` from how often tables have been written."""

import math
from datetime import timedelta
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


def usual_gap(connectors: Connectors, name: TableName) -> timedelta | None:
    """What nine in ten gaps between recent writes stay within, so that one outage doesn't set the limit."""
    if not connectors.can(name, WriteHistory):
        return None
    with connectors.open(name) as table:
        earlier = table.earlier(timedelta(0), now(), None) if isinstance(table, TimeTravel) else ()
        written = (table.written_at, *(past.table.written_at for past in islice(earlier, _RECENT_COMMITS)))
    times = sorted(filter(None, written))
    gaps = sorted(after - before for before, after in pairwise(times) if after - before > _ONE_WRITE)
    return gaps[math.ceil(0.9 * len(gaps)) - 1] if len(gaps) >= _FEWEST_GAPS else None


def with_margin(gap: timedelta) -> str:
    """A quarter more for a late run, and then up to a round length."""
    wanted = gap * 1.25
    whole_days = f"{math.ceil(wanted / timedelta(days=1))}d"
    return next((text for text in _ROUND if parse_duration(text) >= wanted), whole_days)


def in_words(length: timedelta) -> str:
    hours, minutes = divmod(max(round(length / timedelta(minutes=1)), 1), 60)
    return " ".join(f"{count}{unit}" for count, unit in ((hours, "h"), (minutes, "m")) if count)
