"""What Dagster's UI shows of a scan and of a hold."""

from typing import Any

import dagster as dg

from sentinel_dagster import markdown
from sentinel_dagster.checks.copy import CopyResult
from sentinel_dagster.checks.copy_findings import describe_lag
from sentinel_dagster.checks.runner import Scanned
from sentinel_dagster.checks.source import KINDS, SourceResult
from sentinel_dagster.compare import Comparison, Sample
from sentinel_dagster.config import CopySettings, Settings
from sentinel_dagster.config.sources import SOURCE_CHECK
from sentinel_dagster.containment import GateDecision
from sentinel_dagster.errors import in_words
from sentinel_dagster.integrations.dagster.explaining import explained, label_of, table
from sentinel_dagster.masking import cell
from sentinel_dagster.model import Finding, Severity, Verdict

CHECKS = {
    "schema": "The copy has its source's columns, with the same types.",
    "rows": "The copy has its source's rows, with the same values.",
    "freshness": "The copy trails its source by no more than `max_lag`.",
}
SOURCE_CHECKS = {
    "freshness": "The source has new data within `fresh_within`.",
    "schema": "The source still has the columns that assets need, with the same types.",
    "volume": "The source has lost no more rows than `max_row_drop`.",
    "rules": "The source's columns keep their `rules`.",
}
_TIME = "%Y-%m-%d %H:%M:%S UTC"
_WARN = dg.AssetCheckSeverity.WARN
_FAILS_ON = {"schema": ("schema",), "rows": ("rows", "stale"), "freshness": ("stale", "unpublished")}


def could_not_check(error: str) -> dg.AssetCheckResult:
    metadata = {"verdict": "error", "error": error, "next step": "Fix the cause above. Sentinel then scans again."}
    description = markdown.escape(f"Could not check. {error}")
    return dg.AssetCheckResult(passed=False, description=description, metadata=metadata)


def check_result(aspect: str, scanned: Scanned[Any], settings: Settings) -> dg.AssetCheckResult:
    return (_of_source if isinstance(scanned.result, SourceResult) else _of_copy)(aspect, scanned, settings)


def _of_source(aspect: str, scanned: Scanned[SourceResult], settings: Settings) -> dg.AssetCheckResult:
    result, source = scanned.result, settings.sources[scanned.check.removeprefix(SOURCE_CHECK)]
    if result.error:
        return could_not_check(result.error)
    metadata: dict[str, Any] = {"table": str(source.table), "rows": result.rows}
    metadata |= {name.replace("_", " "): round(value, 2) for name, value in result.metrics.items()}
    if finding := next((finding for finding in scanned.findings if finding.kind == KINDS[aspect]), None):
        return _failed(finding, scanned, settings, metadata)
    option = {"freshness": "fresh_within", "volume": "max_row_drop", "rules": "rules"}.get(aspect)
    is_unset = option and not getattr(source, option)
    description = f"Nothing is checked, as the source has no `{option}`." if is_unset else SOURCE_CHECKS[aspect]
    return dg.AssetCheckResult(passed=True, description=description, metadata=metadata)


def _of_copy(aspect: str, scanned: Scanned[CopyResult], settings: Settings) -> dg.AssetCheckResult:
    comparison = scanned.result.comparison
    if comparison.verdict is Verdict.ERROR:
        return could_not_check(str(comparison.error))
    compared = _compared(comparison, settings.copies[comparison.name])
    serving = scanned.result.serving
    compared |= {"published": serving} if serving else {}
    finding = next((finding for finding in scanned.findings if finding.kind in _FAILS_ON[aspect]), None)
    if finding:
        return _failed(finding, scanned, settings, _difference(finding, comparison) | compared)
    metadata = {"verdict": str(comparison.verdict)} | compared
    if aspect == "freshness" and any(finding.kind == "rows" for finding in scanned.findings):
        description = "Can't be told: the rows differ in a way that lag does not explain. See the rows check."
        return dg.AssetCheckResult(passed=False, severity=_WARN, description=description, metadata=metadata)
    columns = sum(column.compared for column in comparison.columns)
    description = {
        "schema": f"The {columns} compared columns have the same types on both sides.",
        "rows": describe_lag(comparison) or f"All {comparison.source_rows:,} rows are equal in {columns} columns.",
        "freshness": describe_lag(comparison) or "The copy has all of its source's changes.",
    }[aspect]
    if comparison.verdict is Verdict.DRIFTED:
        description += " The scan's verdict is drifted because of another check on this copy."
    description += f" {serving}" if serving and aspect == "freshness" else ""
    return dg.AssetCheckResult(passed=True, description=markdown.escape(description), metadata=metadata)


