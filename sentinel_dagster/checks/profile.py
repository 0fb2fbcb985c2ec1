"""What a source's checks need to know of a table: from its files' statistics where they prove it, or in one pass."""

import json
from collections.abc import Mapping, Sequence
from ctypes import c_float
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from sqlglot import exp

from sentinel_dagster.compare.cache import Cache
from sentinel_dagster.compare.selection import Selection
from sentinel_dagster.config.sources import ColumnRules
from sentinel_dagster.engines import DataType, Family, Field, Form, Kind
from sentinel_dagster.engines.abilities import ColumnStatistics, FileStatistics, Part
from sentinel_dagster.engines.datatypes import FLOATS, common
from sentinel_dagster.engines.dialect import Dialect, Term
from sentinel_dagster.errors import SentinelError

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_CLOCKS_MAY_DIFFER_BY = timedelta(days=1)
_LARGEST_FLOAT = Decimal("3.4e38")


class ColumnRule(NamedTuple):
    column: Field
    kind: Literal["min", "max", "not_null", "values", "unique"]
    limit: Any = None

    def __str__(self) -> str:
        limit = ", ".join(self.limit) if self.kind == "values" else self.limit
        wording = {"min": "is below {}", "max": "is above {}", "not_null": "is NULL", "values": "is none of {}"}
        return f"{self.column.name} {wording.get(self.kind, 'repeats').format(limit)}"


@dataclass
class Profile:
    rows: int = 0
    newest: datetime | None = None
    """Of the watermark, leaving out times that are yet to come."""
    broken: dict[ColumnRule, int] = field(default_factory=dict)
    """How many rows break each rule that some do."""
    is_exact: bool = True
    """If not, those counts are the least that there may be."""
    rows_read: int = 0


def rules_for(column: Field, rules: ColumnRules) -> list[ColumnRule]:
    """Raises for one that can't apply to the column's type."""
    family, found = column.type.family, []
    if column.unreadable:
        raise SentinelError(f'The column "{column.name}" can\'t be read: {column.unreadable}. Remove its rules.')
    for bound in (ColumnRule(column, "min", rules.min), ColumnRule(column, "max", rules.max)):
        if bound.limit is not None:
            wanted = Family.TIME if isinstance(bound.limit, datetime) else Family.NUMBER
            # A copy may have a boolean for its source's tinyint(1).
            if wanted is not (Family.NUMBER if family is Family.BOOLEAN else family):
                raise SentinelError(f'The `{bound.kind}` of "{column.name}" is a {wanted}, and the column is {family}.')
            found.append(bound)
    if rules.values:
        if family not in (Family.TEXT, Family.BOOLEAN, Family.NUMBER):
            raise SentinelError(f'`values` is for text, numbers and booleans, and "{column.name}" is {family}.')
        found.append(ColumnRule(column, "values", rules.values))
    found += [ColumnRule(column, "not_null")] if rules.not_null else []
    return [*found, ColumnRule(column, "unique")] if rules.unique else found


def profile(
    selection: Selection, rules: Sequence[ColumnRule], watermark: Field | None, cache: Cache, now: datetime
) -> Profile:
    table, found, by_row = selection.table, Profile(), [rule for rule in rules if rule.kind != "unique"]
    latest = _micros((now + _CLOCKS_MAY_DIFFER_BY).replace(hour=0, minute=0, second=0, microsecond=0))
    proof = table.proof if selection.is_stable and isinstance(table.proof, str) else None
    parts = selection.parts if isinstance(table, FileStatistics) and not selection.where else None
    if parts is not None:
        parts = [part for part in parts if not _add_statistics(found, table, part, by_row, watermark, latest)]
    if not (by_row or watermark or selection.where) and parts is None and table.row_count is not None:
        found.rows = table.row_count
    elif parts is None or parts:
        counts = ["COUNT(*)", *(f"COUNT(CASE WHEN {_breaks(table.dialect, rule)} THEN 1 END)" for rule in by_row)]
        if watermark:
            time = _time(table.dialect, watermark)
            counts.append(f"MAX(CASE WHEN {time} <= {latest} THEN {time} END)")
        token = proof if parts is None else repr(sorted(part.token for part in parts))
        rows, *answers = _numbers(found, selection, counts, selection.sql(parts), cache, token)
        _add(found, rows or 0, dict(zip(by_row, answers, strict=False)), answers[-1] if watermark else None)
    for rule in (rule for rule in rules if rule.kind == "unique"):
        value = table.dialect.identity(_term(rule.column))
        counts = ["COUNT(*)", f"COUNT({value}) - COUNT(DISTINCT {value})"]
        _add(found, 0, {rule: _numbers(found, selection, counts, selection.sql(), cache, proof)[1]}, None)
    return found


def _numbers(
    found: Profile, selection: Selection, counts: Sequence[str], relation: str, cache: Cache, token: str | None
) -> list[int | None]:
    """The first of `counts` is of all rows."""

    def read() -> str:
        selected = ", ".join(f"{count} AS c{number}" for number, count in enumerate(counts))
        [row] = selection.table.fetch(f"SELECT {selected} FROM {relation}")
        found.rows_read += int(row[0])
        return json.dumps([None if value is None else int(value) for value in row])

    return list(json.loads(cache.text(read, "profile", selection.table.name, selection.where or "", counts, token)))


