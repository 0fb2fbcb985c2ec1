"""The values that every part of Sentinel shares. The ledger keeps them as JSON, so a new field needs a default.

Whatever has to be put in order carries a sequence number that the ledger issued. Times are for people, and for limits
that are lengths of time: machines' clocks may disagree.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from hashlib import sha256
from typing import Any, Literal

Clock = Callable[[], datetime]
Progress = Callable[[str], None]
"""Told, in a few words, what long work is doing now."""


def now() -> datetime:
    return datetime.now(UTC)


def quietly(_message: str) -> None:
    """The `Progress` that tells nobody."""


ActionKind = Literal[
    "refresh", "patch", "restore", "sql", "dbt_change", "release", "snooze", "close", "add_term", "undo"
]
Asker = Literal["person", "sentinel", "agent"]
Answer = Literal["allow", "require_approval", "block"]


class Verdict(StrEnum):
    IN_SYNC = "in_sync"
    LAGGING = "lagging"
    DRIFTED = "drifted"
    ERROR = "error"


class Severity(StrEnum):
    WARN = "warn"
    ERROR = "error"


class Change(StrEnum):
    """How a fault alters a table."""

    VALUES = "values"
    ROWS = "rows"
    DROPPED = "dropped"


class Decision(StrEnum):
    HOLD = "hold"
    REVIEW = "review"
    CONTINUE = "continue"


@dataclass(frozen=True)
class Fault:
    """One way in which an asset is wrong. Columns go by the asset's own names; `rows` has none."""

    change: Change
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class Finding:
    """Something wrong with an asset. There is one open finding per environment, asset, origin and kind."""

    asset: str
    origin: str
    """What found it, and alone can clear it: a check's id, `check:NAME` or `run`."""
    kind: str
    severity: Severity
    summary: str
    clears_when: str
    """What someone has to do to clear it."""
    faults: tuple[Fault, ...] = ()
    evidence: Mapping[str, Any] = field(default_factory=dict)
    """JSON values, already masked."""
    partitions: tuple[str, ...] | None = None
    """The values of `partition_by` in the bad rows. None: any partition may be wrong."""
    incident: str | None = None
    """Set by the ledger. A warning has none."""
    withheld: str | None = None
    """Where the fault was kept out of the asset's published table: what that table is serving instead."""


@dataclass(frozen=True)
class Evidence:
    """One thing that a diagnosis looked at, and may cite as E1, E2 and so on."""

    incident: str
    number: int
    kind: Literal["runtime", "graph", "context", "unavailable"]
    """What happened, how assets depend on each other, what people wrote, or what could not be read."""
    title: str
    content: Any
    """JSON values, already masked."""


@dataclass(frozen=True)
class Diagnosis:
    by: Literal["claude", "rules"]
    cause: str
    summary: str
    root_asset: str
    next_step: str
    confidence: Literal["low", "medium", "high"]
    evidence: tuple[str, ...] = ()
    note: str = ""
    """Which model answered, or why none did."""
    columns: tuple[str, ...] = ()
    since: str | None = None
    """In ISO 8601: when the fault began, or else the last time that the asset was known to be right."""
    owners: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    """The evidence that would settle it."""
    tokens: int = 0
    recalls: str = ""
    """The like incident that came before, and what fixed it."""


@dataclass(frozen=True)
class Unknown:
    """In place of a value that can't be had."""

    reason: str


Extent = dict[str, dict[str, float]]
"""For each asset, the size of each part of its fault."""


@dataclass(frozen=True)
class TableState:
    """What a check saw of its asset's table."""

    relation: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    schema: str = ""
    """A digest of the columns and types that it read."""
    shared_columns: dict[str, str] = field(default_factory=dict)
    """Source name to copy name, for columns seen on both sides. One that vanishes stays while an asset needs it."""
    duplicate_keys: int = 0
    seen_in_source: tuple[str, ...] = ()
    """Those of its columns that a scan has seen the source have. Any other may be the loader's own."""
    made_from: tuple[str, str, str] | None = None
    """Of a copy whose source has a check: that source's asset, and the SQL and dialect that give the copy from it."""

    # What a source's check measures against.
    source: str = ""
    families: dict[str, str] = field(default_factory=dict)
    rows: int | None = None
    changed_at: datetime | None = None
    content: str = ""


@dataclass(frozen=True, kw_only=True)
class CheckResult:
    """What one run of a check found."""

    asset: str
    verdict: Verdict
    error: str | None = None
    """Why it could not check. That is no news of the data, so earlier findings stay."""
    findings: tuple[Finding, ...] = ()
    fingerprint: str | Unknown = field(default=Unknown("The check gave none."))
    """What `Check.fingerprint` would have said of the data that this run read."""
    versions: tuple[str | None, str | None] | None = None
    """Of the source and the copy. A change starts a scan, and no change proves nothing."""
    table: TableState | None = None
    behind_since: datetime | None = None
    deadline: datetime | None = None
    """When lag turns into drift with no further write."""
    metrics: dict[str, float] = field(default_factory=dict)
    root: str | None = None
    """An asset upstream whose open incident accounts for its findings on other assets."""


