"""Two tables that once had the same rows differ only in what each has changed since. Change feeds tell that."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa
from pydantic import TypeAdapter

from sentinel_dagster.compare.fetching import fetch_from
from sentinel_dagster.compare.side import Role, Side
from sentinel_dagster.compare.sums import Suspects
from sentinel_dagster.engines.abilities import DELETED


@dataclass(frozen=True)
class Agreement:
    """The last time that both sides had the same rows, and no key twice."""

    digest: str
    at: dict[Role, datetime | None]


_STORED = TypeAdapter(Agreement)


def _key(source: Side, copy: Side) -> tuple[object, ...]:
    return "agreement", *((side.method, side.position and side.position.table) for side in (source, copy))


def note_agreement(source: Side, copy: Side) -> None:
    """If they agree. No key may repeat."""
    if source.sums.digest == copy.sums.digest:
        at = {side.role: side.position.at if side.position else None for side in (source, copy)}
        source.cache.put(_STORED.dump_json(Agreement(copy.sums.digest, at)), *_key(source, copy))


def since_agreement(source: Side, copy: Side) -> dict[Role, str] | None:
    """The relation of changes, for each side that has any. None unless those are all."""
    if not (source.position or copy.position) or not (known := source.cache.get(*_key(source, copy))):
        return None
    if not source.plan.key and any(pair.tolerance for pair in source.plan.pairs):
        return None  # A changed row could be matched with any other.
    agreement, found = _STORED.validate_json(known), {}
    for side in (source, copy):
        if side.sums.digest != agreement.digest:
            start = agreement.at[side.role]
            if not (start and side.position and start < side.position.at and (changes := side.changes_from(start))):
                return None
            found[side.role] = changes
    return found


def changed_rows(
    source: Side, copy: Side, changes: dict[Role, str], suspects: Suspects
) -> Iterator[tuple[Side, list[pa.RecordBatch], Role]]:
    """Each side's rows with those keys: where they were read, and whose they are. No key may repeat.

    A row that one side has deleted is still in the other, unless that has deleted it too.
    """
    deleted: dict[Role, list[pa.RecordBatch]] = {"source": [], "copy": []}
    for side in (source, copy):
        if relation := changes.get(side.role):
            yield side, list(fetch_from(side, relation, suspects, f"{DELETED} = 0")), side.role
            deleted[side.role] = list(fetch_from(side, relation, suspects, f"{DELETED} = 1"))
    in_both = _hashes(deleted["source"]) & _hashes(deleted["copy"])
    for side, other in ((source, copy), (copy, source)):
        yield side, list(_without(deleted[side.role], in_both.copy())), other.role


def _hashes(batches: list[pa.RecordBatch]) -> Counter[int]:
    return Counter(int(value) for batch in batches for value in batch["h"].to_pylist())


def _without(batches: list[pa.RecordBatch], hashes: Counter[int]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        is_kept = []
        for value in map(int, batch["h"].to_pylist()):
            is_kept.append(hashes[value] <= 0)
            hashes[value] -= 1
        yield batch.filter(is_kept)
