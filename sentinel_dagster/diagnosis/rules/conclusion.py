"""What a rule concludes."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from sentinel_dagster.diagnosis.gathering import Facts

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


def high_if(is_proven: object) -> Confidence:
    return "high" if is_proven else "medium"


def unexplained(facts: Facts) -> Conclusion:
    link, finding, missing = facts.link, facts.finding, []
    if link and None in (facts.moved("source"), facts.moved("copy")):
        missing.append("a scan that passed, with both tables' versions, to tell which of them changed")
    if link and not (facts.source_history and facts.source_history.is_complete):
        missing.append(f"the history of {link.source}")
    if not facts.runs:
        missing.append(f"a record of the runs of {finding.asset}")
    if not link:
        missing.append("a finding upstream, or one recent change to the models involved")
    summary, topics = f"{finding.summary} The evidence does not show why.", ("baseline", "upstream", "runs")
    lacks = tuple(missing or ["a record of what wrote the differing rows"])
    return Conclusion(UNKNOWN, facts.case.asset, "low", summary, finding.clears_when, topics=topics, missing=lacks)
