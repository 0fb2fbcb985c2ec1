"""All that is known about how assets depend on each other, merged into one graph."""

import gc
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from itertools import chain
from pathlib import Path

from sentinel_dagster.errors import SentinelError, suggest
from sentinel_dagster.lineage.flow import Flow, flow_of
from sentinel_dagster.lineage.impact import Impact, Reach, assess
from sentinel_dagster.lineage.nodes import Node, TableIndex, linked, reachable, table_names
from sentinel_dagster.lineage.relation import REST, Parent
from sentinel_dagster.model import Decision, Fault


class Graph:
    """Cheap to make: SQL is analysed when an answer first needs it, and kept in memory and in `cache`."""

    def __init__(self, nodes: Iterable[Node], cache: Path | None = None) -> None:
        self.nodes: Mapping[str, Node] = linked(nodes)
        self._children: dict[str, list[str]] = defaultdict(list)
        for node in self.nodes.values():
            for parent in node.parents:
                self._children[parent].append(node.name)
        self._strays = {node.name for node in self.nodes.values() if node.stray}
        self._cache = cache
        self._flows: dict[str, Flow] = {}
        self.is_opened = False
        """The root of its faults is taken to have any column, and is known to lack those that are dropped."""
        self._opened: dict[str, Graph] = {}
        self._cut: dict[str, Graph] = {}

    def resolve(self, text: str) -> str:
        """An asset's full name, from that or its last parts, in any letter case."""
        if text in self.nodes:
            return text
        wanted = text.lower()
        found = [name for name in self.nodes if name.lower() == wanted]
        found = found or [name for name in self.nodes if name.lower().endswith(f"/{wanted}")]
        if not found:
            known = [*self.nodes] if "/" in text else [name.rpartition("/")[2] for name in self.nodes]
            raise SentinelError(f'There is no asset named "{text}". {suggest(text, known)}')
        return _only(text, found)

    def find_table(self, parts: tuple[str, ...], *, guess: bool = True) -> str | None:
        """The asset that is this warehouse table: by its relation, or else by a `guess` from its name."""
        found = self._tables.find(parts)
        if guess and not found:
            found = self._by_last_part.get(parts[-1].lower(), [])
        return _only(".".join(parts), found) if found else None

    @cached_property
    def _by_last_part(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self.nodes:
            found[name.rpartition("/")[2].lower()].append(name)
        return found

    def children(self, name: str) -> Sequence[str]:
        return self._children.get(name, ())

    def upstream(self, name: str) -> set[str]:
        return reachable([name], self._parents).keys() - {name}

    def downstream(self, name: str) -> set[str]:
        strays = self._strays - self.upstream(name) if self._strays else ()
        return reachable([name, *strays], self.children).keys() - {name}

    def ordered(self, names: Iterable[str]) -> list[str]:
        """Parents first."""
        position = self._sorted[0]
        return sorted(set(names), key=lambda name: (position.get(name, -1), name))

    def digest(self, asset: str) -> str:
        """Of all that decides what a fault in the asset reaches."""
        nodes = (self.nodes[name] for name in sorted({asset, *self.downstream(asset)} & self.nodes.keys()))
        parts = (
            (n.name, {*n.parents, *n.sql, *n.queries}, {*n.uses, *chain(*(n.column_lineage or {}).values())})
            for n in nodes
        )
        return sha256(ascii([(name, sorted(made), sorted(uses)) for name, made, uses in parts]).encode()).hexdigest()

    def impact(self, asset: str, faults: Sequence[Fault], *, withheld: bool = False) -> Impact:
        """A fault that is `withheld` never reaches the tables to which the asset is published."""
        if withheld and (tables := self._published(asset)):
            return self._impact_without(tables, asset, faults)
        if asset not in self.nodes:
            note = f"Nothing is known about {asset}, so what depends on it can't be told."
            return Impact((), (note,), asset, tuple(faults), complete=False)
        downstream = self.downstream(asset)
        cycles = [cycle for cycle in self._sorted[1] if cycle[0] == asset or cycle[0] in downstream]
        notes = [f"These assets form a cycle, which was followed all the way round: {' -> '.join(c)}." for c in cycles]
        # Flows and proofs hold no cycles, and each collection that making them sets off would walk the whole graph.
        if pause := gc.isenabled():
            gc.disable()
        try:
            return assess(self.tracing(asset, faults), asset, faults, self.ordered(downstream), notes)
        finally:
            if pause:
                gc.enable()

    def _published(self, asset: str) -> list[str]:
        """The tables to which it is published, or its copies are."""
        copies = [asset, *(name for name in self.children(asset) if self.nodes[name].copied_from == asset)]
        return [name for copy in copies for name in self.children(copy) if self.nodes[name].published_from == copy]

    def _impact_without(self, published: list[str], asset: str, faults: Sequence[Fault]) -> Impact:
        found = self.without_publishing(asset).impact(asset, faults)
        reached = {reach.name: reach for reach in found.assets}
        for table in published:
            reason = f"{table} only gets the states of {asset} that pass their check."
            for node in (self.nodes[name] for name in {table, *self.downstream(table)} - reached.keys()):
                reached[node.name] = Reach(
                    node.name,
                    node.kind,
                    Decision.CONTINUE,
                    reason=reason,
                    owners=node.owners,
                    parent=node.parents[0] if node.parents else "",
                )
        return replace(found, assets=tuple(reached[name] for name in self.ordered(reached)))

    def without_publishing(self, asset: str) -> "Graph":
        """This graph, less the edges from a copy to the tables to which it is published."""
        tables = [self.nodes[name] for name in self._published(asset)]
        if tables and asset not in self._cut:
            cut = {
                n.name: replace(
                    n,
                    parents=(),
                    sql=(),
                    column_lineage=None,
                    unique_id=None,
                    columns=self.nodes[n.published_from or asset].columns,
                )
                for n in tables
            }
            self._cut[asset] = Graph({**self.nodes, **cut}.values(), self._cache and self._cache / "unpublished")
        return self._cut.get(asset, self)

    def tracing(self, asset: str, faults: Sequence[Fault]) -> "Graph":
        """This graph; or, for a column that the asset isn't known to have, one where it may have any."""
        known = self.flow(asset).columns
        if REST in known or all(column.lower() in known for fault in faults for column in fault.columns):
            return self
        return self.opened(asset)

    def opened(self, asset: str) -> "Graph":
        if asset not in self._opened:
            opened = replace(self.nodes[asset], columns=(), sql=())
            self._opened[asset] = Graph({**self.nodes, asset: opened}.values(), self._cache and self._cache / "open")
            self._opened[asset].is_opened = True
        return self._opened[asset]

    def flow(self, name: str) -> Flow:
        if name not in self._flows:
            position = self._sorted[0]

            def unread(child: str) -> list[str]:
                node = self.nodes[child]
                uses_parents = node.sql or node.uses or node.column_lineage
                return [parent for parent in node.parents if parent not in self._flows] if uses_parents else []

            for each in self.ordered(reachable([name], unread)):
                node = self.nodes[each]
                parents = {}
                for parent in (*node.parents, each):
                    # The columns of a parent that comes later, in a cycle, aren't known yet.
                    flow = self._flows.get(parent) if position[parent] < position[each] else None
                    names = table_names(self.nodes[parent]) or ((parent.rpartition("/")[2],),)
                    parents[parent] = Parent(names, flow.columns, flow.unique) if flow else Parent(names, (REST,))
                self._flows[each] = flow_of(node, parents, self._cache)
        return self._flows[name]

    def inlined(self, name: str) -> set[str]:
        """What an asset reads through ephemeral models. Dagster has no assets for those, and skips to these."""

        def ephemeral(child: str) -> list[str]:
            return [parent for parent in self._parents(child) if self.nodes[parent].kind == "ephemeral"]

        return {parent for model in reachable(ephemeral(name), ephemeral) for parent in self._parents(model)}

    def _parents(self, name: str) -> Sequence[str]:
        return self.nodes[name].parents if name in self.nodes else ()

    @cached_property
    def _tables(self) -> TableIndex:
        return TableIndex(self.nodes.values())

    @cached_property
    def _sorted(self) -> tuple[dict[str, int], list[list[str]]]:
        """Each asset's position with parents first, and the cycles met. `graphlib` would stop at the first."""
        position: dict[str, int] = {}
        cycles = []
        trail = {"\0": iter(sorted(self.nodes))}
        while trail:
            name = next(reversed(trail))
            parent = next((parent for parent in trail[name] if parent not in position), None)
            if parent is None:
                position[trail.popitem()[0]] = len(position)
            elif parent not in trail:
                trail[parent] = iter(sorted(self.nodes[parent].parents))
            elif parent != name:
                names = list(trail)
                cycles.append([parent, *reversed(names[names.index(parent) :])])
        return position, cycles


def _only(text: str, found: Sequence[str]) -> str:
    if len(found) > 1:
        raise SentinelError(f'"{text}" could be {" or ".join(sorted(found))}. Give the asset\'s full name.')
    return found[0]
