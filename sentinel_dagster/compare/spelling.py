"""One spelling for each JSON value and each interval, which engines print in many ways."""

import json
import re
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np

from sentinel_dagster.compare.tolerance import EXACT
from sentinel_dagster.engines import DataType, Family, Form, Kind
from sentinel_dagster.engines.datatypes import FLOATS
from sentinel_dagster.engines.dialect import DAY

# Spaces, and what engines accept or write beyond the standard. Strings are matched too, so that they are kept whole.
_LOOSE_JSON = re.compile(r'("(?:[^"\\]|\\.)*")|\s+|,\s*(?=[]}])|undefined|-?nan\b|inf(?:inity)?\b', re.IGNORECASE)
_STANDARD = {"und": "null", "nan": "NaN", "-na": "NaN", "inf": "Infinity"}
_CLOCK = r"(?P<hours>\d+):(?P<minutes>\d\d)(?::(?P<seconds>\d\d(?:\.\d+)?))?"
_MOMENT = re.compile(
    r"(?:(?P<year>\d{4,})-(?P<month>\d\d)-(?P<day>\d\d)(?P<era> \(BC\))?[T ]?)?"
    rf"(?:{_CLOCK})? ?(?:Z|(?P<sign>[+-])(?P<zone>\d\d(?::?\d\d){{0,2}}))?(?P<late_era> BC)?"
)
_DAYS_IN = {"year": 360, "mon": 30, "day": 1}


def respelled(text: str, own: DataType, form: Form) -> str:
    """`own` is the type of the column that the text is from."""
    if form.type.kind is Kind.INTERVAL:
        return _interval(text)
    try:
        return _written(_parsed(text), own if own.family is Family.NESTED else None, form.type, form)
    except RecursionError:
        return _standardized(text)
    except (ValueError, ArithmeticError):
        return text


def _parsed(text: str) -> Any:
    options: dict[str, Any] = {"parse_float": Decimal, "parse_int": Decimal, "parse_constant": Decimal, "strict": False}
    with suppress(ValueError):
        return json.loads(text, **options)
    return json.loads(_standardized(text, space=" "), **options)


def _standardized(text: str, space: str = "") -> str:
    return _LOOSE_JSON.sub(lambda found: found[1] or _STANDARD.get(found[0][:3].lower(), space), text)


def _written(value: Any, own: DataType | None, shape: DataType | None, form: Form) -> str:
    """With keys in order, and each leaf as the shape's type for it would have it."""

    def member(name: str, item: Any) -> str:
        return _written(item, own and own.child(name), shape and shape.child(name), form)

    if isinstance(value, dict):
        return "{" + ",".join(f"{_string(key)}:{member(key, value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        # An array of several dimensions has the type of one with one.
        is_flat = shape and shape.family is not Family.NESTED
        return "[" + ",".join(_written(v, own, shape, form) if is_flat else member("", v) for v in value) + "]"
    kind, family = (shape.kind, shape.family) if shape else (None, None)
    if isinstance(value, str) and family is Family.NUMBER and value in ("NaN", "Infinity", "-Infinity"):
        value = Decimal(value)
    if isinstance(value, Decimal):
        return _number(value, own.kind if own else None, kind, form.json_digits)
    if not isinstance(value, str):
        return json.dumps(value)
    if family in (Family.TIME, Family.TIME_OF_DAY):
        value = _time(value, family, form.tick)
    elif family is Family.BINARY:
        value = value.removeprefix("\\x").lower()
    elif kind is Kind.INTERVAL:
        value = _interval(value)
    return _string(value.rstrip(" ") if form.trim else value)


def _number(value: Decimal, own: Kind | None, wanted: Kind | None, digits: int) -> str:
    with np.errstate(over="ignore"):
        if own in FLOATS:
            value = Decimal(float(np.float32(value) if own is Kind.FLOAT else value))
        if wanted in FLOATS or (own in FLOATS and value != value.to_integral_value()):
            width = wanted if wanted in FLOATS else own
            value = Decimal(str(np.float32(value) if width is Kind.FLOAT else float(value)))
    is_whole = (
        wanted not in FLOATS and value.is_finite() and value == value.to_integral_value() and value.adjusted() < 38
    )
    if digits < 17 and not is_whole and wanted not in (Kind.FLOAT, Kind.DECIMAL, Kind.NUMERIC):
        value = _as_printed(value, digits)
    value = value.normalize(EXACT) if value else Decimal(0)
    return format(value, "f") if value.is_finite() and abs(value.adjusted()) < 40 else str(value)


def _as_printed(value: Decimal, digits: int) -> Decimal:
    """A double as an engine gives it that prints only so many digits. A number that no double spells is kept."""
    printed = Decimal(f"{float(value):.{digits - 1}e}")
    if value not in (printed, Decimal(str(float(value)))):
        return value
    return Decimal(str(float(printed))) if np.isfinite(float(printed)) else printed


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).encode(errors="backslashreplace").decode()


def _time(text: str, family: Family, tick: int) -> str:
    """In UTC. Python's own parser stops at the years 1 and 9999, and before 24:00."""
    found = _MOMENT.fullmatch(text)
    if not (found and (found["year"] or found["hours"])) or bool(found["year"]) != (family is Family.TIME):
        return text
    micros = _microseconds(found)
    if found["zone"]:
        parts = zip(re.findall(r"\d\d", found["zone"]), (3600, 60, 1), strict=False)
        micros -= int(f"{found['sign']}{sum(int(part) * unit for part, unit in parts)}") * 1_000_000
    micros = micros // tick * tick
    if not found["year"]:
        return _clock(micros % DAY if found["zone"] else micros)
    # The calendar repeats every 400 years.
    cycles, year = divmod(1 - int(found["year"]) if found["era"] or found["late_era"] else int(found["year"]), 400)
    try:
        day = date.fromordinal(date(year + 400, int(found["month"]), int(found["day"])).toordinal() + micros // DAY)
    except ValueError:
        return text
    year = day.year + 400 * (cycles - 1)
    return f"{year if year > 0 else 1 - year:04}-{day:%m-%d} {_clock(micros % DAY)}{'' if year > 0 else ' BC'}"


def _interval(text: str) -> str:
    """As days and a time, with one sign. A month is 30 days, as it is where Postgres or DuckDB compares intervals."""
    units, clock = re.findall(r"([+-]?\d+) (year|mon|day)", text), re.search(rf"(?P<sign>-?){_CLOCK}", text)
    if not (units or clock):
        return text
    total = sum(int(count) * _DAYS_IN[unit] * DAY for count, unit in units)
    if clock:
        total += -_microseconds(clock) if clock["sign"] else _microseconds(clock)
    (days, micros), sign = divmod(abs(total), DAY), "-" if total < 0 else ""
    return f"{sign}{days} days {sign}{_clock(micros)}" if days else f"{sign}{_clock(micros)}"


def _microseconds(clock: re.Match[str]) -> int:
    minutes = int(clock["hours"] or 0) * 60 + int(clock["minutes"] or 0)
    return minutes * 60_000_000 + int(Decimal(clock["seconds"] or 0) * 1_000_000)


def _clock(microseconds: int) -> str:
    seconds, fraction = divmod(microseconds, 1_000_000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}" + (f".{fraction:06}" if fraction else "")
