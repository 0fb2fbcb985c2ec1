"""Undoes what a copy's loader does: its names, its own columns, its soft deletes and its way of storing times."""

import re
from collections.abc import Sequence

from sqlglot import exp

from sentinel_dagster.config import CopySettings
from sentinel_dagster.config.loaders import LOADERS, LiveRows
from sentinel_dagster.engines import Family, Field, Kind, Table
from sentinel_dagster.engines.dialect import DAY


def as_loaded(options: CopySettings, source: Sequence[Field], copy: Table) -> CopySettings:
    """The options that one would write by hand for this pair. Those that the user has written win."""
    if not options.loader:
        return options
    loader, ours = LOADERS[options.loader], {field.name.lower() for field in source}
    own = [field for field in copy.fields if loader.owns_column(field.name) and field.name.lower() not in ours]
    by_hand = {name.lower() for pair in options.rename.items() for name in pair}
    old, new = (
        [f.name for f in fields if f.name.lower() not in by_hand and f not in own] for fields in (source, copy.fields)
    )
    tests = [
        _live(copy, field, loader.soft_deletes[field.name.lower()])
        for field in own
        if field.name.lower() in loader.soft_deletes
    ]
    if tests and options.copy_where:
        tests.append(f"({options.copy_where}\n)")
    changes = {
        "rename": loader.renamed(old, new) | options.rename,
        "ignore": (*options.ignore, *(field.name for field in own)),
        "copy_where": " AND ".join(tests) or options.copy_where,
    }
    return options.model_copy(update=changes)


def _live(table: Table, field: Field, rows: LiveRows) -> str:
    if rows == "are_null":
        return f"{field.sql} IS NULL"
    is_true = f"{field.sql} = 'true'" if field.type.family is Family.TEXT else f"{field.sql} = TRUE"
    return f"COALESCE({is_true}, FALSE)" if rows == "are_true" else f"NOT COALESCE({is_true}, FALSE)"


def with_times(options: CopySettings, source: Sequence[Field], copy: Table) -> Sequence[Field]:
    """The copy's fields. One that holds a time of the source's as a number or as text is read as a time."""
    if not (options.loader and LOADERS[options.loader].writes_times_as_numbers):
        return copy.fields
    renamed = {old.lower(): new.lower() for old, new in options.rename.items()}
    originals = {renamed.get(field.name.lower(), field.name.lower()): field for field in source}
    times = {f.name: sql for f in copy.fields if (sql := _time(copy, f, originals.get(f.name.lower())))}
    if not times:
        return copy.fields
    selected = ", ".join(f"{sql} AS c{number}" for number, sql in enumerate(times.values()))
    types = dict(zip(times, copy.describe(f"SELECT {selected} FROM {copy.relation()} AS loaded"), strict=True))
    return [Field(f.name, types[f.name].type, times[f.name]) if f.name in times else f for f in copy.fields]


def _time(table: Table, field: Field, original: Field | None) -> str | None:
    """Debezium counts days, or milliseconds up to a precision of 3, or else microseconds. An instant is ISO text."""
    if not original or original.type.family not in (Family.TIME, Family.TIME_OF_DAY):
        return None
    dialect, kind = table.dialect, original.type.kind
    if field.type.family is Family.TEXT:
        return dialect.cast(field.sql, "TIME" if original.type.family is Family.TIME_OF_DAY else "TIMESTAMPTZ")
    if not field.type.is_whole:
        return None
    is_in_milliseconds = re.fullmatch(r"datetime|\w+\([0-3]\).*", original.type.name, re.IGNORECASE)
    unit = DAY if kind is Kind.DATE else 1_000 if is_in_milliseconds else 1
    micros = exp.Paren(this=exp.Var(this=f"{dialect.cast(field.sql, 'BIGINT')} * {unit}"))
    moment = exp.UnixToTime(this=micros, scale=exp.UnixToTime.MICROS).sql(dialect.name)
    return dialect.cast(moment, "TIME") if original.type.family is Family.TIME_OF_DAY else moment
