"""What a table or query is made from, column by column."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

# Parts of a table that a fault can reach as it reaches a column. No real column's name starts with NUL.
ROWS = "\0rows"
"""Which rows there are."""
ORDER = "\0order"
"""The order they are stored in, which a later LIMIT or list() can turn into values."""
OTHER = "\0other"
"""Columns whose names the SQL doesn't tell, such as those of a pivot."""
REST = "\0rest"
"""Stands for any number of columns, of a table whose columns aren't known."""
UNNAMED = "#"
"""Starts the name of a column that the engine names, such as `sum(x)` without an alias."""


class Read(NamedTuple):
    """A column of a parent. With `REST`, each of its columns `but` some."""

    table: str
    column: str
    but: frozenset[str] = frozenset()
    clause: str = ""
    doubt: str = ""
    """What would have to be known to be sure of this read."""
    if_present: bool = False
    """A star may hand on a column of this name, and the query has one of its own if it does not."""


Reads = frozenset[Read]
NOTHING: Reads = frozenset()
Keys = frozenset[frozenset[str]]
"""Sets of columns in which no two rows agree. The empty set says that there is one row at most."""
NO_KEYS: Keys = frozenset()


class Projection(NamedTuple):
    name: str
    reads: Reads = NOTHING
    passes: Reads = NOTHING
    """What a star hands on as this column. When that is dropped, this column goes too, and no SQL fails."""

    def without(self, names: Iterable[str]) -> "Projection":
        """A `REST` column, less the named ones."""
        gone = {name.lower() for name in names}
        return self._replace(passes=frozenset(read._replace(but=read.but | gone) for read in self.passes))


class Relation(NamedTuple):
    columns: tuple[Projection, ...]
    rows: Reads = NOTHING
    order: Reads = NOTHING
    unique: Keys = NO_KEYS


class Parent(NamedTuple):
    relations: tuple[tuple[str, ...], ...]
    columns: tuple[str, ...]
    unique: tuple[tuple[str, ...], ...] = ()
    """Sorted, as it is part of a key of the cache."""


def is_column(part: str) -> bool:
    return part[:1] != "\0"


def table_relation(table: str, names: Sequence[str]) -> Relation:
    """A parent as a query sees it. `names` holds `REST` wherever it has columns that aren't known."""
    columns = []
    for name in names:
        if name == REST:
            rest = Read(table, REST, frozenset(names) - {REST})
            columns.append(Projection(REST, frozenset({Read(table, OTHER)}), frozenset({rest})))
        else:
            read = frozenset({Read(table, name)})
            columns.append(Projection(name, read, read))
    return Relation(tuple(columns), frozenset({Read(table, ROWS)}), frozenset({Read(table, ORDER)}))


def all_reads(columns: Iterable[Projection]) -> Reads:
    return NOTHING.union(*(reads for column in columns for reads in (column.reads, column.passes)))


def star_reads(columns: Iterable[Projection]) -> Reads:
    return NOTHING.union(*(column.passes for column in columns))


def is_open(columns: Iterable[Projection]) -> bool:
    return any(column.name == REST for column in columns)


def merge_rest(columns: Sequence[Projection]) -> list[Projection]:
    """With one `REST` for all, or else stars over joins of stars would double them at each step."""
    rests = [column for column in columns if column.name == REST]
    if len(rests) < 2:
        return list(columns)
    kept = [column for column in columns if column.name != REST]
    merged = Projection(REST, NOTHING.union(*(rest.reads for rest in rests)), star_reads(rests))
    kept.insert(columns.index(rests[0]), merged)
    return kept


def in_clause(clause: str, reads: Iterable[Read]) -> Reads:
    return frozenset(read if read.clause else Read(*read[:3], clause, *read[4:]) for read in reads)


def uncertain(doubt: str, reads: Iterable[Read]) -> Reads:
    return frozenset(read._replace(doubt=read.doubt or doubt) for read in reads)


def find(columns: Sequence[Projection], name: str) -> tuple[list[Projection], bool]:
    """The columns that a name can mean, and whether it surely means one of them."""
    folded = name.lower()
    exact = [column for column in columns if column.name == name]
    found = exact or [column for column in columns if column.name.lower() == folded]
    named = bool(found)
    for column in columns:
        if column.name == REST:
            passes = (read for read in column.passes if folded not in read.but)
            same = frozenset(read._replace(column=folded, but=frozenset(), if_present=named) for read in passes)
            found.append(Projection(name, same if named else same | column.reads, same))
        elif not named and column.name.startswith(UNNAMED):
            found.append(column)
    return found, named and any(column.name == name for column in columns)


def without(columns: Sequence[Projection], names: Iterable[str]) -> list[Projection]:
    present = {column.name for column in columns}
    gone = {name if name in present else name.lower() for name in names}
    return [c.without(gone) if c.name == REST else c for c in columns if c.name not in gone]


def by_name(one: Sequence[Projection], other: Sequence[Projection]) -> tuple[Projection, ...]:
    """The columns of two queries whose rows end up in one table, matched by name."""
    columns = []
    for name in dict.fromkeys(column.name for column in (*one, *other)):
        if name == REST:
            columns += merge_rest([column for column in (*one, *other) if column.name == REST])
            continue
        sides = [found for side in (one, other) if (found := find(side, name)[0])]
        # The column stays for as long as either side has it.
        stays = not is_open((*one, *other)) and len({star_reads(found) for found in sides}) > 1
        matched = [column for found in sides for column in found]
        columns.append(Projection(name, all_reads(matched), NOTHING if stays else star_reads(matched)))
    return tuple(columns)
