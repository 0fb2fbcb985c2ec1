"""The context that an action is judged in. An approval holds only while all of it stays the same."""

from dataclasses import dataclass

from sentinel_dagster.catalog import Catalog
from sentinel_dagster.catalog.marks import is_ours
from sentinel_dagster.checks.copy import Copies, schema_digest
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.datahub.lineage import names_of
from sentinel_dagster.ledger import Action
from sentinel_dagster.project import Project
from sentinel_dagster.signing import digest


@dataclass(frozen=True)
class ApprovalContext:
    context: dict[str, str]
    owners: tuple[str, ...]
    is_personal: bool
    problem: str | None
    """Why the catalog could not say who the owners are."""


@dataclass(frozen=True)
class ContextReader:
    project: Project
    catalog: Catalog
    copies: Copies

    def read(self, action: Action, *, with_data: bool = True) -> ApprovalContext:
        graph, asset = self.project.graph(), action.asset
        node = graph.nodes.get(asset)
        listed: tuple[str, ...] = ()
        declared, problem = node.owners if node else (), None
        try:
            listed = self._catalog_owners(asset)
        except SentinelError as error:
            problem = str(error)
        owners = () if problem else listed or declared or self.project.settings.policy.owners
        context = {
            "lineage": graph.digest(asset),
            "owner": digest(sorted(listed), sorted(declared), bool(problem)),
            "policy": digest(self.project.settings.policy.model_dump(include={"rules", "teams", "owners"})),
        }
        with self.project.ledger.read() as tx:
            if action.kind != "undo" and (incident := tx.incidents.get(id=action.incident)):
                context["incident"] = digest(incident.state, incident.revision)
        is_personal = bool(node and node.protected)
        if (name := action.details.get("copy")) and with_data:
            from sentinel_dagster.repair.staging import table_digest

            masker, found = self.copies.masker(name), self.copies.diff(name)
            if found.error:
                raise SentinelError(found.error)
            is_personal = any(masker.protects(column.copy) for column in found.columns if column.copy)
            options = self.project.with_declared().copies[name]
            source = table_digest(self.project.settings, options.source, options.where)
            context["data"] = digest(self.content_of(name), source, found.contents, schema_digest(found), repr(options))
        return ApprovalContext(context, tuple(owners), is_personal, problem)

    def content_of(self, name: str) -> str:
        from sentinel_dagster.repair.staging import table_digest

        return table_digest(self.project.settings, self.project.with_declared().select([name])[name].target)

    def groups_of(self, person: str) -> list[str]:
        urn = f"urn:li:corpuser:{person}"
        aspects = {"groupMembership": "groups", "nativeGroupMembership": "nativeGroups"}
        found = self.catalog.store.read([urn], aspects).get(urn, {})
        return [group for name, aspect in found.items() for group in aspect.value.get(aspects[name], ())]

    def _catalog_owners(self, asset: str) -> tuple[str, ...]:
        """Not those that Sentinel itself put there, which may have changed in the project since."""
        names, signature = names_of(self.project), self.catalog.writer.signature()
        family = self.catalog.family(names, asset)
        entries = (entry for entity in family for entry in entity["ownership"].get("owners", ()))
        return tuple(dict.fromkeys(entry["owner"] for entry in entries if not is_ours(entry, signature)))
