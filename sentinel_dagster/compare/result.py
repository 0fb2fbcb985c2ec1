"""What a comparison found. Importing this loads no driver."""

from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import Any, Literal

from sentinel_dagster.engines import Version
from sentinel_dagster.engines.abilities import Commit
from sentinel_dagster.engines.cost import Cost
from sentinel_dagster.model import Unknown, Verdict


@dataclass(frozen=True)
class Versions:
    """`source` and `copy` are each table's `Version.hint`. None: the table has none."""

    source: str | None
    copy: str | None
    proofs: tuple[str, str] | Unknown = field(default=Unknown("No table was asked."), compare=False)
    """Of the source and the copy. While both stay the same, nothing that the comparison reads has changed."""

    @classmethod
    def of(cls, source: Version, copy: Version) -> "Versions":
        if isinstance(source.proof, Unknown):
            return cls(source.hint, copy.hint, source.proof)
        if isinstance(copy.proof, Unknown):
            return cls(source.hint, copy.hint, copy.proof)
        return cls(source.hint, copy.hint, (source.proof, copy.proof))


@dataclass(frozen=True)
class Column:
    """A column of either table, with its match in the other."""

    source: str | None
    copy: str | None
    source_type: str | None
    copy_type: str | None
    compared: bool
    ignored: bool
    copy_position: int | None = None


@dataclass(frozen=True)
class SchemaChange:
    kind: str
    column: str
    copy_column: str | None
    detail: str


@dataclass(frozen=True)
class Sample:
    """A differing row as masked text, by the source's column names. A changed row has its changed columns only."""

    kind: Literal["missing", "extra", "changed"]
    key: dict[str, str | None]
    source: dict[str, str | None]
    copy: dict[str, str | None]


@dataclass(frozen=True)
class Behind:
    """The copy is right, but old."""

    snapshot: str | None
    """The version of the source that the copy equals. None where the source's history did not tell."""
    commits: tuple[Commit, ...]
    """Those it lacks, oldest first."""
    since: datetime
    deadline: datetime
    """When lag turns into drift by the clock alone."""


@dataclass(frozen=True)
class Movement:
    """Which table's change made the rows differ."""

    side: Literal["source", "copy", "both", "unknown"]
    evidence: Literal["history", "watermark", "scans", "none"]
    reason: str
    since: datetime | None = None
    """Of the oldest difference that lag explains."""
    deadline: datetime | None = None
    proven: bool = True


@dataclass
class Counts:
    missing: int = 0
    extra: int = 0
    changed: int = 0
    changed_columns: dict[str, int] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return self.missing + self.extra + self.changed


@dataclass(frozen=True)
class Stats:
    rows_read: int = 0
    rows_fetched: int = 0
    seconds: float = 0.0
    statements: int | None = None
    """Sent to engines that bill by use. None if there were none."""
    bytes_scanned: int | None = None
    """By those statements. None unless the engine told of each."""

    def costing(self, cost: Cost) -> "Stats":
        if not cost.statements:
            return self
        return replace(
            self, statements=cost.statements, bytes_scanned=None if cost.has_unknown_bytes else cost.bytes_scanned
        )


@dataclass(frozen=True)
class Comparison:
    name: str
    verdict: Verdict
    missing: int = 0
    extra: int = 0
    changed: int = 0
    changed_columns: dict[str, int] = field(default_factory=dict)
    schema: tuple[SchemaChange, ...] = ()
    duplicate_keys: int = 0
    error: str | None = None
    source_rows: int = 0
    copy_rows: int = 0
    columns: tuple[Column, ...] = ()
    samples: tuple[Sample, ...] = ()
    behind: Behind | None = None
    versions: Versions | None = None
    """As of what was read, and never later."""
    suggestions: tuple[str, ...] = ()
    stats: Stats = Stats()
    partitions: tuple[str, ...] | None = None
    """The values of `partition_by` among differing rows. None when it is unset, or they can't all be named."""
    partition_column: str | None = None
    """`partition_by`, or else the column that a side's files are partitioned by."""
    by_partition: dict[str, int] = field(default_factory=dict)
    """Differing rows for each value of `partition_column`."""
    contents: tuple[str, str] = ("", "")
    """A checksum of the rows that were compared, for the source and for the copy. Not to be stored unsalted."""
    movement: Movement | None = None
    unexplained: Counts | None = None
    """Where only some of the differing rows are known to be wrong, those. The source has changed the others."""
    warnings: tuple[str, ...] = ()
    """About options that name no column, or have no effect."""
    method: str = ""
    """How the rows were hashed."""

    def to_dict(self) -> dict[str, Any]:
        """One entry of `sentinel diff --json`."""
        return {
            "name": self.name,
            "verdict": self.verdict.value,
            "missing": self.missing,
            "extra": self.extra,
            "changed": self.changed,
            "changed_columns": dict(self.changed_columns),
            "schema": [
                {"kind": change.kind, "column": change.column} | ({"detail": change.detail} if change.detail else {})
                for change in self.schema
            ],
            "duplicate_keys": self.duplicate_keys,
            "error": self.error,
            "stats": {name: value for name, value in asdict(self.stats).items() if value is not None},
            "method": self.method,
            "source_rows": self.source_rows,
            "copy_rows": self.copy_rows,
            "behind": self.behind and asdict(self.behind, dict_factory=_as_json),
            "movement": self.movement and asdict(self.movement, dict_factory=_as_json),
            "unexplained": self.unexplained and asdict(self.unexplained),
            "suggestions": list(self.suggestions),
            "warnings": list(self.warnings),
            "samples": [asdict(sample) for sample in self.samples],
        }


def _as_json(items: list[tuple[str, Any]]) -> dict[str, Any]:
    return {
        name: value.isoformat() if isinstance(value, datetime) else list(value) if isinstance(value, tuple) else value
        for name, value in items
    }
