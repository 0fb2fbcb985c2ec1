"""Actions that need no rehearsal: lifting holds, and editing the catalog."""

from datetime import timedelta
from typing import TYPE_CHECKING

from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger import Action
from sentinel_dagster.lineage.impact import listing
from sentinel_dagster.loop import holds
from sentinel_dagster.loop.incidents import find_incident
from sentinel_dagster.model import ActionKind, Asker
from sentinel_dagster.repair import applying
from sentinel_dagster.repair import approvals as actions

if TYPE_CHECKING:
    from sentinel_dagster.loop.steps import Loop


def lift(
    loop: "Loop",
    target: str,
    reason: str,
    by: str,
    asker: Asker = "person",
    *,
    incident: str | None = None,
    length: timedelta | None = None,
    close: bool = False,
) -> Action:
    """Release an asset or an incident's assets, snooze them for `length`, or `close` the incident.

    Where the policy allows it to a person, it is done at once.
    """
    reason = actions.given(reason)
    kind: ActionKind = "close" if close else "release" if length is None else "snooze"
    details: dict[str, object] = {"reason": reason}
    with loop.ledger.read() as tx:
        graph = loop.graphs.union(tx)
        if close:
            found = find_incident(tx, target)
            if found.state != "open":
                raise SentinelError(f"{target} is resolved already.")
            asset, incident, what = found.asset, found.id, f"Close {found.id}"
            details["assets"] = [hold.asset for hold in tx.holds.all(incident=found.id)]
        elif length is None and (owed := holds.only_owed(tx, graph, target)):
            asset, incident, what = owed, "", f"Drop the rebuild that {owed} is owed"
        else:
            held = holds.holds_named(tx, graph, target, incident)
            incident, names = held[0].incident, [hold.asset for hold in held]
            asset = find_incident(tx, incident).asset if target == incident else names[0]
            details |= {"assets": names, "seconds": None if length is None else length.total_seconds()}
            what = f"{kind.capitalize()} {listing(names)} from {incident}" + f" for {length}" * (length is not None)
    action = actions.request(loop, actions.draft(loop, kind, asset, incident, f"{what}: {reason}", details, by, asker))
    return applying.apply(loop, action.id, execute=True) if (action.state, asker) == ("approved", "person") else action


def add_term(loop: "Loop", asset: str, column: str | None, term: str, by: str, asker: Asker = "person") -> Action:
    asset, urn = loop.graph().resolve(asset), f"urn:li:glossaryTerm:{term.strip().removeprefix('urn:li:glossaryTerm:')}"
    if set(term) & set(",()") or not term.strip():
        raise SentinelError("A glossary term is named by its URN or its id, such as Classification.PII.")
    if not (loop.catalog.store.is_local or loop.catalog.reader.entities([urn])):
        raise SentinelError(f"{loop.catalog.name} has no glossary term {urn}. Create it there first.")
    summary = f"Add the glossary term {urn} to {'.'.join(filter(None, [asset, column]))}."
    return actions.request(
        loop, actions.draft(loop, "add_term", asset, "", summary, {"term": urn, "column": column}, by, asker)
    )
