"""Whether a number is within tolerance of another, which SQL can't say exactly."""

from collections.abc import Sequence
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from typing import Any

from sentinel_dagster.config import Allowance

EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN, traps=[])


def within(source: str | None, copy: str | None, tolerance: Allowance) -> bool:
    """By the digits that each is printed with, so that 1.01 is within 0.01 of 1.0 as a float too."""
    if source is None or copy is None:
        return source == copy
    ours, theirs = Decimal(source), Decimal(copy)
    if not (ours.is_finite() and theirs.is_finite()):
        return ours == theirs or (ours.is_nan() and theirs.is_nan())
    allowed = EXACT.multiply(tolerance.amount, ours.copy_abs()) if tolerance.relative else tolerance.amount
    return EXACT.subtract(ours, theirs).copy_abs() <= allowed


def unmatched(
    source: Sequence[Sequence[Any]], copy: Sequence[Sequence[Any]], tolerances: Sequence[Allowance]
) -> list[int]:
    """Pairs off rows that are within tolerance of each other, and gives the others' ids. A row is its id and numbers.

    They are swept by the column that sets the most rows apart, so that each meets few candidates.
    """
    rows = [*source, *copy]
    columns = sorted(range(len(tolerances)), key=lambda n: -_groups([row[n + 1] for row in rows], tolerances[n]))
    source, copy = (_in_order([[row[0], *(row[n + 1] for n in columns)] for row in side]) for side in (source, copy))
    tolerances = [tolerances[n] for n in columns]
    free, left = list(reversed(copy)), []
    for row in source:
        for place in range(len(free) - 1, -1, -1):
            other = free[place]
            if all(map(within, row[1:], other[1:], tolerances)):
                del free[place]
                break
            if not within(row[1], other[1], tolerances[0]):
                if _order(other[1]) > _order(row[1]):
                    left.append(row[0])
                    break
                left.append(free.pop(place)[0])
        else:
            left.append(row[0])
    return left + [row[0] for row in free]


def _groups(numbers: Sequence[str | None], tolerance: Allowance) -> int:
    """How many of them are out of tolerance of each other."""
    firsts: list[str | None] = []
    for number in sorted(numbers, key=_order):
        if not firsts or not within(firsts[-1], number, tolerance):
            firsts.append(number)
    return len(firsts)


def _order(number: str | None) -> tuple[int, Decimal]:
    if number is None:
        return 2, Decimal(0)
    return (1, Decimal(0)) if Decimal(number).is_nan() else (0, Decimal(number))


def _in_order(rows: Sequence[Sequence[Any]]) -> list[Sequence[Any]]:
    return sorted(rows, key=lambda row: [_order(number) for number in row[1:]])
