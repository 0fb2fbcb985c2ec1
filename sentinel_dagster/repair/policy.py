"""What an action is judged by: the policy, the owners, and the context to which an approval is bound."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple, get_args

from sentinel_dagster.catalog import Catalog
from sentinel_dagster.catalog.marks import is_ours
from sentinel_dagster.checks.copy import Copies, options_digest, schema_digest
from sentinel_dagster.config.sections import PolicySettings
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.datahub.lineage import names_of
from sentinel_dagster.ledger import Action
from sentinel_dagster.lineage import Graph, Risk
from sentinel_dagster.lineage.risk import Factor
from sentinel_dagster.model import Answer
from sentinel_dagster.project import Project
from sentinel_dagster.signing import digest

OF_HOLDS = ("release", "snooze", "close")


def risk_of(
    graph: Graph, asset: str, *, owners: Collection[str], is_owner: bool, personal: bool, incidents: int
) -> Risk:
    """`incidents` counts the other open ones that are above the asset, on it or below it."""
    below = graph.downstream(asset)
    who = "an owner asks" if is_owner else "someone other than an owner asks" if owners else "it has no known owner"
    protection = "it has protected columns" if personal else "none is marked"
    factors = (
        Factor("ownership", 0 if is_owner else 10 if owners else 25, 25, who),
        Factor("personal data", 25 if personal else 0, 25, protection),
        Factor("open incidents", min(20, 10 * incidents), 20, f"{incidents} other nearby"),
        Factor("reach", min(30, round(5 * math.log2(1 + len(below)))), 30, f"{len(below)} downstream"),
    )
    return Risk(factors)


def answer(policy: PolicySettings, action: Action, risk: int) -> tuple[Answer, str]:
    """The strictest answer for any asset that it names, and why."""
    answers = (_for_asset(policy, action, asset, risk) for asset in (action.asset, *action.details.get("assets", ())))
    return max(answers, key=lambda each: get_args(Answer).index(each[0]))


def _for_asset(policy: PolicySettings, action: Action, asset: str, risk: int) -> tuple[Answer, str]:
    names = (asset.lower(), asset.rpartition("/")[2].lower())
    for number, rule in enumerate(policy.rules, 1):
        if (
            action.kind in (rule.actions or (action.kind,))
            and action.asker in (rule.asked_by or (action.asker,))
            and any(fnmatchcase(name, pattern.lower()) for name in names for pattern in rule.assets or "*")
            and rule.risk_from <= risk < rule.risk_below
        ):
            return rule.then, f"rule {number} of the policy applies"
    if action.kind in OF_HOLDS and action.asker == "person":
        return "allow", "a named person may lift a hold"
    return "require_approval", "no rule of the policy allows it"


def is_among(
    person: str, owners: Collection[str], groups: Collection[str], teams: Mapping[str, Collection[str]]
) -> bool:
    """`groups` are those that the catalog says the person is in."""
    me = _bare(person)
    mine = {me, *map(_bare, groups), *(_bare(team) for team, members in teams.items() if me in map(_bare, members))}
    return not me.startswith("team:") and bool(me) and not mine.isdisjoint(map(_bare, owners))


def _bare(name: str) -> str:
    """A team keeps a prefix, so that a user can't pass for the team of the same name."""
    return name.strip().lower().removeprefix("urn:li:corpuser:").replace("urn:li:corpgroup:", "team:")


class ApprovalContext(NamedTuple):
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
            from sentinel_dagster.repair import earlier_actions

            masker, found = self.copies.masker(name), self.copies.diff(name)
            if found.error:
                raise SentinelError(found.error)
            is_personal = any(masker.protects(column.copy) for column in found.columns if column.copy)
            settings = self.project.with_declared()
            if earlier_actions.is_earlier(action):
                context["data"] = earlier_actions.data_context(settings, found)
            else:
                context["data"] = self.state_of(name)
                context["columns"], context["options"] = schema_digest(found), options_digest(settings.copies[name])
        return ApprovalContext(context, tuple(owners), is_personal, problem)

    def state_of(self, name: str) -> str:
        """Of the rows that the copy's comparison covers."""
        from sentinel_dagster.engines.states import state_of
        from sentinel_dagster.repair.staging import scope_of

        options = self.project.with_declared().select([name])[name]
        with self.copies.versions.translated(), self.copies.versions.connectors.open(options.target) as table:
            return state_of(table, scope_of(options, table.dialect.name))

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
