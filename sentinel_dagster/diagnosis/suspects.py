"""Which assets upstream may be to blame, most likely first, and which of them explains a finding."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from sentinel_dagster.diagnosis.case import moved
from sentinel_dagster.model import Change, Decision, Finding, Scan, Severity
from sentinel_dagster.query import TableResolver


@dataclass(frozen=True)
class Suspect:
    asset: str
    distance: int
    findings: tuple[Finding, ...]

    @property
    def weight(self) -> tuple[int, int, str]:
        """The lightest is the likeliest: an error before a warning before nothing, then the nearest."""
        severities = {finding.severity for finding in self.findings}
        return 0 if Severity.ERROR in severities else 1 if severities else 2, self.distance, self.asset


def suspects(resolver: TableResolver, asset: str, findings: Iterable[Finding]) -> list[Suspect]:
    by_asset: dict[str, tuple[Finding, ...]] = {}
    for finding in findings:
        by_asset[finding.asset] = (*by_asset.get(finding.asset, ()), finding)
    found = (Suspect(name, distance, by_asset.get(name, ())) for name, distance in resolver.upstream(asset).items())
    return sorted(found, key=lambda suspect: suspect.weight)


def inherited_from(
    resolver: TableResolver, finding: Finding, others: Sequence[Finding], scans: Mapping[str, Scan]
) -> Finding | None:
    """The finding upstream that accounts for this one. Of several in a chain, the topmost."""
    entry = finding.asset
    if is_copy := finding.origin in resolver.settings.copies:
        # A copy can inherit only a change to its source that it has not taken over.
        if moved(scans.get(finding.origin), "copy") or moved(scans.get(finding.origin), "source") is False:
            return None
        entry = resolver.link(finding.origin).source
    causes = [
        (suspect, other)
        for suspect in suspects(resolver, finding.asset, others)
        for other in suspect.findings
        # These two leave a table as it was, so they can't make it differ from its copy.
        if not (is_copy and other.kind in ("stale", "failed_run")) and _reaches(resolver, other, entry, finding)
    ]
    best = min(causes, key=lambda cause: (cause[0].weight[0], -cause[0].distance), default=None)
    return best and best[1]


def shares_source_with(resolver: TableResolver, finding: Finding, other: Finding) -> bool:
    """Whether two copies of one table report the same columns gone from it."""

    def lost(each: Finding) -> set[tuple[str, str]]:
        if each.origin not in resolver.settings.copies or each.kind != "schema":
            return set()
        changes = (c for c in each.evidence["changes"] if c["kind"] in ("dropped_in_source", "dropped_in_both"))
        return {(resolver.link(each.origin).source, change["column"].lower()) for change in changes}

    return bool(lost(finding) & lost(other))


def _reaches(resolver: TableResolver, cause: Finding, entry: str, finding: Finding) -> bool:
    """Whether the cause gets to `entry`, and there to the columns of the finding."""
    whole = any(fault.change is Change.ROWS for fault in cause.faults)
    columns = {column.lower() for fault in cause.faults for column in fault.columns}
    if cause.asset != entry:
        reach = next((r for r in resolver.graph.impact(cause.asset, cause.faults).assets if r.name == entry), None)
        if reach is None or reach.decision is Decision.CONTINUE:
            return False
        columns = {column.lower() for column in reach.columns}
        whole = whole or not columns or columns >= set(resolver.graph.flow(entry).columns)
    if finding.kind == "schema" and cause.kind != "schema":
        return False
    options = resolver.settings.copies.get(finding.origin)
    in_source = {target.lower(): source.lower() for source, target in options.rename.items()} if options else {}
    wrong = {in_source.get(name.lower(), name.lower()) for fault in finding.faults for name in fault.columns}
    return whole or bool(columns & wrong) or not (options or wrong)
