"""The graph that holds are derived from: this project's assets, and those that other code locations stored."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from sentinel_dagster.config import CopySettings
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger import StoredGraph, Transaction
from sentinel_dagster.lineage import Graph, Node
from sentinel_dagster.loop.reconcile import reconcile
from sentinel_dagster.model import now


class Graphs:
    def __init__(self, cache: Path, copies: Iterable[str]) -> None:
        self._cache = cache
        self._copies = tuple(sorted(copies))
        self.watched: frozenset[str] = frozenset()
        """The copies that some project of the latest `union` still lists."""
        self._own: StoredGraph | None = None
        self._latest: tuple[object, set[object], Graph] | None = None

    def describe(self, origin: Literal["dagster", "dbt"], nodes: Iterable[Node]) -> None:
        """Say what this process's own project holds."""
        nodes = list(nodes)
        stored = tuple(node.to_dict() for node in nodes)
        digest = hashlib.sha256(json.dumps([origin, stored, self._copies], sort_keys=True).encode()).hexdigest()
        built_here = {node.name for node in nodes if node.kind not in ("external", "dashboard")}
        defines = tuple(sorted(built_here or {node.name for node in nodes}))
        self._own = StoredGraph(digest, origin, now(), defines, stored, self._copies)

    @property
    def is_described(self) -> bool:
        return self._own is not None

    def is_stored(self, tx: Transaction) -> bool:
        return self._own is None or self._own.digest in tx.graphs.keys()  # noqa: SIM118

    def store(self, tx: Transaction) -> None:
        """With the holds that follow, since a gate takes a stored graph for a reconciled one."""
        if self._own and not self.is_stored(tx):
            for outdated in self._replaced(tx.graphs.all()):
                tx.graphs.remove(outdated)
            tx.graphs.put(self._own)
            reconcile(tx, self.union(tx))

    def forget(self) -> None:
        self._latest = None

    def union(self, tx: Transaction | None, *, with_catalog: bool = True, roughly: bool = False) -> Graph:
        """`roughly` may leave out the columns of copies first scanned since the last call. Unknown ones are safe."""
        inputs = (self._own and self._own.digest, tx and tx.graphs.keys(), with_catalog)
        shapes = set(tx.scans.rows("copy", "shape") if tx else ())
        latest = self._latest
        if latest is None or latest[0] != inputs or not (latest[1] <= shapes if roughly else latest[1] == shapes):
            graphs = [g for g in tx.graphs.all() if with_catalog or g.origin != "catalog"] if tx else []
            if self._own and all(graph.digest != self._own.digest for graph in graphs):
                replaced = {graph.digest for graph in self._replaced(graphs)}
                graphs = [*(graph for graph in graphs if graph.digest not in replaced), self._own]
            self.watched = frozenset(name for graph in graphs for name in graph.copies)
            nodes = [Node.from_dict(node) for graph in graphs for node in graph.nodes]
            scans = [scan for scan in tx.scans.all() if scan.copy_columns] if tx else []
            nodes += [
                Node(scan.asset, "external", relation=scan.copy_table, columns=scan.copy_columns) for scan in scans
            ]
            latest = self._latest = inputs, shapes, Graph(nodes, self._cache)
        return latest[2]

    def _replaced(self, stored: list[StoredGraph]) -> list[StoredGraph]:
        """A project is known by the assets it builds: two locations can share a file name, but not an asset.

        A terminal that sees only dbt replaces nothing that Dagster stored, so it can't drop a Python asset's hold.
        """
        assert self._own
        own = set(self._own.defines)
        kin = [graph for graph in stored if own.intersection(graph.defines) or not graph.defines]
        from_dbt = [graph for graph in kin if graph.origin == "dbt"]
        if self._own.origin == "dbt":
            return from_dbt
        from_dagster = [graph for graph in kin if graph.origin == "dagster"]
        return from_dbt + sorted(from_dagster, key=lambda graph: len(own.intersection(graph.defines)))[-1:]


def asset_of(graph: Graph, name: str, copy: CopySettings) -> str:
    """The asset that a copy's table is. Where the project has none, the table's own name."""
    try:
        if copy.asset:
            has_project = any(node.kind != "external" and not node.partial for node in graph.nodes.values())
            return graph.resolve(copy.asset) if has_project else copy.asset
        return graph.find_table(copy.target.parts) or copy.target.parts[-1]
    except SentinelError as error:
        raise SentinelError(f"copies.{name} can't be matched to an asset. {error} Set its `asset:` option.") from None
