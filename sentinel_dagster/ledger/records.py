"""What else the ledger stores. Each is kept as JSON, so a new field needs a default, and a renamed one a migration."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from sentinel_dagster.model import ActionKind, Answer, Asker, Fault, sortable

Queue = Literal["event", "diagnosis", "hold_notice", "message", "lesson", "catalog"]


@dataclass(frozen=True)
class Job:
    """Work that follows from a transaction, and is done after it by whichever process comes to it."""

    queue: Queue
    subject: str
    target: str
    """Tells jobs on one subject apart: a message's destination, or the kind of thing that the catalog is told of."""
    queued_at: datetime
    due_at: datetime
    payload: str = ""
    attempts: int = 0
    error: str | None = None
    revision: int = 0
    """Rises when it is queued again, so that a worker which read older state does not remove it."""

    def is_due(self, now: datetime) -> bool:
        """A new job always is, whatever the clock of the machine that queued it."""
        return not (self.attempts or self.error) or self.due_at <= now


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
        return sortable(self.at)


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
class Spending:
    """What Claude has used, on one incident or in one day. Or what a billed connection has, in one day."""

    account: str
    turns: int = 0
    tokens: int = 0
    seconds: float = 0.0
    statements: int = 0
    bytes_scanned: int = 0


@dataclass(frozen=True)
class Received:
    """An entry of the inbox: a quality event from another tool."""

    id: str
    event: dict[str, Any]
    key: str
    """The name of the one that signed it."""
    at: datetime
    state: Literal["waiting", "done", "parked"] = "waiting"
    error: str | None = None

    @property
    def received(self) -> str:
        return sortable(self.at)


@dataclass(frozen=True)
class Notice:
    """What one destination was last told of an incident, or of Sentinel's own health."""

    incident: str
    destination: str
    at: datetime
    told: dict[str, Any] | None = None
    """None until the first message is delivered."""
    thread: str | None = None


@dataclass(frozen=True)
class AnnouncedHold:
    """The incidents that the holds webhook last heard to hold an asset."""

    asset: str
    incidents: list[str]


@dataclass(frozen=True)
class LastReport:
    """Another tool's latest event on one subject. An older one that comes later is ignored."""

    subject: str
    at: datetime
    event: str
    """A quality event's id, or the kind of a DataHub event."""


@dataclass(frozen=True)
class DeclaredCopy:
    """A copy that tags in DataHub declare, or that a wildcard stands for."""

    name: str
    urn: str
    """Or the wildcard's pattern."""
    entry: dict[str, Any]
    wildcard: str = ""


@dataclass(frozen=True)
class LineageRead:
    """The latest read of what DataHub has below a faulty asset."""

    asset: str
    at: datetime
    incident: str
    problem: str | None
    receipts: list[dict[str, Any]]
    urns: dict[str, list[str]]
    nodes: list[dict[str, Any]]


@dataclass(frozen=True)
class FlaggedEntities:
    """The catalog's entities that may carry Sentinel's tags for an asset."""

    asset: str
    urns: list[str]


@dataclass(frozen=True)
class PhantomComparison:
    """The share of a table's rows that its supposed original has too."""

    tables: str
    at: datetime
    columns: list[str]
    share: float


@dataclass(frozen=True)
class Heartbeat:
    """The end of a sensor's latest tick."""

    sensor: str
    at: datetime
    location: str = ""
    due: dict[str, datetime] = field(default_factory=dict)
    """Since when it has been asking for each overdue scan."""


@dataclass(frozen=True)
class TaskRun:
    """When periodic work was last done, and where it left off."""

    task: str
    at: datetime
    offset: str | None = None
    tables: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Blob:
    name: str
    """Starts with `blob_prefix`, if it belongs to a check."""
    content: str
    """Bytes are in base 64."""


@dataclass(frozen=True)
class Counter:
    name: str
    value: int


@dataclass(frozen=True)
class LogHead:
    """The signed end of the event log."""

    number: int
    hash: str
    signer: str
    signature: str
    name: str = "head"
