"""What the rules share: the differing rows as they see them, and what they conclude."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from sentinel_dagster.diagnosis.case import Run
from sentinel_dagster.diagnosis.gathering import Facts
from sentinel_dagster.query import Link

Confidence = Literal["low", "medium", "high"]
UNKNOWN = "insufficient_evidence"


@dataclass(frozen=True)
class Conclusion:
    cause: str
    root: str
    confidence: Confidence
    summary: str
    next_step: str
    since: datetime | None = None
    columns: tuple[str, ...] = ()
    topics: tuple[str, ...] = ()
    """The evidence it rests on, besides the finding and the lineage."""
    missing: tuple[str, ...] = ()


class Difference:
    def __init__(self, facts: Facts, link: Link) -> None:
        found = facts.finding.evidence
        self.source, self.copy = link.source, link.asset
        self.missing, self.extra, self.changed = found["missing"], found["extra"], found["changed"]
        self.columns, self.copy_rows = tuple(found["changed_columns"]), found["copy_rows"]
        self.passed_at = facts.scan.passed_at if facts.scan else None
        self.behind_since = datetime.fromisoformat(found["behind_since"]) if "behind_since" in found else None
        """Set where the copy is a correct but earlier state of its source."""

    @property
    def only(self) -> str | None:
        """The one kind of difference that there is."""
        kinds = [kind for kind in ("missing", "extra", "changed") if getattr(self, kind)]
        return kinds[0] if len(kinds) == 1 else None

    @property
    def in_columns(self) -> str:
        return f" (in {', '.join(self.columns)})" if self.columns else ""


def high_if(is_proven: object) -> Confidence:
    return "high" if is_proven else "medium"


def named(run: Run) -> str:
    label = run.id if run.id.startswith("task ") else f"run {run.id[:8]}"
    return f"{label if run.id else 'its load'} at {run.at:%Y-%m-%d %H:%M:%S} UTC"


def counted(count: int, thing: str = "row") -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"
