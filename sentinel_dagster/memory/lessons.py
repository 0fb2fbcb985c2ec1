"""Lessons: how a like incident is recognised, and how one is attested for others to read."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic import TypeAdapter

from sentinel_dagster.ledger import Lesson
from sentinel_dagster.model import Change, Fault, Finding, Incident
from sentinel_dagster.signing import Signer, attested, digest

_TYPE = "urn:sentinel-dagster:lesson:v1"
_LESSON = TypeAdapter(Lesson)


def fingerprint(asset: str, findings: Iterable[Finding]) -> str:
    """The same asset, wrong in the same way and columns. Counts, times and connections don't matter."""
    own = [finding for finding in findings if finding.asset == asset] or list(findings)
    ways = {(f.kind, fault.change, name.lower()) for f in own for fault in f.faults for name in fault.columns or [""]}
    return digest(asset.lower(), sorted(ways))[:16]


def faults_of(incident: Incident) -> list[Fault]:
    """Those of its own asset, and each column that a build below found missing."""
    faults = [fault for finding in incident.findings if finding.asset == incident.asset for fault in finding.faults]
    missing = [f.evidence["missing_column"] for f in incident.findings if "missing_column" in f.evidence]
    return faults + [Fault(Change.DROPPED, (column,)) for column in missing]


def dropped_columns(faults: Iterable[Fault]) -> list[str]:
    return [column.lower() for fault in faults if fault.change is Change.DROPPED for column in fault.columns]


def best(lessons: Sequence[Lesson], wanted: str) -> Lesson | None:
    """The newest with a proven fix, or else the newest."""
    alike = [lesson for lesson in lessons if lesson.fingerprint == wanted and lesson.state == "current"]
    return max(alike, key=lambda lesson: (bool(lesson.fix), lesson.at), default=None)


def envelope(signer: Signer, lesson: Lesson) -> str:
    """An in-toto statement whose subjects are the schema and the lineage that it was proven on."""
    predicate = _LESSON.dump_python(lesson, mode="json", exclude={"proven_on", "signer", "changed"})
    return json.dumps(signer.attest(lesson.proven_on, _TYPE, predicate))


def from_envelope(text: str) -> Lesson | None:
    with suppress(ValueError, TypeError, RecursionError):
        if found := attested(json.loads(text), _TYPE):
            lesson = _LESSON.validate_python(found[1] | {"proven_on": found[0], "signer": found[2]})
            if lesson.at.tzinfo and lesson.expires_at.tzinfo:
                return replace(lesson, summary=lesson.summary[:600], fix=lesson.fix and lesson.fix[:600])
    return None
