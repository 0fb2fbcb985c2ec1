"""Scans one copy, and records what it finds."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING

from croniter import CroniterError, croniter

from sentinel_dagster.checks import copy_findings as detect
from sentinel_dagster.checks import joining
from sentinel_dagster.compare import Comparison
from sentinel_dagster.integrations.datahub import lineage as catalog_lineage
from sentinel_dagster.ledger import Hold, Incident, Memo, Scan, Transaction
from sentinel_dagster.lineage import Graph
from sentinel_dagster.loop.gate import options_digest
from sentinel_dagster.loop.holds import active_holds
from sentinel_dagster.loop.incidents import file_findings
from sentinel_dagster.loop.reconcile import impact_of, reconcile
from sentinel_dagster.model import Change, Decision, Fault, Finding, Progress, Verdict, quietly
from sentinel_dagster.query.protection import resolver_of
from sentinel_dagster.signing import digest

if TYPE_CHECKING:
    from sentinel_dagster.loop.steps import Loop

HISTORY = "history"
_KEPT_SCANS = 24


@dataclass(frozen=True)
class Scanned:
    """One copy after a scan: what was compared, and what now stands in the ledger."""

    asset: str
    comparison: Comparison
    findings: tuple[Finding, ...]
    incident: Incident | None
    holds: tuple[Hold, ...]
    released: tuple[str, ...]
    started_at: datetime


def diff(loop: "Loop", name: str, progress: Progress = quietly) -> Comparison:
    """Compare, and record nothing."""
    loop.settings.select([name])
    last = _last_scan(loop, name) if loop.ledger.exists else None
    seen = frozenset(last.shared_columns if last else ())
    return loop.comparer.compare(name, loop.masker(name), seen_in_both=seen, progress=progress)


def scan(loop: "Loop", name: str, progress: Progress = quietly) -> Scanned:
    """Compare, then store the findings and their holds in one transaction, so that no run slips between."""
    started, asset = loop.clock(), loop.asset_of(name)
    comparison = loop.diff(name, progress)
    if comparison.verdict is Verdict.DRIFTED:
        # Parse the SQL below now, and not while other writers wait for the ledger.
        impact_of(loop.graph(), detect.findings(comparison, loop.settings.copies[name], asset, {}, started), asset)
    with loop.ledger.write() as tx:
        loop.graphs.store(tx)
        held_before, had_findings = {hold.asset for hold in active_holds(tx)}, tx.findings.count(origin=name)
        last = tx.scans.get(copy=name) or Scan(name, asset, started, comparison.verdict)
        if last.started_at <= started:
            _record(loop, tx, comparison, last, replace(last, asset=asset, started_at=started, in_dagster=False))
        # Most scans find all as it was, and need not trace every other copy's incident again.
        current = tx.scans.get(copy=name) or last
        if had_findings or tx.findings.count(origin=name) or (current.shape != last.shape and tx.findings.count()):
            reconcile(tx, loop.graphs.union(tx))
        if loop.settings.datahub and comparison.verdict is not Verdict.LAGGING:
            tx.queue("check", name)
    catalog_lineage.extend(loop)
    with loop.ledger.read() as tx:
        findings = tuple(tx.findings.all(asset=asset, origin=name))
        incident = next((tx.incidents.get(id=f.incident) for f in findings if f.incident), None)
        holds = active_holds(tx)
        own = tuple(hold for hold in holds if incident and hold.incident == incident.id)
        released = tuple(sorted(held_before - {hold.asset for hold in holds}))
    return Scanned(asset, comparison, findings, incident, own, released, started)


def _record(loop: "Loop", tx: Transaction, comparison: Comparison, last: Scan, scan: Scan) -> None:
    copy, asset, versions = loop.settings.copies[scan.copy], scan.asset, comparison.versions
    if last.asset != asset:
        file_findings(tx, last.asset, scan.copy, [])
    scan = replace(
        scan,
        verdict=comparison.verdict,
        error=comparison.error,
        versions=(versions.source, versions.copy) if versions else None,
        options=options_digest(copy),
        copy_table=copy.target.parts,
        deadline=None,
        failing_since=(last.failing_since or scan.started_at) if comparison.error else None,
        seconds=comparison.stats.seconds,
    )
    # An error is no news of the data: findings stay as they were.
    if comparison.verdict is not Verdict.ERROR:
        graph = partial(loop.graphs.union, tx)  # which a scan that passes seldom needs
        shared = detect.shared_columns(comparison, copy, last.shared_columns, lambda c: is_needed(graph(), asset, c))
        found = detect.findings(comparison, copy, asset, shared, tx.now)
        resolver = resolver_of(loop.settings, graph()) if found else None
        root = joining.root_of(tx, resolver, scan, found) if resolver else None
        file_findings(tx, asset, scan.copy, found, root=root, right_at=last.passed_at)
        if resolver:
            joining.merge(tx, resolver, asset)
        # The copy's own order, as `select *` under a UNION goes by position.
        in_order = sorted(comparison.columns, key=lambda column: column.copy_position or 0)
        is_lagging = comparison.behind and not any(finding.kind == "stale" for finding in found)
        scan = replace(
            scan,
            shared_columns=shared,
            schema=schema_digest(comparison),
            copy_columns=tuple(dict.fromkeys([*(c.copy for c in in_order if c.copy), *shared.values()])),
            deadline=comparison.behind.deadline if comparison.behind and is_lagging else None,
            passed_at=last.passed_at if any(f.severity == "error" for f in found) else scan.started_at,
        )
        if scan.passed_at == scan.started_at:
            scan = replace(scan, passed_versions=scan.versions, passed_duplicates=comparison.duplicate_keys)
    due = min(filter(None, [scan.failing_since, scan.deadline, _next_scheduled(loop, scan)]))
    tx.scans.put(replace(scan, overdue_at=due + (copy.overdue_after or loop.settings.overdue_after)))
    history = tx.memos.get(kind=HISTORY, subject=scan.copy)
    entry = [scan.started_at.isoformat(), scan.verdict, comparison.missing + comparison.extra + comparison.changed]
    recent = [*(history.facts["scans"] if history else ()), entry][-_KEPT_SCANS:]
    since = comparison.behind.since.isoformat() if comparison.behind else None
    tx.memos.put(Memo(HISTORY, scan.copy, tx.now, {"scans": recent, "behind_since": since}))


def _next_scheduled(loop: "Loop", scan: Scan) -> datetime:
    """A copy that DataHub alone declares has no schedule, and is scanned hourly. `guard` refuses a bad one."""
    at = scan.started_at + timedelta(hours=1)
    if cron := loop.settings.copies[scan.copy].schedule:
        with suppress(CroniterError):
            at = croniter(cron, scan.started_at).get_next(datetime)
    return at


def schema_digest(comparison: Comparison) -> str:
    return digest(sorted(repr((c.source, c.source_type, c.copy, c.copy_type)) for c in comparison.columns))


def confirm(loop: "Loop", unchanged: Sequence[tuple[Scan, datetime]]) -> None:
    """Note when copies that passed were still unchanged, so that a later fault taints nothing built before."""
    if passed := [
        (s, at) for s, at in unchanged if s.passed_at and s.passed_at >= s.started_at and all(s.versions or [0])
    ]:
        with loop.ledger.write() as tx:
            current = {scan.copy: scan for scan in tx.scans.all()}
            for scan, at in passed:
                if current.get(scan.copy) == scan:
                    tx.scans.put(replace(scan, passed_at=at))


def mark_shown(loop: "Loop", scanned: Scanned) -> None:
    """Once Dagster has stored the checks' results, so that a process which dies before that is followed by another."""
    with loop.ledger.write() as tx:
        scan = tx.scans.get(copy=scanned.comparison.name)
        if scan and scan.started_at == scanned.started_at:
            tx.scans.put(replace(scan, in_dagster=True))


def _last_scan(loop: "Loop", name: str) -> Scan | None:
    with loop.ledger.read() as tx:
        return tx.scans.get(copy=name)


def is_needed(graph: Graph, asset: str, column: str) -> bool:
    impact = graph.impact(asset, [Fault(Change.DROPPED, (column,))])
    is_unsure = asset in graph.nodes and not impact.complete
    # What only a catalog describes is in review for any column, which would keep the incident open for good.
    return is_unsure or any(
        not graph.nodes[each.name].partial if each.decision is Decision.REVIEW else not each.only_loses
        for each in impact.assets
        if each.decision is not Decision.CONTINUE
    )
