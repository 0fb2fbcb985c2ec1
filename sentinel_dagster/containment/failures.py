"""Failed checks and failed dbt models as findings, filed under the asset where the fault starts."""

from collections.abc import Mapping, Sequence

from sentinel_dagster.lineage import Graph
from sentinel_dagster.model import Change, Decision, Fault, Finding, Severity

RUN = "run"
Reports = Mapping[tuple[str, str], Finding | None]
"""For each asset and origin, the failure that it reports, or None where it passed."""


def failed_check(asset: str, check: str, severity: Severity, columns: Sequence[str]) -> Finding:
    """With no column named, any row may be wrong. The check's own metadata is left out: it may hold cell values."""
    fault = Fault(Change.VALUES, tuple(columns)) if columns else Fault(Change.ROWS)
    summary = f"The check {check} failed" + (f" on {', '.join(columns)}." if columns else ".")
    cure = f"Fix {asset}, and run {check} again until it passes."
    return Finding(asset, f"check:{check}", "failed_check", severity, summary, cure, (fault,))


def failed_run(asset: str, missing_column: str | None) -> Finding:
    """The table keeps its old rows, so everything below it would be built from those."""
    summary = f"{asset} failed to build" + (f": its input has no column {missing_column}." if missing_column else ".")
    evidence = {"missing_column": missing_column} if missing_column else {}
    cure = f"Fix it, and build {asset} again."
    return Finding(asset, RUN, "failed_run", Severity.ERROR, summary, cure, (Fault(Change.ROWS),), evidence)


def root_of(graph: Graph, finding: Finding) -> str:
    """For a model that lacks a column, the topmost asset whose loss of that column would get as far as this one."""
    if (column := finding.evidence.get("missing_column")) and finding.asset in graph.nodes:
        for suspect in graph.ordered(graph.upstream(finding.asset)):
            impact = graph.impact(suspect, [Fault(Change.DROPPED, (column,))])
            path = next((r.path for r in impact.assets if r.name == finding.asset and r.decision is Decision.HOLD), ())
            if path and all(step.lower().endswith(f".{column.lower()}") for step in path[:-1]):
                return suspect
    return finding.asset
