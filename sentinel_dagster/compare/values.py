"""The two judgements that SQL can't make exactly: whether JSON is equal, and whether a number is within tolerance."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, time
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from typing import Any

import numpy as np

from sentinel_dagster.config import Allowance
from sentinel_dagster.engines import DataType, Family, Form, Kind

_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN, traps=[])
# Some engines write a NULL in an array as `undefined`.
_UNDEFINED = re.compile(r'("(?:[^"\\]|\\.)*")|undefined')


def within(source: str | None, copy: str | None, tolerance: Allowance) -> bool:
    """By the digits that each is printed with, so that 1.01 is within 0.01 of 1.0 as a float too."""
    if source is None or copy is None:
        return source == copy
    ours, theirs = Decimal(source), Decimal(copy)
    if not (ours.is_finite() and theirs.is_finite()):
        return ours == theirs or (ours.is_nan() and theirs.is_nan())
    allowed = _EXACT.multiply(tolerance.amount, ours.copy_abs()) if tolerance.relative else tolerance.amount
    return _EXACT.subtract(ours, theirs).copy_abs() <= allowed


def unmatched(
    source: Sequence[Sequence[Any]], copy: Sequence[Sequence[Any]], tolerances: Sequence[Allowance]
) -> list[int]:
    """Pairs off rows that are within tolerance of each other. A row is its id, then its numbers, sorted by those."""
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


def _order(number: str | None) -> tuple[int, Decimal]:
    if number is None:
        return 2, Decimal(0)
    return (1, Decimal(0)) if Decimal(number).is_nan() else (0, Decimal(number))


def in_order(rows: Sequence[Sequence[Any]]) -> list[Sequence[Any]]:
    return sorted(rows, key=lambda row: [_order(number) for number in row[1:]])


def canonical_json(text: str, form: Form) -> str:
    """One spelling for each JSON value: keys in order, and each leaf as the form's type for it would have it."""
    if "undefined" in text:
        text = _UNDEFINED.sub(lambda found: found[1] or "null", text)
    try:
        value = json.loads(text, parse_float=Decimal, parse_int=Decimal, parse_constant=Decimal, strict=False)
    except (ValueError, ArithmeticError):
        return text
    return _written(value, form.type, form)


def _written(value: Any, shape: DataType | None, form: Form) -> str:
    if isinstance(value, dict):
        members = (f"{_string(key)}:{_written(value[key], shape and shape.child(key), form)}" for key in sorted(value))
        return "{" + ",".join(members) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_written(item, shape and shape.child(""), form) for item in value) + "]"
    kind, family = (shape.kind, shape.family) if shape else (None, None)
    if isinstance(value, str) and family is Family.NUMBER and value in ("NaN", "Infinity", "-Infinity"):
        value = Decimal(value)
    if isinstance(value, Decimal):
        if kind in (Kind.FLOAT, Kind.DOUBLE):
            with np.errstate(over="ignore"):
                value = Decimal(str(np.float32(value) if kind is Kind.FLOAT else float(value)))
        value = value.normalize(_EXACT) if value else Decimal(0)
        return format(value, "f") if value.is_finite() and abs(value.adjusted()) < 40 else str(value)
    if isinstance(value, str):
        if family in (Family.TIME, Family.TIME_OF_DAY):
            value = _time(value, family, form.tick)
        elif family is Family.BINARY:
            value = value.removeprefix("\\x").lower()
        return _string(value.rstrip(" ") if form.trim else value)
    return json.dumps(value)


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).encode(errors="backslashreplace").decode()


def _time(text: str, family: Family, tick: int) -> str:
    with suppress(ValueError, OverflowError):
        plain = re.sub(r" (?=Z$|[+-]\d\d(:?\d\d)?$)", "", text)
        moment = datetime.fromisoformat(plain) if family is Family.TIME else time.fromisoformat(plain)
        if isinstance(moment, datetime) and moment.tzinfo:
            moment = moment.astimezone(UTC).replace(tzinfo=None)
        return str(moment.replace(microsecond=moment.microsecond // tick * tick))
    return text
