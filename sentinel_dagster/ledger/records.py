"""What the ledger stores. Each is kept as JSON, so a new field needs a default, and a renamed one a migration."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from sentinel_dagster.model import ActionKind, Answer, Asker, Decision, Diagnosis, Fault, Finding, Verdict
from sentinel_dagster.signing import digest

Subject = Literal["incident", "asset", "check", "lessons"]


@dataclass(frozen=True)
class Scan:
    """The latest scan of one copy."""

    copy: str
    asset: str
    started_at: datetime
    verdict: Verdict
    error: str | None = None
    versions: tuple[str | None, str | None] | None = None
    options: str = ""
    """A digest of the copy's entry in sentinel.yaml: a verdict holds only for what it compared."""
    deadline: datetime | None = None
    """When lag turns into drift with no further write."""
    passed_at: datetime | None = None
    passed_versions: tuple[str | None, str | None] | None = None
    passed_duplicates: int = 0
    shared_columns: dict[str, str] = field(default_factory=dict)
    """Source name to copy name, for columns seen on both sides. One that vanishes stays while an asset needs it."""
    copy_columns: tuple[str, ...] = ()
    copy_table: tuple[str, ...] = ()
    schema: str = ""
    """A digest of both tables' columns and types."""
    in_dagster: bool = False
    """Whether the copy's asset checks show this result."""
    failing_since: datetime | None = None
    """The start of the first of an unbroken run of scans that could not compare."""
    overdue_at: datetime | None = None
    """When it is a failure of Sentinel's own that no newer verdict has come."""
    seconds: float = 0.0

    @property
    def shape(self) -> str:
        """A digest of all that it adds to the graph."""
        return digest(self.asset, self.copy_table, self.copy_columns)[:16]


@dataclass(frozen=True)
class Incident:
    id: str
    asset: str
    """Where the fault starts. An asset has at most one open incident."""
    opened_at: datetime
    state: Literal["open", "resolved"] = "open"
    resolved_at: datetime | None = None
    wrong_since: datetime | None = None
    """The last time that the asset was known to be right, if it ever was."""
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
    diagnosing_until: datetime | None = None
    joined: str | None = None
    """The incident that took over its findings, which turned out to have the same root."""

    @property
    def opened(self) -> str:
        return _sortable(self.opened_at)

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


@dataclass(frozen=True)
class Override:
    """A person's release of one hold, or with `until` a snooze."""

    asset: str
    incident: str
    by: str
    reason: str
    until: datetime | None = None


@dataclass(frozen=True)
class Build:
    """The latest known write of an asset."""

    asset: str
    at: datetime
    partition: str = ""


@dataclass(frozen=True)
class Rebuild:
    """An asset, or one partition of it, that a hold skipped or that may have been built from bad data."""

    asset: str
    partition: str
    """Empty for the whole asset."""
    why: Literal["skipped", "tainted"]
    since: datetime


@dataclass(frozen=True)
class Delivery:
    """An entry of the outbox: the catalog's view of this incident or asset is out of date."""

    kind: Subject
    subject: str
    queued_at: datetime
    due_at: datetime
    attempts: int = 0
    error: str | None = None


@dataclass(frozen=True)
class Memo:
    """Something read from the catalog, or written to it, that a later process must know."""

    kind: str
    subject: str
    at: datetime
    facts: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Spending:
    """What Claude has used, on one incident or in one day."""

    account: str
    turns: int = 0
    tokens: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class Notice:
    """What one destination was last told of an incident, or of Sentinel's own troubles."""

    incident: str
    destination: str
    at: datetime
    told: dict[str, Any] | None = None
    """None until the first message is delivered."""
    thread: str | None = None
    quiet_until: datetime | None = None
    """A process is sending, or the last try failed."""
    error: str | None = None
    failing_since: datetime | None = None


@dataclass(frozen=True)
class StoredGraph:
    """The assets of one code location, or of a dbt project read from a terminal."""

    digest: str
    origin: Literal["dagster", "dbt", "catalog"]
    stored_at: datetime
    defines: tuple[str, ...]
    nodes: tuple[dict[str, Any], ...]
    copies: tuple[str, ...] = ()
    """Those in its sentinel.yaml."""


@dataclass(frozen=True)
class Event:
    number: int
    incident: str
    at: datetime
    type: str
    details: dict[str, Any]
    hash: str
    """Of the fields above and the previous event's hash."""
    signer: str = ""
    signature: str = ""


@dataclass(frozen=True)
class Invariant:
    """One thing that a rehearsal checked."""

    name: str
    holds: bool | None
    """None where it could not be tried, and `detail` says why."""
    detail: str


@dataclass(frozen=True)
class Action:
    """A change that someone asked for: a repair, a release, an edit to the catalog, or the undoing of one."""

    id: str
    kind: ActionKind
    asset: str
    incident: str
    summary: str
    details: dict[str, Any]
    """With its kind and asset, exactly what is to be done."""
    by: str
    asker: Asker
    at: datetime
    state: Literal[
        "uncertified", "blocked", "waiting", "rejected", "approved", "applying", "applied", "rolled_back", "outdated"
    ] = "waiting"
    reason: str = ""
    """Why it is in that state."""
    invariants: tuple[Invariant, ...] = ()
    context: dict[str, str] = field(default_factory=dict)
    """A digest of each thing that it was judged on."""
    owners: tuple[str, ...] = ()
    risk: dict[str, Any] = field(default_factory=dict)
    answer: Answer = "require_approval"
    approver: str | None = None
    permit: str | None = field(default=None, repr=False)
    receipt: dict[str, Any] = field(default_factory=dict)
    """Digests of the table before and after, by which a later process can finish the change or undo it."""

    @property
    def asked(self) -> str:
        return _sortable(self.at)


@dataclass(frozen=True)
class Lesson:
    """What one resolved incident taught."""

    id: str
    """The incident's."""
    asset: str
    fingerprint: str
    at: datetime
    expires_at: datetime
    summary: str
    cause: str
    faults: tuple[Fault, ...]
    gone: tuple[str, ...]
    """The columns that it lost, and did not get back."""
    fix: str | None
    """The repair that was applied. None if it was put right outside Sentinel."""
    proven_on: dict[str, str]
    """Digests of the asset's schema and lineage."""
    state: Literal["current", "superseded", "expired", "revoked"] = "current"
    reason: str = ""
    changed: tuple[str, ...] = ()
    """Which of `proven_on` has changed since, and so calls for a new proof."""
    signer: str = ""


@dataclass(frozen=True)
class Received:
    """An entry of the inbox: a quality event from another tool."""

    id: str
    event: dict[str, Any]
    key: str
    """The name of the one that signed it."""
    at: datetime
    due_at: datetime
    """When it is next tried, or the lease of the process that is trying it ends."""
    state: Literal["waiting", "done", "parked"] = "waiting"
    tries: int = 0
    error: str | None = None

    @property
    def received(self) -> str:
        return _sortable(self.at)


def _sortable(at: datetime) -> str:
    return f"{at:%Y%m%d%H%M%S%f}"
