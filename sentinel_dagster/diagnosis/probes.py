"""Small questions put to the tables themselves, and to their engines' histories. No answer is a cell's value."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from sentinel_dagster.config import TableName
from sentinel_dagster.engines import Family, Field, Table
from sentinel_dagster.engines.abilities import QueryHistory, TableHistory, Write, WriteHistory
from sentinel_dagster.query import Link, Queries

_MIN_CORRELATION = 0.95
"""The correlation from which a column is taken to grow with the key."""


def _row(table: Table, *expressions: str) -> Any:
    selected = ", ".join(f"{expression} AS c{number}" for number, expression in enumerate(expressions))
    return table.fetch(f"SELECT {selected} FROM {table.relation()} AS probed")[0]


def _field(table: Table, name: str | None) -> Field | None:
    return next((f for f in table.fields if name and f.name.lower() == name.lower() and not f.unreadable), None)


def history(queries: Queries, name: TableName | None) -> TableHistory | None:
    if not (name and queries.connectors.can(name, WriteHistory)):
        return None
    with queries.connectors.open(name) as table:
        return table.history() if isinstance(table, WriteHistory) else None


def writes(queries: Queries, asset: str, view: Literal["query", "task"]) -> list[Write] | None:
    if not ((name := queries.resolver.table(asset)) and queries.connectors.can(name, QueryHistory)):
        return None
    with queries.open(asset) as table:
        return table.writes(view) if isinstance(table, QueryHistory) else []


def renames(queries: Queries, link: Link, only_in_copy: Sequence[str], only_in_source: Sequence[str]) -> dict[str, str]:
    """For a column that only the copy has, the one that only the source has, where they hold the same values."""

    def profiles(asset: str, names: Sequence[str]) -> dict[str, tuple[object, ...]]:
        found: dict[str, tuple[object, ...]] = {}
        with queries.open(asset) as table:
            for name in names[:10]:
                if (field := _field(table, name)) and field.type.family is not Family.NESTED:
                    sql = table.dialect.cast(field.sql, "INT") if field.type.family is Family.BOOLEAN else field.sql
                    aggregates = "COUNT(*)", f"COUNT(DISTINCT {sql})", f"MIN({sql})", f"MAX({sql})"
                    rows, distinct, low, high = _row(table, *aggregates)
                    found[name] = (int(rows), field.type.family, int(distinct), _ordered(low), _ordered(high))
        return found

    ours, theirs = profiles(link.asset, only_in_copy), profiles(link.source, only_in_source)

    def is_alike(one: tuple[object, ...], other: tuple[object, ...]) -> bool:
        # With other rows on each side, only the type and one end of the range can be expected to agree.
        if one[0] == other[0]:
            return one == other
        return one[1] == other[1] and (one[3] == other[3] or one[4] == other[4])

    matches = {old: [new for new in theirs if is_alike(ours[old], theirs[new])] for old in ours}
    return {old: new[0] for old, new in matches.items() if len(new) == 1}


def repeated_rows(queries: Queries, link: Link) -> dict[str, int]:
    """For a copy with no key: how many rows on each side repeat another."""
    found = {}
    for side, asset in (("source", link.source), ("copy", link.asset)):
        with queries.open(asset) as table:
            ignored = {name.lower() for name in link.options.ignore}
            columns = ", ".join(f.sql for f in table.fields if not (f.name.lower() in ignored or f.unreadable))
            distinct = f"(SELECT COUNT(*) FROM (SELECT DISTINCT {columns} FROM {table.relation()} AS a) AS b)"
            found[side] = int(_row(table, f"COUNT(*) - {distinct}")[0])
    return found


def place_of_missing(queries: Queries, link: Link, samples: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Whether the sampled missing rows come `after` the copy's newest or lie `among` its older ones, and by what."""
    options = link.options
    missing = [sample["key"] | sample["source"] for sample in samples if sample["kind"] == "missing"]
    rows = [{name.lower(): value for name, value in row.items()} for row in missing]
    with queries.open(link.asset) as table:
        key = _field(table, options.key[0]) if len(options.key) == 1 else None
        key = key if key and key.type.family is Family.NUMBER else None
        timestamps = [f for f in table.fields if f.type.family is Family.TIME and not f.unreadable][:5]
        declared = {name.lower() for name in (options.watermark, options.partition_by, *options.key) if name}
        places = {}
        for field in [*timestamps, *filter(None, [key])]:
            # A masked sample is text, and places nothing.
            values = [_ordered(row.get(field.name.lower())) for row in rows]
            if not values or not all(isinstance(value, float) for value in values):
                continue
            if field is key:
                grows = f"COUNT(*) * 2.0 / (MAX({field.sql}) * 1.0 - MIN({field.sql}) + 1)"
            elif field.name.lower() in declared:
                grows = "1"
            else:
                grows = table.dialect.correlation(key.sql, field.sql) if key else "0"
            newest, score = map(_ordered, _row(table, f"MAX({field.sql})", grows))
            if isinstance(newest, float) and isinstance(score, float) and score >= _MIN_CORRELATION:
                places[field.name] = "among" if all(value < newest for value in values) else "after"
    return places


def _ordered(value: object) -> Any:
    """A number or a time as a float, whichever engine wrote it and whether as text."""
    try:
        return float(str(value))
    except ValueError:
        try:
            moment = datetime.fromisoformat(str(value))
        except ValueError:
            return value
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
