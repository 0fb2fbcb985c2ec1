"""What a comparison needs of a table, whichever engine holds it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from sentinel_dagster.config import TableName
from sentinel_dagster.engines.datatypes import DataType
from sentinel_dagster.model import Unknown

if TYPE_CHECKING:
    import pyarrow as pa

    from sentinel_dagster.engines.dialects.dialect import Dialect

BATCH_ROWS = 65_536
NO_PROOF = Unknown("The table's engine has no way to prove that it is unchanged.")
PART = '"sentinel:part"'
"""The column of `Table.relation` that says which of the given parts a row is from."""


@dataclass(frozen=True)
class Field:
    name: str
    type: DataType
    sql: str
    """How a query names it."""


@dataclass(frozen=True)
class Listing:
    """A table as `list_tables` finds it."""

    name: TableName
    fields: tuple[Field, ...]
    key: tuple[str, ...]


@dataclass(frozen=True)
class Version:
    """What tells whether a table has changed, without a comparison."""

    hint: str | None
    """Moves when its rows or schema change, though perhaps late. It may start a scan, and never excuses one."""
    proof: str | Unknown
    """Equal at two moments only if a query of the table gives the same columns and rows at both."""


@dataclass(frozen=True)
class Commit:
    id: str
    at: datetime
    operation: str


@dataclass(frozen=True)
class Part:
    """Rows that can be read alone and never change: an Iceberg data file, less its deletes."""

    token: str
    rows: int


@dataclass(frozen=True)
class Past:
    """A table as it once was."""

    table: "Table"
    label: str
    lacks: tuple[Commit, ...]
    since: datetime
    """When it stopped being current, or as near before that as is known."""


@dataclass(frozen=True)
class Policies:
    """What may keep Sentinel's role from seeing a table as it is."""

    masks: Mapping[str, str]
    """The masking policy on each column that has one."""
    rows: str | None = None


class Table(ABC):
    """One version of a table, open for reading."""

    name: TableName
    dialect: "Dialect"
    fields: tuple[Field, ...]

    sql: str = ""
    """Its full name in its engine's SQL, where it has one."""
    is_view: bool = False
    version: str | None = None
    """Moves when rows or schema change."""
    proof: str | Unknown = NO_PROOF
    """`Version.proof`, as of what its queries read. Checksums are cached under it."""
    is_versioned: bool = True
    """False where a hash of its rows stands for its version, and for its proof unless that gives a reason not to."""
    stamp: str | None = None
    """Moves whenever its version may have, and `stamps.stamps_of` tells it without opening the table."""
    rows: int | None = None
    """Its row count, where that is known without reading it."""
    written_at: datetime | None = None
    pinned: bool = True
    """Whether every query sees the same rows."""
    partitioned_by: str | None = None
    has_parts: bool = False
    is_local: bool = True
    """Whether fetching all its rows is only a matter of reading files."""
    in_this_process: bool = False
    """Whether its queries run here, so that a row of their result is moved nowhere."""

    @abstractmethod
    def relation(self, parts: Sequence[Part] | None = None) -> str:
        """What goes after FROM. Given `parts`, it has only their rows, and the column `PART`."""

    @abstractmethod
    def run(self, sql: str) -> Iterator["pa.RecordBatch"]:
        """Stream a query's result. Columns go by position, and a server's may all be text."""

    @abstractmethod
    def describe(self, sql: str) -> tuple[Field, ...]:
        """The columns of a query's result."""

    def parts(self) -> Sequence[Part] | None:
        """None where the table can only be read whole."""
        return None

    def bounds(self, part: Part, column: str) -> tuple[Any, Any] | None:
        """The least and greatest value that a column (a `Field.sql`) may have there. None if it may have any."""
        return None

    def split(self, parts: Sequence[Part]) -> list[Sequence[Part]]:
        """The parts in order, grouped by the query that reads them."""
        return [parts]

    def run_all(self, statements: Sequence[str]) -> Iterator["pa.RecordBatch"]:
        """The results of queries that have the same columns, in any order."""
        for sql in statements:
            yield from self.run(sql)

    def on_spark(self) -> "Table":
        """The same table, with its parts read by Spark's executors."""
        return self

    def count_repeats(self, statements: Sequence[str]) -> int | None:
        """How many values occur more than once in the column `key` of all these. None unless a cluster counts them."""
        return None

    def earlier(self, max_lag: timedelta, now: datetime, hint: datetime | None) -> Iterator[Past]:
        """Versions that a copy may equal, newest first. `hint` is when the copy was last written."""
        return iter(())

    def earlier_name(self, column: str) -> tuple[str, str] | None:
        """If a column once had this name and was renamed: its name now, and the evidence."""
        return None

    def defines(self, functions: Collection[str]) -> bool:
        """Whether a user has defined a function or macro of one of these lower-case names, which may read anything."""
        return False

    def policies(self) -> Policies:
        return Policies({})

    def has_moved(self) -> bool:
        """Whether a table that is not pinned has been written to since it was opened."""
        return False


def pick(written: str, is_quoted: bool, names: Collection[str], fold: Callable[[str], str]) -> str | None:
    """The name that the engine would take this for. Failing that, the only one that differs just in case."""
    if (exact := written if is_quoted else fold(written)) in names:
        return exact
    alike = {name for name in names if name.lower() == written.lower() and not is_quoted}
    return alike.pop() if len(alike) == 1 else None
