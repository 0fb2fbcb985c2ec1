"""Adds what DataHub knows to be below a faulty asset to the graph that holds are derived from."""

import hashlib
import json
from collections import defaultdict
from datetime import timedelta
from typing import TYPE_CHECKING

from sentinel_dagster.catalog.names import Names
from sentinel_dagster.catalog.reach import doubted, reach
from sentinel_dagster.config import TableName
from sentinel_dagster.integrations.datahub.declared import DECLARED, with_declared
from sentinel_dagster.ledger import Memo, StoredGraph, Transaction
from sentinel_dagster.lineage import Graph, Node
from sentinel_dagster.loop.graphs import asset_of
from sentinel_dagster.loop.reconcile import reconcile

if TYPE_CHECKING:
    from sentinel_dagster.loop.steps import Loop

LINEAGE = "lineage"
_FRESH = timedelta(minutes=5)


def names_of(loop: "Loop", *, with_catalog: bool = True) -> Names:
    loop = with_declared(loop)
    learned: dict[str, list[str]] = defaultdict(list)
    with loop.ledger.read() as tx:
        graph = loop.graphs.union(tx, with_catalog=with_catalog)
        tables = {f.asset: TableName.parse(f.asset) for f in tx.findings.all(kind="phantom") if "entry" in f.evidence}
        for memo in tx.memos.all(kind=LINEAGE) if with_catalog else ():
            for name, urns in memo.facts["urns"].items():
                learned[name] += [urn for urn in urns if urn not in learned[name]]
        learned |= {f.asset: [f.evidence["urn"]] for f in tx.findings.all(kind="phantom") if "urn" in f.evidence}
    tables |= {asset_of(graph, name, copy): copy.target for name, copy in loop.settings.copies.items()}
    return Names(loop.settings, graph, tables, learned)


def widened(loop: "Loop", asset: str) -> Graph:
    """The graph with what is below an asset now, for a question. It records nothing."""
    if not loop.settings.datahub:
        return loop.graph()
    names = names_of(loop, with_catalog=False)
    found = reach(loop.catalog.reader, names, asset)
    nodes = doubted(found.nodes, asset, found.problem) if found.problem else found.nodes
    return Graph([*names.graph.nodes.values(), *nodes], loop.settings.folder / "cache" / "lineage")


def extend(loop: "Loop") -> None:
    """For each asset with an open error. The project's own holds are in place by now, and never wait for this."""
    if not loop.settings.datahub:
        _forget(loop)
        return
    with loop.ledger.read() as tx:
        started = tx.now
        faulty = {finding.asset: finding.incident for finding in tx.findings.all() if finding.incident}
        due = {asset: incident for asset, incident in faulty.items() if _is_due(tx, asset, incident)}
    names = names_of(loop, with_catalog=False) if due else None
    for asset, incident in due.items():
        assert names
        found = reach(loop.catalog.reader, names, asset)
        with loop.ledger.write() as tx:
            last = tx.memos.get(kind=LINEAGE, subject=asset)
            if last and last.at > started:
                continue
            nodes, urns, whole = list(found.nodes), found.urns, [node.to_dict() for node in found.nodes]
            if found.problem:
                # What an earlier read knew still stands.
                whole = [*(last.facts["nodes"] if last else ()), *whole]
                whole = list({json.dumps(node, sort_keys=True): node for node in whole}.values())
                nodes = doubted(map(Node.from_dict, whole), asset, found.problem)
                urns = (last.facts["urns"] if last else {}) | urns
            receipts = [receipt.to_dict() for receipt in found.receipts]
            facts = {"incident": incident, "problem": found.problem, "receipts": receipts, "urns": urns, "nodes": whole}
            tx.memos.put(Memo(LINEAGE, asset, started, facts))
            if _store(tx, asset, nodes) or not last or last.facts["incident"] != incident:
                tx.log("lineage_read", incident, asset=asset, receipts=receipts)
                tx.queue("incident", incident)
            loop.graphs.store(tx)
            reconcile(tx, loop.graphs.union(tx))


def _forget(loop: "Loop") -> None:
    """With DataHub taken out of sentinel.yaml, what it once said can only go out of date. Open incidents keep it."""
    with loop.ledger.read() as tx:
        if not (tx.memos.get(kind=LINEAGE) or tx.memos.get(kind=DECLARED)):
            return
    with loop.ledger.write() as tx:
        if not tx.incidents.get(state="open"):
            tx.memos.clear(kind=LINEAGE)
            tx.memos.clear(kind=DECLARED)
            for graph in tx.graphs.all():
                if graph.origin == "catalog":
                    tx.graphs.remove(graph)


def _is_due(tx: Transaction, asset: str, incident: str) -> bool:
    last = tx.memos.get(kind=LINEAGE, subject=asset)
    if last is None or last.facts["incident"] != incident:
        return True
    return tx.now - last.at > (_FRESH / 20 if last.facts["problem"] else _FRESH)


def _store(tx: Transaction, asset: str, nodes: list[Node]) -> bool:
    stored = tuple(node.to_dict() for node in nodes)
    digest = hashlib.sha256(json.dumps([asset, stored], sort_keys=True).encode()).hexdigest()
    if digest in tx.graphs.keys():  # noqa: SIM118
        return False
    for graph in tx.graphs.all():
        if (graph.origin, graph.defines) == ("catalog", (asset,)):
            tx.graphs.remove(graph)
    tx.graphs.put(StoredGraph(digest, "catalog", tx.now, (asset,), stored))
    return True
