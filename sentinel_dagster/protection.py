"""Which columns must be masked, and the reader that masks them."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from sentinel_dagster.catalog import Catalog
from sentinel_dagster.catalog.entities import plain_path
from sentinel_dagster.catalog.names import Names
from sentinel_dagster.config import CopySettings, TableName
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.lineage import Graph
from sentinel_dagster.masking import Masker, load_salt
from sentinel_dagster.project import Project, resolver_of
from sentinel_dagster.query import Classification, Link, Queries, TableResolver


@dataclass(frozen=True)
class Protection:
    project: Project
    catalog: Catalog

    def masker(self, name: str, *, ask_datahub: bool = True) -> Masker:
        """Protects what sentinel.yaml, dbt and the catalog mark, and everything if one of them can't be read."""
        resolver, classification = self._classify()
        if self.project.settings.datahub and not ask_datahub:
            classification.is_readable = False
        link = resolver.link(name)
        if link.asset == str(link.options.target):
            classification.is_readable = False  # With no asset, what dbt says of it is unknown.
        return classification.masker(*_ends(link))

    def known_maskers(self, names: Iterable[str], *, ask_datahub: bool) -> dict[str, Masker]:
        """By the marks that can be read. Masking stored values can't be undone, so an outage must not mask them all."""

        def in_catalog(copy: CopySettings) -> Iterable[str]:
            with suppress(SentinelError):
                return self.catalog.protected_columns(copy) if ask_datahub or not self.project.settings.datahub else ()
            return ()

        resolver, salt = self._classify()[0], load_salt(self.project.settings.folder)
        classification = Classification(resolver, salt, in_catalog, is_readable=True)
        return {name: classification.masker(*_ends(resolver.link(name))) for name in names}

    def queries(self, warnings: dict[str, str]) -> Queries:
        """`warnings` is what to say beside an answer that reads each asset."""
        resolver, classification = self._classify()
        return Queries(resolver, classification, warnings, lambda asset: self._descriptions(resolver.table(asset)))

    def _descriptions(self, table: TableName | None) -> dict[str, str]:
        """What DataHub says of each column, and under the empty name of the table and its key."""
        if not (table and self.project.settings.datahub):
            return {}
        try:
            entities = self.catalog.reader.find(Names(self.project.settings).of_table(table)).values()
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

    def _classify(self) -> tuple[TableResolver, Classification]:
        is_readable, graph, settings = True, Graph([]), self.project.settings
        try:
            if not self.project.graphs.own:
                self.project.read_dbt_project()
        except SentinelError:
            is_readable = False
        try:
            graph, settings = self.project.graph(roughly=True), self.project.with_declared()
        except SentinelError:
            is_readable = False

        resolver = resolver_of(settings, graph)
        salt = load_salt(settings.folder)
        return resolver, Classification(resolver, salt, self.catalog.protected_columns, is_readable=is_readable)


def _ends(link: Link) -> list[str]:
    """A query's result has the copy's columns, and none of the source's own."""
    return [link.asset] if link.options.query else [link.asset, link.source]