def _compared(comparison: Comparison, copy: CopySettings) -> dict[str, Any]:
    more: dict[str, Any] = {"warnings": " ".join(comparison.warnings)} if comparison.warnings else {}
    if movement := comparison.movement:
        more |= {"side that changed": movement.side, "evidence": movement.evidence}
        if movement.since and movement.deadline:
            more |= {"behind since": f"{movement.since:{_TIME}}", "lag deadline": f"{movement.deadline:{_TIME}}"}
    if (statements := comparison.stats.statements) is not None:
        scanned = comparison.stats.bytes_scanned
        more |= {"statements": statements, "bytes scanned": "not told" if scanned is None else scanned}
    return more | {
        "compared": f"{copy.source} with {copy.target}",
        "rows": f"{comparison.source_rows:,} in the source, {comparison.copy_rows:,} in the copy",
        "columns compared": ", ".join(str(column.source) for column in comparison.columns if column.compared),
        "key": ", ".join(copy.key) or "none: rows are compared as multisets",
        "method": comparison.method,
        "max_lag": in_words(copy.max_lag),
        "seconds": round(comparison.stats.seconds, 2),
    }


def _failed(finding: Finding, scanned: Scanned[Any], settings: Settings, facts: dict[str, Any]) -> dg.AssetCheckResult:
    hint = " ".join(scanned.result.comparison.suggestions) if isinstance(scanned.result, CopyResult) else ""
    description, metadata = explained(finding, scanned.incident, scanned.holds, settings, hint)
    severity = dg.AssetCheckSeverity.ERROR if finding.severity is Severity.ERROR else _WARN
    return dg.AssetCheckResult(passed=False, severity=severity, description=description, metadata=facts | metadata)


def _difference(finding: Finding, comparison: Comparison) -> dict[str, Any]:
    metadata: dict[str, Any] = {"verdict": str(comparison.verdict)}
    if comparison.verdict is Verdict.IN_SYNC:
        metadata["verdict explained"] = "The copy equals its source. The check fails for the reason in its description."
    if finding.kind == "schema":
        changes = ([change["column"], change["kind"], change["detail"]] for change in finding.evidence["changes"])
        metadata["changed columns"] = table(["column", "change", "detail"], changes)
    elif comparison.changed_columns:
        counts = ([column, f"{rows:,}"] for column, rows in comparison.changed_columns.items())
        metadata["changed columns"] = table(["column", "rows"], counts)
    metadata |= {"rows missing": comparison.missing, "rows extra": comparison.extra, "rows changed": comparison.changed}
    if comparison.samples and finding.kind != "schema":
        metadata["sample rows"] = table(["row", "key", "source", "copy"], map(_sample, comparison.samples))
    return metadata


def _sample(sample: Sample) -> list[str]:
    def cells(row: dict[str, str | None]) -> str:
        return ", ".join(f"{column} = {cell(value)}" for column, value in row.items())

    return [sample.kind, cells(sample.key), cells(sample.source), cells(sample.copy)]


def hold_status(decision: GateDecision, settings: Settings) -> dict[str, Any]:
    """A warning at most, since the check that found the fault has already raised the alarm."""
    reasons = []
    for hold in decision.holds:
        reasons.append(f"{label_of(hold, settings)} by {hold.incident}: {hold.reason}")
        if hold.exposed:
            reasons.append("It shows the bad data now, whatever is held.")
    reasons += [str(decision.carrier)] if decision.carrier else []
    status = " ".join([*reasons, *decision.unknown]) or "No incident upstream reaches it."
    link = next((settings.serve.link(hold.incident) for hold in decision.holds), None)
    return {
        "passed": decision.may_run and not decision.carrier,
        "severity": _WARN,
        "description": markdown.escape(status),
        "metadata": {"status": status} | ({"console": dg.MetadataValue.url(link)} if link else {}),
    }
