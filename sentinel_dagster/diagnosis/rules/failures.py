"""A fault that comes from upstream, and failed builds and checks."""

import re
from datetime import timedelta

from sentinel_dagster.diagnosis.evidence import Conclusion, high_if
from sentinel_dagster.diagnosis.gathering import Facts
from sentinel_dagster.diagnosis.joining import inherited_from
from sentinel_dagster.model import Finding, Verdict

_RECENT = timedelta(days=3)


def _columns(finding: Finding) -> tuple[str, ...]:
    return tuple(column for fault in finding.faults for column in fault.columns)


def inherited(facts: Facts) -> Conclusion | None:
    case, asset = facts.case, facts.finding.asset
    if not (cause := inherited_from(case.resolver, facts.finding, case.other_findings, case.scans)):
        return None
    summary = f"{asset} inherits a fault from {cause.asset}: {cause.summary}"
    advice = f"Repair {cause.asset} first{f' ({cause.incident})' if cause.incident else ''}, then check {asset} again."
    confidence, topics = high_if(facts.moved("copy") is False), ("upstream", "baseline")
    return Conclusion("upstream_fault", cause.asset, confidence, summary, advice, None, _columns(cause), topics)


def model_changed(facts: Facts) -> Conclusion | None:
    """Only where one model alone changed lately, and in the column at fault if that is known."""
    finding, case = facts.finding, facts.case
    # A build that failed was last right when it last succeeded.
    start = (finding.kind == "failed_run" and case.built_at.get(finding.asset)) or case.incident.opened_at - _RECENT
    edits = [edit for edit in facts.edits or () if edit.at >= start.replace(microsecond=0) and not edit.is_new_file]
    if column := finding.evidence.get("missing_column"):
        edits = [edit for edit in edits if re.search(rf"\b{re.escape(column)}\b", edit.diff, re.IGNORECASE)]
    if len({edit.asset for edit in edits}) != 1:
        return None
    edit = edits[0]
    change = f'commit {edit.commit} by {edit.author}, "{edit.subject}"' if edit.author else "an uncommitted edit"
    summary = f"{finding.summary} The one recent change at or above it is to {edit.asset}: {change}."
    advice = f"Review or revert that change, then build {edit.asset} again."
    columns = (column,) if column else _columns(finding)
    topics = ("git", "dbt", "upstream")
    return Conclusion("model_changed", edit.asset, "medium", summary, advice, edit.at, columns, topics)


def failed_build(facts: Facts) -> Conclusion | None:
    finding, root = facts.finding, facts.case.incident.asset
    if (column := finding.evidence.get("missing_column")) and finding.asset != root:
        summary = f"{root} no longer has the column {column}, which {finding.asset} reads."
        advice = f"Restore {column} in {root}, or update the models that name it."
        return Conclusion("column_dropped", root, "medium", summary, advice, None, (column,), ("runs", "dbt", "git"))
    if failed := next((run for run in facts.runs_since(None)[:1] if run.status == "failed" and run.error), None):
        summary = f"{finding.asset} failed to build in run {failed.id[:8]} ({failed.error})."
        advice = f"Fix what that run's log shows, and build {finding.asset} again."
        return Conclusion("build_failed", finding.asset, "low", summary, advice, failed.at, topics=("runs", "dbt"))
    return None


def faithful_copy(facts: Facts) -> Conclusion | None:
    """A check fails on a copy that equals its source."""
    finding, case = facts.finding, facts.case
    for link in case.resolver.links(finding.asset):
        scan, built = case.scans.get(link.name), case.built_at.get(link.asset)
        is_equal = scan and scan.verdict is Verdict.IN_SYNC and scan.started_at >= (built or scan.started_at)
        if link.asset == finding.asset and is_equal:
            summary = f"{finding.summary} {link.asset} equals {link.source}, so the bad rows come from there."
            advice = f"Fix the rows in {link.source}, then refresh {link.asset}."
            columns = _columns(finding)
            return Conclusion("upstream_fault", link.source, "medium", summary, advice, None, columns, ("upstream",))
    return None
