"""Which assets are owed a rebuild, what settles that, and the order to rebuild them in."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Literal

from sentinel_dagster.ledger import Build, Hold, Rebuild, Transaction
from sentinel_dagster.lineage import Graph

_KEEPS_OLD_ROWS = ("incremental", "snapshot")


def owe(tx: Transaction, asset: str, partition: str, why: Literal["skipped", "tainted"]) -> None:
    earlier = tx.rebuilds.get(asset=asset, partition=partition)
    tx.rebuilds.put(Rebuild(asset, partition, "tainted" if earlier and earlier.why == "tainted" else why, tx.now))


def owe_if_unrecorded(tx: Transaction, build: Build, holds: Iterable[Hold]) -> None:
    known = tx.builds.get(asset=build.asset)
    if known is None or known.at < build.at:
        incidents = filter(None, (tx.incidents.get(id=hold.incident) for hold in holds))
        if any(incident.wrong_since is None or build.at >= incident.wrong_since for incident in incidents):
            owe(tx, build.asset, build.partition, "tainted")


def settle(tx: Transaction, graph: Graph, build: Build, *, in_full: bool, is_spared: bool) -> None:
    """A build settles what was owed, unless its input was bad or is itself owed, or it kept its old rows."""
    node = graph.nodes.get(build.asset)
    parents = {*node.parents, *graph.inlined(node.name)} - {node.name} if node else set()
    above = [debt for parent in parents for debt in tx.rebuilds.all(asset=parent)]
    above = [debt for debt in above if not debt.partition or not build.partition or debt.partition == build.partition]
    own = tx.rebuilds.get(asset=build.asset, partition=build.partition)
    if not (own and own.why == "tainted" and node and node.kind in _KEEPS_OLD_ROWS and not in_full):
        tx.rebuilds.clear(asset=build.asset, partition=build.partition)
    if (tx.holds.all(asset=build.asset) and not is_spared) or any(debt.why == "tainted" for debt in above):
        owe(tx, build.asset, build.partition, "tainted")
    elif above:
        owe(tx, build.asset, build.partition, "skipped")


@dataclass(frozen=True)
class RebuildPlan:
    debts: tuple[Rebuild, ...]
    notes: tuple[str, ...]


def plan_rebuild(tx: Transaction, graph: Graph, buildable: Container[str], *, automatic: bool) -> RebuildPlan:
    """Parents first. What can't be put right by an ordinary build is left to a person, with all that is below it."""
    owed = tx.rebuilds.all()
    debts: list[Rebuild] = []
    notes: list[str] = []
    waiting: set[str] = set()
    for asset in graph.ordered(debt.asset for debt in owed if debt.asset in graph.nodes):
        node, own = graph.nodes[asset], [debt for debt in owed if debt.asset == asset]
        keeps_bad_rows = node.kind in _KEEPS_OLD_ROWS and any(debt.why == "tainted" for debt in own)
        if tx.holds.all(asset=asset):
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
            debts += own
            continue
        waiting.add(asset)
        notes.append(f"{asset} {why}.")
    return RebuildPlan(tuple(debts), tuple(notes))
