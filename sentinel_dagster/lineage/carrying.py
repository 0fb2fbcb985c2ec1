"""Which of the assets that a fault reaches are built all the same, and what has to wait for those that are not."""

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from sentinel_dagster.lineage.spread import EVERYTHING, FAILS, Assets, Damage, spread
from sentinel_dagster.model import Decision, Fault

LIVE = ("view", "ephemeral", "dashboard")
"""Kinds that store nothing: they show whatever their parents hold."""


class Containment(NamedTuple):
    carriers: set[str]
    """Built with wrong values in some columns."""
    waiting: set[str]
    """Below a table that is held."""
    showing: set[str]
    """What has the bad data whatever is held."""


def contain(
    graph: Assets,
    root: str,
    faults: Sequence[Fault],
    downstream: Sequence[str],
    damage: Mapping[str, Damage],
    intermediate: Container[str],
) -> Containment:
    """`downstream` has parents first."""
    reached = {name for name in downstream if name in damage and damage[name].cause}
    able = {name for name in reached if name in intermediate and _can_carry(graph, name, damage[name])}
    while True:
        carriers, waiting, old = set[str](), set[str](), set[str]()
        for name in downstream:
            node = graph.nodes[name]
            if not old.isdisjoint(node.parents):
                waiting.add(name)
                old.add(name)
            elif name in able:
                carriers.add(name)
            elif name in reached and node.kind not in LIVE:
                old.add(name)
        live = spread(graph, root, faults, [n for n in downstream if n in carriers or graph.nodes[n].kind in LIVE])
        causes = {name: cause for name, each in live.items() if (cause := each.cause)}
        # A dashboard has no run to stop. So the last table on the way to one is held, though it is intermediate.
        tables = {name for name in carriers if graph.nodes[name].kind not in LIVE}
        paths = (cause.steps() for name, cause in causes.items() if graph.nodes[name].kind == "dashboard")
        last = {next((step.asset for step in reversed(path) if step.asset in tables), "") for path in paths} - {""}
        if not last:
            return Containment(carriers, waiting, set(causes))
        able -= last


def _can_carry(graph: Assets, name: str, damage: Damage) -> bool:
    """Not if it would keep the bad rows or fail, and not if it is unknown what would be wrong."""
    keeps_rows = (
        graph.nodes[name].kind not in ("table", "view", "ephemeral", "external") or name in graph.flow(name).tables
    )
    return damage.decision is Decision.HOLD and not keeps_rows and not damage.wrong.keys() & {EVERYTHING, FAILS}
