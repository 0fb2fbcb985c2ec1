"""Takes chosen rows out of one table of a comparison."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from sentinel_dagster.compare.key_index import WHOLE
from sentinel_dagster.compare.side import Side
from sentinel_dagster.compare.sums import KEYS, MODULUS, Numbers, Suspects
from sentinel_dagster.engines.abilities import ROW, Part
from sentinel_dagster.engines.workspace.files import union
from sentinel_dagster.errors import SentinelError

_MOST_LOCATED_PARTS = 64


def fetch(
    side: Side, conditions: Sequence[str], *, hashed: bool, parts: Sequence[Part] | None = None
) -> Iterator[pa.RecordBatch]:
    """Rows as columns v0, v1..., then the carried ones, then k, then h if asked for."""
    if conditions:
        side.meter.read += side.sums.rows if parts is None else sum(part.rows for part in parts)
        yield from _fetch(side, side.shares(parts), conditions, hashed=hashed)


def fetch_from(side: Side, relation: str, suspects: Suspects, condition: str) -> Iterator[pa.RecordBatch]:
    """As `fetch_suspects`, from a few rows, such as its changes."""
    among, size = side.table.dialect.among, side.table.dialect.most_keys
    tests = [among(side.k, suspects.keys[start : start + size]) for start in range(0, len(suspects.keys), size)]
    tests += _conditions(side, suspects._replace(keys=suspects.keys[:0]))
    return _fetch(side, [relation], [f"{condition} AND {test}" for test in tests], hashed=True)


def _fetch(
    side: Side, relations: Sequence[str], conditions: Sequence[str], *, hashed: bool
) -> Iterator[pa.RecordBatch]:
    dialect = side.table.dialect
    named = {f"v{position}": term for position, term in enumerate(side.terms)} | side.carried
    values = {name: dialect.export(term) for name, term in named.items()}
    values["k"] = side.k
    values["h"] = dialect.cast(f"{side.h} % {MODULUS}", "BIGINT") if hashed else "0"
    columns = ", ".join(f"{value} AS {dialect.quote(name)}" for name, value in values.items())
    is_mirrored, fetched = hashed and side.mirror, 0
    if is_mirrored:
        columns = ", ".join([*(f"{values[name]} AS {dialect.quote(name)}" for name in [*named, "k"]), side.h])
    statements = [f"SELECT {columns} FROM {sql} WHERE {test}" for sql in relations for test in conditions]
    if side.most_fetched is not None:
        statements = [f"{sql} LIMIT {side.most_fetched + 1}" for sql in statements]
    for batch in side.run_all(statements):
        side.meter.fetched += batch.num_rows
        if side.most_fetched is not None and (fetched := fetched + batch.num_rows) > side.most_fetched:
            raise SentinelError(
                f"The tables' checksums differ, and finding the rows would take more than {side.most_fetched:,} "
                f"out of {side.table.name}. Refresh the copy, or raise the connection's `most_rows_fetched`."
            )
        yield (side.with_hashes(batch) if is_mirrored else batch).rename_columns(list(values))


def fetch_suspects(side: Side, suspects: Suspects) -> Iterator[pa.RecordBatch]:
    files, parts = side.selection.files, None
    if files and side.whole_key and not suspects.stuck:
        parts = [part for part in files.parts() if _may_hold(files.bounds(part, side.whole_key), suspects.keys)]
    elif side.index and not suspects.stuck and (located := side.index.locate(suspects.keys)):
        return _fetch_located(side, located, _conditions(side, suspects))
    return fetch(side, _conditions(side, suspects), hashed=True, parts=parts)


def _fetch_located(side: Side, located: Mapping[str, list[int]], conditions: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """Only with a query for each part can the reader skip to its rows. Parts that are not `located` are searched."""
    selects, unknown = list[str](), []
    for part in side.selection.files.parts() if side.selection.files else [WHOLE]:
        rows = located.get(part.token)
        if rows and len(selects) < _MOST_LOCATED_PARTS:
            selects.append(
                f"SELECT * FROM {side.selection.numbered([part])} WHERE {side.table.dialect.among(ROW, rows)}"
            )
            side.meter.read += len(rows)
        elif rows != []:
            unknown.append(part)
    if selects:
        yield from _fetch(side, [f"({union(selects)}) AS located"], conditions, hashed=True)
    if unknown:
        yield from fetch(side, conditions, hashed=True, parts=unknown)


def _conditions(side: Side, suspects: Suspects) -> list[str]:
    """One for each query that it takes to fetch them. No row meets two."""
    among, size = side.table.dialect.among, side.table.dialect.most_keys
    stuck = " AND ".join(among(f"({side.k}) % {prime}", cells) for prime, cells in suspects.stuck)
    found = [stuck] if stuck else []
    for start in range(0, len(suspects.keys), size):
        keys = suspects.keys[start : start + size]
        if key := side.whole_key:
            # Most tables' statistics answer the second without reading a row.
            folded = f"({key} IS NULL OR {key} < 0 OR {key} >= {KEYS}) AND {among(side.k, keys)}"
            found += [among(key, keys), folded]
        else:
            found.append(among(side.k, keys))
    return found


def _may_hold(bounds: tuple[Any, Any] | None, keys: Numbers) -> bool:
    if bounds is None or bounds[0] < 0 or bounds[1] >= KEYS:
        return True
    return bool(keys.searchsorted(bounds[0], "left") < keys.searchsorted(bounds[1], "right"))
