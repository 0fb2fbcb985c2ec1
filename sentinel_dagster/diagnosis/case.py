"""What a diagnosis may look at. Nothing here can write anything."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger import Transaction
from sentinel_dagster.model import Incident, Scan
from sentinel_dagster.query import Queries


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
Recall = Callable[[Incident], Mapping[str, Any] | None]
"""The lesson of a like incident."""
_MOST_EARLIER = 5


def moved(scan: Scan | None, side: Literal["source", "copy"]) -> bool | None:
    """Whether a table changed since the last scan that passed. None where that can't be told."""
    if not (scan and scan.versions and scan.passed_versions):
        return None
    index = 0 if side == "source" else 1
    now, then = scan.versions[index], scan.passed_versions[index]
    return now != then if now and then else None


class Case:
    def __init__(
        self, tx: Transaction, incident: Incident, queries: Queries, runs: Runs | None, recall: Recall
    ) -> None:
        self.incident, self.queries, self.resolver = incident, queries, queries.resolver
        self.runs, self.recall = runs, recall
        self.other_findings = tuple(finding for finding in tx.findings.all() if finding.incident != incident.id)
        """Open on other incidents, or as warnings."""
        self.scans = {scan.check: scan for scan in tx.scans.all()}
        self.built_at = {b.asset: b.at for b in sorted(tx.builds.all(), key=lambda build: build.finished) if b.at}
        self.earlier = tx.incidents.page("-opened", _MOST_EARLIER, asset=incident.asset, state="resolved")[::-1]

    def runs_of(self, asset: str, names: Sequence[str]) -> list[Run]:
        if self.runs is None:
            fix = "Set DAGSTER_HOME, or let the incident job diagnose."
            raise SentinelError(f"This process has no Dagster instance. {fix}")
        return self.runs(asset, names)
