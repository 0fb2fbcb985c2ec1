"""Findings, and the other values that pass between the steps of the loop."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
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
