"""The changes that one of the Recorder's transactions makes to findings, incidents, holds and pending rebuilds."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import get_args

from sentinel_dagster.containment import failures, rebuilds, rules
from sentinel_dagster.containment.graphs import ProjectGraph
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger import Action, Transaction
from sentinel_dagster.lineage import Graph, risk
from sentinel_dagster.lineage.carrying import LIVE
from sentinel_dagster.model import (
    Carrier,
    Finding,
    Hold,
    Incident,
    Override,
    PendingRebuild,
    RebuildReason,
    Severity,
    StoredGraph,
)


class Recording:
    """Holds are derived: open findings, times the graph. `reconcile` writes them before the transaction commits."""

    def __init__(self, tx: Transaction, graphs: ProjectGraph) -> None:
        self.tx, self._graphs = tx, graphs
        self._changed: set[str | None] = set()
        self.is_graph_changed = False

    @property
    def graph(self) -> Graph:
        return self._graphs.deployed(self.tx)

    def report(
        self,
        asset: str,
        origin: str,
        found: Sequence[Finding],
        *,
        root: str | None = None,
        right: tuple[datetime | None, int] = (None, 0),
    ) -> None:
        """Make `found` all that `origin` has to say of `asset`. Errors join the open incident of `root`, or open one.

        `right` is the time and sequence number at which the asset was last known to be right.
        """
        tx = self.tx
        before = {finding.kind: finding for finding in tx.findings.all(asset=asset, origin=origin)}
        self._changed |= {finding.incident for finding in before.values()}
        for finding in found:
            earlier = before.pop(finding.kind, None)
            if finding.severity is Severity.ERROR:
                incident = (earlier and earlier.incident) or self._incident_of(root or asset, right).id
                finding = replace(finding, incident=incident)
                self._changed.add(incident)
            tx.findings.put(finding)
            if earlier is None or (earlier.summary, earlier.severity) != (finding.summary, finding.severity):
                tx.log("found", finding.incident, asset=asset, kind=finding.kind, summary=finding.summary)
                tx.enqueue("catalog", asset, "asset")
        for cleared in before.values():
            tx.findings.remove(cleared)
            tx.log("cleared", cleared.incident, asset=asset, kind=cleared.kind)
            tx.enqueue("catalog", asset, "asset")

    def report_failure(self, finding: Finding) -> None:
        """A failed check or build. It joins the incident that holds its asset, or that of the fault's root."""
        tx = self.tx
        hold = next(iter(tx.holds.all(asset=finding.asset)), None)
        root = tx.incident(hold.incident).asset if hold else failures.root_of(self.graph, finding)
        build = max(tx.builds.all(asset=finding.asset), key=lambda build: build.finished, default=None)
        # What was built before this asset's latest write did not read the bad rows.
        is_of_a_write = build and build.at and finding.kind == "failed_check"
        right = (build.at, build.finished) if build and is_of_a_write else (tx.now, tx.next_sequence())
        self.report(finding.asset, finding.origin, [finding], root=root, right=right)

    def report_all(self, reports: failures.Reports) -> None:
        news = unrecorded(self.tx, reports)
        for (asset, origin), finding in news.items():
            if finding is None:
                self.report(asset, origin, [])
        for finding in filter(None, news.values()):
            self.report_failure(finding)

    def join(self, incident: Incident, host: Incident) -> None:
        """Move an incident's findings to the one that turned out to be its root."""
        for finding in self.tx.findings.all(incident=incident.id):
            self.tx.findings.put(replace(finding, incident=host.id))
        self.tx.incidents.put(replace(incident, joined=host.id))
        self.tx.log("joined", incident.id, into=host.id)
        self._changed |= {incident.id, host.id}

    def close(self, incident: str) -> None:
        """For findings that nothing will clear, as their check is gone. A fault that is still there returns."""
        for finding in self.tx.findings.all(incident=incident):
            self.tx.findings.remove(finding)
            self.tx.enqueue("catalog", finding.asset, "asset")
            if scan := self.tx.scans.get(check=finding.origin):
                self.tx.scans.put(replace(scan, options=""))
        self._changed.add(incident)

    def forget_check(self, check: str) -> None:
        """For one that is no longer run, and has no open incident."""
        for finding in self.tx.findings.all(origin=check):
            self.report(finding.asset, check, [])
        self.tx.scans.clear(check=check)
        self.is_graph_changed = True

    def replace_graphs(self, gone: Sequence[StoredGraph], new: StoredGraph | None) -> None:
        for graph in gone:
            self.tx.graphs.put(replace(graph, state="replaced", defines=(), nodes=(), stored_at=self.tx.now))
        if new:
            self.tx.graphs.put(replace(new, generation=self.tx.next_sequence(), stored_at=self.tx.now))
        self.is_graph_changed = True

    def mark_for_rebuild(
        self, asset: str, partition: str, why: RebuildReason, sequence: int, incident: str = ""
    ) -> None:
        if earlier := self.tx.rebuilds.get(asset=asset, partition=partition):
            why, incident = max(why, earlier.why, key=get_args(RebuildReason).index), incident or earlier.incident
        self.tx.rebuilds.put(PendingRebuild(asset, partition, why, self.tx.now, sequence, incident))

    def inherit(self, target: rebuilds.BuildTarget, parents: set[str], sequence: int, *, was_held: bool) -> None:
        """Mark a build whose input is bad, or waits for a rebuild."""
        above = [pending for parent in parents for pending in self.tx.rebuilds.all(asset=parent)]
        # While a parent is known to carry a fault, it is also known which of its children that reaches.
        above = [pending for pending in above if pending.why != "carried" or pending.asset not in self._carriers]
        if why := rebuilds.inherited(target, was_held or bool(self.tx.holds.count(asset=target.asset)), above):
            self.mark_for_rebuild(target.asset, target.partition, why, sequence)
        if (carrier := self._carriers.get(target.asset)) and self._stores_rows(target.asset):
            self.mark_for_rebuild(target.asset, target.partition, "carried", sequence, carrier.incident)

    @cached_property
    def _carriers(self) -> dict[str, Carrier]:
        return rules.carriers(self.tx.incidents.all(state="open"))

    def _stores_rows(self, asset: str) -> bool:
        return asset in self.graph.nodes and self.graph.nodes[asset].kind not in LIVE

    def reconcile(self) -> None:
        """Bring each incident whose findings or graph have changed up to date. Running it again changes nothing."""
        if self.is_graph_changed:
            incidents = self.tx.incidents.all(state="open")
        else:
            incidents = [self.tx.incident(name) for name in sorted(filter(None, self._changed))]
        self._changed, self.is_graph_changed = set(), False
        graph = self.graph if incidents else Graph([])
        for incident in incidents:
            self._reconcile(incident, graph)

    def _incident_of(self, root: str, right: tuple[datetime | None, int]) -> Incident:
        incident = self.tx.incidents.get(open_asset=root)
        if incident is None:
            # Random, so that neither the catalog nor Dagster's run keys can mistake it for one of an earlier ledger.
            name = f"inc-{secrets.token_hex(5)}"
            incident = Incident(name, root, self.tx.now, wrong_since=right[0], wrong_from=right[1])
            self.tx.incidents.put(incident)
            self.tx.log("opened", incident.id, asset=root)
        return incident

    def _reconcile(self, stored: Incident, graph: Graph) -> None:
        tx, findings = self.tx, self.tx.findings.all(incident=stored.id)
        incident, impact = rules.with_findings(stored, findings, tx.now), rules.impact_of(graph, findings, stored.asset)
        if incident.state == "resolved":
            self._resolve(incident)
        else:
            reach, score = impact.to_dict()["assets"], risk(graph, incident.asset, Severity.ERROR, impact).to_dict()
            incident = replace(incident, reach=tuple(reach), notes=impact.notes, risk=score)
            self._end_outgrown_releases(stored, findings, graph)
            if incident.revision > stored.revision or not stored.findings:
                tx.enqueue("diagnosis", incident.id)
        has_spread = rules.reaches_more_partitions(stored.findings, findings)
        self._write_holds(incident, rules.holds_for(incident.id, impact), has_spread=has_spread)
        self._write_carriers(stored, incident, has_spread=has_spread)
        if incident != stored:
            tx.incidents.put(incident)
        if _headline(incident) != _headline(stored):
            tx.enqueue("catalog", incident.id, "incident")

    def _resolve(self, incident: Incident) -> None:
        tx = self.tx
        tx.log("resolved", incident.id)
        tx.jobs.clear(queue="diagnosis", subject=incident.id)
        tx.enqueue("lesson", incident.id)
        tx.overrides.clear(incident=incident.id)
        for action in tx.actions.all(incident=incident.id):
            if action.state in ("waiting", "approved"):
                tx.actions.put(replace(action, state="outdated", reason="The incident is resolved.", permit=None))

    def _end_outgrown_releases(self, stored: Incident, findings: Sequence[Finding], graph: Graph) -> None:
        for override in self.tx.overrides.all(incident=stored.id):
            seen = rules.extent_of(stored.findings) if override.seen is None else override.seen
            if rules.is_worse(rules.extent_of(findings), seen, graph.upstream(override.asset) | {stored.asset}):
                self.tx.overrides.remove(override)
                self.tx.log("lapsed", stored.id, asset=override.asset, reason="The fault is worse than when released.")
            elif override.seen is None:
                self.tx.overrides.put(replace(override, seen=seen))

    def _write_carriers(self, stored: Incident, incident: Incident, *, has_spread: bool) -> None:
        tx, before = self.tx, rules.carriers([stored])
        now = rules.carriers([incident] if incident.state == "open" else [])
        for asset in sorted(before.keys() | now.keys()):
            if before.get(asset) == now.get(asset) and not has_spread:
                continue
            tx.enqueue("catalog", asset, "asset")
            if asset in now and asset not in before:
                tx.log("carrying", incident.id, asset=asset, columns=list(now[asset].columns))
            for build in tx.builds.all(asset=asset) if self._stores_rows(asset) else ():
                # One that is being built as the incident ends may have read the bad rows too.
                if rebuilds.may_have_read(build, incident) if asset in now else build.running is not None:
                    self.mark_for_rebuild(asset, build.partition, "carried", tx.next_sequence(), incident.id)

    def _write_holds(self, incident: Incident, holds: Sequence[Hold], *, has_spread: bool) -> None:
        tx = self.tx
        before, sequence = {hold.asset: hold for hold in tx.holds.all(incident=incident.id)}, tx.next_sequence()
        for hold in holds:
            earlier = before.pop(hold.asset, None)
            if hold != earlier:
                tx.holds.put(hold)
            if earlier is None:
                tx.log("held", incident.id, asset=hold.asset, decision=hold.decision, reason=hold.reason)
                tx.enqueue("catalog", hold.asset, "asset")
            for build in tx.builds.all(asset=hold.asset) if earlier is None or has_spread else ():
                if rebuilds.may_have_read(build, incident):
                    self.mark_for_rebuild(build.asset, build.partition, "tainted", sequence)
        for hold in before.values():
            tx.holds.remove(hold)
            for build in tx.builds.all(asset=hold.asset):
                tx.builds.put(replace(build, released=sequence))
            tx.log("released", incident.id, asset=hold.asset)
            tx.enqueue("catalog", hold.asset, "asset")


