"""What `sentinel doctor` asks of DataHub. No probe writes anything."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from sentinel_dagster.catalog.catalog import Catalog
from sentinel_dagster.catalog.entities import Entity
from sentinel_dagster.catalog.marks import PROPERTY
from sentinel_dagster.catalog.reader import ReadResult, tag_urn
from sentinel_dagster.catalog.store import CatalogError, entity_type
from sentinel_dagster.catalog.writing import own_urn
from sentinel_dagster.config.datahub import DataHubSettings
from sentinel_dagster.errors import SentinelError

State = Literal["working", "absent", "denied", "failing", "warn"]
_POLICIES = "integrations/datahub/policies.json in Sentinel's source repository"
_STATES: dict[int, State] = {401: "denied", 403: "denied", 404: "absent"}


@dataclass(frozen=True)
class Probe:
    name: str
    state: State
    detail: str
    fix: str = ""


def probe(name: str, attempt: Callable[[], Probe | str], fix: str = "") -> Probe:
    try:
        result = attempt()
    except SentinelError as error:
        status = error.status if isinstance(error, CatalogError) else 0
        return Probe(name, _STATES.get(status, "failing"), str(error), fix)
    except (LookupError, TypeError, AttributeError):
        return Probe(name, "failing", "The answer lacks parts that were asked for.", fix)
    return result if isinstance(result, Probe) else Probe(name, "working", result)


def probe_datahub(catalog: Catalog, settings: DataHubSettings, tables: Mapping[str, Sequence[str]]) -> Iterator[Probe]:
    """`tables` has the URNs that each copy's table may have."""
    checks = _ServerChecks(catalog, settings)
    for name, attempt in {"DataHub": checks.server, "DataHub login": checks.login}.items():
        yield (result := probe(name, attempt))
        if result.state not in ("working", "warn"):
            return
    yield from checks.warnings
    for name, urns in tables.items():
        yield probe(f"DataHub dataset of {name}", partial(checks.dataset, name, urns))
    reader = catalog.reader
    sample = next(iter(checks.found.values()), None)
    yield probe("DataHub search", lambda: _counted(reader.tagged(settings.tags.target), "tagged as copies"))
    for name, entity in checks.found.items():
        yield probe(f"DataHub lineage of {name}", partial(checks.lineage, name, entity))
    if sample:
        yield probe("DataHub open incidents", lambda: _counted(reader.attached(sample.urn, "incidents"), "open"))
        yield probe("DataHub queries", lambda: _counted(reader.attached(sample.urn, "queries"), "recorded"))
    dataset = [sample.urn] if sample else [urns[0] for urns in tables.values()][:1]
    targets = {
        "incidents": [own_urn("incident", "probe")],
        "assertions": [own_urn("assertion", "probe")],
        "tags": [tag_urn(settings.tags.risk), *dataset],
        "properties": [f"{PROPERTY}status", *dataset],
        "owners": dataset,
        "documents": [own_urn("document", "probe")],
    }
    for write in settings.writes:
        yield probe(f"DataHub writes: {write}", partial(checks.may_write, write, targets[write]))
    if settings.poll_events:
        fix = "Grant GET_PLATFORM_EVENTS and switch on GMS's events API, or use the Actions plugin."
        yield probe("DataHub events", lambda: f"The stream is at {catalog.server().events(None)[1]}.", fix)


def _counted(read: ReadResult, what: str) -> str:
    if read.problem:
        raise SentinelError(read.problem)
    return f"{len(read.entities):,} {what}."


class _ServerChecks:
    def __init__(self, catalog: Catalog, settings: DataHubSettings) -> None:
        self._catalog, self._settings, self._api = catalog, settings, catalog.server()
        self._actor, self._version = "", ""
        self.warnings: list[Probe] = []
        self.found: dict[str, Entity] = {}

    def server(self) -> str:
        try:
            config = self._api.request("/config")
        except CatalogError as error:
            if error.status != 404:
                raise
            config = {}
        if config.get("noCode") != "true":
            raise SentinelError("`datahub.server` is not GMS. It is usually on port 8080, or under /api/gms.")
        self._version = config["versions"]["acryldata/datahub"]["version"]
        return f"GMS {self._version}, read through its {'MCP server' if self._settings.via == 'mcp' else 'API'}."

    def login(self) -> Probe | str:
        """`/config` answers anyone, so only this proves a login."""
        me = self._api.graphql("me")["me"]
        self._actor = me["corpUser"]["urn"]
        if self._actor == "urn:li:corpuser:__datahub_system":
            fix = "Set METADATA_SERVICE_AUTH_ENABLED=true on GMS and its frontend, and give Sentinel a token."
            return Probe("DataHub login", "warn", "The server enforces no authentication: anyone can write.", fix)
        if excess := [name for name, is_granted in me["platformPrivileges"].items() if is_granted]:
            detail = f"The token can do more than Sentinel needs: {', '.join(excess)}."
            fix = f"Use an account that has only the policies of {_POLICIES}."
            self.warnings.append(Probe("DataHub privileges", "warn", detail, fix))
        if self._actor != self._settings.actor:
            detail = f"Sentinel signs its writes as {self._settings.actor}, and may take them for someone else's."
            self.warnings.append(Probe("DataHub actor", "warn", detail, f"Set `datahub.actor: {self._actor}`."))
        return f"As {self._actor}."

    def dataset(self, name: str, urns: Sequence[str]) -> Probe | str:
        for entity in self._catalog.reader.find(urns).values():
            self.found[name] = entity
            return entity.urn
        fix = "Ingest it, run `sentinel publish`, or set `datahub.env`, `platform_instances` or `urns`."
        return Probe(f"DataHub dataset of {name}", "absent", f"There is no {urns[0]}.", fix)

    def lineage(self, name: str, entity: Entity) -> Probe | str:
        read = self._catalog.reader.lineage([entity.urn], "downstream")
        _counted(read, "entities")
        if not read.listed_by:
            fix = "Ingest your warehouse's, dbt's and dashboards' lineage, or run `sentinel publish`."
            return Probe(f"DataHub lineage of {name}", "absent", "Nothing is downstream.", fix)
        columns = sum(1 for each in read.entities.values() for _ in each.column_edges)
        return f"{len(read.listed_by):,} downstream, with {columns:,} column edges."

    def may_write(self, write: str, urns: Sequence[str]) -> Probe | str:
        name, without = f"DataHub writes: {write}", f'Or leave "{write}" out of `datahub.writes`.'
        if write == "documents" and self._version.startswith(("v1.0.", "v1.1.", "v1.2.", "v1.3.", "v0.1")):
            return Probe(name, "absent", f"GMS {self._version} has no documents.", f"Upgrade to 1.4. {without}")
        for urn in urns:
            kind = "STRUCTURED_PROPERTY" if entity_type(urn) == "structuredProperty" else entity_type(urn).upper()
            resource = {"resourceType": kind, "resourceUrn": urn}
            granted = self._api.graphql("privileges", actor=self._actor, resource=resource)["getGrantedPrivileges"]
            if "EDIT_ENTITY" not in granted["privileges"] and not self._actor.endswith(":__datahub_system"):
                fix = f"Grant it in a DataHub policy, such as those of {_POLICIES}. {without}"
                return Probe(name, "denied", f"The token lacks EDIT_ENTITY on {urn}.", fix)
        return "Granted."
