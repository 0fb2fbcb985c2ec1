"""Which columns must be masked, and the reader that masks them."""

from contextlib import suppress
from typing import TYPE_CHECKING

from sentinel_dagster.config import CopySettings, Settings, TableName
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.lineage import Graph
from sentinel_dagster.loop.graphs import asset_of
from sentinel_dagster.loop.holds import active_holds
from sentinel_dagster.masking import Masker, load_salt
from sentinel_dagster.query import Classification, Queries, TableResolver

if TYPE_CHECKING:
    from sentinel_dagster.loop.steps import Loop


def resolver_of(settings: Settings, graph: Graph) -> TableResolver:
    def asset(name: str) -> str:
        copy = settings.copies[name]
        # That copy's own scan reports this. It must not stop the others.
        with suppress(SentinelError):
            return asset_of(graph, name, copy)
        return str(copy.target)

    return TableResolver(settings, graph, asset)


def masker(loop: "Loop", name: str) -> Masker:
    """Protects what sentinel.yaml, dbt and the catalog mark, and everything if one of them can't be read."""
    resolver, classification = _classify(loop)
    link = resolver.link(name)
    if link.asset == str(link.options.target):
        classification.is_readable = False  # With no asset, what dbt says of it is unknown.
    # A query's result has the copy's columns, and none of the source's own.
    return classification.masker(link.asset, *([] if link.options.query else [link.source]))


def queries(loop: "Loop") -> Queries:
    doubts: dict[str, str] = {}
    if loop.ledger.exists:
        with loop.ledger.read() as tx:
            doubts |= {s.asset: f"{s.asset} could not be checked. {s.error}" for s in tx.scans.all() if s.error}
            doubts |= {h.asset: f"{h.asset} is held by {h.incident}: {h.reason}" for h in active_holds(tx)}
            doubts |= {
                f.asset: f"{f.asset} has the open incident {f.incident}: {f.summary}"
                for f in tx.findings.all()
                if f.incident
            }
    resolver, classification = _classify(loop)
    return Queries(resolver, classification, doubts, lambda asset: _descriptions(loop, resolver.table(asset)))


def _descriptions(loop: "Loop", table: TableName | None) -> dict[str, str]:
    """What DataHub says of each column, and under the empty name of the table and its key."""
    if not (table and loop.settings.datahub):
        return {}
    from sentinel_dagster.catalog.entities import plain_path
    from sentinel_dagster.catalog.names import Names

    try:
        entities = loop.catalog.reader.find(Names(loop.settings).of_table(table)).values()
    except SentinelError as error:
        return {"": str(error)}
    found: dict[str, str] = {}
    for entity in entities:
        key = f" Its key is {', '.join(entity.key)}." if entity.key else ""
        fields = (*entity.fields, *entity["editableSchemaMetadata"].get("editableSchemaFieldInfo", ()))
        texts = [("", ((entity["datasetProperties"].get("description") or "")[:400] + key).strip())]
        texts += [(plain_path(field["fieldPath"]).lower(), field.get("description")) for field in fields]
        found |= {name: text[:500] for name, text in texts if text}
    return found


def _classify(loop: "Loop") -> tuple[TableResolver, Classification]:
    is_readable, graph = True, Graph([])
    try:
        if not loop.graphs.is_described:
            loop.read_dbt_project()
    except SentinelError:
        is_readable = False
    try:
        graph = loop.graph(roughly=True)
    except SentinelError:
        is_readable = False

    def in_catalog(copy: CopySettings) -> set[str]:
        return set(loop.catalog.protected_columns(copy))

    resolver = resolver_of(loop.settings, graph)
    return resolver, Classification(resolver, load_salt(loop.settings.folder), in_catalog, is_readable=is_readable)
