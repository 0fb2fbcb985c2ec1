"""Derives holds from the open findings and the current graph. Running it again changes nothing."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from sentinel_dagster.ledger import Hold, Incident, Transaction
from sentinel_dagster.lineage import Graph, Impact, Reach, risk
from sentinel_dagster.loop.incidents import with_findings
from sentinel_dagster.loop.rebuilds import owe
from sentinel_dagster.model import Decision, Fault, Finding, Severity

_STRICTNESS = [Decision.CONTINUE, Decision.REVIEW, Decision.HOLD]


def reconcile(tx: Transaction, graph: Graph) -> None:
    findings: dict[str | None, list[Finding]] = defaultdict(list)
    for finding in tx.findings.all():
        findings[finding.incident].append(finding)
    for stored in tx.incidents.all(state="open"):
        incident = with_findings(tx, stored, findings[stored.id])
        impact = impact_of(graph, findings[stored.id], stored.asset)
        if incident.state == "open":
            reach, score = impact.to_dict()["assets"], risk(graph, incident.asset, Severity.ERROR, impact).to_dict()
            incident = replace(incident, reach=tuple(reach), notes=impact.notes, risk=score)
        _write_holds(tx, incident, impact)
        if incident != stored:
            tx.incidents.put(incident)
        if _headline(incident) != _headline(stored):
            tx.queue("incident", incident.id)


def impact_of(graph: Graph, findings: Sequence[Finding], root: str) -> Impact:
    """The strictest decision that any of the findings makes for each asset."""
    faults: dict[str, list[Fault]] = defaultdict(list)
    for finding in findings:
        faults[finding.asset] += finding.faults
    reached: dict[str, Reach] = {}
    impacts = [graph.impact(asset, faults[asset]) for asset in faults]
    notes = [note for impact in impacts for note in impact.notes]
    for reach in (reach for impact in impacts for reach in impact.assets):
        rivals = [reached.get(reach.name, reach), reach]
        reached[reach.name] = max(rivals, key=lambda rival: _STRICTNESS.index(rival.decision))
    if findings and not reached:
        notes.append(f"No asset is known to read {root}, so its readers are unknown and nothing is held.")
    assets, is_complete = tuple(reached[name] for name in graph.ordered(reached)), all(i.complete for i in impacts)
    return Impact(assets, tuple(dict.fromkeys(notes)), root, tuple(faults.get(root, ())), complete=is_complete)


def _write_holds(tx: Transaction, incident: Incident, impact: Impact) -> None:
    before = {hold.asset: hold for hold in tx.holds.all(incident=incident.id)}
    for reach in impact.assets:
        if reach.decision is Decision.CONTINUE:
            continue
        dashboard = reach.kind == "dashboard"
        hold = Hold(reach.name, incident.id, reach.decision, reach.reason, reach.path, reach.exposed, dashboard)
        earlier = before.pop(hold.asset, None)
        if hold != earlier:
            tx.holds.put(hold)
        if earlier is None:
            tx.log("held", incident.id, asset=hold.asset, decision=hold.decision, reason=hold.reason)
            tx.queue("asset", hold.asset)
            build = tx.builds.get(asset=hold.asset)
            if build and (incident.wrong_since is None or build.at >= incident.wrong_since):
                owe(tx, hold.asset, build.partition, "tainted")
    for hold in before.values():
        tx.holds.remove(hold)
        tx.log("released", incident.id, asset=hold.asset)
        tx.queue("asset", hold.asset)


def _headline(incident: Incident) -> object:
    """What the catalog shows of an incident."""
    decisions = [(reach["name"], reach["decision"]) for reach in incident.reach]
    return incident.state, [finding.summary for finding in incident.findings], decisions
