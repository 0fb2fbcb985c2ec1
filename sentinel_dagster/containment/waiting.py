"""Why an asset that no fault reaches may not be built yet. It follows from the holds, so it ends as they do."""

from collections.abc import Collection, Mapping

from sentinel_dagster.containment import rules
from sentinel_dagster.ledger import Transaction
from sentinel_dagster.lineage import Graph
from sentinel_dagster.lineage.carrying import LIVE
from sentinel_dagster.lineage.nodes import reachable
from sentinel_dagster.model import Decision, Hold

_HELD = "It waits for {}, which is held, so that it does not join old rows with new ones."
_CARRIED = "It waits for {}, which still carries the fault. Build that first."


def waits(tx: Transaction, graph: Graph, assets: Collection[str], built_too: Collection[str] = ()) -> list[Hold]:
    """For each asset, one for each incident that has left a table above it old or wrong.

    Built now, it would join that table's rows with its other parents' new ones. `built_too` names what the same
    command builds first.
    """
    assets = [name for name in assets if name in graph.nodes and graph.nodes[name].kind != "dashboard"]
    if not assets:
        return []
    stops = dict.fromkeys(tx.holds.rows("asset", "incident"), _HELD)
    lifted = {(override.asset, override.incident) for override in tx.active_overrides()}
    if carried := [each for each in tx.rebuilds.all() if each.why == "carried"]:
        carrying = rules.carriers(tx.incidents.all(state="open"))
        left = (each for each in carried if each.asset not in carrying and each.asset not in built_too)
        stops |= {(each.asset, each.incident): _CARRIED for each in left}
    stops = {stop: why for stop, why in stops.items() if stop not in lifted}
    found = []
    for incident in sorted({incident for _, incident in stops}):
        tables = [a for a, i in stops if i == incident and a in graph.nodes and graph.nodes[a].kind not in LIVE]
        below = _nearest(graph, tables)
        for name in (name for name in assets if name in below and (name, incident) not in lifted):
            reason = stops[below[name], incident].format(below[name])
            found.append(Hold(name, incident, Decision.CONTINUE, reason, (below[name], name)))
    return found


def _nearest(graph: Graph, tables: list[str]) -> Mapping[str, str]:
    """For each asset below any of these tables, the one that is nearest."""
    found: dict[str, str] = {}
    starts = set(tables)
    for name in reachable(sorted(tables), graph.children):
        for child in graph.children(name):
            if child != name:
                found.setdefault(child, name if name in starts else found[name])
    return found
