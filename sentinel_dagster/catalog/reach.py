"""Turns the catalog's lineage into nodes that add to the project's graph, and take nothing from it."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from sentinel_dagster.catalog.entities import Entity
from sentinel_dagster.catalog.names import Names
from sentinel_dagster.catalog.reader import Reader, ReadResult, Receipt
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.lineage import Graph, Node

_JOBS = ("dataJob", "dataProcessInstance")
_NO_COLUMNS = (
    "the catalog doesn't say which columns it reads\nIngest its column lineage, or release it once you have looked."
)


class DownstreamLineage(NamedTuple):
    nodes: tuple[Node, ...]
    urns: dict[str, list[str]]
    receipts: list[dict[str, object]]
    problem: str | None


def reach(reader: Reader, names: Names, root: str) -> DownstreamLineage:
    """What the catalog has below an asset. `names.graph` is the project's own graph."""
    graph, read = names.graph, ReadResult()
    try:
        own = reader.find(names.of_asset(root))
        # The catalog may lack the edge to a model, and still know the dashboards on that model.
        below = [urn for name in graph.ordered(graph.downstream(root)) for urn in names.of_asset(name)]
        read = reader.lineage([*own, *below], "downstream")
        if not own:
            fix = "Ingest it, run `sentinel publish`, or give its URN under `datahub.urns`."
            read.receipts.insert(0, Receipt(root, 0, f"DataHub has no {names.of_asset(root)[0]}. {fix}"))
        elif not read.listed_by and not read.problem:
            problem = "DataHub lists nothing downstream of it. Its lineage may not be ingested, or not yet indexed."
            read.receipts.append(Receipt(root, 0, problem))
    except SentinelError as error:
        read.receipts.append(Receipt(root, 0, str(error)))
    assets = _assets(read.entities, names)
    urns = defaultdict(list)
    for urn in sorted(assets, key=lambda urn: _rank(read.entities[urn])):
        urns[assets[urn]].append(urn)
    nodes = _nodes(read, assets, urns, names)
    kept = {node.name: urns[node.name] for node in nodes}
    return DownstreamLineage(tuple(nodes), kept, [receipt.to_dict() for receipt in read.receipts], read.problem)


def mark_incomplete(nodes: Iterable[Node], root: str, problem: str) -> list[Node]:
    """After an incomplete read, a path to any of the catalog's assets may be missing. None of them may continue."""
    unknown = f"its lineage could not be read in full ({problem.rstrip('.')})\nScan again once it can."
    changed = (
        replace(node, parents=tuple(dict.fromkeys([*node.parents, root])), unreadable=unknown) if node.partial else node
        for node in nodes
    )
    return [*changed, Node(root, "external", incomplete=problem)]


def _rank(entity: Entity) -> tuple[bool, str]:
    """Of siblings, the warehouse's comes first."""
    return entity.platform in ("dbt", "dagster"), entity.urn


def _assets(entities: dict[str, Entity], names: Names) -> dict[str, str]:
    """Siblings are one asset: the project's if any of them is, or else one named after the table."""
    sibling_sets: dict[str, set[str]] = {urn: {urn} for urn in entities}
    for urn, entity in entities.items():
        siblings = sibling_sets[urn].union(*(sibling_sets[other] for other in entity.siblings if other in sibling_sets))
        sibling_sets.update(dict.fromkeys(siblings, siblings))
    heads = {urn: min((entities[each] for each in siblings), key=_rank) for urn, siblings in sibling_sets.items()}
    # With no slash, a name can't be mistaken for the last part of a Dagster key.
    titles = {head.urn: f"{head.platform}:{head.title}".replace("/", ".") for head in heads.values()}
    repeats = Counter(title.lower() for title in (*titles.values(), *names.graph.nodes))
    assets = {}
    for urn, head in heads.items():
        title = titles[head.urn]
        if repeats[title.lower()] > 1:
            title += f" ({hashlib.sha256(head.urn.encode()).hexdigest()[:6]})"
        assets[urn] = next(filter(None, map(names.asset, [urn, *sorted(sibling_sets[urn])])), title)
    return assets


def _nodes(read: ReadResult, assets: dict[str, str], urns: dict[str, list[str]], names: Names) -> list[Node]:
    graph, entities = names.graph, read.entities
    known = {*graph.nodes, *names.copies}
    parents: dict[str, set[str]] = defaultdict(set)
    columns: dict[str, dict[str, set[tuple[str, str]]]] = defaultdict(lambda: defaultdict(set))
    explained = set()
    for entity in entities.values():
        for above, below in entity.edges:
            if above in assets and below in assets:
                explained.add(below)
                if _is_new_edge(graph, entities[above], assets[above], assets[below]):
                    parents[assets[below]].add(assets[above])
        for (above, source), (below, made) in entity.column_edges:
            if above in assets and below in assets and assets[above] != assets[below]:
                columns[assets[below]][made.lower()].add((assets[above], source.lower()))
    for urn, start in read.listed_by.items():
        # The index knows a path that the aspects don't show, so its columns are unknown.
        is_stray = urn in assets and urn not in explained and start in assets
        if is_stray and _is_new_edge(graph, entities[start], assets[start], assets[urn]):
            parents[assets[urn]].add(assets[start])
    needed = set[str]().union(*parents.values())
    nodes = []
    for name, siblings in sorted(urns.items()):
        family = [entities[urn] for urn in siblings]
        owners = tuple(dict.fromkeys(owner for entity in family for owner in entity.owners))
        node = Node(name, "external", tuple(sorted(parents[name])), owners=owners)
        if name in known:
            nodes.append(replace(node, owners=()) if name in graph.nodes and graph.nodes[name].owners else node)
        elif name in needed or not (family[0].type == "dataProcessInstance" or _is_dagster_op(family[0])):
            nodes.append(_catalog_node(node, family, columns[name]))
    return nodes


def _is_dagster_op(entity: Entity) -> bool:
    return entity.type in _JOBS and entity.platform == "dagster"


def _is_new_edge(graph: Graph, upstream: Entity, parent: str, child: str) -> bool:
    """A job's lineage joins all its inputs to all its outputs. Of what it builds, the project knows better."""
    if parent == child:
        return False
    if (node := graph.nodes.get(child)) is None:
        return True
    if _is_dagster_op(upstream) or (upstream.type in _JOBS and node.sql):
        return False
    return parent not in graph.upstream(child)


def _catalog_node(node: Node, siblings: Sequence[Entity], columns: dict[str, set[tuple[str, str]]]) -> Node:
    is_shown = siblings[0].type in ("chart", "dashboard")
    made = {column: tuple(sorted(pairs)) for column, pairs in sorted(columns.items()) if column}
    uses = tuple(sorted(columns.get("", ())))
    return replace(
        node,
        kind="dashboard" if is_shown else "view" if any(entity.is_view for entity in siblings) else "table",
        parents=tuple(sorted({*node.parents, *(parent for parent, _ in uses if is_shown)})),
        column_lineage=made or ({} if is_shown else None),
        uses=uses,
        unreadable=None if made or is_shown else _NO_COLUMNS,
        rebuild=False,
        partial=True,
    )
