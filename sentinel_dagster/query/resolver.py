"""The graph's assets and sentinel.yaml's tables as one map. A source that no asset stands for goes by its own name."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from sentinel_dagster.config import CopySettings, Settings, TableName
from sentinel_dagster.errors import SentinelError, suggest
from sentinel_dagster.lineage import Graph, Node
from sentinel_dagster.lineage.nodes import reachable, table_names, unique


class Link(NamedTuple):
    """An entry of `copies:`, between two assets."""

    name: str
    options: CopySettings
    source: str
    asset: str


class TableResolver:
    """Links are worked out as they are asked for, so that one scan does not pay for a thousand copies."""

    def __init__(self, settings: Settings, graph: Graph, asset_of: Callable[[str], str]) -> None:
        self.settings, self.graph, self._asset_of = settings, graph, asset_of
        self._links: dict[str, Link] = {}
        self._by_word: dict[str, list[str]] = defaultdict(list)
        self._by_target = {str(copy.target).lower(): name for name, copy in settings.copies.items()}
        for name, copy in settings.copies.items():
            words = (copy.source.parts[-1], copy.target.parts[-1], str(copy.source), _last(copy.asset or ""))
            for word in {word.lower() for word in words}:
                self._by_word[word].append(name)

    def node(self, asset: str) -> Node:
        return self.graph.nodes.get(asset) or Node(asset, "external")

    def link(self, name: str) -> Link:
        if name not in self._links:
            copy, asset = self.settings.copies[name], self._asset_of(name)
            upstream_copy = self._by_target.get(str(copy.source).lower())
            source = self._asset_of(upstream_copy) if upstream_copy else None
            with suppress(SentinelError):
                source = source or self.node(asset).copied_from or self.graph.find_table(copy.source.parts)
            # Found by its name alone, it may be the copy, or a model made from it.
            if source is None or source == asset or asset in self.graph.upstream(source):
                source = str(copy.source)
            self._links[name] = Link(name, copy, source, asset)
        return self._links[name]

    def links(self, asset: str) -> list[Link]:
        """Those that start or end at this asset."""
        words = {asset, _last(asset), *(relation[-1] for relation in table_names(self.node(asset)))}
        words |= {self.settings.copies[name].target.parts[-1] for name in self._by_word.get(_last(asset).lower(), ())}
        names = sorted({name for word in words for name in self._by_word.get(word.lower(), ())})
        return [link for link in map(self.link, names) if asset in (link.source, link.asset)]

    def parents(self, asset: str) -> list[str]:
        sources = [link.source for link in self.links(asset) if link.asset == asset]
        return [parent for parent in unique([*sources, *self.node(asset).parents]) if parent != asset]

    def upstream(self, asset: str) -> dict[str, int]:
        """Each asset above, with its distance, nearest first."""
        distance = reachable([asset], self.parents)
        del distance[asset]
        return distance

    def table(self, asset: str) -> TableName | None:
        """Where its rows are. A model is taken to be in the warehouse of the nearest copy above it."""
        for link in self.links(asset):
            return link.options.target if link.asset == asset else link.options.source
        node = self.node(asset)
        if not node.relation or node.kind in ("ephemeral", "dashboard"):
            return None
        above = (link for parent in self.upstream(asset) for link in self.links(parent) if link.asset == parent)
        nearest = next((link.options for link in above), None) or next(iter(self.settings.copies.values()), None)
        return TableName(nearest.target.connection, node.relation, (False,) * len(node.relation)) if nearest else None

    def assets(self) -> list[str]:
        ends = (end for link in map(self.link, self.settings.copies) for end in (link.source, link.asset))
        return list(unique([*ends, *self.graph.nodes]))

    def resolve(self, text: str) -> str:
        """An asset, from its name or the end of its table's."""
        assets, wanted = self.assets(), text.lower()
        if found := [asset for asset in assets if asset.lower() == wanted]:
            return found[0]
        for asset in assets:
            tables = [link.options.target if link.asset == asset else link.options.source for link in self.links(asset)]
            names = [(table.connection, *table.parts) for table in tables] + [self.node(asset).relation]
            spellings = [f".{'.'.join(name)}".lower() for name in names]
            if _last(asset).lower() == wanted or any(spelling.endswith(f".{wanted}") for spelling in spellings):
                found.append(asset)
        if not found:
            raise SentinelError(f'"{text}" is no table of sentinel.yaml or of the project. {suggest(text, assets)}')
        if len(found) > 1:
            raise SentinelError(f'"{text}" could be {" or ".join(found)}. Give its full name, in double quotes.')
        return found[0]


def _last(asset: str) -> str:
    return asset.rpartition("/")[2]
