"""A row's hash from Postgres's own hash functions, and the same hash of a row that the workspace reads.

Several of those functions take unequal values for one, as they were made for joins. So a value is first brought to an
integer, a double or a text, for which they are sound. Each of these inputs is hashed under a seed of its own.
"""

from collections.abc import Sequence
from hashlib import sha256
from itertools import count
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from sentinel_dagster.engines.abilities import Mirror
from sentinel_dagster.engines.datatypes import Family, Kind
from sentinel_dagster.engines.dialect import Dialect, Term
from sentinel_dagster.engines.postgres import lookup3
from sentinel_dagster.engines.workspace.dialect import WORKSPACE

_BITS = 2**60 - 1
_LONGEST_TEXT = 480
"""In bytes. A longer text goes by its MD5."""
_FUNCTIONS = {
    # It folds the halves of 64 bits together. The seed has both.
    "integer": "hashint8extended({0}, {0} # {1})",
    "double": "hashfloat8extended({0}, {1})",
    "text": 'hashtextextended({0} COLLATE "C", {1})',
}


class _Input(NamedTuple):
    kind: Literal["integer", "double", "text"]
    sql: str
    condition: str = ""
    """A column has one input, or two. The first of two counts where this holds, and the second where it does not."""


def native_hash(dialect: Dialect, terms: Sequence[Term]) -> str:
    seeds, hashes = map(_seed, count()), []
    for term in terms:
        inputs = _inputs(dialect, term)
        usual, *other = (_FUNCTIONS[each.kind].format(f"({each.sql})", next(seeds)) for each in inputs)
        hashes.append(f"CASE WHEN {inputs[0].condition} THEN {usual} ELSE {other[0]} END" if other else usual)
    # Hashed again, as the seed: two rows that trade a value would otherwise cancel in a sum.
    return f"(hashint4extended(1, {_combined(['1', *(f'COALESCE({each}, 0)' for each in hashes)])}) & {_BITS})"


def mirror(terms: Sequence[Term]) -> Mirror:
    inputs, selected = [], []
    for term in terms:
        usual, *other = _inputs(WORKSPACE, term)
        inputs += [usual, *other]
        selected.append(f"CASE WHEN {usual.condition} THEN {usual.sql} END" if other else usual.sql)
        selected += [f"CASE WHEN NOT ({usual.condition}) THEN {each.sql} END" for each in other]

    def hashes(columns: Sequence[pa.Array], rows: int) -> lookup3.Hashes:
        combined = np.ones(rows, np.uint64)
        for number, (each, column) in enumerate(zip(inputs, columns, strict=True)):
            if column.null_count == 0:
                combined ^= _hashed(each, column, number)
            elif column.null_count < rows:
                is_there = column.is_valid().to_numpy(zero_copy_only=False)
                combined[is_there] ^= _hashed(each, column.drop_null(), number)
        return lookup3.of_words(np.ones(rows, np.uint32), combined) & np.uint64(_BITS)

    return Mirror(selected, hashes)


def _hashed(each: _Input, column: pa.Array, number: int) -> lookup3.Hashes:
    seed = np.array([_seed(number)], np.uint64)
    if each.kind == "integer":
        numbers = column.cast(pa.int64()).to_numpy()
        return lookup3.of_integers(numbers, numbers.view(np.uint64) ^ seed)
    if each.kind == "double":
        return lookup3.of_doubles(column.to_numpy(), seed)
    return lookup3.of_texts(column.cast(pa.large_binary()), seed)


def _inputs(dialect: Dialect, term: Term) -> list[_Input]:
    """The same on both sides, as it goes by the form alone."""
    is_local, kind, text = dialect is WORKSPACE, term.form.type.kind, dialect.text(term)
    value = dialect.export(term) if is_local else term.sql
    if kind is Kind.INTEGER:
        return [_Input("integer", value)]
    if term.form.has_one_scale:
        return [_Input("text", f"CAST({term.sql} AS TEXT)")]
    if kind is Kind.BOOLEAN:
        return [_Input("integer", f"CAST(CAST({value} AS BOOLEAN) AS INTEGER)")]
    if kind is Kind.DOUBLE:
        return [_Input("double", dialect.cast(value if term.type.name != "money" else dialect.export(term), "DOUBLE"))]
    if term.form.type.family is Family.TIME and (kind is Kind.DATE or term.form.tick == 1):
        # In these years, a double of seconds has every microsecond.
        is_usual = f"{value} BETWEEN '1700-01-01' AND '2240-01-01'"
        seconds = f"epoch_us({value}) / 1e6" if is_local else f"date_part('epoch', {value})"
        usual = _Input("integer", f"{value} - DATE '1970-01-01'") if kind is Kind.DATE else _Input("double", seconds)
        return [usual._replace(condition=is_usual), _Input("text", text)]
    if term.form.type.family in (Family.NESTED, Family.BINARY):
        return [_Input("text", f"md5({text})")]
    if term.form.type.family is Family.TEXT:
        size = f"{'strlen' if is_local else 'octet_length'}({text})"
        return [_Input("text", text, f"{size} <= {_LONGEST_TEXT}"), _Input("text", f"md5({text})")]
    return [_Input("text", text)]


def _seed(position: int) -> int:
    return int.from_bytes(sha256(str(position).encode()).digest()[:8]) >> 1


def _combined(hashes: Sequence[str]) -> str:
    """As a balanced tree, since a chain of a thousand would pass the parser's depth."""
    middle = len(hashes) // 2
    return f"({_combined(hashes[:middle])} # {_combined(hashes[middle:])})" if middle else hashes[0]
