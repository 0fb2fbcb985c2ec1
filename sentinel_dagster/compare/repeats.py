"""Counts the keys that occur more than once in one table. Sums can't see a key that both tables repeat alike."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil

import numpy as np
from numpy.typing import NDArray

from sentinel_dagster.compare.side import Side
from sentinel_dagster.engines import Kind
from sentinel_dagster.engines.abilities import DELETED, DataFiles, Part
from sentinel_dagster.engines.dialect import Term
from sentinel_dagster.engines.workspace.dialect import WORKSPACE

_SORTED_AT_ONCE = 40_000_000
_GROUPED_AT_ONCE = 2_000_000
_FEW_ROWS = 500_000
_MOST_BITS = 120_000_000
_AS_STORED = (Kind.INTEGER, Kind.DECIMAL, Kind.TEXT, Kind.BOOLEAN, Kind.DATE, Kind.BINARY)
"""Values of these kinds are equal only where their engine says so."""


def repeated_keys(side: Side, changes: str | None = None) -> int:
    """`changes` is the relation of all that changed since a time when no key repeated, if that is known."""
    if not side.plan.key or side.sums.rows < 2 or _is_enforced(side):
        return 0

    def count() -> str:
        return str(_among_changes(side, changes) if changes else _in_new_parts(side))

    return int(side.cache.text(count, "repeats", side.method, None if side.unverified else side.sums.digest))


def cost_of_counting(side: Side) -> tuple[bool, ...]:
    """Sorts the side that is cheaper to count first."""
    return not _is_enforced(side), isinstance(side.table, DataFiles), not side.is_local


def _is_enforced(side: Side) -> bool:
    """Whether the table's primary key is among the key's columns, and those are compared as they are stored."""
    key = [side.terms[position] for position in side.plan.key]
    exact = {t.sql for t in key if t.form.type.kind in (*_AS_STORED, Kind.NUMERIC) and not t.form.trim}
    declared = {field.sql for field in side.table.fields if field.name in side.table.primary_key}
    return bool(declared) and declared <= exact and not side.selection.query


def _among_changes(side: Side, changes: str) -> int:
    """The keys that came are looked up as they are stored, so that the engine can skip the files that lack them."""
    terms = [side.terms[position] for position in side.plan.key]
    if any(term.form.trim or term.form.tick > 1 or term.form.type.kind not in _AS_STORED for term in terms):
        return _count(side, terms, None, side.sums.rows)
    names = [f'"sentinel:key{number}"' for number in range(len(terms))]
    keys = ", ".join(f"{term.sql} AS {name}" for term, name in zip(terms, names, strict=True))
    matches = " AND ".join(f"{term.sql} IS NOT DISTINCT FROM {name}" for term, name in zip(terms, names, strict=True))
    came = f"(SELECT DISTINCT {keys} FROM {changes} WHERE {DELETED} = 0) AS came"
    return _grouped(side, terms, f"{side.selection.sql()} JOIN {came} ON {matches}", "true")


def _in_new_parts(side: Side) -> int:
    """Files whose ranges of keys don't meet share no key, so those known to repeat none are not read again."""
    terms = [side.terms[position] for position in side.plan.key]
    files, parts, first = side.selection.files, side.selection.parts, terms[0]
    if files is None or parts is None:
        return _count(side, terms, None, side.sums.rows)
    is_as_stored = first.form.type.kind not in (Kind.FLOAT, Kind.DOUBLE) and not first.form.trim
    groups = _overlapping(files, parts, first.sql) if is_as_stored else [parts]
    keys = [("unique", side.method, sorted(part.token for part in group)) for group in groups]
    unknown = [(group, key) for group, key in zip(groups, keys, strict=True) if side.cache.get(*key) is None]
    unread = [part for group, _ in unknown for part in group]
    found = _count(side, terms, unread, sum(part.rows for part in unread)) if unread else 0
    for _, key in () if found else unknown:
        side.cache.put(b"", *key)
    return found


