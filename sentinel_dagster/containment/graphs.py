"""The graph that holds are derived from: this project's assets, and those that other code locations deployed."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from sentinel_dagster.config import CopySettings, Settings
from sentinel_dagster.config.sources import SOURCE_CHECK, SourceSettings
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger import Transaction
from sentinel_dagster.lineage import Graph, Node
from sentinel_dagster.lineage.nodes import quoted
from sentinel_dagster.lineage.selectors import select
from sentinel_dagster.model import StoredGraph, now
from sentinel_dagster.signing import digest

_MOST_CACHED = 3


class ProjectGraph:
    """Safe to share between threads: what it keeps is replaced whole, and checked against the ledger at each use."""

    def __init__(self, cache: Path, settings: Settings) -> None:
        self._cache, self._settings, self._copies, self._intermediate = (
            cache,
            settings,
            settings.copies,
            settings.intermediate,
        )
        self.idle_selectors: list[str] = []
        """Those under `intermediate` that match no asset of this project."""
        self.own: StoredGraph | None = None
        self.is_fresh = False
        """A person's command has just read the project, and it has not been deployed yet."""
        self._active: tuple[object, list[StoredGraph]] = ([], [])
        self._unions: dict[tuple[str, ...], tuple[set[object], Graph]] = {}

    def describe(self, origin: Literal["dagster", "dbt"], nodes: Iterable[Node], *, is_fresh: bool = True) -> None:
        """Say what this process's own project holds. A Dagster process may be running code that is out of date."""
        nodes, copies = (
            list(nodes),
            tuple(sorted([*self._settings.checked, *(f"{name}.*" for name in self._settings.wildcards)])),
        )
        nodes += self._published(nodes)
        graph = Graph(nodes if self._intermediate else ())
        selected = {selector: select(graph, selector) for selector in self._intermediate}
        self.idle_selectors = [selector for selector, names in selected.items() if not names]
        listed = set[str]().union(*selected.values())
        nodes = [replace(node, intermediate=True) if node.name in listed else node for node in nodes]
        stored = tuple(node.to_dict() for node in nodes)
        built_here = {node.name for node in nodes if node.kind not in ("external", "dashboard")}
        defines = tuple(sorted(built_here or {node.name for node in nodes}))
        self.own = StoredGraph(digest(origin, stored, copies), origin, now(), defines, stored, copies)
        self.is_fresh = is_fresh

    def _published(self, nodes: Sequence[Node]) -> list[Node]:
        """Each published table, as all the rows and columns of its copy."""
        publishing = {name: copy for name, copy in self._copies.items() if copy.publish}
        graph, found = Graph(nodes if publishing else ()), []
        for name, copy in publishing.items():
            with suppress(SentinelError):  # Its scan says so.
                assert copy.publish
                asset, table, parts = (
                    asset_of(graph, name, copy),
                    published_asset_of(graph, name, copy),
                    copy.publish.parts,
                )
                found.append(Node(asset, "external", relation=copy.target.parts))
                sql = (f"select * from {quoted(copy.target.parts)}",)
                found.append(Node(table, "external", (asset,), parts, sql=sql, dialect="duckdb", published_from=asset))
        return found

    def active(self, tx: Transaction) -> list[StoredGraph]:
        keys, cached = list(tx.graphs.rows("digest", "location", state="active")), self._active
        if cached[0] != keys:
            cached = self._active = keys, tx.graphs.all(state="active")
        return cached[1]

    def is_active(self, tx: Transaction) -> bool:
        return self.own is None or bool(tx.graphs.count(digest=self.own.digest, state="active"))

    def union(self, tx: Transaction | None, *, with_catalog: bool = True, roughly: bool = False) -> Graph:
        """As it will be once this project is deployed.

        `roughly` may leave out the columns of copies first scanned since the last call. Unknown ones are safe.
        """
        graphs = [graph for graph in self._with_own(tx) if with_catalog or graph.origin != "catalog"]
        return self._merged(tx, graphs, roughly=roughly)

    def deployed(self, tx: Transaction) -> Graph:
        """The same in every process, whatever code it runs."""
        return self._merged(tx, self.active(tx), roughly=False)

    def watched(self, tx: Transaction) -> dict[str, str | None]:
        """The checks that some project still runs, each with its asset where that project said which."""
        listed = {name: graph.copy_assets.get(name) for graph in self._with_own(tx) for name in graph.copies}
        declared = (
            each.name for each in tx.declared_copies.all() if not each.wildcard or f"{each.wildcard}.*" in listed
        )
        return dict.fromkeys(declared) | {name: asset for name, asset in listed.items() if not name.endswith(".*")}

    def copy_assets(self, graph: Graph) -> dict[str, str]:
        found = {}
        for name, copy in self._copies.items():
            with suppress(SentinelError):
                found[name] = asset_of(graph, name, copy)
        for name, source in self._settings.sources.items():
            with suppress(SentinelError):
                found[SOURCE_CHECK + name] = source_asset_of(graph, source, self._copies)
        return found

    def _with_own(self, tx: Transaction | None) -> list[StoredGraph]:
        graphs, own = self.active(tx) if tx else [], self.own
        if own is None or any(graph.digest == own.digest for graph in graphs):
            return graphs
        gone = {graph.digest for graph in replaced_by(own, graphs)}
        return [*(graph for graph in graphs if graph.digest not in gone), own]

    def _merged(self, tx: Transaction | None, graphs: Sequence[StoredGraph], *, roughly: bool) -> Graph:
        key, shapes = tuple(sorted(g.digest for g in graphs)), set(tx.scans.rows("check", "shape") if tx else ())
        cached = self._unions.get(key)
        if cached and (cached[0] <= shapes if roughly else cached[0] == shapes):
            return cached[1]
        graphs = sorted(graphs, key=lambda graph: graph.digest)
        nodes = [Node.from_dict(node) for graph in graphs if graph.origin != "run" for node in graph.nodes]
        nodes += _still_needed(
            [Node.from_dict(n) for graph in graphs if graph.origin == "run" for n in graph.nodes], nodes
        )
        for scan in tx.scans.all() if tx else ():
            if scan.table.columns:
                nodes.append(Node(scan.asset, "external", relation=scan.table.relation, columns=scan.table.columns))
            if scan.table.made_from:
                source, sql, dialect = scan.table.made_from
                nodes.append(Node(source, "external", aliases=((source_alias(source),),)))
                # It is loaded in spite of wrong values, so that only the readers of those columns are held.
                nodes.append(
                    Node(
                        scan.asset,
                        "external",
                        (source,),
                        sql=(sql,),
                        dialect=dialect,
                        intermediate=True,
                        copied_from=source,
                    )
                )
        graph = Graph(nodes, self._cache)
        self._unions = dict(list(self._unions.items())[1 - _MOST_CACHED :]) | {key: (shapes, graph)}
        return graph


