"""What only some engines can do. A `Table` has an ability by having its methods, and callers ask by `isinstance`."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, runtime_checkable

from sentinel_dagster.engines.table import Table

if TYPE_CHECKING:
    import pyarrow as pa

    from sentinel_dagster.engines.dialect import Term

PART = '"sentinel:part"'
"""The column of `DataFiles.relation_of` that says which of the given parts a row is from."""
ROW = '"sentinel:row"'
"""The column of `RowNumbers.numbered` that has a row's number in its part."""
DELETED = '"sentinel:deleted"'
"""The column of `ChangeFeed.changes` that is 1 for a row that went, and 0 for one that came."""


@dataclass(frozen=True)
class Commit:
    id: str
    at: datetime
    operation: str


@dataclass(frozen=True)
class Part:
    """Rows that can be read alone and never change: a data file, less its deletes."""

    token: str
    rows: int


class Past(NamedTuple):
    """A table as it once was."""

    table: Table
    label: str
    lacks: tuple[Commit, ...]
    since: datetime
    """When it stopped being current, or as near before that as is known."""
    rows: int | None = None
    """Its row count, where that is known without reading it."""


class Position(NamedTuple):
    """A point in a table's changes."""

    table: str
    """Another once the table is replaced, or its columns change."""
    at: datetime


@dataclass(frozen=True)
class CountedCommit:
    """Only counts are taken from a snapshot's summary. Its other entries may name a partition's values."""

    snapshot: str
    at: datetime
    operation: str
    added: int
    deleted: int
    total: int

    @property
    def rewrites(self) -> bool:
        """`replace` is compaction, which changes no row."""
        return self.operation in ("overwrite", "delete")


@dataclass(frozen=True)
class TableHistory:
    commits: tuple[CountedCommit, ...]
    """The current snapshot and its ancestors, newest first."""
    is_complete: bool
    abandoned: tuple[CountedCommit, ...]
    """Those that the latest rollback undid, newest first."""
    rolled_back_at: datetime | None
    schema_changes: tuple[tuple[str, str, str], ...]
    """Oldest first: the column, what happened to it, and its new name or type."""
    schema_changed_at: datetime | None
    """Known only where that was the last change to the table."""


@dataclass(frozen=True)
class Write:
    by: str
    """A user, or a task."""
    type: str
    succeeded: bool
    at: datetime
    statement: str
    error: str


@runtime_checkable
class TimeTravel(Protocol):
    """Tells lag from drift without a watermark, and lets a repair restore a copy."""

    def earlier(self, max_lag: timedelta, now: datetime, hint: datetime | None) -> Iterator[Past]:
        """States that a copy may equal, newest first. `hint` is when the copy was last written."""


@runtime_checkable
class RowNumbers(Protocol):
    """Of a table that the workspace reads: rows whose key is no integer are fetched without reading the others."""

    def numbered(self, parts: Sequence[Part]) -> str | None:
        """What goes after FROM for these parts, or for a table that has none, with the columns `PART` and `ROW`.

        None where a row may have another number in the next query.
        """


@runtime_checkable
class DataFiles(Protocol):
    """Each part's checksums are cached, so that an append costs the new files only."""

    def parts(self) -> Sequence[Part]:
        """Together they hold each row once."""

    def relation_of(self, parts: Sequence[Part]) -> str:
        """What goes after FROM for only these parts' rows, with the further column `PART`."""

    def bounds(self, part: Part, column: str) -> tuple[Any, Any] | None:
        """The least and greatest value that a column (a `Field.sql`) may have there. None if it may have any."""

    def partition_column(self) -> str | None:
        """The column by which differences are located, unless the copy has `partition_by`."""


class ColumnStatistics(NamedTuple):
    """Of one file. Each is None where the file does not tell."""

    nulls: int | None
    low: Any = None
    """The least number, or time in microseconds, that the column has there."""
    high: Any = None


@runtime_checkable
class FileStatistics(DataFiles, Protocol):
    """A source's volume, freshness and bounds are checked without reading its files."""

    def statistics(self, part: Part, columns: Collection[str]) -> Mapping[str, ColumnStatistics] | None:
        """By `Field.sql`. None if some of the file's rows are deleted, so that neither these nor `Part.rows` hold."""


@runtime_checkable
class ChangeFeed(Protocol):
    """Checksums and differences are brought up to date from what changed, so that a scan's cost follows that."""

    def position(self) -> Position | None:
        """Of what its queries read. None where its changes can't be followed."""

    def changes(self, start: datetime, end: datetime) -> str | None:
        """What goes after FROM for the net changes in that time, with `DELETED`. None if they were not kept."""


class Mirror(NamedTuple):
    """A server's `native_hash` of rows that the workspace reads."""

    inputs: Sequence[str]
    """What to select, in the workspace's SQL."""
    hashes: Callable[[Sequence["pa.Array"], int], Any]
    """From those columns and the number of rows, a NumPy array."""


@runtime_checkable
class MirroredHash(Protocol):
    """Against a local table, the server need not compute a slower hash that other engines have too."""

    def mirror(self) -> Callable[[Sequence["Term"]], Mirror] | None:
        """None where this server's hash is not the one that is mirrored."""


class Cluster(Protocol):
    """Machines that run the queries over a table's parts."""

    def split(self, parts: Sequence[Part]) -> list[Sequence[Part]]:
        """The parts in order, grouped by the query that reads them."""

    def run(self, statements: Sequence[str]) -> Iterator["pa.RecordBatch"]:
        """The results of queries that have the same columns, in any order."""

    def count_repeats(self, statements: Sequence[str]) -> int:
        """How many values occur more than once in the column `key` of all these."""


@runtime_checkable
class Distributed(DataFiles, Protocol):
    def cluster(self) -> Cluster:
        """For a copy with `engine: spark`."""


@runtime_checkable
class WriteHistory(Protocol):
    """The table's own record of its changes: evidence for a diagnosis, and for a proposed `max_lag`."""

    def history(self) -> TableHistory:
        """From its metadata alone."""

    def earlier_name(self, column: str) -> tuple[str, str] | None:
        """If a column once had this name and was renamed: its name now, and the evidence."""


@runtime_checkable
class QueryHistory(Protocol):
    """The server's record of statements: evidence for a diagnosis, and a lead to undeclared copies."""

    def writes(self, view: Literal["query", "task"]) -> list[Write]:
        """The statements or scheduled tasks that lately wrote to the table, newest first."""

    def loads_naming(self, names: Collection[str]) -> list[tuple[str, str | None, str | None]]:
        """Recent statements that fill a table and have one of these names, with their session's database and schema."""

    def missing_grant(self) -> str | None:
        """What would let this login read the history. None if it can."""


@runtime_checkable
class SelfTest(Protocol):
    def self_test(self) -> dict[str, str]:
        """For each type, "passed", "wrong hash" or "wrong value": what the engine made of known values."""


@runtime_checkable
class AccessProbe(Protocol):
    def excess_privileges(self) -> list[str]:
        """What the login may do beyond reading the table, for `sentinel doctor`."""
