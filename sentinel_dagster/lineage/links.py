"""Joins what dbt, Dagster and catalogs each know, and adds the edges that none of them lists."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from sentinel_dagster.lineage.nodes import Node, best_matches, merge, quoted, table_names, unique


class TableIndex:
    """Finds assets by their names in the warehouse."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._index: dict[str, list[tuple[str, tuple[str, ...]]]] = defaultdict(list)
        for node in nodes:
            for relation in table_names(node) if node.kind != "ephemeral" else ():
                self._index[relation[-1].lower()].append((node.name, relation))

    def find(self, parts: tuple[str, ...]) -> list[str]:
        return best_matches(parts, self._index.get(parts[-1].lower(), ())) if parts else []


def linked(described: Iterable[Node]) -> dict[str, Node]:
    """One node for each name, parents included."""
    nodes: dict[str, Node] = {}
    for node in described:
        nodes[node.name] = merge(nodes[node.name], node) if node.name in nodes else node

    # A dbt source that is really another asset's table, under a second name, hands on whatever that holds.
    sources = [node for node in nodes.values() if _is_bare_source(node)]
    built = TableIndex(node for node in nodes.values() if len(node.relation) > 1 and not _is_bare_source(node))
    for node in sources:
        if same := built.find(node.relation):
            sql = tuple(f"select * from {quoted(nodes[name].relation)}" for name in same)
            nodes[node.name] = replace(node, kind="ephemeral", parents=tuple(same), sql=sql)

    tables = TableIndex(nodes.values())
    for node in list(nodes.values()):
        more = [name for parts in node.mentions for name in tables.find(parts)]
        more += [parent for pairs in (node.column_lineage or {}).values() for parent, _ in pairs]
        if more := [parent for parent in more if parent != node.name]:
            node = nodes[node.name] = replace(node, parents=unique((*node.parents, *more)))
        for parent in node.parents:
            if parent not in nodes:
                nodes[parent] = Node(parent, "external")
    return nodes


def _is_bare_source(node: Node) -> bool:
    return node.kind == "external" and bool(node.unique_id) and not node.parents and not node.columns
