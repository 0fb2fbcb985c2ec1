"""Matches the columns of two tables, and decides how each pair is compared."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from sentinel_dagster.compare.result import Column, SchemaChange
from sentinel_dagster.config import Allowance, CopySettings
from sentinel_dagster.engines import DataType, Family, Field, Form, Kind
from sentinel_dagster.engines.datatypes import FLOATS, are_comparable, common
from sentinel_dagster.errors import SentinelError, suggest

EarlierName = Callable[[str], tuple[str, str] | None]
TICKS = {"us": 1, "ms": 1_000, "s": 1_000_000}


class Match(NamedTuple):
    """A column of either table, under the source's name for it."""

    name: str
    source: Field | None
    copy: Field | None

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, *([self.copy.name] if self.copy else [])


class Pair(NamedTuple):
    """A column that is compared."""

    name: str
    source: Field
    copy: Field
    form: Form
    is_key: bool
    tolerance: Allowance | None

    def is_loose(self, native: bool) -> bool:
        """Whether equal values may have unequal checksums."""
        has_float = self.source.type.kind in FLOATS or self.copy.type.kind in FLOATS
        is_respelled = self.form.type.family is Family.NESTED or self.form.type.kind is Kind.INTERVAL
        is_respelled |= self.source.type.has_exponent or self.copy.type.has_exponent
        return bool(self.tolerance) or is_respelled or (has_float and not native)


class Plan(NamedTuple):
    pairs: tuple[Pair, ...]
    columns: tuple[Column, ...]
    schema: tuple[SchemaChange, ...]
    watermark: Match | None
    partition: Match | None

    @property
    def key(self) -> list[int]:
        return [position for position, pair in enumerate(self.pairs) if pair.is_key]

    @property
    def identity(self) -> list[int]:
        """The columns that two rows must share exactly, to be candidates for each other."""
        return self.key or [position for position, pair in enumerate(self.pairs) if not pair.tolerance]


def make_plan(
    options: CopySettings,
    source: Sequence[Field],
    copy: Sequence[Field],
    *,
    seen_in_both: frozenset[str],
    earlier_name: EarlierName,
    partitioned_by: str | None,
    keys_by_length: bool,
    json_digits: int = 17,
    float_bits: bool = False,
) -> Plan:
    matches = [_with_booleans_as_numbers(match) for match in _match(source, copy, options.rename)]

    def need(option: str, name: str) -> Match:
        if found := _find(name, matches):
            return found
        hint = suggest(name, [match.name for match in matches])
        raise SentinelError(f'`{option}` names the column "{name}", which neither table has. {hint}')

    key = [need("key", name) for name in options.key]
    chosen = [need("columns", name) for name in options.columns]
    ignored = [_find(name, matches) for name in options.ignore]
    tolerances = {need("tolerance", name).name: allowance for name, allowance in options.tolerance.items()}
    for match in key:
        if not (match.source and match.copy):
            side = "copy" if match.source else "source"
            raise SentinelError(f'The key column "{match.name}" is missing from the {side}. Fix `key`, or the table.')
        if match in ignored or match.name in tolerances:
            raise SentinelError(f'The key column "{match.name}" can\'t be under `ignore` or `tolerance`.')
    # Part of a key says nothing about which row is which.
    key = key if all(_is_comparable(match, options) for match in key) else []

    pairs, columns, schema = [], [], []
    for match in matches:
        in_key = match.name in (need("key", name).name for name in options.key)
        left_out = match in ignored or bool(chosen and match not in chosen and not in_key)
        if match.source and match.copy and not left_out:
            _require_readable(match, "Put it under `ignore` to compare the others.")
        compared = not left_out and _is_comparable(match, options)
        ours, theirs = match.source, match.copy
        source_name, source_type = (ours.name, ours.type.name) if ours else (None, None)
        copy_name, copy_type = (theirs.name, theirs.type.name) if theirs else (None, None)
        position = [field.name for field in copy].index(theirs.name) if theirs else None
        columns.append(Column(source_name, copy_name, source_type, copy_type, compared, left_out, position))
        if compared and ours and theirs:
            tolerance = tolerances.get(match.name)
            if tolerance and ours.type.family is not Family.NUMBER:
                raise SentinelError(f'`tolerance` is for numbers, and "{match.name}" is {ours.type.family}.')
            tick = TICKS[options.time_precision]
            form = Form(common(ours.type, theirs.type), options.trim, tick, keys_by_length, json_digits, float_bits)
            if form.type.kind is Kind.NUMERIC and 0 < ours.type.scale == theirs.type.scale:
                form = replace(form, has_one_scale=all(f.type.precision != f.type.scale for f in (ours, theirs)))
            pairs.append(Pair(match.name, ours, theirs, form, match in key, tolerance))
        elif not left_out:
            schema.append(_change(match, seen_in_both, earlier_name))
    if not pairs and not schema:
        raise SentinelError("`ignore` leaves no column to compare.")

    watermark = need("watermark", options.watermark) if options.watermark else None
    if watermark and watermark.source and watermark.source.type.family is not Family.TIME:
        raise SentinelError(f'`watermark` needs a date or a timestamp, and "{watermark.name}" is not one.')
    if watermark and not watermark.source and not any(change.column == watermark.name for change in schema):
        raise SentinelError(f'The watermark column "{watermark.name}" is missing from the source.')
    partition = _find(partitioned_by, matches) if partitioned_by else None
    if options.partition_by:
        partition = need("partition_by", options.partition_by)
    elif partition and partition.name not in [pair.name for pair in pairs]:
        partition = None
    for carried in filter(None, (watermark, partition)):
        _require_readable(carried, "Name another under `watermark` or `partition_by`.")
    return Plan(tuple(pairs), tuple(columns), tuple(_with_renames(schema, earlier_name)), watermark, partition)


