"""DataHub where sentinel.yaml names one, and the local catalog otherwise."""

from collections.abc import Iterable

from sentinel_dagster.catalog.entities import Entity
from sentinel_dagster.catalog.local import LocalStore
from sentinel_dagster.catalog.mcp import McpStore
from sentinel_dagster.catalog.names import Names
from sentinel_dagster.catalog.reader import Reader
from sentinel_dagster.catalog.server import DataHubStore
from sentinel_dagster.catalog.store import DryRun, Json, Store
from sentinel_dagster.catalog.writing import Writer, lessons_urn
from sentinel_dagster.config import CopySettings, Settings
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.masking import without_literals
from sentinel_dagster.model import Clock, now


class Catalog:
    """Making one opens nothing."""

    def __init__(self, settings: Settings, clock: Clock = now, *, dry_run: bool = False) -> None:
        self._names = Names(settings)
        self.store: Store = LocalStore(settings.folder / "catalog.json")
        self._server: DataHubStore | None = None
        reading: Store | None = None
        if hub := settings.datahub:
            self.store = self._server = api = DataHubStore(hub, settings.secrets)
            reading = McpStore(api, hub, settings.root, settings.secrets) if hub.via == "mcp" else None
        self.unsent: dict[tuple[str, str], Json] = {}
        """What a dry run would have written."""
        if dry_run:
            self.store = DryRun(self.store, self.unsent)
        self.name = self.store.name
        self.reader = Reader(reading or self.store)
        self.writer = Writer(self.store, self._names.options, settings.environment, clock)

    def server(self) -> DataHubStore:
        if self._server is None:
            raise SentinelError("This needs a DataHub server. Name one under `datahub:` in sentinel.yaml.")
        return self._server

    def protected_columns(self, copy: CopySettings) -> set[str]:
        """Columns of either table that a tag or term protects. Raises SentinelError if that can't be read."""
        found = [self.reader.find(self._names.of_table(table)) for table in (copy.source, copy.target)]
        return {column for siblings in found for column in self.reader.protected_columns(siblings.values())}

    def describe(self, candidates: list[str]) -> Json:
        """All that the catalog has of a thing and its siblings. Its text is other people's."""
        siblings = list(self.reader.find(candidates).values())
        if not siblings:
            wanted = candidates[0] if candidates else "such entity"
            raise SentinelError(f"There is no {wanted} in {self.name}. Run `sentinel doctor`.")
        urns = [entity.urn for entity in siblings]
        above, below = self.reader.lineage(urns, "upstream"), self.reader.lineage(urns, "downstream")
        datasets = [entity.urn for entity in siblings if entity.type == "dataset"]
        incidents = [self.reader.attached(urn, "incidents") for urn in datasets]
        queries = [self.reader.attached(urn, "queries") for urn in datasets]
        infos = [each["incidentInfo"] for read in incidents for each in read.entities.values()]
        statements = [q["queryProperties"].get("statement", {}) for read in queries for q in read.entities.values()]
        edges = [edge for read in (above, below) for each in read.entities.values() for edge in each.column_edges]
        lists: dict[str, Iterable[str]] = {
            "urns": urns,
            "columns": (column for entity in siblings for column in entity.columns),
            "key": next(filter(None, (entity.key for entity in siblings)), ()),
            "owners": (owner for entity in siblings for owner in entity.owners),
            "tags_and_terms": (mark for entity in siblings for mark in entity.marks),
            "protected": sorted(self.reader.protected_columns(siblings)),
            "upstream": (urn for urn in above.listed_by if urn not in urns),
            "downstream": (urn for urn in below.listed_by if urn not in urns),
            "column_lineage": (f"{' '.join(a)} -> {' '.join(b)}" for a, b in edges if (a[0] in urns) != (b[0] in urns)),
            # The index that lists them lags, so one may be resolved by now.
            "open_incidents": (str(i.get("title", i["type"])) for i in infos if i["status"]["state"] == "ACTIVE"),
            "queries": (" ".join(without_literals(statement.get("value", "")).split()) for statement in statements),
        }
        receipts = [receipt.to_dict() for read in (above, below, *incidents, *queries) for receipt in read.receipts]
        return {name: list(dict.fromkeys(values)) for name, values in lists.items()} | {"receipts": receipts}

    def locate(self, candidates: list[str], *, search: bool = False) -> list[Entity]:
        """The entities to write to. In DataHub a write would create a missing one, under what may be a wrong guess."""
        found = list(Reader(self.store).find(candidates, search=search).values())
        return found or [Entity(urn, {}) for urn in candidates[:1] if self.store.is_local]

    def family(self, names: Names, asset: str) -> list[Entity]:
        """An asset's entities. Only a copy is worth a search for another letter case."""
        return self.locate(names.of_asset(asset), search=asset in names.copies)

    def lessons(self, assets: Iterable[str]) -> list[str]:
        """Attestations, as anyone who can write to the catalog may have left them."""
        found = self.store.read([lessons_urn(asset) for asset in assets], ["documentInfo"]).values()
        infos = [info.value for aspects in found for info in aspects.values()]
        return [text for info in infos for text in info.get("customProperties", {}).values()]

    def owners(self, names: Names, asset: str) -> list[str]:
        """Those that dbt or Dagster name and the catalog has, or else the default one."""
        choices = names.owners(asset)
        known = Reader(self.store).entities(urn for urns in choices for urn in urns)
        found = (next((urn for urn in urns if urn in known or self.store.is_local), None) for urns in choices)
        return list(dict.fromkeys(filter(None, found))) or list(filter(None, [names.options.default_owner]))
