"""No conclusion stands without evidence that exists, of what happened and of how the assets are linked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from sentinel_dagster.diagnosis.case import Case
from sentinel_dagster.diagnosis.evidence import EvidenceSet
from sentinel_dagster.model import Diagnosis

Author = Literal["rules", "claude"]
Confidence = Literal["low", "medium", "high"]
UNKNOWN = "insufficient_evidence"
_KINDS = {"runtime": "runtime evidence, of what happened", "graph": "graph evidence, of how the assets are linked"}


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
    """The evidence that a rule rests on, besides the finding and the lineage."""
    missing: tuple[str, ...] = ()


def high_if(is_proven: object) -> Confidence:
    return "high" if is_proven else "medium"


def proven(by: Author, claim: Conclusion, citations: Sequence[str], case: Case, evidence: EvidenceSet) -> Diagnosis:
    """The claim with its citations and owners, or else `insufficient_evidence` with what it lacks."""
    citations = list(dict.fromkeys(number.strip().upper() for number in citations))
    cited = {number: evidence.entries[number] for number in citations if number in evidence.entries}
    lacks = [f"{number[:20]}, which it cites and which does not exist" for number in citations if number not in cited]
    lacks += [words for kind, words in _KINDS.items() if all(entry.kind != kind for entry in cited.values())]
    incident = case.incident
    involved = {incident.asset, *(finding.asset for finding in incident.findings)}
    if claim.root not in involved.union(*map(case.resolver.upstream, involved)):
        lacks.append(f"a path from {claim.root[:100]} to {incident.asset}")
        claim = replace(claim, root=incident.asset)
    if lacks and claim.cause != UNKNOWN:
        finding = incident.findings[0]
        summary = f"{finding.summary} The cause that was proposed is not backed by evidence."
        claim = Conclusion(UNKNOWN, incident.asset, "low", summary, finding.clears_when, missing=tuple(lacks))
    if claim.cause == UNKNOWN:
        claim = replace(claim, confidence="low", missing=claim.missing or ("evidence of what caused it",))
    lessons = {number: evidence.entries[number] for number in evidence.about("lesson")}
    since = claim.since or incident.wrong_since
    return Diagnosis(
        by,
        claim.cause,
        claim.summary,
        claim.root,
        claim.next_step,
        claim.confidence,
        columns=claim.columns,
        since=since.isoformat(timespec="seconds") if since else None,
        missing=claim.missing,
        recalls=next((entry.content.get("recalled", "") for entry in lessons.values()), ""),
        evidence=tuple(f"{number}: {entry.title}" for number, entry in (cited | lessons).items()),
        owners=case.resolver.node(claim.root).owners or case.resolver.node(incident.asset).owners,
    )