@dataclass(frozen=True)
class Scan:
    """The latest run of one check, and what is remembered from those before it."""

    check: str
    asset: str
    started_at: datetime
    verdict: Verdict
    sequence: int = 0
    """Issued before it read anything."""
    error: str | None = None
    fingerprint: str | None = None
    versions: tuple[str | None, str | None] | None = None
    options: str = ""
    """A digest of the check's settings. Empty once a person has closed its incident, which voids the verdict."""
    table: TableState = field(default_factory=TableState)
    behind_since: datetime | None = None
    deadline: datetime | None = None
    passed_at: datetime | None = None
    passed_sequence: int = 0
    """A build that ended before this read data that is known to be right."""
    passed_versions: tuple[str | None, str | None] | None = None
    passed_duplicates: int = 0
    in_dagster: bool = False
    """Whether the asset checks show this result."""
    failing_since: datetime | None = None
    """The start of the first of an unbroken run of scans that could not check."""
    overdue_at: datetime | None = None
    """When it is a failure of Sentinel's own that no newer verdict has come."""
    seconds: float = 0.0
    shape: str = ""
    """A digest of all that it adds to the graph."""


def blob_prefix(check: str) -> str:
    """How the names of all that a check keeps between runs start, so that they can go when it does."""
    return f"{sha256(check.encode()).hexdigest()[:16]}-"


@dataclass(frozen=True)
class CheckRun:
    """One of a check's recent runs."""

    check: str
    sequence: int
    at: datetime
    verdict: Verdict
    fingerprint: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Incident:
    id: str
    asset: str
    """Where the fault starts."""
    opened_at: datetime
    state: Literal["open", "resolved"] = "open"
    resolved_at: datetime | None = None
    wrong_since: datetime | None = None
    """The last time that the asset was known to be right, if it ever was."""
    wrong_from: int = 0
    """The same as a sequence number: a build that ended at or after it may have read the fault."""
    findings: tuple[Finding, ...] = ()
    """Its open findings, or its last ones."""
    reach: tuple[dict[str, Any], ...] = ()
    """The decision for each downstream asset, as `sentinel impact --json` gives it."""
    notes: tuple[str, ...] = ()
    risk: dict[str, Any] = field(default_factory=dict)
    revision: int = 1
    """Rises when a different fault joins, which calls for a new diagnosis."""
    diagnosis: Diagnosis | None = None
    diagnosed_revision: int = 0
    joined: str | None = None
    """The incident that took over its findings, which turned out to have the same root."""

    @property
    def opened(self) -> str:
        return sortable(self.opened_at)

    @property
    def open_asset(self) -> str | None:
        """Unique in the ledger, so that an asset has at most one open incident."""
        return self.asset if self.state == "open" else None

    @property
    def kind(self) -> str:
        return self.findings[0].kind

    @property
    def needs_diagnosis(self) -> bool:
        return self.state == "open" and self.diagnosed_revision < self.revision


@dataclass(frozen=True)
class Hold:
    asset: str
    incident: str
    decision: Decision
    reason: str
    path: tuple[str, ...] = ()
    exposed: bool = False
    """A view or dashboard that shows the bad data whatever is held."""
    dashboard: bool = False
    """It has no run to stop, so it is only flagged."""

    @property
    def label(self) -> str:
        if self.exposed or self.dashboard:
            return "exposed" if self.exposed else "flagged"
        return "waits" if self.decision is Decision.CONTINUE else self.decision.value


@dataclass(frozen=True)
class Carrier:
    """An intermediate asset that is built in spite of an incident."""

    asset: str
    incident: str
    columns: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"{self.asset} carries the fault of {self.incident} in {', '.join(self.columns)}. Don't read it directly."
        )


@dataclass(frozen=True)
class Override:
    """A person's release of one hold, or with `until` a snooze."""

    asset: str
    incident: str
    by: str
    reason: str
    until: datetime | None = None
    seen: Extent | None = None
    """The fault that they accepted. None in a record of an earlier format, which accepted the incident as stored."""
    action: str | None = None
    """The one that made it, and that alone can be undone to end it. None in a record of an earlier format."""


@dataclass(frozen=True)
class Build:
    """The latest known write of an asset, or of one partition of it."""

    asset: str
    partition: str = ""
    at: datetime | None = None
    finished: int = 0
    running: int | None = None
    """The start of a build that has not reported its end. It may have written, and then been killed."""
    released: int = 0
    """When a hold on its asset last ended. A build that started before that ran while the hold's fault was there."""


RebuildReason = Literal["skipped", "carried", "tainted"]
"""From the least wrong to the most. What carried a fault is wrong only in columns that are known."""


@dataclass(frozen=True)
class PendingRebuild:
    """An asset, or one partition of it, that a hold skipped or that may have been built from bad data."""

    asset: str
    partition: str
    """Empty for the whole asset."""
    why: RebuildReason
    since: datetime
    sequence: int = 0
    """Only a build that starts after this can clear it."""
    incident: str = ""
    """The one whose fault it carries."""


@dataclass(frozen=True)
class StoredGraph:
    """The assets of one code location, of a dbt project read from a terminal, or below one asset in the catalog.
    Or else the column lineage that one asset emitted in its last run."""

    digest: str
    origin: Literal["dagster", "dbt", "catalog", "run"]
    stored_at: datetime
    defines: tuple[str, ...]
    nodes: tuple[dict[str, Any], ...]
    copies: tuple[str, ...] = ()
    """Those in its sentinel.yaml."""
    copy_assets: dict[str, str] = field(default_factory=dict)
    location: str = ""
    """The code location whose sensor deployed it."""
    generation: int = 0
    state: Literal["active", "replaced"] = "active"
    """A replaced graph keeps only its digest, by which a step that still runs the old code is recognized."""


def sortable(at: datetime) -> str:
    return f"{at:%Y%m%d%H%M%S%f}"
