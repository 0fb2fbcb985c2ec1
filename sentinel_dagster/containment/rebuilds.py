"""Which builds may have read bad data, what clears that, and the order to rebuild in. All are pure functions."""

from collections.abc import Container, Iterable, Sequence
from typing import Literal, NamedTuple

from sentinel_dagster.lineage import Graph
from sentinel_dagster.model import Build, Incident, PendingRebuild

_KEEPS_OLD_ROWS = ("incremental", "snapshot")


class BuildTarget(NamedTuple):
    """An asset, or one partition of it, that a step sets out to build."""

    asset: str
    partition: str = ""
    is_spared: bool = False
    """Its asset is held, and this partition is not."""
    in_full: bool = False
    """It keeps none of its old rows."""
    is_trial: bool = False
    """It builds only a sample, which puts nothing right."""


def may_have_read(build: Build, incident: Incident) -> bool:
    return build.running is not None or (build.at is not None and build.finished >= incident.wrong_from)


def parents_of(graph: Graph, asset: str) -> set[str]:
    return {*graph.nodes[asset].parents, *graph.inlined(asset)} - {asset} if asset in graph.nodes else set()


def inherited(
    target: BuildTarget, is_held: bool, of_parents: Iterable[PendingRebuild]
) -> Literal["skipped", "tainted"] | None:
    """Why a build will have to be done again: its input is bad, or itself waits for a rebuild."""
    above = [each.why for each in of_parents if not target.partition or each.partition in ("", target.partition)]
    if (is_held and not target.is_spared) or "tainted" in above or "carried" in above:
        return "tainted"
    return "skipped" if above else None


def clears(graph: Graph, target: BuildTarget, started: int, pending: PendingRebuild) -> bool:
    """Not if the need arose while the build ran, and not if the build kept its bad rows."""
    node = graph.nodes.get(target.asset)
    keeps_bad_rows = pending.why == "tainted" and node and node.kind in _KEEPS_OLD_ROWS and not target.in_full
    return pending.sequence < started and not (keeps_bad_rows or target.is_trial)


class RebuildPlan(NamedTuple):
    rebuilds: tuple[PendingRebuild, ...]
    notes: tuple[str, ...]


def carried(graph: Graph, pending: Sequence[PendingRebuild]) -> list[PendingRebuild]:
    """What is rebuilt on release whatever `rebuild` says: the intermediate assets that hold wrong values."""
    listed = (each for each in pending if each.asset in graph.nodes and graph.nodes[each.asset].intermediate)
    return [each for each in listed if each.why != "skipped"]


def plan_rebuild(
    graph: Graph, pending: Sequence[PendingRebuild], held: Container[str], buildable: Container[str], *, automatic: bool
) -> RebuildPlan:
    """Parents first. What can't be put right by an ordinary build is left to a person, with all that is below it."""
    rebuilds: list[PendingRebuild] = []
    notes: list[str] = []
    waiting: set[str] = set()
    for asset in graph.ordered(each.asset for each in pending if each.asset in graph.nodes):
        node, own = graph.nodes[asset], [each for each in pending if each.asset == asset]
        keeps_bad_rows = node.kind in _KEEPS_OLD_ROWS and any(each.why == "tainted" for each in own)
        if asset in held:
            why = "is still reached by an open incident"
        elif keeps_bad_rows and node.kind == "incremental":
            why = "is incremental and may hold bad rows: it needs a full refresh (`dbt build --full-refresh`)"
        elif keeps_bad_rows:
            why = "is a snapshot and may have recorded bad rows: correct its history, then `sentinel release` it"
        elif automatic and (node.kind in _KEEPS_OLD_ROWS or not node.rebuild):
            why = "is never rebuilt automatically"
        elif node.kind == "ephemeral":
            continue
        elif asset not in buildable:
            why = "is built by another code location"
        elif parents := waiting & graph.upstream(asset):
            why = f"waits for {', '.join(sorted(parents))}"
        else:
            rebuilds += own
            continue
        waiting.add(asset)
        notes.append(f"{asset} {why}.")
    return RebuildPlan(tuple(rebuilds), tuple(notes))
