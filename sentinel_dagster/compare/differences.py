"""Sums up the differing rows, slice by slice. Every value that leaves here is masked."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from os.path import commonprefix
from typing import Any

import duckdb
import pyarrow as pa

from sentinel_dagster.compare.join import Join
from sentinel_dagster.compare.movement import Judge
from sentinel_dagster.compare.plan import Plan
from sentinel_dagster.compare.result import Counts, Sample
from sentinel_dagster.compare.suggestions import Explanations
from sentinel_dagster.compare.workspace import Workspace
from sentinel_dagster.engines.workspace.dialect import WORKSPACE
from sentinel_dagster.masking import Masker
from sentinel_dagster.model import Progress

RowSink = Callable[[pa.RecordBatch], None]
"""Is given every differing row: `difference`, `changed_columns`, then `key.NAME`, `source.NAME` and `copy.NAME`."""

_SAMPLES_OF_A_KIND = 5
_LONGEST_SAMPLE = 200
_MOST_PARTITIONS = 1_000


@dataclass
class Differences(Counts):
    unexplained: Counts = field(default_factory=Counts)
    samples: list[Sample] = field(default_factory=list)
    repeated_only_in: dict[str, int] = field(default_factory=lambda: {"source": 0, "copy": 0})
    by_partition: dict[str, int] = field(default_factory=dict)
    every_partition_named: bool = True
    suggestions: list[str] = field(default_factory=list)


def summarize(
    space: Workspace, masker: Masker, sink: RowSink | None, progress: Progress, judge: Judge | None
) -> Differences:
    plan, found = space.plan, Differences()
    join, explanations = Join(space.database, plan), Explanations(plan)
    places: Counter[str] = Counter()
    wrong_samples: list[Sample] = []
    for number, database in enumerate(space.slices(), 1):
        progress(f"joining slice {number} of {space.count}")
        is_only_counted = not (judge or sink or plan.partition or explanations.suggestions())
        repeated = join.run(has_unique_keys=space.has_unique_keys, is_only_counted=is_only_counted)
        for role, repeats in zip(("source", "copy"), repeated, strict=True):
            found.repeated_only_in[role] += repeats
        own = _add_counts(found, database, plan, "diff")
        if not own.count:
            continue
        explanations.try_on(database, own.missing == own.extra)
        _add_samples(found.samples, database, plan, masker, "diff", own)
        if judge and len(faults := judge.faults_in(database)):
            database.register("faults", pa.table({"k": faults}))
            wrong = "(SELECT * FROM diff SEMI JOIN faults USING (k))"
            _add_samples(
                wrong_samples, database, plan, masker, wrong, _add_counts(found.unexplained, database, plan, wrong)
            )
            database.unregister("faults")
        if plan.partition and len(places) <= _MOST_PARTITIONS:
            _place(database, found, places)
        if sink:
            for batch in _rows(database, plan, masker, "SELECT * FROM diff"):
                sink(batch)
    found.samples = wrong_samples or found.samples
    found.suggestions = explanations.suggestions() if found.count else []
    if len(places) > _MOST_PARTITIONS:
        found.every_partition_named = False
    elif plan.partition:
        name = next(filter(masker.protects, plan.partition.names), plan.partition.name)
        found.by_partition = {masker.show(name, place) or "": count for place, count in sorted(places.items())}
    return found


def _place(database: duckdb.DuckDBPyConnection, found: Differences, places: Counter[str]) -> None:
    for place, count in database.execute(
        "SELECT place, count(*) FROM (SELECT source_place AS place FROM diff WHERE kind <> 'extra' UNION ALL "
        "SELECT copy_place FROM diff WHERE kind = 'extra' OR (kind = 'changed' AND copy_place IS DISTINCT FROM "
        f"source_place)) GROUP BY place LIMIT {_MOST_PARTITIONS + 2}"
    ).fetchall():
        if place is None:
            found.every_partition_named = False
        else:
            places[place] += count


def _add_counts(total: Counts, database: duckdb.DuckDBPyConnection, plan: Plan, rows: str) -> Counts:
    """Returns what it added."""
    tests = ["kind = 'missing'", "kind = 'extra'", "kind = 'changed'", *(f"x{n}" for n in range(len(plan.pairs)))]
    counts = ", ".join(f"COALESCE(count_if({test}), 0)" for test in tests)
    [(missing, extra, changed, *columns)] = database.execute(f"SELECT {counts} FROM {rows}").fetchall()
    total.missing += missing
    total.extra += extra
    total.changed += changed
    changes = {
        p.name: total.changed_columns.get(p.name, 0) + count for p, count in zip(plan.pairs, columns, strict=True)
    }
    total.changed_columns = {name: count for name, count in changes.items() if count}
    return Counts(missing, extra, changed)


def _add_samples(
    samples: list[Sample], database: duckdb.DuckDBPyConnection, plan: Plan, masker: Masker, rows: str, counts: Counts
) -> None:
    order_by = {"missing": "s", "extra": "c", "changed": "s"}
    for kind, side in order_by.items():
        if room := min(getattr(counts, kind), _SAMPLES_OF_A_KIND - sum(sample.kind == kind for sample in samples)):
            order = ", ".join(["kind", *(f"{side}{n}" for n in plan.identity[:8])])
            first = f"SELECT * FROM {rows} WHERE kind = '{kind}' ORDER BY {order} LIMIT {room}"
            samples += _samples(database, plan, masker, kind, first)


def _rows(database: duckdb.DuckDBPyConnection, plan: Plan, masker: Masker, rows: str) -> Iterator[pa.RecordBatch]:
    """As a `RowSink` takes them."""
    shown: dict[str, tuple[str, str | None]] = {}
    for n, pair in enumerate(plan.pairs):
        sides = {"key": f"if(kind = 'extra', c{n}, s{n})"} if pair.is_key else {"source": f"s{n}", "copy": f"c{n}"}
        protected = next(filter(masker.protects, (pair.name, pair.copy.name)), None)
        shown |= {f"{side}.{pair.name}": (WORKSPACE.shown(sql, pair.form), protected) for side, sql in sides.items()}
    changed = f"list_filter([{', '.join(f'if(x{n}, {n}, NULL)' for n in range(len(plan.pairs)))}], lambda n: n >= 0)"
    columns = ["kind", f"CAST({changed} AS INTEGER[])", *(sql for sql, _ in shown.values())]
    names = pa.array([pair.name for pair in plan.pairs], pa.string())
    for batch in database.sql(f"SELECT {', '.join(columns)} FROM ({rows})").to_arrow_reader(32_768):
        kind, changes, *cells = batch.columns
        for position, (_, protected) in enumerate(shown.values()):
            if protected is not None:
                masked = [masker.show(protected, cell) for cell in cells[position].to_pylist()]
                cells[position] = pa.array(masked, pa.string())
        changes = pa.ListArray.from_arrays(changes.offsets, names.take(changes.values))
        yield pa.record_batch([kind, changes, *cells], names=["difference", "changed_columns", *shown])


def _samples(database: duckdb.DuckDBPyConnection, plan: Plan, masker: Masker, kind: Any, rows: str) -> list[Sample]:
    keys = [pair.name for pair in plan.pairs if pair.is_key]
    samples = []
    for row in (row for batch in _rows(database, plan, masker, rows) for row in batch.to_pylist()):
        names = row["changed_columns"] or [pair.name for pair in plan.pairs if not pair.is_key]
        key = {name: _shortened(row[f"key.{name}"], None) for name in keys}
        pairs = {name: (row[f"source.{name}"], row[f"copy.{name}"]) for name in names}
        source = {name: _shortened(ours, theirs) for name, (ours, theirs) in pairs.items() if kind != "extra"}
        copy = {name: _shortened(theirs, ours) for name, (ours, theirs) in pairs.items() if kind != "missing"}
        samples.append(Sample(kind, key, source, copy))
    return samples


def _shortened(text: str | None, other: str | None) -> str | None:
    """Around the first character in which it differs from the other."""
    if text is None or max(len(text), len(other or "")) <= _LONGEST_SAMPLE:
        return text
    shared = len(commonprefix([text, other or ""]))  # noqa: RUF071
    start = 0 if shared < _LONGEST_SAMPLE else shared - _LONGEST_SAMPLE // 2
    end = start + _LONGEST_SAMPLE
    return ("..." if start else "") + text[start:end] + ("..." if text[end:] else "")
