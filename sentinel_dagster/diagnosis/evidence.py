"""What a diagnosis may look at, and the numbered evidence that a conclusion must rest on."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, is_dataclass, replace
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypeVar

from sentinel_dagster.deadline import within
from sentinel_dagster.errors import SentinelError, why
from sentinel_dagster.ledger import Transaction
from sentinel_dagster.masking import scrub
from sentinel_dagster.model import Diagnosis, Evidence, Incident, Scan
from sentinel_dagster.query import Queries


class Run(NamedTuple):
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


T = TypeVar("T")
EvidenceKind = Literal["runtime", "graph", "context", "unavailable"]

_MAX_CHARACTERS = 12_000
_TIMEOUT_SECONDS = 20


class EvidenceSet:
    def __init__(self, incident: str, secrets: Iterable[str]) -> None:
        self._incident, self._secrets = incident, tuple(secrets)
        self.entries: dict[str, Evidence] = {}
        self._topics: dict[str, list[str]] = {}

    def add(self, topic: str, title: str, content: object, kind: EvidenceKind = "runtime") -> Evidence:
        stored = self._scrubbed(json.loads(json.dumps(content, default=_plain)))
        if len(text := json.dumps(stored)) > _MAX_CHARACTERS:
            stored = {"truncated": True, "start": text[:_MAX_CHARACTERS]}
        entry = Evidence(self._incident, len(self.entries) + 1, kind, self._scrubbed(title)[:300], stored)
        self.entries[f"E{entry.number}"] = entry
        if kind != "unavailable":
            self._topics.setdefault(topic, []).append(f"E{entry.number}")
        return entry

    def read(self, topic: str, title: str, source: Callable[[], T], kind: EvidenceKind = "runtime") -> T | None:
        """Evidence from another system. One that fails or hangs is noted as unavailable, and stops nothing."""
        try:
            found = within(_TIMEOUT_SECONDS, source)
        except Exception as error:
            self.add(topic, title, why(error), "unavailable")
            return None
        if found or found == []:
            self.add(topic, title, found, kind)
        return found

    def about(self, *topics: str) -> list[str]:
        return [number for topic in topics for number in self._topics.get(topic, ())]

    def _scrubbed(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._scrubbed(inner) for name, inner in value.items()}
        if isinstance(value, list):
            return [self._scrubbed(inner) for inner in value]
        return scrub(value, self._secrets) if isinstance(value, str) else value


def shown(*entries: Evidence) -> str:
    """As JSON, a cell or a name can't pass for the end of its entry."""
    documents = ({"evidence": f"E{e.number}", "kind": e.kind, "title": e.title, "content": e.content} for e in entries)
    return "\n".join(map(json.dumps, documents))


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds")
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)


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