def _overlapping(table: DataFiles, parts: Sequence[Part], column: str) -> list[Sequence[Part]]:
    ranges = [(known, part) for part in parts if (known := table.bounds(part, column))]
    if len(ranges) < len(parts):
        return [parts]
    groups: list[list[Part]] = []
    reach = None
    for (low, high), part in sorted(ranges, key=lambda each: each[0]):
        if reach is None or low > reach:
            groups.append([])
        groups[-1].append(part)
        reach = high if reach is None else max(reach, high)
    return list(groups)


def _count(side: Side, terms: Sequence[Term], parts: Sequence[Part] | None, rows: int) -> int:
    if side.index and side.index.covers(parts) and _all_differ(side.index.hashes, rows):
        return 0
    side.meter.read += rows
    relation, tests = side.selection.sql(parts), ["true"]
    if side.cluster:
        text = side.table.dialect.row_text(terms)
        return side.cluster.count_repeats([f"SELECT {text} AS key FROM {sql}" for sql in side.shares(parts)])
    if side.is_local:
        hashed = WORKSPACE.native_hash(terms)

        def hashes() -> Iterator[NDArray[np.uint64]]:
            for batch in side.table.run(f"SELECT {hashed} FROM {relation}"):
                yield np.from_dlpack(batch.column(0)).view(np.uint64)

        if _are_dense_and_distinct(side, terms, relation, rows) or _all_differ(hashes, rows):
            return 0
        tests = _slices(hashed, ceil(rows / _GROUPED_AT_ONCE))
        side.meter.read += rows * len(tests)
    return sum(_grouped(side, terms, relation, test) for test in tests)


def _grouped(side: Side, terms: Sequence[Term], relation: str, test: str) -> int:
    keys = ", ".join(f"{side.table.dialect.identity(term)} AS k{n}" for n, term in enumerate(terms))
    names = ", ".join(f"k{n}" for n in range(len(terms)))
    keyed = f"(SELECT {keys} FROM {relation} WHERE {test}) AS keyed"
    repeated = f"(SELECT 1 AS one FROM {keyed} GROUP BY {names} HAVING COUNT(*) > 1) AS repeated"
    return side.number(f"SELECT COUNT(*) AS n FROM {repeated}") or 0


def _slices(hashed: str, count: int) -> list[str]:
    return [f"{hashed} % {count} = {number}" for number in range(count)] if count > 1 else ["true"]


def _are_dense_and_distinct(side: Side, terms: Sequence[Term], relation: str, rows: int) -> bool:
    """A bit for each whole number in the key's range is cheaper still."""
    is_one_integer = len(terms) == 1 and terms[0].form.type.kind is Kind.INTEGER
    if not is_one_integer or rows < _FEW_ROWS or not side.selection.is_stable:
        return False
    key = WORKSPACE.export(terms[0])
    [(low, high)] = side.table.fetch(f"SELECT min({key}), max({key}) FROM {relation}")
    if low is None or high - low > min(8 * rows, _MOST_BITS):
        return False
    bits = f"bit_count(bitstring_agg({key}, CAST('{low}' AS BIGINT), CAST('{high}' AS BIGINT)))"
    return side.number(f"SELECT count(*) - {bits} FROM {relation}") == 0


def _all_differ(hashes: Callable[[], Iterator[NDArray[np.uint64]]], rows: int) -> bool:
    """Sorting the keys' hashes takes a fraction of the time and memory of grouping by the keys."""
    slices = max(ceil(rows / _SORTED_AT_ONCE), 1)
    kept = np.empty(rows * 11 // (10 * slices) + 1000, np.uint64)
    for number in range(slices):
        end = 0
        for batch in hashes():
            own = batch[batch % np.uint64(slices) == number] if slices > 1 else batch
            start, end = end, end + len(own)
            if end > len(kept):
                return False
            kept[start:end] = own
        found = kept[:end]
        found.sort()
        if (found[1:] == found[:-1]).any():
            return False
    return True