def unrecorded(tx: Transaction, reports: failures.Reports) -> failures.Reports:
    """Those that say something else than the ledger does."""
    known = {(finding.asset, finding.origin): replace(finding, incident=None) for finding in tx.findings.all()}
    return {key: finding for key, finding in reports.items() if known.get(key) != finding}


def _headline(incident: Incident) -> object:
    """What the catalog shows of an incident."""
    decisions = [(reach["name"], reach["decision"], reach.get("carries") or []) for reach in incident.reach]
    return incident.state, [finding.summary for finding in incident.findings], decisions, incident.notes


def carry_out(recording: Recording, action: Action) -> str:
    """Says what was done."""
    tx, assets = recording.tx, action.details.get("assets")
    who = {"by": action.by, "reason": action.details.get("reason", "")}
    if action.kind == "undo":
        active = tx.active_overrides(incident=action.incident)
        own = [each for each in active if each.asset in (assets or ()) and each.action in (None, action.details["of"])]
        for override in own:
            tx.overrides.remove(override)
            tx.log("held_again", action.incident, asset=override.asset, by=action.by)
        if not own:
            return f"Nothing changed, as {action.details['of']} had ended or been replaced."
        return f"The hold is back on {', '.join(override.asset for override in own)}."
    if action.kind == "close":
        tx.log("closed", action.incident, **who)
        recording.close(action.incident)
        return f"{action.incident} is resolved."
    if assets is None:
        tx.rebuilds.clear(asset=action.asset)
        tx.log("forgiven", None, asset=action.asset, **who)
        return f"{action.asset} no longer waits for a rebuild."
    now = rules.extent_of(tx.incident(action.incident).findings)
    if rules.is_worse(now, seen := action.details.get("seen", now), now):
        raise SentinelError(f"{action.id} is refused. The fault has got worse since it was asked for. Ask again.")
    until = None if action.details["seconds"] is None else tx.now + timedelta(seconds=action.details["seconds"])
    if until:
        assets = rules.not_released(tx.active_overrides(incident=action.incident), assets)
    for asset in assets:
        tx.overrides.put(Override(asset, action.incident, until=until, seen=seen, action=action.id, **who))
        event = "snoozed" if until else "overridden"
        tx.log(event, action.incident, asset=asset, **who, until=until and until.isoformat())
    said = f"{', '.join(assets)} from {action.incident}{f' until {until:%Y-%m-%d %H:%M} UTC' if until else ''}"
    others = sorted({hold.incident for hold in tx.active_holds() if hold.asset in assets})
    return f"{said}, by {action.by}." + (f" It is still held by {', '.join(others)}." if others else "")