def _still_needed(emitted: Sequence[Node], defined: Sequence[Node]) -> list[Node]:
    """Lineage from a run counts while the asset has the parents that it had then, and declares none of its own."""
    parents = {(node.name, node.parents) for node in defined}
    declaring = {node.name for node in defined if node.column_lineage is not None and not node.partial}
    return [node for node in emitted if (node.name, node.parents) in parents and node.name not in declaring]


def replaced_by(own: StoredGraph, active: Iterable[StoredGraph]) -> list[StoredGraph]:
    """The earlier graphs of the same project.

    A sensor knows its code location, and leaves another location's graph alone while that has an asset of its own.
    A terminal doesn't know it, and goes by Dagster's rule that two locations can't define the same asset. One that
    sees only dbt replaces nothing that Dagster stored, so it can't drop a Python asset's hold.
    """
    assets = set(own.defines)

    def shared(graph: StoredGraph) -> int:
        return len(assets.intersection(graph.defines))

    def is_elsewhere(graph: StoredGraph) -> bool:
        return bool(own.location) and graph.location not in ("", own.location) and shared(graph) < len(graph.defines)

    kin = [graph for graph in active if graph.digest != own.digest and (shared(graph) or not graph.defines)]
    from_dbt = [graph for graph in kin if graph.origin == "dbt"]
    if own.origin == "dbt":
        return from_dbt
    from_dagster = [graph for graph in kin if graph.origin == "dagster" and not is_elsewhere(graph)]
    most = max(map(shared, from_dagster), default=0)
    return from_dbt + [g for g in from_dagster if shared(g) == most or 2 * shared(g) > len(g.defines)]


def may_replace(earlier: StoredGraph, *, by_sensor: bool, is_new: bool, live_locations: Collection[str]) -> bool:
    """Only a deploy replaces a graph. A sensor runs the deployed code. So does whatever brings a new graph or has just
    read the project, unless a sensor says otherwise. Any other graph joins the union, which can only add holds."""
    return by_sensor or (is_new and earlier.location not in live_locations)


def asset_of(graph: Graph, name: str, copy: CopySettings) -> str:
    """The asset that a copy's table is. Where the project has none, the table's own name."""
    try:
        if copy.asset:
            has_project = any(node.kind != "external" and not node.partial for node in graph.nodes.values())
            return graph.resolve(copy.asset) if has_project else copy.asset
        found = graph.find_table(copy.target.parts)
        if not found and copy.loader:  # A loader's asset names its table as it was before the loader respelled it.
            found = graph.find_table((*copy.target.parts[:-1], copy.source.parts[-1]), guess=False)
        # A guess from the table's name may land on the published table, which often has the same one.
        is_published = found and copy.publish and found == graph.find_table(copy.publish.parts, guess=False)
        if is_published and found != graph.find_table(copy.target.parts, guess=False):
            return "/".join(copy.target.parts[-2:])
        return found or copy.target.parts[-1]
    except SentinelError as error:
        raise SentinelError(f"copies.{name} can't be matched to an asset. {error} Set its `asset:` option.") from None


def source_asset_of(graph: Graph, source: SourceSettings, copies: Mapping[str, CopySettings]) -> str:
    """The asset that a source's table is. Where the project has none, the table's name in sentinel.yaml."""
    if source.asset:
        return asset_of(
            graph, "", CopySettings.model_construct(source=source.table, target=source.table, asset=source.asset)
        )
    for name, copy in copies.items():
        if copy.target.is_same(source.table):
            return asset_of(graph, name, copy)
    found = None
    with suppress(SentinelError):
        found = graph.find_table(source.table.parts)
    # Found by its name alone, it may be a copy of the table, or a model made from one.
    own = {asset_of(graph, name, copy) for name, copy in copies.items() if copy.source.is_same(source.table)}
    return found if found and own.isdisjoint([found, *graph.upstream(found)]) else str(source.table)


def source_alias(asset: str) -> str:
    """What a copy's SQL calls its source. Their own names are often the same, in two engines."""
    return f"sentinel_source_{digest(asset)[:12]}"


def published_asset_of(graph: Graph, name: str, copy: CopySettings) -> str:
    """The asset that a copy's published table is. Where the project has none, it gets one."""
    assert copy.publish
    parts, own = copy.publish.parts, asset_of(graph, name, copy)
    choices = (graph.find_table(parts), parts[-1], "/".join(parts[-2:]), "/".join([copy.publish.connection, *parts]))
    return next(asset for asset in choices if asset and asset != own)