def _add(found: Profile, rows: int, broken: Mapping[ColumnRule, int | None], newest: int | None) -> None:
    found.rows += rows
    found.broken |= {rule: found.broken.get(rule, 0) + count for rule, count in broken.items() if count}
    if newest is not None:
        moment = _EPOCH + max(newest, 0) * _MICROSECOND
        found.newest = max(found.newest or moment, moment)


def _add_statistics(
    found: Profile, table: Any, part: Part, rules: Sequence[ColumnRule], watermark: Field | None, latest: int
) -> bool:
    """False, with nothing added, where the file has to be read."""
    columns = {column.sql for column in (*(rule.column for rule in rules), watermark) if column}
    if (known := table.statistics(part, columns)) is None:
        return False
    broken = {rule: _proven(rule, known[rule.column.sql], part.rows) for rule in rules}
    newest = known[watermark.sql].high if watermark else None
    is_placed = not watermark or known[watermark.sql].nulls == part.rows or (newest is not None and newest <= latest)
    if None in broken.values() or not is_placed:
        return False
    _add(found, part.rows, broken, newest)
    found.is_exact &= not any(count and rule.kind != "not_null" for rule, count in broken.items())
    return True


def _proven(rule: ColumnRule, known: ColumnStatistics, rows: int) -> int | None:
    """How many of a file's rows break the rule at least. None unless that is none, or proven to be some."""
    if rule.kind == "not_null":
        return known.nulls
    if known.nulls == rows:
        return 0
    if rule.kind == "values" or known.low is None or known.high is None:
        return None
    limit = _micros(rule.limit) if isinstance(rule.limit, datetime) else rule.limit
    if rule.column.type.kind in FLOATS:
        limit = _as_stored(rule.limit, rule.column.type)
    return int(known.low < limit if rule.kind == "min" else known.high > limit)


def _breaks(dialect: Dialect, rule: ColumnRule) -> str:
    column = rule.column
    if rule.kind == "not_null":
        # MySQL's zero date counts as NULL.
        return f"({dialect.text(_term(column)) if column.type.family is Family.TIME else column.sql}) IS NULL"
    if rule.kind == "values":
        return _is_unlisted(dialect, column, rule.limit)
    operator = "<" if rule.kind == "min" else ">"
    if isinstance(rule.limit, datetime):
        return f"{_time(dialect, column)} {operator} {_micros(rule.limit)}"
    if column.type.kind is Kind.DECIMAL and abs(rule.limit) >= 10 ** (column.type.precision - column.type.scale):
        # Beyond the column's range, no decimal type may hold both.
        return f"{column.sql} IS NOT NULL" if (rule.limit > 0) == (rule.kind == "min") else "1 = 0"
    test = f"{dialect.number(column)} {operator} {_literal(dialect, rule.limit, column.type)}"
    may_be_nan = column.type.kind in (*FLOATS, Kind.NUMERIC)
    return f"{test} AND LOWER({dialect.cast(column.sql, 'VARCHAR')}) NOT IN ('nan', '-nan')" if may_be_nan else test


def _is_unlisted(dialect: Dialect, column: Field, values: Sequence[str]) -> str:
    if column.type.family in (Family.NUMBER, Family.BOOLEAN):
        if column.type.family is Family.BOOLEAN or column.type.may_be_boolean:
            values = [{"true": "1", "false": "0"}.get(value.lower(), value) for value in values]
        try:
            numbers = [_literal(dialect, n, column.type) for n in map(Decimal, values) if n.is_finite()]
        except ArithmeticError:
            numbers = []
        if len(numbers) < len(values):
            raise SentinelError(f'The `values` of "{column.name}" must be {column.type.family}s, as the column is.')
        return f"{dialect.number(column)} NOT IN ({', '.join(numbers)})"
    listed, term = ", ".join(exp.Literal.string(value).sql(dialect.name) for value in values), _term(column)
    if column.type.kind is Kind.PRINTED:  # such as a char(n), which is padded
        term = replace(term, form=replace(term.form, trim=True))
    return f"{dialect.text(term)} NOT IN ({listed})"


def _literal(dialect: Dialect, number: Decimal, of: DataType) -> str:
    return dialect.cast(f"'{_as_stored(number, of)!r}'", "DOUBLE") if of.kind in FLOATS else f"{number:f}"


def _as_stored(number: Decimal, of: DataType) -> float:
    """The 0.1 that a column of floats holds is not the 0.1 of a double."""
    is_single = of.kind is Kind.FLOAT and abs(number) <= _LARGEST_FLOAT
    return c_float(float(number)).value if is_single else float(number)


def _term(column: Field) -> Term:
    return Term(column.sql, column.type, Form(common(column.type, column.type)))


def _time(dialect: Dialect, column: Field) -> str:
    """In microseconds. Infinite times count as the furthest that there are."""
    text = dialect.text(Term(column.sql, column.type, Form(DataType(Kind.TIMESTAMP))))
    finite = dialect.cast(text, "BIGINT")
    return f"CASE {text} WHEN 'infinity' THEN {2**62} WHEN '-infinity' THEN -{2**62} ELSE {finite} END"


def _micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND
