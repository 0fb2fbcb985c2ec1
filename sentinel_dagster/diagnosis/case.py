"""What a diagnosis may look at. Nothing here can write anything."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from sentinel_dagster.model import Diagnosis, Finding, Scan
from sentinel_dagster.query import Queries, TableResolver


@dataclass(frozen=True)
class Run:
    """One try at building an asset."""

    id: str
    status: Literal["succeeded", "failed", "running"]
    started_at: datetime
    at: datetime
    """When it wrote, or ended."""
    error: str = ""
    """The error's class and gist, never its text."""


Runs = Callable[[str, Sequence[str]], list[Run]]
"""An asset's latest runs, newest first, given the names that an error's gist may keep."""


def moved(scan: Scan | None, side: Literal["source", "copy"]) -> bool | None:
    """Whether a table changed since the last scan that passed. None where that can't be told."""
    if not (scan and scan.versions and scan.passed_versions):
        return None
    index = 0 if side == "source" else 1
    now, then = scan.versions[index], scan.passed_versions[index]
    return now != then if now and then else None


@dataclass(frozen=True)
class PastIncident:
    id: str
    opened_at: datetime
    resolved_at: datetime | None
    diagnosis: Diagnosis | None


@dataclass(frozen=True)
class Case:
    incident: str
    asset: str
    opened_at: datetime
    right_at: datetime | None
    """The last time that the asset was known to be right."""
    findings: tuple[Finding, ...]
    reach: tuple[Mapping[str, Any], ...]
    other_findings: tuple[Finding, ...]
    """Open on other incidents, or as warnings."""
    scans: Mapping[str, Scan]
    built_at: Mapping[str, datetime]
    earlier: tuple[PastIncident, ...]
    queries: Queries
    runs: Runs | None
    recall: Callable[[], Mapping[str, Any] | None] = lambda: None
    """The lesson of a like incident."""

    @property
    def resolver(self) -> TableResolver:
        return self.queries.resolver

    @property
    def reached(self) -> list[str]:
        return [reach["name"] for reach in self.reach if reach["decision"] != "continue"]
