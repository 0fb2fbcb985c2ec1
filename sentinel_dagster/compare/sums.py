"""Invertible sums: a few hundred numbers for each table, whose difference spells out the keys that differ.

A row has a 32-bit number `k` made from its key, and a hash `h` of all its values, whose low bits are its weight `w`.
It is added to three cells, chosen by `k`. A cell holds count, sum(h), sum(w) and sum(k * w). Equal rows cancel
when one table's cells are subtracted from the other's. Where one key is left in a cell, sum(k * w) / sum(w) is
its `k`, and taking it out of its other two cells frees more.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from itertools import accumulate
from math import prod
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sentinel_dagster.engines.dialect import Dialect

Numbers = NDArray[np.int64]
_Sum = TypeVar("_Sum", int, Numbers)
Shape = tuple[int, ...]
"""Three primes, or one: `k` modulo each gives a row's cell in that section."""

# Each finds about 0.75 keys for each of its cells.
SHAPES: tuple[Shape, ...] = ((251, 257, 263), (4091, 4093, 4099), (131059, 131063, 131071))
WIDE: Shape = (16381,)
"""For large tables. A server groups once and not three times, and a cell can be summed again by itself."""
KEYS = 2**32 - 5
"""A prime, so that whole keys with a pattern in their low bits still spread."""
MODULUS = 2**62
_WEIGHTS = 2**22
_MEDIAN_OF_CHI_SQUARE, _VARIANCE_OF_UNIFORM = 0.455, 1 / 12


def sections(shape: Shape) -> list[tuple[int, int]]:
    """The first cell of each, and its prime."""
    return list(zip(accumulate(shape, initial=0), shape, strict=False))


def sums_sql(hashed: str, shape: Shape, dialect: Dialect, *, is_one_part: bool = False) -> str:
    """`hashed` is a query with the columns p (a part's number), k and h."""
    cells = [
        f"{dialect.cast(f'k % {prime} + {start}', 'INT')} AS {name}"
        for name, (start, prime) in zip("abc", sections(shape), strict=False)
    ]
    weight = dialect.cast(f"h % {_WEIGHTS}", "INT")
    placed = f"SELECT p, k, h, {weight} AS w, {', '.join(cells)} FROM ({hashed}) AS hashed"
    totals = (dialect.cast(f"{dialect.total(x)} % {MODULUS}", "BIGINT") for x in ("h", "w", "k * w"))
    sums = ", ".join(["COUNT(*) AS n", *(f"{total} AS s{n}" for n, total in enumerate(totals))])
    if len(shape) == 1:
        cell, grouping = "a", "GROUP BY 2" if is_one_part else "GROUP BY 1, 2"
    elif dialect.has_grouping_sets:
        cell, grouping = "COALESCE(a, b, c)", "GROUP BY GROUPING SETS ((p, a), (p, b), (p, c))"
    else:
        cell = "CASE third WHEN 0 THEN a WHEN 1 THEN b ELSE c END"
        grouping = "CROSS JOIN (SELECT 0 AS third UNION ALL SELECT 1 UNION ALL SELECT 2) AS thirds GROUP BY 1, 2"
    part = "0 AS p" if is_one_part and len(shape) == 1 else "p"
    return f"SELECT {part}, {cell} AS cell, {sums} FROM ({placed}) AS placed {grouping}"


