"""No diagnosis stands without evidence that exists, of what happened and of how the assets are linked."""

from collections.abc import Sequence
from dataclasses import replace

from sentinel_dagster.diagnosis.case import Case
from sentinel_dagster.diagnosis.evidence import EvidenceSet
from sentinel_dagster.diagnosis.rules.conclusion import UNKNOWN
from sentinel_dagster.model import Diagnosis

_KINDS = {"runtime": "runtime evidence, of what happened", "graph": "graph evidence, of how the assets are linked"}


def proven(claim: Diagnosis, citations: Sequence[str], case: Case, evidence: EvidenceSet) -> Diagnosis:
    """The claim with its citations and owners, or else `insufficient_evidence` with what it lacks."""
    citations = list(dict.fromkeys(number.strip().upper() for number in citations))
    cited = {number: evidence.entries[number] for number in citations if number in evidence.entries}
    lacks = [f"{number[:20]}, which it cites and which does not exist" for number in citations if number not in cited]
    lacks += [words for kind, words in _KINDS.items() if all(entry.kind != kind for entry in cited.values())]
    incident = case.incident
    involved = {incident.asset, *(finding.asset for finding in incident.findings)}
    if claim.root_asset not in involved.union(*map(case.resolver.upstream, involved)):
        lacks.append(f"a path from {claim.root_asset[:100]} to {incident.asset}")
        claim = replace(claim, root_asset=incident.asset)
    if lacks and claim.cause != UNKNOWN:
        finding = incident.findings[0]
        summary = f"{finding.summary} The cause that was proposed is not backed by evidence."
        claim = Diagnosis(claim.by, UNKNOWN, summary, incident.asset, finding.clears_when, "low", missing=tuple(lacks))
    if claim.cause == UNKNOWN:
        claim = replace(claim, confidence="low", missing=claim.missing or ("evidence of what caused it",))
    lessons = {number: evidence.entries[number] for number in evidence.about("lesson")}
    cited |= lessons
    return replace(
        claim,
        recalls=next((entry.content.get("recalled", "") for entry in lessons.values()), ""),
        evidence=tuple(f"{number}: {entry.title}" for number, entry in cited.items()),
        owners=case.resolver.node(claim.root_asset).owners or case.resolver.node(incident.asset).owners,
        since=claim.since or (incident.wrong_since.isoformat(timespec="seconds") if incident.wrong_since else None),
    )
