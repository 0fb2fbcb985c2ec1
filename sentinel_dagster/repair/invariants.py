"""What must be true of a repaired copy."""

import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from sentinel_dagster.checks import copy_findings
from sentinel_dagster.compare import Comparison
from sentinel_dagster.compare.selection import Selection
from sentinel_dagster.engines import Family, Kind
from sentinel_dagster.errors import counted
from sentinel_dagster.ledger import Invariant
from sentinel_dagster.model import Clock, Severity
from sentinel_dagster.repair.staging import OUTSIDE, Stage


def of_copy(
    stage: Stage, after: Comparison, asset: str, details: Mapping[str, Any], clock: Clock
) -> Iterator[Invariant]:
    """`after` compares the image with the source."""
    renames = {old: new for old, new in details.get("columns", {}).items() if new}
    yield _totals(stage, after)
    counts = f"{after.copy_rows:,} rows to the source's {after.source_rows:,}"
    if more := max(after.duplicate_keys - stage.before.duplicate_keys, 0):
        counts += f", and {more:,} more keys that repeat"
    yield Invariant("keys and row counts hold", not (more or after.missing or after.extra), counts)
    differences = f"{after.missing:,} missing, {after.extra:,} extra, {after.changed:,} changed"
    yield Invariant("the copy equals its source", after.verdict == "in_sync", differences)
    # Whether an asset still needs a column that is gone is for the rebuild to show.
    findings = copy_findings.findings(after, stage.options, asset, {}, clock())
    errors = [finding.summary for finding in findings if finding.severity is Severity.ERROR]
    yield Invariant("the failed check passes", not errors, " ".join(errors) or "it finds no error")
    yield _unchanged(stage, after, renames)
    if stage.scope:
        found = _against_production(stage, source=stage.area.named(OUTSIDE), copy_where=stage.outside)
        lost = [change.column for change in found.schema if change.kind != "dropped_in_source" and found.source_rows]
        changed = max(found.missing, found.extra)
        detail = f"they would lose {', '.join(lost)}" if lost else f"{changed:,} of {found.source_rows:,} would change"
        yield Invariant("rows outside `copy_where` are unchanged", not (changed or lost), detail)


def _against_production(stage: Stage, **changes: Any) -> Comparison:
    plain = dict.fromkeys(("where", "copy_where", "query", "partition_by")) | {"rename": {}, "tolerance": {}}
    return stage.compare(**plain | {"source": stage.options.target, "key": (), "columns": (), "ignore": ()} | changes)


def _totals(stage: Stage, after: Comparison) -> Invariant:
    """By each engine's own SUM: a second opinion, which shares no code with the checksums."""
    loose = {name.lower() for name in stage.options.tolerance}
    compared = [(str(column.source), str(column.copy)) for column in after.columns if column.compared]
    pairs = {source: copy for source, copy in compared if loose.isdisjoint((source.lower(), copy.lower()))}
    ours = _sums(stage.source, set(pairs))
    with stage.area.connectors.open(stage.area.named(stage.table)) as table:
        theirs = _sums(Selection.of(table, "copy_where", stage.options.copy_where), set(pairs.values()))
    off = []
    for column, (expected, is_float) in ours.items():
        found, was_float = theirs[pairs[column]]
        is_near = (is_float or was_float) and math.isclose(found, expected, rel_tol=1e-5, abs_tol=1e-6)
        if not (found == expected or is_near or (found.is_nan() and expected.is_nan())):
            is_hidden = stage.masker.protects(column) or stage.masker.protects(pairs[column])
            off.append(column if is_hidden else f"{column} sums to {found:,} and to {expected:,} in the source")
    return Invariant("totals reconcile", not off, "; ".join(off) or f"{len(ours)} columns sum alike")


def _sums(rows: Selection, names: set[str]) -> dict[str, tuple[Decimal, bool]]:
    fields = [field for field in rows.fields if field.name in names and field.type.family is Family.NUMBER]
    if not fields:
        return {}
    floats = {f.name for f in fields if f.type.kind in (Kind.FLOAT, Kind.DOUBLE)}
    # A sum of the widest decimals can overflow.
    inexact = floats | {f.name for f in fields if f.type.precision > 30 and f.type.scale > 0}
    terms = (f"CAST({f.sql} AS DOUBLE PRECISION)" if f.name in inexact else f.sql for f in fields)
    sums = ", ".join(f"CAST(SUM({term}) AS VARCHAR) AS s{number}" for number, term in enumerate(terms))
    [totals] = rows.table.fetch(f"SELECT {sums} FROM {rows.sql()}")
    return {f.name: (Decimal(total or 0), f.name in inexact) for f, total in zip(fields, totals, strict=True)}


def _unchanged(stage: Stage, after: Comparison, renames: Mapping[str, str]) -> Invariant:
    """Against the copy in production, with the columns that its options leave out, and each renamed one."""
    name, before = "unaffected columns are unchanged", stage.before
    left = {column.copy for column in after.columns if column.copy}
    # The source may have moved since `before`, so what is compared with it is not compared with the copy too.
    unaffected = [c for c in before.columns if c.copy in left and c.ignored]
    kept = [c.copy for c in unaffected if c.copy]
    had = {c.copy.lower(): c.copy for c in before.columns if c.copy}
    moved = {had[old.lower()]: new for old, new in renames.items() if old.lower() in had}
    key = [c.copy for c in before.columns if c.copy and stage.area.dialect.quote(c.copy) in stage.key]
    own = stage.options.copy_where
    if not key or before.duplicate_keys:
        # Rows can't be matched up, so these may lose no more values than there are rows to take out.
        if not (apart := [*(c.copy for c in unaffected if c.copy and c.ignored), *moved]):
            return Invariant(name, True, "all that it keeps are compared")
        found = _against_production(stage, columns=tuple(apart), rename=moved, where=own, copy_where=own)
        # Without a key, a missing row and an extra one may be one changed row, whose own values would be lost.
        is_kept = found.missing <= (before.extra if key or not before.missing else 0)
        return Invariant(name, is_kept, f"{found.missing:,} rows' values in {', '.join(apart)} would be gone")
    found = _against_production(
        stage, key=tuple(key), columns=(*key, *kept, *moved), rename=moved, where=own, copy_where=own
    )
    changed = ", ".join(f"{column} in {rows:,} rows" for column, rows in found.changed_columns.items())
    detail = f"it would change {changed}" if changed else counted(len(kept) + len(moved), "column")
    return Invariant(name, not changed, detail)
