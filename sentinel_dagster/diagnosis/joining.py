"""Which finding upstream explains another, and so which open incident accounts for an asset's findings."""

from collections.abc import Mapping, Sequence

from sentinel_dagster.diagnosis.evidence import moved
from sentinel_dagster.model import Change, Decision, Finding, Scan, Severity
from sentinel_dagster.query import TableResolver


def common_cause(
    resolver: TableResolver, found: Sequence[Finding], others: Sequence[Finding], scans: Mapping[str, Scan]
) -> str | None:
    """None unless one incident accounts for all the errors."""
    causes = set()
    for finding in (finding for finding in found if finding.severity is Severity.ERROR):
        siblings = (other for other in others if _lost(resolver, finding) & _lost(resolver, other))
        cause = inherited_from(resolver, finding, others, scans) or next(siblings, None)
        causes.add(cause.incident if cause else None)
    return causes.pop() if len(causes) == 1 else None


def inherited_from(
    resolver: TableResolver, finding: Finding, others: Sequence[Finding], scans: Mapping[str, Scan]
) -> Finding | None:
    """The finding upstream that accounts for this one. Of several in a chain, the topmost."""
    entry, failing = finding.asset, {other.asset for other in others if other.severity is Severity.ERROR}
    if finding.origin in resolver.settings.copies:
        # A copy can inherit only a change to its source that it has not taken over.
        if moved(scans.get(finding.origin), "copy") or moved(scans.get(finding.origin), "source") is False:
            return None
        entry = resolver.link(finding.origin).source
        # These two leave a table as it was, so they can't make it differ from its copy.
        others = [other for other in others if other.kind not in ("stale", "failed_run")]
    distance = resolver.upstream(finding.asset)
    causes = (other for other in others if other.asset in distance and _reaches(resolver, other, entry, finding))
    return min(causes, key=lambda each: (each.asset not in failing, -distance[each.asset], each.asset), default=None)


def _lost(resolver: TableResolver, finding: Finding) -> set[tuple[str, str]]:
    """The source's columns that a copy reports gone. Two copies of one table can report the same."""
    if finding.origin not in resolver.settings.copies or finding.kind != "schema":
        return set()
    changes = (c for c in finding.evidence["changes"] if c["kind"] in ("dropped_in_source", "dropped_in_both"))
    return {(resolver.link(finding.origin).source, change["column"].lower()) for change in changes}


def _reaches(resolver: TableResolver, cause: Finding, entry: str, finding: Finding) -> bool:
    """Whether the cause gets to `entry`, and there to the columns of the finding."""
    whole = any(fault.change is Change.ROWS for fault in cause.faults)
    columns = {column.lower() for fault in cause.faults for column in fault.columns}
    if cause.asset != entry:
        reach = next((r for r in resolver.graph.impact(cause.asset, cause.faults).assets if r.name == entry), None)
        if reach is None or (reach.decision is Decision.CONTINUE and not reach.carries):
            return False
        columns = {column.lower() for column in reach.columns}
        whole = whole or not columns or columns >= set(resolver.graph.flow(entry).columns)
    if finding.kind == "schema" and cause.kind != "schema":
        return False
    options = resolver.settings.copies.get(finding.origin)
    in_source = {target.lower(): source.lower() for source, target in options.rename.items()} if options else {}
    wrong = {in_source.get(name.lower(), name.lower()) for fault in finding.faults for name in fault.columns}
    return whole or bool(columns & wrong) or not (options or wrong)
