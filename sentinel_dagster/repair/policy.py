"""What the policy answers, and who counts as an owner."""

import math
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import get_args

from sentinel_dagster.config.sections import PolicySettings
from sentinel_dagster.ledger import Action
from sentinel_dagster.lineage import Graph, Risk
from sentinel_dagster.lineage.risk import Factor
from sentinel_dagster.model import Answer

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
