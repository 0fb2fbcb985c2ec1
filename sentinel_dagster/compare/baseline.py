"""What one scan leaves for the next: both tables' sums, and since when each key has differed."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from sentinel_dagster.compare.cache import Sealed
from sentinel_dagster.compare.sums import Shape, Sums

MOST_KEYS = 100_000
Records = NDArray[np.void]
RECORD = np.dtype(
    [("k", "<u4"), ("state", "u1"), ("since", "<f8"), ("moved_at", "<f8"), ("source", "<u4"), ("copy", "<u4")]
)
"""`source` and `copy` hash each side's row, and are 0 for none. `moved_at` is the latest scan to see `source` move."""


class State(IntEnum):
    """What is known of a key that differs. The first three are lag, until the key's deadline."""

    NEWER_WATERMARK = 0
    SOURCE_MOVED = 1
    BOTH_MOVED = 2
    NO_EVIDENCE = 3
    SAME_WATERMARK = 4
    COPY_MOVED = 5
    DOUBLED = 6


@dataclass
class Habits:
    """What the source has been seen to do. Each makes a kind of difference possible in a healthy copy."""

    repeats_keys: bool = False
    deletes_rows: bool = False
    reverts_values: bool = False
    moved_keys: int = 0
    """The most that moved between two scans, since `moved_at`."""
    moved_at: float = 0.0
    moved_before: int = 0
    """The same for the `max_lag` before that, so that one quiet scan doesn't stand for all."""


@dataclass
class Summary:
    id: str
    method: str
    """Sums that were made in another way say nothing about what moved."""
    shape: Shape
    habits: Habits = field(default_factory=Habits)
    states: Counter[State] = field(default_factory=Counter)
    """Of all differing keys, also those beyond `MOST_KEYS`."""
    since: datetime | None = None
    """Of the oldest difference that is lag."""
    since_by_history: datetime | None = None
    """Kept for as long as the copy stays as it is, since the source's history may expire before then."""

    @property
    def has_fault(self) -> bool:
        return any(state >= State.NO_EVIDENCE for state in self.states)


_SUMMARY = TypeAdapter(Summary)


@dataclass
class Baseline:
    summary: Summary
    source: list[Sums]
    """As `Side.strata` gives them."""
    copy: Sums
    records: Records
    """In the order of `k`."""

    @property
    def is_complete(self) -> bool:
        """Whether a key without a record agreed."""
        return len(self.records) == self.summary.states.total()

    @classmethod
    def read(cls, store: Sealed, name: str) -> "Baseline | None":
        """A damaged one is no evidence."""
        try:
            content = store.read(name)
        except ValueError:
            return None
        if content is None:
            return None
        head, strata, body = content.split(b"\n", 2)
        summary = _SUMMARY.validate_json(head)
        size = len(Sums.zero(summary.shape).to_bytes())
        gap, *source = (Sums.from_bytes(body[n * size : (n + 1) * size], summary.shape) for n in range(int(strata) + 1))
        records = np.frombuffer(body[(len(source) + 1) * size :], RECORD)
        return cls(summary, source, sum(source[1:], source[0]) - gap, records)

    def write(self, store: Sealed, name: str) -> None:
        # The copy's sums go as their difference from the source's, which is mostly zeros.
        sums = [sum(self.source[1:], self.source[0]) - self.copy, *self.source]
        body = b"".join([*(each.to_bytes() for each in sums), self.records.tobytes()])
        store.write(name, b"%s\n%d\n%s" % (_SUMMARY.dump_json(self.summary), len(self.source), body))
