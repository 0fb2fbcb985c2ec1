"""Numbered evidence: all that the rules and Claude are shown, and all that they may cite."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, is_dataclass
from datetime import datetime
from typing import Any, Literal, TypeVar

from sentinel_dagster.deadline import within
from sentinel_dagster.errors import why
from sentinel_dagster.masking import scrub
from sentinel_dagster.model import Evidence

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
