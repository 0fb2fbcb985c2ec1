"""The one mapping between assets, dbt nodes, tables and DataHub's URNs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from sentinel_dagster.catalog.entities import encode, parse_dataset
from sentinel_dagster.config import ConnectionConfig, Settings, TableName
from sentinel_dagster.config.connections import BUILT_IN, PLUGINS, config_class
from sentinel_dagster.config.datahub import CatalogSettings
from sentinel_dagster.lineage import Graph


class Names:
    """Says which URNs a thing may have, likeliest first. Only the catalog can say which of them exist."""

    def __init__(
        self,
        settings: Settings,
        graph: Graph | None = None,
        copies: Mapping[str, TableName] | None = None,
        learned: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        """`copies` has the table of each asset that is a copy. `learned` has the URNs that earlier reads found."""
        self.options = settings.datahub or CatalogSettings()
        self.graph = graph or Graph(())
        self.copies = copies or {}
        self._connections = settings.connections
        self._learned = learned or {}

    def of_table(self, table: TableName) -> list[str]:
        if urn := self.options.urns.get(str(table)):
            return [urn]
        connection = self._connections[table.connection]
        parts = [*connection.default_namespace[: max(0, 3 - len(table.parts))], *table.parts]
        return self._datasets(connection.type, parts, table.connection)

    def of_asset(self, asset: str) -> list[str]:
        node, short = self.graph.nodes.get(asset), asset.rpartition("/")[2]
        for name in (asset, node and node.unique_id, short if short not in self.graph.nodes else None):
            if name and name in self.options.urns:
                return [self.options.urns[name]]
        if node and node.partial:
            return list(self._learned.get(asset, ()))
        urns = self.of_table(self.copies[asset]) if asset in self.copies else []
        if node and node.unique_id and node.kind == "dashboard":
            instance = self.options.platform_instances.get("dbt")
            urns.append(f"urn:li:dashboard:(dbt,{encode('.'.join(filter(None, [instance, node.unique_id])))})")
        elif node:
            dialect = node.dialect or (self._dbt_dialect if node.unique_id else None)
            for relation in filter(None, (node.relation, *node.aliases)):
                for platform, connection in self._warehouses(dialect, relation) if node.kind != "ephemeral" else ():
                    urns += self._datasets(platform, relation, connection)
                urns += self._datasets("dbt", relation) if node.unique_id else []
        urns += self._learned.get(asset, ())
        if not (node and node.kind == "dashboard"):
            urns += self._datasets("dagster", asset.split("/"))
        return list(dict.fromkeys(urns))

    def asset(self, urn: str) -> str | None:
        """Letter case counts only where it tells two assets apart."""
        found = self._assets.get(urn.lower(), [])
        exact = [name for name in found if self.of_asset(name)[0] == urn] if found[1:] else []
        nodes = self.graph.nodes
        built = {name for name in found if name in nodes and nodes[name].kind not in ("external", "ephemeral")}
        # A table that one project builds and another reads is its builder's.
        return min(exact or found, key=lambda name: (name not in self.copies, name not in built), default=None)

    def table(self, urn: str) -> TableName | None:
        """The table behind a dataset, if exactly one connection can be the one that reaches it."""
        for name, given in self.options.urns.items():
            if given == urn and "." in name and (table := TableName.parse(name)).connection in self._connections:
                return table
        dataset, found = parse_dataset(urn), []
        for name, connection in self._connections.items():
            if dataset and (dataset[0], dataset[2]) == (connection.type, self.options.env):
                prefix = f"{instance}." if (instance := self._instance(connection.type, name)) else ""
                parts = dataset[1][len(prefix) :].split(".") if dataset[1].lower().startswith(prefix.lower()) else []
                if _reaches(connection, parts) or (len(parts) > 2 and not connection.has_databases):
                    own = tuple(parts[1:] if connection.only_database else parts)
                    quoted = tuple(connection.quotes_capitals and part != part.lower() for part in own)
                    found.append(TableName(name, own, quoted))
        return found[0] if len(found) == 1 else None

    def owners(self, asset: str) -> list[list[str]]:
        """For each owner that dbt or Dagster names, the URNs that it may have."""
        found = []
        for owner in self.graph.nodes[asset].owners if asset in self.graph.nodes else ():
            name = encode(owner.removeprefix("team:"))
            users = [f"urn:li:corpuser:{each}" for each in (name, name.partition("@")[0])]
            guessed = [*(() if owner.startswith("team:") else users), f"urn:li:corpGroup:{name}"]
            given = owner if owner.startswith("urn:li:") else self.options.owners.get(owner)
            found.append([given] if given else guessed)
        return found

    @cached_property
    def _assets(self) -> dict[str, list[str]]:
        assets = defaultdict(list)
        for name in sorted({*self.graph.nodes, *self.copies}):
            for urn in {urn.lower() for urn in self.of_asset(name)}:
                assets[urn].append(name)
        return assets

    @cached_property
    def _dbt_dialect(self) -> str | None:
        """For sources and seeds, which have no SQL of their own."""
        dialects = {node.dialect for node in self.graph.nodes.values() if node.unique_id and node.dialect}
        return dialects.pop() if len(dialects) == 1 else None

    def _warehouses(self, dialect: str | None, relation: Sequence[str]) -> list[tuple[str, str | None]]:
        """Only dbt says which engine it is in. Anything else may be in any."""
        if dialect:
            names = [name for name, each in self._connections.items() if each.type == dialect]
            return [(dialect, name) for name in names] or [(dialect, None)]
        return [(each.type, name) for name, each in self._connections.items() if _reaches(each, relation)]

    def _instance(self, platform: str, connection: str | None) -> str | None:
        return self.options.platform_instances.get(connection or "") or self.options.platform_instances.get(platform)

    def _datasets(self, platform: str, parts: Iterable[str], connection: str | None = None) -> list[str]:
        name, instance = ".".join(parts), self._instance(platform, connection)
        # Connectors can be told to keep the letter case, or to lower it. Each starts with its connector's default.
        cases = [name.lower(), name, name.upper()] if is_lowercase(platform) else [name, name.lower()]
        names = [f"{prefix}.{each}" for prefix in (instance, instance.lower()) for each in cases] if instance else cases
        return [
            f"urn:li:dataset:(urn:li:dataPlatform:{platform},{encode(each)},{self.options.env})"
            for each in dict.fromkeys(names)
        ]


def is_lowercase(platform: str | None) -> bool:
    """Whether DataHub's connector for the platform puts names in lower case, unless it is told not to."""
    return platform == "dbt" or (platform in (*BUILT_IN, *PLUGINS) and config_class(platform).has_lowercase_urns)


def _reaches(connection: ConnectionConfig, full_name: Sequence[str]) -> bool:
    if len(full_name) != (3 if connection.has_databases else 2):
        return False
    return connection.only_database is None or connection.only_database.lower() == full_name[0].lower()
