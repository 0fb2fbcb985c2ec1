"""A copy's history as SVG shapes, in a box of 1000 by 100."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple

from sentinel_dagster.model import CheckRun
from sentinel_dagster.serve.views import span

_COUNT = "{:,.0f}".format
_CHARTS: dict[str, tuple[dict[str, str], Callable[[float], str]]] = {
    "Lag": ({"lag_seconds": "behind by"}, span),
    "Rows": ({"source_rows": "source", "copy_rows": "copy"}, _COUNT),
    "Differing rows": ({"differing_rows": "differing"}, _COUNT),
    "Cost: time": ({"seconds": "a scan takes"}, "{:,.2f} s".format),
    "Cost: rows read": ({"rows_read": "read"}, _COUNT),
    "Cost: billed statements": ({"statements": "statements"}, _COUNT),
}


class Series(NamedTuple):
    label: str
    latest: str
    points: list[tuple[float, float]]


class Chart(NamedTuple):
    title: str
    highest: str
    series: list[Series]


def charts(runs: Sequence[CheckRun]) -> list[Chart]:
    """Each starts at zero. A scan that could not check has no figures."""
    found = []
    for title, (labels, shown) in _CHARTS.items():
        values = {
            name: [(r.at, r.metrics[name]) for r in runs if name in r.metrics and r.verdict != "error"]
            for name in labels
        }
        top = max((value for own in values.values() for _, value in own), default=0)
        series = [
            Series(
                labels[name], shown(own[-1][1]), [(_x(at, runs), round(100 - 100 * v / (top or 1), 1)) for at, v in own]
            )
            for name, own in values.items()
            if own
        ]
        if series:
            found.append(Chart(title, shown(top), series))
    return found


def verdict_bands(runs: Sequence[CheckRun]) -> list[tuple[CheckRun, float, float]]:
    """Each run, with where its verdict starts and how wide it is. The shortest still shows."""
    starts = [_x(run.at, runs) for run in runs] if runs[1:] else [0.0] * len(runs)
    return [(run, x, max(end - x, 3)) for run, x, end in zip(runs, starts, [*starts[1:], 1000], strict=False)]


def _x(at: datetime, runs: Sequence[CheckRun]) -> float:
    first, last = min(run.at for run in runs), max(run.at for run in runs)
    return round(980 * ((at - first) / (last - first)), 1) if last > first else 490
