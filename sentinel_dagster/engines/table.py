"""What a comparison needs of a table, whichever engine holds it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from hashlib import sha256
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from sentinel_dagster.config import TableName
from sentinel_dagster.engines.datatypes import Field
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.model import Unknown

if TYPE_CHECKING:
    import pyarrow as pa

    from sentinel_dagster.engines.dialect import Dialect

BATCH_ROWS = 65_536
NO_PROOF = Unknown("The table's engine has no way to prove that it is unchanged.")


class MissingTableError(SentinelError):
    """The engine was reached, and has no such table."""


class Listing(NamedTuple):
    """A table as `list_tables` finds it."""

    name: TableName
    fields: tuple[Field, ...]
    key: tuple[str, ...]
    error: str | None = None
    """Why its columns can't be read. That stops no other table's listing."""
    rows: int | None = None
    """Where the listing tells."""


class Version(NamedTuple):
    """What tells whether a table has changed, without a comparison."""

    hint: str | None
    """Moves when its rows or schema change, though perhaps late. It may start a scan, and never excuses one."""
    proof: str | Unknown
    """Equal at two moments only if a query of the table gives the same columns and rows at both."""


class Policies(NamedTuple):
    """What may keep Sentinel's role from seeing a table as it is."""

    masks: Mapping[str, str]
    """The masking policy on each column that has one."""
    rows: str | None = None
    guessed: frozenset[str] = frozenset()
    """The columns in `masks` that only may have one."""

    def mask_on(self, column: str) -> str:
        return f"{'Any' if column in self.guessed else 'The'} masking policy {self.masks[column]}"


class Table(ABC):
    """One state of a table, open for reading in one thread.

    A subclass sets the first four attributes, and whichever others its engine can tell. Its methods raise
    `SentinelError`. What only some engines can do is in `abilities`.
    """

    name: TableName
    dialect: "Dialect"
    fields: tuple[Field, ...]
    sql: str
    """Its full name in its engine's SQL. Empty where it has none."""

    version: str | None = None
    """`Version.hint`."""
    proof: str | Unknown = NO_PROOF
    """`Version.proof`, as of what its queries read and never later. Checksums are cached under it."""
    stamp: str | None = None
    """Moves whenever its proof may have, and `ConnectionConfig.stamps` tells it without opening the table."""
    written_at: datetime | None = None
    row_count: int | None = None
    """Where metadata tells it exactly."""
    estimated_rows: int = 0
    """Large tables are summed in more cells."""
    primary_key: tuple[str, ...] = ()
    """Only where the engine enforces it. Duplicate keys then need no counting."""
    hash_family: str | None = None
    """Where its dialect has a `native_hash`: the same for two tables only if that hashes their values alike."""
    byte_count: int | None = None
    """What a pass over it reads."""
    is_view: bool = False
    pinned: bool = True
    """Whether every query sees the same rows. If not, implement `has_moved`."""

    @abstractmethod
    def run(self, sql: str) -> Iterator["pa.RecordBatch"]:
        """Stream a query's result. Columns go by position, and a server's may all be text."""

    @abstractmethod
    def describe(self, sql: str) -> tuple[Field, ...]:
        """The columns of a query's result, without reading a row."""

    def relation(self) -> str:
        """What goes after FROM."""
        return self.sql

    def fetch(self, sql: str) -> list[Any]:
        """A short result, as a tuple for each row."""
        return [row for batch in self.run(sql) for row in zip(*(c.to_pylist() for c in batch.columns), strict=True)]

    def defines(self, functions: Collection[str]) -> bool:
        """Whether a user has defined a function or macro of one of these lower-case names, which may read anything."""
        return False

    def policies(self) -> Policies:
        """What may hide rows or values from this login."""
        return Policies({})

    def possible_policy(self) -> str | None:
        """One of `policies`. A repair neither reads nor writes such a table."""
        found = self.policies()
        return found.rows or next(map(found.mask_on, found.masks), None)

    def looks_masked(self, field: Field) -> bool:
        """Whether the column may have a masking policy that can't be seen, and its values look like it."""
        return False

    def unverified(self, fields: Sequence[Field]) -> list[Field]:
        """Those whose hashes the engine is known to get wrong. Raises for one whose values it gets wrong too."""
        return []

    def stored_as(self) -> str | None:
        """As `proof`, for an engine that can tell only at some cost, and only for some tables."""
        return None

    def has_moved(self) -> bool:
        """Whether a table that is not pinned has been written to since it was opened."""
        return False


def short_hash(facts: object) -> str:
    """For a `Version`."""
    return sha256(repr(facts).encode()).hexdigest()[:24]


def pick(written: str, is_quoted: bool, names: Collection[str], dialect: "Dialect") -> str | None:
    """The name that the engine would take this for. Failing that, the only one that differs just in case."""
    if (exact := written if is_quoted else dialect.folded(written)) in names:
        return exact
    alike = {name for name in names if name.lower() == written.lower() and not is_quoted}
    return alike.pop() if len(alike) == 1 else None


def in_batches(rows: Iterable[Sequence[Any]]) -> Iterator["pa.RecordBatch"]:
    """A driver's rows as `Table.run` gives them."""
    import pyarrow as pa

    rest = iter(rows)
    while batch := list(islice(rest, BATCH_ROWS // 4)):
        yield pa.record_batch({str(n): pa.array(column) for n, column in enumerate(zip(*batch, strict=True))})


def rows_of(batches: Iterable["pa.RecordBatch"]) -> Iterator[tuple[Any, ...]]:
    """The other way, for a driver to write. A map becomes a dict."""
    for batch in batches:
        yield from zip(*(column.to_pylist(maps_as_pydicts="strict") for column in batch.columns), strict=True)
