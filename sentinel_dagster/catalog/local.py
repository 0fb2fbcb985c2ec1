"""The local catalog: a file of DataHub's change proposals, which `datahub ingest` can load."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from sentinel_dagster.catalog.entities import Entity
from sentinel_dagster.catalog.store import ABSENT, Aspect, Attached, CatalogError, Direction, Json, entity_type
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.lineage.nodes import reachable
from sentinel_dagster.signing import digest

_Entities = dict[str, dict[str, Json]]


class LocalStore:
    """Of a time series it keeps the latest entry."""

    name = "the local catalog"
    is_local = True

    def __init__(self, path: Path) -> None:
        self._path = path
        self._parsed: tuple[bytes, _Entities] = b"", {}

    def read(self, urns: Collection[str], aspects: Collection[str]) -> dict[str, dict[str, Aspect]]:
        stored = self._load()
        return {
            urn: {name: Aspect(value, _version(value)) for name, value in stored[urn].items() if name in aspects}
            for urn in urns
            if urn in stored
        }

    def write(self, urn: str, aspect: str, value: Json, version: str | None) -> None:
        with self._editing() as stored:
            if version not in (None, _version(stored.get(urn, {}).get(aspect))):
                raise CatalogError(f"{aspect} of {urn} has changed since it was read.", 412)
            stored[urn] = stored.get(urn, {}) | {aspect: value}

    def series(self, urn: str, aspect: str, at: int) -> list[Json]:
        """Only the latest value is kept."""
        return [each.value for each in self.read([urn], [aspect]).get(urn, {}).values()]

    def delete(self, urn: str) -> None:
        with self._editing() as stored:
            stored.pop(urn, None)

    def lineage(self, urn: str, direction: Direction) -> Iterator[str]:
        entities, neighbours = {entity.urn: entity for entity in self._entities()}, defaultdict(list)
        for edge in (edge for entity in entities.values() for edge in entity.edges):
            near, far = edge if direction == "downstream" else edge[::-1]
            if far in entities:
                neighbours[near].append(far)
        yield from (other for other in reachable([urn], lambda near: neighbours[near]) if other != urn)

    def search(self, *, tag: str | None = None, name: str | None = None) -> Iterator[str]:
        for entity in self._entities():
            if entity.type == "dataset" and tag in (None, *entity.marks) and (name or "").lower() in entity.urn.lower():
                yield entity.urn

    def attached(self, urn: str, what: Attached) -> Iterator[str]:
        for entity in self._entities():
            if what == "queries":
                about = [subject["entity"] for subject in entity["querySubjects"].get("subjects", ())]
            else:
                incident = entity["incidentInfo"]
                about = incident["entities"] if incident and incident["status"]["state"] == "ACTIVE" else []
            if urn in about:
                yield entity.urn

    def _entities(self) -> list[Entity]:
        entities = (Entity(urn, aspects) for urn, aspects in self._load().items())
        return [entity for entity in entities if not entity["status"].get("removed")]

    def _load(self) -> _Entities:
        with self._translated_errors():
            text = self._path.read_bytes() if self._path.exists() else b"[]"
            if text != self._parsed[0]:
                stored: _Entities = {}
                for proposal in json.loads(text):
                    stored.setdefault(proposal["entityUrn"], {})[proposal["aspectName"]] = proposal["aspect"]["json"]
                self._parsed = text, stored
        return self._parsed[1]

    @contextmanager
    def _editing(self) -> Iterator[_Entities]:
        with self._translated_errors(), FileLock(self._path.with_suffix(".lock"), timeout=30):
            stored = dict(self._load())
            yield stored
            proposals = (
                {"entityType": entity_type(urn), "entityUrn": urn, "changeType": "UPSERT", "aspectName": name}
                | {"aspect": {"json": value}}
                for urn, aspects in stored.items()
                for name, value in aspects.items()
            )
            draft = self._path.with_suffix(".tmp")
            draft.write_text("[\n" + ",\n".join(map(json.dumps, proposals)) + "\n]\n")
            draft.replace(self._path)

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, KeyError, TypeError) as error:
            message = f"The local catalog {self._path} can't be used ({error}). Repair it, or move it away."
            raise SentinelError(message, transient=True) from None


def _version(value: Json | None) -> str:
    return ABSENT if value is None else digest(value)
