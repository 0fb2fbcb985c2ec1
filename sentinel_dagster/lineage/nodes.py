"""Assets as dbt, Dagster or a catalog describes them, and the descriptions joined. No SQL is analysed here."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic import TypeAdapter

T = TypeVar("T")


@dataclass(frozen=True)
class Node:
    """One asset as one source of knowledge describes it."""

    name: str
    kind: str = "table"
    """table, view, ephemeral, incremental, snapshot, dashboard, or external (no code of its own here)."""
    parents: tuple[str, ...] = ()
    relation: tuple[str, ...] = ()
    """The parts of its name in the warehouse."""
    columns: tuple[str, ...] = ()
    """All of its columns, in the table's order. Empty where they aren't known."""
    column_lineage: Mapping[str, tuple[tuple[str, str], ...]] | None = None
    """Declared by a Python asset: for each of its columns, the (parent, column) pairs it is made from."""
    owners: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()
    unique_id: str | None = None
    criticality: str | None = None
    rebuild: bool = True
    incomplete: str | None = None
    """Why it may have children that the graph lacks."""

    sql: tuple[str, ...] = ()
    """Each query that it may run: an incremental model has two."""
    queries: tuple[str, ...] = ()
    """Those that its Jinja runs first. Their results go into its SQL, so all of it depends on them."""
    dialect: str | None = None
    unreadable: str | None = None
    """Why its SQL isn't known, and what to do about that."""
    keys: tuple[str, ...] = ()
    """Its own columns that decide which rows a merge keeps. `*` is all of them."""
    fixed: bool = False
    """Its build fails when a column goes missing, even from a `select *`."""
    uses: tuple[tuple[str, str], ...] = ()
    """(parent, column) pairs that all of it depends on, such as a dashboard's. An empty parent is any parent."""
    mentions: tuple[tuple[str, ...], ...] = ()
    """Warehouse tables that its SQL names without `ref` or `source`."""
    aliases: tuple[tuple[str, ...], ...] = ()
    """Other warehouse names that it goes by."""
    partial: bool = False
    """Only a catalog describes it, so it may read more of its parents than it is said to."""
    stray: bool = False
    """Its parents aren't all known, so any fault may reach it."""
    listed: tuple[tuple[tuple[str, ...], tuple[str, ...]], ...] = ()
    """The tables whose columns its SQL was written out from, and the lists that were used."""
    intermediate: bool = False
    """Only other assets read it, so it may carry a fault in place of being held."""
    labels: tuple[str, ...] = ()
    """What selectors match, such as `tag:internal`. They are not stored."""
    published_from: str | None = None
    """The copy of which it gets only the states that passed their check."""
    copied_from: str | None = None
    """Its source, where that has a check."""

    @property
    def has_inputs(self) -> bool:
        """An asset that reads nothing can't be held, so it runs whatever state the ledger is in."""
        return bool(self.parents or self.mentions or self.stray)

    def to_dict(self) -> dict[str, Any]:
        """JSON values, without the fields that have their default."""
        document: dict[str, Any] = _JSON.dump_python(self, mode="json", exclude_defaults=True, exclude={"labels"})
        return document

    @staticmethod
    def from_dict(document: Mapping[str, Any]) -> "Node":
        # Unknown fields are ignored: code locations that share a ledger may run different versions.
        return _JSON.validate_python(document)


_JSON = TypeAdapter(Node)


def unique(items: Iterable[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(items))


def reachable(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> dict[str, int]:
    """The starts and all that they lead to, each with its distance, nearest first."""
    distance = dict.fromkeys(starts, 0)
    queue = list(distance)
    for name in queue:
        for other in neighbours(name):
            if other not in distance:
                distance[other] = distance[name] + 1
                queue.append(other)
    return distance


def _merge(one: Node, other: Node) -> Node:
    """What two descriptions of an asset say together. Neither can take away what the other knows."""
    declared = [node.column_lineage for node in (one, other) if node.column_lineage is not None]
    lineage = {name: unique(p for each in declared for p in each.get(name, ())) for d in declared for name in d}
    relation = max(one.relation, other.relation, key=len)
    longer, shorter = sorted([one.columns, other.columns], key=len, reverse=True)
    known = {name.lower() for name in longer}
    merged: dict[str, Any] = {
        "kind": max(one.kind, other.kind, key=lambda kind: {"external": 0, "table": 1}.get(kind, 2)),
        "relation": relation,
        "aliases": tuple(name for name in unique(table_names(one, other)) if name != relation),
        "columns": longer + tuple(name for name in shorter if name.lower() not in known),
        "column_lineage": lineage if declared else None,
        "criticality": max(one.criticality, other.criticality, key=rank),
        "rebuild": one.rebuild and other.rebuild,
    }
    # Of any other field, lists are joined, and otherwise the first value that is set counts.
    for name in vars(one).keys() - merged.keys():
        first, second = getattr(one, name), getattr(other, name)
        merged[name] = unique(first + second) if isinstance(first, tuple) else first or second
    return Node(**merged)


def rank(criticality: str | None) -> int:
    """From 1 for low to 4 for critical. A word of a team's own counts as medium, and none as 0."""
    return {"low": 1, "high": 3, "critical": 4}.get(criticality.lower(), 2) if criticality else 0


def table_names(*nodes: Node) -> tuple[tuple[str, ...], ...]:
    return tuple(name for node in nodes for name in (node.relation, *node.aliases) if name)


def quoted(relation: tuple[str, ...]) -> str:
    return ".".join('"{}"'.format(part.replace('"', '""')) for part in relation)


def best_matches(parts: tuple[str, ...], relations: Iterable[tuple[str, tuple[str, ...]]]) -> list[str]:
    """The assets that a table name can mean. Either side may leave out leading parts; a full match wins."""
    wanted = [part.lower() for part in reversed(parts)]
    scored = [
        ((min(len(relation), len(wanted)), len(relation) == len(wanted)), name)
        for name, relation in relations
        if all(a.lower() == b for a, b in zip(reversed(relation), wanted, strict=False))
    ]
    return list(unique(name for score, name in scored if score == max(scored)[0]))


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
    """One node for each name, parents included, with the edges that no description lists."""
    nodes: dict[str, Node] = {}
    for node in described:
        nodes[node.name] = _merge(nodes[node.name], node) if node.name in nodes else node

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
