"""What a diagnosis may look at. Nothing here can write anything."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from sentinel_dagster.errors import SentinelError
from sentinel_dagster.model import Finding, Incident, Scan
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
class Case:
    incident: Incident
    other_findings: tuple[Finding, ...]
    """Open on other incidents, or as warnings."""
    scans: Mapping[str, Scan]
    built_at: Mapping[str, datetime]
    earlier: Sequence[Incident]
    queries: Queries
    runs: Runs | None
    recall: Callable[[], Mapping[str, Any] | None]
    """The lesson of a like incident."""

    @property
    def resolver(self) -> TableResolver:
        return self.queries.resolver

    def runs_of(self, asset: str, names: Sequence[str]) -> list[Run]:
        if self.runs is None:
            fix = "Set DAGSTER_HOME, or let the incident job diagnose."
            raise SentinelError(f"This process has no Dagster instance. {fix}")
        return self.runs(asset, names)
