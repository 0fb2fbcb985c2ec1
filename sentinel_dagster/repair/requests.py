"""Actions that need no rehearsal: lifting holds, and editing the catalog."""

from dataclasses import dataclass
from datetime import timedelta

from sentinel_dagster.catalog import Catalog
from sentinel_dagster.containment.rules import extent_of, not_released
from sentinel_dagster.containment.waiting import waits
from sentinel_dagster.errors import SentinelError, in_words, suggest
from sentinel_dagster.ledger import Action, Transaction
from sentinel_dagster.lineage import Graph
from sentinel_dagster.lineage.impact import listing
from sentinel_dagster.model import ActionKind, Asker, Hold
from sentinel_dagster.project import Project
from sentinel_dagster.repair.applying import Executor
from sentinel_dagster.repair.approvals import Approvals, given


@dataclass(frozen=True)
class Requests:
    project: Project
    approvals: Approvals
    executor: Executor
    catalog: Catalog

    def lift(
        self,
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
        reason = given(reason)
        kind: ActionKind = "close" if close else "release" if length is None else "snooze"
        details: dict[str, object] = {"reason": reason}
        with self.project.ledger.read() as tx:
            graph = self.project.graphs.union(tx)
            if close:
                found = tx.incident(target)
                if found.state != "open":
                    raise SentinelError(f"{target} is resolved already.")
                asset, incident, what = found.asset, found.id, f"Close {found.id}"
                details["assets"] = [hold.asset for hold in tx.holds.all(incident=found.id)]
            elif length is None and (pending := _only_pending(tx, graph, target)):
                asset, incident, what = pending, "", f"Drop the pending rebuild of {pending}"
            else:
                held = _holds_named(tx, graph, target, incident)
                incident, names = held[0].incident, [hold.asset for hold in held]
                if length is not None:
                    names = not_released(tx.active_overrides(incident=incident), names)
                asset = tx.incident(incident).asset if target == incident else names[0]
                details |= {"assets": names, "seconds": None if length is None else length.total_seconds()}
                what = f"{kind.capitalize()} {listing(names)} from {incident}"
                if length is not None:
                    what += f" for {in_words(length)}"
                details["seen"] = extent_of(tx.incident(incident).findings)
        draft = self.approvals.draft(kind, asset, incident, f"{what}: {reason}", details, by, asker)
        action = self.approvals.request(draft)
        if action.state == "approved" and asker == "person":
            return self.executor.apply(action.id, execute=True)
        return action

    def add_term(self, asset: str, column: str | None, term: str, by: str, asker: Asker = "person") -> Action:
        asset = self.project.graph().resolve(asset)
        urn = f"urn:li:glossaryTerm:{term.strip().removeprefix('urn:li:glossaryTerm:')}"
        if set(term) & set(",()") or not term.strip():
            raise SentinelError("A glossary term is named by its URN or its id, such as Classification.PII.")
        if not (self.catalog.store.is_local or self.catalog.reader.entities([urn])):
            raise SentinelError(f"{self.catalog.name} has no glossary term {urn}. Create it there first.")
        summary = f"Add the glossary term {urn} to {'.'.join(filter(None, [asset, column]))}."
        draft = self.approvals.draft("add_term", asset, "", summary, {"term": urn, "column": column}, by, asker)
        return self.approvals.request(draft)


def _holds_named(tx: Transaction, graph: Graph, target: str, incident: str | None) -> list[Hold]:
    """The hold on an asset, or all holds of an incident."""
    if holds := tx.holds.all(incident=target):
        return holds
    if target.startswith("inc-"):
        raise SentinelError(f"{target} holds nothing. `sentinel holds` lists what is held.")
    asset = graph.resolve(target)
    if not (holds := tx.holds.all(asset=asset) or _waits_below_holds(tx, graph, asset)):
        raise SentinelError(f"{asset} is not held. `sentinel holds` lists what is.")
    holding = [hold.incident for hold in holds]
    if incident and incident not in holding:
        raise SentinelError(f"{incident} does not hold {asset}. {suggest(incident, holding)}")
    holds = [hold for hold in holds if hold.incident == incident] or tx.active_holds(asset=asset) or holds
    if len(holds) > 1:
        raise SentinelError(f"{asset} is held by {' and '.join(holding)}. Name one at a time with --incident.")
    return holds


def _only_pending(tx: Transaction, graph: Graph, target: str) -> str | None:
    """The asset, if it is no longer held and still waits for a rebuild."""
    asset = None if target.startswith("inc-") else graph.resolve(target)
    is_held = asset and (tx.holds.all(asset=asset) or _waits_below_holds(tx, graph, asset))
    return asset if asset and tx.rebuilds.all(asset=asset) and not is_held else None


def _waits_below_holds(tx: Transaction, graph: Graph, asset: str) -> list[Hold]:
    return [wait for wait in waits(tx, graph, [asset]) if tx.holds.count(incident=wait.incident)]
