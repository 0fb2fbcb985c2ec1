"""Turns a comparison into findings."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from datetime import datetime

from sentinel_dagster.compare import Comparison
from sentinel_dagster.config import CopySettings
from sentinel_dagster.model import Change, Fault, Finding, Severity

_WORDING = {
    "dropped_in_source": "{} was dropped from the source",
    "dropped_in_copy": "{} was dropped from the copy",
    "dropped_in_both": "{} is gone from the source and the copy, and assets still need it",
    "type_changed": "{} has a different type in the source and the copy",
    "added_in_source": "{} is in the source and not in the copy",
}


def shared_columns(
    comparison: Comparison, copy: CopySettings, before: Mapping[str, str], is_needed: Callable[[str], bool]
) -> dict[str, str]:
    """The columns to expect on both sides. Dropping one from the copy too cures nothing while an asset needs it."""
    shared = {c.source: c.copy for c in comparison.columns if c.source and c.copy and not c.ignored}
    present = _present(comparison)
    dropped = {c.column: c.copy_column or c.column for c in comparison.schema if c.kind == "dropped_in_source"}
    known = _lower(tuple(before.values()))
    for source, target in ({s: t for s, t in dropped.items() if t.lower() not in known} | dict(before)).items():
        names = {source.lower(), target.lower()}
        ignored = names & _lower(copy.ignore) or (copy.columns and not names & _lower(copy.columns))
        if not ignored and source.lower() not in _lower(shared) and (names & present or is_needed(target)):
            shared[source] = target
    return shared


def findings(
    comparison: Comparison, copy: CopySettings, asset: str, shared: Mapping[str, str], now: datetime
) -> list[Finding]:
    found = _of_schema(comparison, copy, asset, shared), _of_rows(comparison, copy, asset, now)
    return [finding for finding in found if finding]


def _of_schema(comparison: Comparison, copy: CopySettings, asset: str, shared: Mapping[str, str]) -> Finding | None:
    changes = [
        {"kind": c.kind, "column": c.column, "copy_column": c.copy_column or shared.get(c.column), "detail": c.detail}
        for c in comparison.schema
    ]
    present = _present(comparison)
    changes += [
        {"kind": "dropped_in_both", "column": source, "copy_column": target, "detail": ""}
        for source, target in shared.items()
        if not {source.lower(), target.lower()} & present
    ]
    columns: dict[str, list[str]] = {}
    for change in changes:
        columns.setdefault(str(change["kind"]), []).append(str(change["copy_column"] or change["column"]))
    if not columns:
        return None
    dropped = tuple(name for kind, names in columns.items() if kind.startswith("dropped") for name in names)
    retyped = tuple(columns.get("type_changed", ()))
    faults = tuple(f for f in (Fault(Change.DROPPED, dropped), Fault(Change.VALUES, retyped)) if f.columns)
    if columns.keys() & {"dropped_in_source", "dropped_in_both"}:
        cure = "Restore the column in the source, or take it out of the assets that need it. Then refresh the copy."
    else:
        cure = "Rebuild the copy with the source's columns, or list the column under `ignore`."
    summary = "; ".join(describe_change(str(c["kind"]), str(c["column"]), c["detail"]) for c in changes)
    severity = copy.severity if faults else Severity.WARN
    return Finding(asset, comparison.name, "schema", severity, f"{summary}.", cure, faults, {"changes": changes})


def _of_rows(comparison: Comparison, copy: CopySettings, asset: str, now: datetime) -> Finding | None:
    behind, movement = comparison.behind, comparison.movement
    # Rows that only lag hold nothing, and don't count toward `warn_up_to`.
    rest_lags = movement and movement.deadline and movement.deadline > now
    wrong = comparison.unexplained if comparison.unexplained and rest_lags else comparison
    counts = {"missing": wrong.missing, "extra": wrong.extra, "changed": wrong.changed}
    if (
        not any(counts.values())
        or comparison.verdict == "lagging"
        or (behind and comparison.schema and behind.deadline > now)
    ):
        return None
    in_copy = {column.source: column.copy for column in comparison.columns}
    columns = tuple(in_copy.get(name) or name for name in wrong.changed_columns)
    faults = [Fault(Change.ROWS)] if wrong.missing or wrong.extra else []
    if columns:
        faults.append(Fault(Change.VALUES, columns))
    summary = "Rows differ from the source: " + ", ".join(f"{n:,} {what}" for what, n in counts.items() if n)
    summary += f" (in {', '.join(wrong.changed_columns)})." if columns else "."
    evidence = {
        **counts,
        "changed_columns": dict(wrong.changed_columns),
        "source_rows": comparison.source_rows,
        "copy_rows": comparison.copy_rows,
        "duplicate_keys": comparison.duplicate_keys,
        "samples": [asdict(sample) for sample in comparison.samples],
    }
    if behind:
        evidence |= {"equals_snapshot": behind.snapshot, "behind_since": behind.since.isoformat()}
    if movement and movement.evidence != "none":
        evidence |= {"moved": movement.side, "moved_by": movement.evidence}
        summary = f"{movement.reason} {summary}"
    if comparison.unexplained and not rest_lags:
        evidence |= {"unexplained": asdict(comparison.unexplained)}
    tolerated = sum(counts.values()) <= copy.warn_up_to.of(comparison.source_rows)
    return Finding(
        asset,
        comparison.name,
        "stale" if behind else "rows",
        Severity.WARN if tolerated else copy.severity,
        summary,
        "Refresh the copy from its source. The next scan that finds them equal clears this.",
        tuple(faults) or (Fault(Change.ROWS),),
        evidence,
        comparison.partitions,
    )


def describe_change(kind: str, column: str, detail: str | None) -> str:
    return _WORDING[kind].format(column) + (f" ({detail})" if detail else "")


def describe_lag(comparison: Comparison) -> str:
    return comparison.movement.reason if comparison.movement else ""


def _present(comparison: Comparison) -> set[str]:
    return {name.lower() for column in comparison.columns for name in (column.source, column.copy) if name}


def _lower(names: Mapping[str, str] | tuple[str, ...]) -> set[str]:
    return {name.lower() for name in names}
