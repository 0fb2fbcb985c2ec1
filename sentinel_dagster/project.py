"""A project's settings, assets and copies, as the ledger knows them now. Nothing here writes."""

import json
import logging
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from sentinel_dagster.config import CopySettings, Settings
from sentinel_dagster.containment.graphs import ProjectGraph, asset_of
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger import Ledger, Transaction
from sentinel_dagster.ledger.records import DeclaredCopy
from sentinel_dagster.lineage import Graph, dbt_nodes

if TYPE_CHECKING:
    from sentinel_dagster.query import TableResolver


class Project:
    def __init__(self, settings: Settings, ledger: Ledger, graphs: ProjectGraph) -> None:
        self.settings, self.graphs, self.ledger = settings, graphs, ledger
        self._declared: tuple[list[DeclaredCopy], Settings] = [], settings

    def with_declared(self, tx: Transaction | None = None) -> Settings:
        """The settings, plus the copies that wildcards stand for and that DataHub declares, as last listed."""
        settings = self.settings
        if not ((settings.datahub or settings.wildcards) and self.ledger.exists):
            return settings
        with nullcontext(tx) if tx else self.ledger.read() as reading:
            declared = [each for each in reading.declared_copies.all() if each.name not in settings.copies]
        if self._declared[0] != declared:
            self._declared = declared, self._with(declared)
        return self._declared[1]

    def _with(self, declared: list[DeclaredCopy]) -> Settings:
        settings, entries = self.settings, {}
        for each in declared:
            if each.wildcard in settings.wildcards and each.urn == settings.wildcards[each.wildcard].pattern:
                entries[each.name] = settings.member(each.wildcard, each.entry)
            elif settings.datahub and not each.wildcard:
                entries[each.name] = CopySettings.model_validate(each.entry).over(*filter(None, [settings.defaults]))
        known = settings.connections.keys()
        usable = {name: e for name, e in entries.items() if {e.source.connection, e.target.connection} <= known}
        return settings.model_copy(update={"copies": settings.copies | usable}) if usable else settings

    def graph(self, *, roughly: bool = False) -> Graph:
        if not self.ledger.exists:
            return self.graphs.union(None)
        with self.ledger.read() as tx:
            return self.graphs.union(tx, roughly=roughly)

    def asset_of(self, name: str) -> str:
        return asset_of(self.graph(roughly=True), name, self.with_declared().select([name])[name])

    def assets_of_copies(self) -> dict[str, str]:
        """As `asset_of` for each copy, reading the graph once."""
        graph = self.graph(roughly=True)
        return {name: asset_of(graph, name, copy) for name, copy in self.with_declared().copies.items()}

    def declared_assets(self, graph: Graph) -> dict[str, str]:
        """The asset of each copy that has no entry of its own, or its table's name if it has none."""
        found = {}
        for name, copy in self.with_declared().copies.items():
            if name not in self.settings.copies:
                found[name] = str(copy.target)
                with suppress(SentinelError):
                    found[name] = asset_of(graph, name, copy)
        return found

    def warn_of_unmatched_copies(self, graph: Graph) -> None:
        """As the project loads. It is no error there, or one mistyped `asset` would stop every other asset too."""
        for name, copy in self.settings.copies.items():
            try:
                asset_of(graph, name, copy)
            except SentinelError as error:
                warn_once(f"Warning: {error} Until then, whatever may depend on it can't be checked.")
        self._warn_of_idle_selectors()

    def _warn_of_idle_selectors(self) -> None:
        for selector in self.graphs.idle_selectors:
            warn_once(f'Warning: "{selector}" under `intermediate` matches no asset, so it has no effect.')

    def read_dbt_project(self) -> None:
        """For a process that has no Dagster definitions. Models keep the names that Dagster stored for them."""
        if self.settings.dbt:
            names = {node.unique_id: node.name for node in self.graph().nodes.values() if node.unique_id}
            self.graphs.describe("dbt", dbt_nodes(self.dbt_manifest(), names, self.settings.dbt.manifest_path.parent))
            if not self.settings.dagster:
                self._warn_of_idle_selectors()

    def knows_dagster(self) -> bool:
        with self.ledger.read() as tx:
            return any(graph.origin == "dagster" for graph in self.graphs.active(tx))

    def dbt_manifest(self) -> Mapping[str, Any]:
        assert self.settings.dbt
        path = self.settings.dbt.manifest_path
        try:
            manifest: dict[str, Any] = json.loads(path.read_bytes())
        except (OSError, ValueError):
            raise SentinelError(f"{path} is missing or unreadable. Run `dbt parse` in that project.") from None
        return manifest


@cache
def warn_once(message: str) -> None:
    logging.getLogger("sentinel").warning(message)


def resolver_of(settings: Settings, graph: Graph) -> "TableResolver":
    from sentinel_dagster.query import TableResolver

    def asset(name: str) -> str:
        copy = settings.copies[name]
        # That copy's own scan reports this. It must not stop the others.
        with suppress(SentinelError):
            return asset_of(graph, name, copy)
        return str(copy.target)

    return TableResolver(settings, graph, asset)