def _pick(name: str, names: Iterable[str]) -> str | None:
    """Letter case counts only where it has to."""
    alike = [other for other in names if other.lower() == name.lower()]
    return alike[0] if len(alike) == 1 else name if name in alike else None


def _find(name: str, matches: Sequence[Match]) -> Match | None:
    for named in ({m.name: m for m in matches}, {m.copy.name: m for m in matches if m.copy}):
        if (found := _pick(name, named)) is not None:
            return named[found]
    return None


def _match(source: Sequence[Field], copy: Sequence[Field], rename: dict[str, str]) -> list[Match]:
    ours, theirs = {field.name: field for field in source}, {field.name: field for field in copy}
    free, partners, orphans = dict(theirs), {}, {}
    for old, new in rename.items():
        name, target = _pick(old, ours), _pick(new, theirs)
        if name is None and target is None:
            raise SentinelError(f'`rename` names "{old}" and "{new}", which neither table has. {suggest(old, ours)}')
        if target is not None and target not in free:
            raise SentinelError(f'`rename` gives two columns the name "{new}".')
        if name is not None:
            partners[name] = None if target is None else free.pop(target)
        elif target is not None:
            orphans[old] = free.pop(target)
    for name in ours:
        if name not in partners:
            target = _pick(name, free)
            # Where the source has both "a" and "A", the copy's "a" is only for one of them.
            partners[name] = free.pop(target) if target is not None and _pick(target, ours) == name else None
    only_in_copy = [*orphans.items(), *free.items()]
    return [Match(name, field, partners[name]) for name, field in ours.items()] + [
        Match(name, None, field) for name, field in only_in_copy
    ]


def _with_booleans_as_numbers(match: Match) -> Match:
    def beside(field: Field | None, other: Field | None) -> Field | None:
        if not (field and other and field.type.kind is Kind.BOOLEAN and other.type.may_be_boolean):
            return field
        number = f"(CASE WHEN {field.sql} THEN 1 WHEN NOT {field.sql} THEN 0 END)"
        return replace(field, type=DataType(Kind.INTEGER, 1, name=field.type.name), sql=number)

    return Match(match.name, beside(match.source, match.copy), beside(match.copy, match.source))


def _is_comparable(match: Match, options: CopySettings) -> bool:
    if not (match.source and match.copy):
        return False
    is_written_as_json = match.source.type.family is Family.NESTED and match.copy.type.kind is Kind.TEXT
    return are_comparable(match.source.type, match.copy.type) or bool(options.loader and is_written_as_json)


def _require_readable(match: Match, advice: str) -> None:
    for side, field in (("source", match.source), ("copy", match.copy)):
        if field and field.unreadable:
            raise SentinelError(f'The column "{field.name}" of the {side} can\'t be read: {field.unreadable}. {advice}')


def _change(match: Match, seen_in_both: frozenset[str], earlier_name: EarlierName) -> SchemaChange:
    if match.source and match.copy:
        detail = f"{match.source.type.family} in the source, {match.copy.type.family} in the copy"
        return SchemaChange("type_changed", match.name, match.copy.name, detail)
    if match.copy:
        renamed = earlier_name(match.name)
        return SchemaChange("dropped_in_source", match.name, match.copy.name, renamed[1] if renamed else "")
    return SchemaChange("dropped_in_copy" if match.name in seen_in_both else "added_in_source", match.name, None, "")


def _with_renames(schema: Sequence[SchemaChange], earlier_name: EarlierName) -> list[SchemaChange]:
    """The add that is the other half of a rename carries the same evidence as the drop."""
    evidence = dict(filter(None, (earlier_name(c.column) for c in schema if c.kind == "dropped_in_source")))
    return [SchemaChange(c.kind, c.column, c.copy_column, c.detail or evidence.get(c.column, "")) for c in schema]
