"""The rules for verdicts, incidents, holds and releases. Each is a pure function of records."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from sentinel_dagster.errors import SentinelError
from sentinel_dagster.lineage import Graph, Impact, Reach
from sentinel_dagster.lineage.nodes import unique
from sentinel_dagster.model import (
    Carrier,
    Change,
    CheckResult,
    Decision,
    Extent,
    Fault,
    Finding,
    Hold,
    Incident,
    Override,
    Scan,
    Severity,
)
from sentinel_dagster.signing import digest

_STRICTNESS = [Decision.CONTINUE, Decision.REVIEW, Decision.HOLD]


def after_run(last: Scan | None, started: Scan, result: CheckResult) -> Scan:
    """What is known of a check once the run that began as `started` has given this result."""
    scan = replace(
        last or started,
        asset=result.asset,
        started_at=started.started_at,
        sequence=started.sequence,
        options=started.options,
        verdict=result.verdict,
        error=result.error,
        fingerprint=result.fingerprint if isinstance(result.fingerprint, str) else None,
        versions=result.versions,
        table=result.table or (last or started).table,
        behind_since=result.behind_since,
        deadline=result.deadline,
        in_dagster=False,
        seconds=result.metrics.get("seconds", 0.0),
    )
    scan = replace(
        scan, shape=digest(scan.asset, scan.table.relation, scan.table.columns, *(scan.table.made_from or ()))[:16]
    )
    if result.error:
        return replace(scan, failing_since=scan.failing_since or scan.started_at)
    if any(finding.severity is Severity.ERROR for finding in result.findings):
        return replace(scan, failing_since=None)
    return replace(
        scan,
        failing_since=None,
        passed_at=scan.started_at,
        passed_sequence=scan.sequence,
        passed_versions=scan.versions,
        passed_duplicates=scan.table.duplicate_keys,
    )


def applies(scan: Scan, asset: object, options: str, now: datetime) -> bool:
    """Whether a verdict is about the check as it is now. Only a fingerprint can say that of the data."""
    is_in_time = scan.deadline is None or now < scan.deadline
    return scan.error is None and (scan.asset, scan.options) == (asset, options) and is_in_time


def has_passed(scan: Scan) -> bool:
    return scan.error is None and scan.passed_sequence >= scan.sequence


def possible_assets(graph: Graph, hints: Iterable[str | None], of_other_checks: Collection[str]) -> set[str]:
    """What a check may be about, if its `asset` names nothing: what the hints name, or else any asset that is
    not made by SQL and is neither another check's asset nor above one."""
    if named := {hint for hint in hints if hint and hint in graph.nodes}:
        return named
    taken = {name for asset in of_other_checks for name in (asset, *graph.upstream(asset))}
    return {name for name, node in graph.nodes.items() if not node.sql and name not in taken}


def impact_of(graph: Graph, findings: Sequence[Finding], root: str) -> Impact:
    """The strictest decision that any of the findings makes for each asset."""
    faults: dict[str, list[Fault]] = defaultdict(list)
    for finding in findings:
        faults[finding.asset] += finding.faults
    reached: dict[str, Reach] = {}
    published = {finding.asset for finding in findings if finding.withheld is None and finding.faults}
    impacts = [graph.impact(asset, faults[asset], withheld=asset not in published) for asset in faults]
    notes = [finding.withheld for finding in findings if finding.withheld and finding.asset not in published]
    notes += [note for impact in impacts for note in impact.notes]
    for reach in (reach for impact in impacts for reach in impact.assets):
        rivals = [reached.get(reach.name, reach), reach]
        strictest = max(rivals, key=lambda rival: (_STRICTNESS.index(rival.decision), bool(rival.carries)))
        if strictest.decision is Decision.CONTINUE and rivals[0] is not reach:
            carries = unique(column for rival in rivals for column in rival.carries)
            strictest = replace(strictest, waits=any(rival.waits for rival in rivals), carries=carries)
        reached[reach.name] = strictest
    for asset in faults.keys() & reached.keys():
        if faults[asset] and reached[asset].decision is Decision.CONTINUE and not reached[asset].carries:
            del reached[asset]  # It is at fault itself.
    if findings and not reached:
        notes.append(f"No asset is known to read {root}, so its readers are unknown and nothing is held.")
    assets, is_complete = tuple(reached[name] for name in graph.ordered(reached)), all(i.complete for i in impacts)
    return Impact(assets, tuple(dict.fromkeys(notes)), root, tuple(faults.get(root, ())), complete=is_complete)


def holds_for(incident: str, impact: Impact) -> list[Hold]:
    return [
        Hold(reach.name, incident, reach.decision, reach.reason, reach.path, reach.exposed, reach.kind == "dashboard")
        for reach in impact.assets
        if reach.decision is not Decision.CONTINUE
    ]


def carriers(incidents: Iterable[Incident]) -> dict[str, Carrier]:
    """The assets that these incidents let be built with wrong columns."""
    return {
        reach["name"]: Carrier(reach["name"], incident.id, tuple(reach["carries"]))
        for incident in incidents
        for reach in incident.reach
        if reach.get("carries")
    }


def not_held(incident: Incident) -> dict[str, list[str]]:
    """The assets below it whose decision is `continue`, by what becomes of them."""
    found: dict[str, list[str]] = {"carries": [], "waits": [], "continue": []}
    for reach in (reach for reach in incident.reach if reach["decision"] == "continue"):
        found["waits" if reach.get("waits") else "carries" if reach.get("carries") else "continue"].append(
            reach["name"]
        )
    return {label: names for label, names in found.items() if names}


def is_needed(graph: Graph, asset: str, column: str) -> bool:
    """Whether some asset is hurt by the lack of this column. Only the second graph knows that it is absent."""
    return _is_hurt(graph, asset, column) and _is_hurt(graph.opened(asset), asset, column)


def _is_hurt(graph: Graph, asset: str, column: str) -> bool:
    impact = graph.impact(asset, [Fault(Change.DROPPED, (column,))])
    is_unsure = asset in graph.nodes and not impact.complete
    # What only a catalog describes is in review for any column, which would keep the incident open for good.
    return is_unsure or any(
        not graph.nodes[each.name].partial if each.decision is Decision.REVIEW else not each.only_loses
        for each in impact.assets
        if each.decision is not Decision.CONTINUE or each.carries
    )


def with_findings(incident: Incident, findings: Sequence[Finding], now: datetime) -> Incident:
    """The incident as its open findings make it: resolved without any, and revised by a fault it has not seen."""
    if not findings:
        return replace(incident, state="resolved", resolved_at=now)
    if incident.findings and _causes(incident.asset, findings) - _causes(incident.asset, incident.findings):
        incident = replace(incident, revision=incident.revision + 1)
    ordered = sorted(findings, key=lambda finding: (finding.asset != incident.asset, finding.kind != "schema"))
    return replace(incident, findings=tuple(ordered))


def _causes(root: str, findings: Sequence[Finding]) -> set[tuple[str, str]]:
    """What calls for a diagnosis of its own. New counts don't, and neither does one more failure downstream."""
    return {
        (finding.kind, {"schema": column.lower(), "failed_check": finding.origin}.get(finding.kind, ""))
        for finding in findings
        if finding.asset == root
        for fault in finding.faults
        for column in fault.columns or ("",)
    }


def extent_of(findings: Iterable[Finding]) -> Extent:
    """A stale copy is measured by the state that it is stuck at, as its counts grow with each write to the source."""
    extent: Extent = {}
    for finding in findings:
        evidence = finding.evidence
        sizes: dict[str, float] = {f"{f.change} {c.lower()}": 1 for f in finding.faults for c in f.columns or ("",)}
        if "behind_since" in evidence:
            sizes["age"] = -datetime.fromisoformat(evidence["behind_since"]).timestamp()
        else:
            sizes |= {count: evidence[count] for count in ("missing", "extra", "changed") if count in evidence}
            sizes |= {f"changed {name}": rows for name, rows in evidence.get("changed_columns", {}).items()}
        named = {f"{finding.origin}: {finding.kind}: {part}": size for part, size in sizes.items()}
        extent.setdefault(finding.asset, {}).update(named)
    return extent


def is_worse(now: Extent, seen: Extent, assets: Collection[str]) -> bool:
    """Whether the fault in any of these assets has a new part, or a larger one."""
    return any(
        part not in seen.get(asset, {}) or size > seen[asset][part]
        for asset in assets
        for part, size in now.get(asset, {}).items()
    )


def reaches_more_partitions(before: Sequence[Finding], now: Sequence[Finding]) -> bool:
    """Whether partitions that could be built so far may now be wrong."""
    if not before or any(finding.partitions is None for finding in before):
        return False
    known = {(finding.asset, value) for finding in before for value in finding.partitions or ()}
    return any(f.partitions is None or {(f.asset, value) for value in f.partitions} - known for f in now)


def unchecked_reason(scan: Scan | None) -> str | None:
    """Why a check's latest run is no verdict at all."""
    if scan is None:
        return "It has never been scanned."
    if not scan.options:
        return "Its incident was closed, and it has not been scanned since."
    return scan.error


def foreign_reason(scan: Scan, is_written_since: bool, now: datetime) -> str | None:
    """The same for a check that another project runs, whose tables can't be asked from here."""
    if is_written_since:
        return "It was written after its last scan, which another project runs."
    if any(limit and limit <= now for limit in (scan.deadline, scan.overdue_at)):
        return "Its next scan, which another project runs, is overdue."
    return None


def by_asset(holds: Iterable[Hold]) -> Mapping[str, tuple[Hold, ...]]:
    grouped: dict[str, tuple[Hold, ...]] = defaultdict(tuple)
    for hold in holds:
        grouped[hold.asset] += (hold,)
    return grouped


def not_released(overrides: Iterable[Override], assets: Sequence[str]) -> list[str]:
    """Those of one incident's assets that a snooze applies to. It would put an end to a release that has none."""
    released = {override.asset for override in overrides if override.until is None}
    if not (left := [asset for asset in assets if asset not in released]):
        raise SentinelError(
            f"{', '.join(assets)} is released already, with no end. To snooze it, undo that release first."
        )
    return left