def signed(value: _Sum) -> _Sum:
    return ((value + MODULUS // 2) & (MODULUS - 1)) - MODULUS // 2


class Suspects(NamedTuple):
    """The rows that may differ: those with one of these `k`, and those whose three cells are all stuck."""

    keys: Numbers
    """In order."""
    stuck: tuple[tuple[int, Numbers], ...] = ()
    """Each third's prime, and its cells in which several keys are left."""

    @property
    def share(self) -> float:
        """Of all rows, how many are in stuck cells."""
        return prod(len(cells) / prime for prime, cells in self.stuck) if self.stuck else 0.0

    def may_hold(self, keys: Numbers) -> NDArray[np.bool_]:
        found = np.isin(keys, self.keys)
        if self.stuck:
            found |= np.all([np.isin(keys % prime, cells) for prime, cells in self.stuck], axis=0)
        return found


@dataclass(frozen=True, eq=False)
class Sums:
    shape: Shape
    cells: Numbers
    """A row for each cell. NumPy wraps at 2**64, a multiple of MODULUS."""

    @classmethod
    def zero(cls, shape: Shape) -> "Sums":
        return cls(shape, np.zeros((sum(shape), 4), np.int64))

    @classmethod
    def of_parts(cls, batches: Iterable[pa.RecordBatch], shape: Shape, count: int) -> list["Sums"]:
        """From the result of `sums_sql`."""
        cells = np.zeros((count, sum(shape), 4), np.int64)
        for batch in batches:
            part, cell, *totals = (column.cast(pa.int64()).to_numpy() for column in batch.columns)
            np.add.at(cells, (part, cell), np.stack(totals, axis=1))
        return [cls(shape, each % MODULUS) for each in cells]

    @classmethod
    def of_rows(cls, batches: Iterable[pa.RecordBatch], shape: Shape, count: int) -> list["Sums"]:
        """From each row's p, k and h. NumPy adds them up in a third of the time that GROUPING SETS takes."""
        totals = np.zeros((4, count * sum(shape)), np.int64)
        for batch in batches:
            parts, keys, hashes = (np.from_dlpack(column) for column in batch.columns)
            hashed, key, first = hashes.view(np.int64), keys.astype(np.uint32), parts.astype(np.intp) * sum(shape)
            weight = hashed & (_WEIGHTS - 1)
            values = (np.ones_like(weight), hashed, weight, key * weight)
            for prime in shape:
                # Division by a constant is vectorized, and the remainder is not.
                cell = first + (key - key // np.uint32(prime) * np.uint32(prime))
                for total, value in zip(totals, values, strict=True):
                    np.add.at(total, cell, value)
                first += prime
        return [cls(shape, each % MODULUS) for each in totals.T.reshape(count, sum(shape), 4)]

    @classmethod
    def from_bytes(cls, content: bytes, shape: Shape) -> "Sums":
        return cls(shape, np.frombuffer(content, "<i8").reshape(-1, 4))

    def to_bytes(self) -> bytes:
        return self.cells.astype("<i8").tobytes()

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.shape, (self.cells + other.cells) % MODULUS)

    def __sub__(self, other: "Sums") -> "Sums":
        return Sums(self.shape, (self.cells - other.cells) % MODULUS)

    def without(self, cells: Numbers) -> "Sums":
        kept = self.cells.copy()
        kept[cells] = 0
        return Sums(self.shape, kept)

    @property
    def rows(self) -> int:
        return signed(int(self.cells[: self.shape[0], 0].sum()))

    @property
    def total(self) -> int:
        """The sum of every row's hash."""
        return int(self.cells[: self.shape[0], 1].sum()) % MODULUS

    @property
    def digest(self) -> str:
        return sha256(self.to_bytes()).hexdigest()

    @property
    def filled(self) -> int:
        return int(self.cells.any(axis=1).sum())

    @property
    def has_lost_rows(self) -> bool:
        """Of a table's sums less its earlier ones."""
        return bool((self.cells[:, 0] >= MODULUS // 2).any())

    @property
    def estimated_surplus(self) -> float:
        """Of a difference between two tables' sums: about how many rows are in one table and not in the other.

        Weights are random, so each such row adds one weight's variance to that of its cell's sum(w). The median
        cell is taken, so that one row repeated many times does not count as many.
        """
        rows, weight = (signed(self.cells[: self.shape[0], column]) for column in (0, 2))
        variance = np.median(np.square(weight / _WEIGHTS - rows / 2)) / _MEDIAN_OF_CHI_SQUARE
        return float(variance / _VARIANCE_OF_UNIFORM * self.shape[0])

    def suspects(self) -> Suspects:
        """Of a difference between two tables' sums."""
        cells, found = self.cells.copy(), [np.zeros(0, np.int64)]
        thirds = sections(self.shape)
        for _ in range(200):
            before = sum(map(len, found))
            for start, prime in thirds:
                third = cells[start : start + prime]
                weight, product = (signed(third[:, column]) for column in (2, 3))
                keys, rest = np.divmod(product, np.where(weight == 0, 1, weight))
                alone = (weight != 0) & (rest == 0) & (keys >= 0) & (keys < KEYS) & (keys % prime == np.arange(prime))
                chosen = np.flatnonzero(alone)
                keys, shares = keys[chosen], third[chosen]
                found.append(keys)
                for other_start, other_prime in thirds:
                    np.subtract.at(cells, other_start + keys % other_prime, shares)
            if sum(map(len, found)) == before:
                break
        left = np.count_nonzero(cells % MODULUS, axis=1)
        stuck = tuple((prime, np.flatnonzero(left[start : start + prime])) for start, prime in thirds)
        keys = np.unique(np.concatenate(found))
        if not all(len(cells) for _, cells in stuck):
            return Suspects(keys)
        return Suspects(keys[~Suspects(keys[:0], stuck).may_hold(keys)], stuck)
