"""What Sentinel has to tell the catalog, and its wording."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from sentinel_dagster.markdown import escape, table
from sentinel_dagster.model import Diagnosis, Finding

Status = Literal["failing", "warning", "affected", "review", "exposed"]


@dataclass(frozen=True)
class IncidentReport:
    id: str
    asset: str
    findings: tuple[Finding, ...]
    opened_at: datetime
    resolved_at: datetime | None = None
    diagnosis: Diagnosis | None = None
    reached: Mapping[str, str] = field(default_factory=dict)
    """The decision for each asset that may not continue."""
    notes: tuple[str, ...] = ()
    risk: int = 50
    timeline: tuple[tuple[datetime, str], ...] = ()
    link: str | None = None

    @property
    def title(self) -> str:
        return " ".join(f"{self.asset}: {self.findings[0].summary}".split())[:200]

    def describe(self) -> str:
        lines = [escape(finding.summary) for finding in self.findings]
        if diagnosis := self.diagnosis:
            lines.append(f"**Diagnosis, by {diagnosis.by}:** {escape(diagnosis.summary)}")
            lines.append(f"**Next:** {escape(f'{diagnosis.next_step} {diagnosis.recalls}'.strip())}")
        reached = [f"{name} ({decision})" for name, decision in self.reached.items()]
        if len(reached) > 50:
            reached[50:] = [f"{len(reached) - 50:,} more"]
        lines.append(f"**Reaches:** {escape(', '.join(reached) or 'no known asset')}")
        lines += map(escape, self.notes)
        if self.link:
            lines.append(f"[Open it in Sentinel](<{self.link}>)")
        return "\n\n".join(lines)

    def post_mortem(self) -> str:
        rows = [(f"{at:%Y-%m-%d %H:%M:%S}", what) for at, what in self.timeline]
        if len(rows) > 200:
            rows[100:-100] = [("", f"{len(rows) - 200:,} more events")]
        return f"## What happened\n\n{self.describe()}\n\n## Timeline\n\n{table(['UTC', 'Event'], rows)}"


@dataclass(frozen=True)
class Flag:
    """Why an asset is not to be trusted now."""

    status: Status
    note: str
    columns: tuple[str, ...] = ()
    incidents: tuple[str, ...] = ()
