"""Which columns of an asset are protected: those that someone marked, and those made from them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from sentinel_dagster.config import CopySettings
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.lineage import Graph, Node
from sentinel_dagster.lineage.nodes import reachable
from sentinel_dagster.lineage.relation import OTHER, REST, UNNAMED
from sentinel_dagster.masking import NO_VALUES, Masker, Misspelt
from sentinel_dagster.query.resolver import Link, TableResolver

_ALL = "\0all"
"""Among an asset's protected columns: any may be made from a protected one."""


@dataclass(repr=False)
class Classification:
    """Short-lived: it remembers what the catalog said."""

    _resolver: TableResolver
    _salt: bytes
    _in_catalog: Callable[[CopySettings], Iterable[str]]
    is_readable: bool
    columns_of: Callable[[CopySettings], set[str]] | None = None
    """Those of a copy and its source. A comparison does without, as it sees a misspelt `protected` by itself."""
    _marks: dict[str, set[str]] = field(default_factory=dict)

    def masker(self, *assets: str) -> Masker:
        """For values of any of these assets. It masks everything if a classification can't be read."""
        resolver = self._resolver
        related = reachable(assets, self._neighbours)
        above = {name for asset in assets for name in (asset, *resolver.upstream(asset))}
        modes = [link.options.samples for name in above for link in resolver.links(name)]
        if "none" in (resolver.settings.samples, *modes):
            return NO_VALUES
        try:
            protected = {name: set(self._marked(name)) for name in related}
        except SentinelError:
            self.is_readable = False
        if not self.is_readable:
            return Masker(self._salt, everything=True)
        size = -1
        while size < (size := sum(map(len, protected.values()))):
            for name in reversed(related):
                protected[name] |= self._inherited(name, protected)
        columns = {column for asset in assets for column in protected[asset]}
        return Masker(self._salt, frozenset(columns - {_ALL}), everything=_ALL in columns)

    def _neighbours(self, asset: str) -> list[str]:
        """What is upstream, and other copies of it: a mark on one copy says what the source holds."""
        return [*self._resolver.parents(asset), *(link.asset for link in self._resolver.links(asset))]

    def _marked(self, asset: str) -> set[str]:
        if asset not in self._marks and self.is_readable:
            settings, links = self._resolver.settings, self._resolver.links(asset)
            marked = {*settings.protected, *self._resolver.node(asset).protected}
            for link in links:
                marked |= {*link.options.protected}
                if self.columns_of and (link.options.protected or settings.protected):
                    misspelt = Misspelt.among(self.columns_of(link.options), link.options.protected, settings.protected)
                    marked |= {_ALL} if misspelt.everything else misspelt.columns
                if link.asset == asset:
                    marked |= {*self._in_catalog(link.options)}
            if settings.datahub and not links and (table := self._resolver.table(asset)):
                marked |= {*self._in_catalog(CopySettings.model_construct(source=table, target=table))}
            self._marks[asset] = {column.lower() for column in marked}
        return self._marks.get(asset, set())

    def _inherited(self, asset: str, protected: Mapping[str, set[str]]) -> set[str]:
        links = self._resolver.links(asset)
        found = {column for link in links for column in _across(link, asset, protected)}
        sources = {link.source for link in links if link.asset == asset}
        node = self._resolver.node(asset)
        # A copy is its source's rows, whatever else its loader waits for.
        if asset in self._resolver.graph.nodes and (node.sql or not sources):
            found |= _derived(self._resolver.graph, asset, protected)
        else:
            found |= {column for parent in node.parents for column in protected[parent] if parent not in sources}
        return found


def _across(link: Link, asset: str, protected: Mapping[str, set[str]]) -> set[str]:
    """What one end of a link takes from the other."""
    theirs = protected[link.source if asset == link.asset else link.asset]
    found = set(theirs) if asset == link.asset else theirs - {_ALL}
    if link.options.query and asset == link.asset and theirs:
        sql = link.options.query.replace("{source}", "source")
        graph = Graph([Node("copy", parents=("source",), sql=(sql,), dialect="duckdb")])
        found |= _derived(graph, "copy", {"source": theirs})
    pairs = [{source.lower(), target.lower()} for source, target in link.options.rename.items()]
    return found.union(*(pair for pair in pairs if pair & (found | protected[asset])))


def _derived(graph: Graph, asset: str, protected: Mapping[str, set[str]]) -> set[str]:
    parents = {parent for parent in graph.nodes[asset].parents if parent != asset and protected[parent]}
    if not parents:
        return set()
    flow = graph.flow(asset)
    if parents - flow.tables - graph.inlined(asset):
        return {_ALL}
    found = set()
    for column in flow.output.columns:
        for read in column.reads | column.passes:
            theirs = protected.get(read.table, set())
            if column.name == REST and read.column == REST and read in column.passes:
                found |= theirs - read.but
            elif (theirs - read.but if read.column == REST else theirs & {read.column, _ALL}) and read.column != OTHER:
                # The engine or a pivot names this column, so it could go by any name.
                found.add(_ALL if column.name == REST or column.name.startswith(UNNAMED) else column.name)
    if not graph.nodes[asset].sql:
        # It declares the lineage of some columns. The others may be made from anything.
        found |= {_ALL if column.name == REST else column.name for column in flow.output.columns if not column.reads}
    return found
