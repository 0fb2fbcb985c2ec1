"""What Sentinel needs of a place that keeps DataHub's aspects, and the one way it changes them."""

from collections.abc import Callable, Collection, Iterator
from copy import deepcopy
from typing import Any, Literal, NamedTuple, Protocol

from sentinel_dagster.errors import SentinelError

Json = dict[str, Any]
Direction = Literal["upstream", "downstream"]
Attached = Literal["incidents", "queries"]

ABSENT = "-1"
_TRIES = 4


class Aspect(NamedTuple):
    value: Json
    """As the server sent it. The SDK's classes would drop fields that they don't know, and add defaults."""
    version: str


class CatalogError(SentinelError):
    """The catalog answered, with an HTTP status or a GraphQL error's code."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message, transient=status in (401, 408, 429) or status >= 500)
        self.status = status


class Store(Protocol):
    """A listing yields what it can, and then raises SentinelError unless that was everything."""

    name: str
    is_local: bool
    """Nothing else fills it, so an entity that it lacks is no sign of a wrong name."""

    def read(self, urns: Collection[str], aspects: Collection[str]) -> dict[str, dict[str, Aspect]]:
        """The URNs are of one entity type. This never lags behind a write."""

    def write(self, urn: str, aspect: str, value: Json, version: str | None) -> None:
        """Refused with 412 or 422 unless the aspect is still at `version`. A time series has none."""

    def series(self, urn: str, aspect: str, at: int) -> list[Json]:
        """A time series' values of that millisecond. This may lag behind a write."""

    def delete(self, urn: str) -> None: ...

    def lineage(self, urn: str, direction: Direction) -> Iterator[str]:
        """At any distance, without following siblings."""

    def search(self, *, tag: str | None = None, name: str | None = None) -> Iterator[str]:
        """Datasets. A search by name may find others too."""

    def attached(self, urn: str, what: Attached) -> Iterator[str]:
        """A dataset's open incidents, or its recorded queries."""


class DryRun:
    """A store that reads from another, and only notes what it is told to write."""

    def __init__(self, store: Store, writes: dict[tuple[str, str], Json]) -> None:
        self.name, self.is_local = store.name, store.is_local
        self.lineage, self.search, self.attached = store.lineage, store.search, store.attached
        self.writes = writes
        self._store = store

    def read(self, urns: Collection[str], aspects: Collection[str]) -> dict[str, dict[str, Aspect]]:
        found = self._store.read(urns, aspects)
        for (urn, name), value in self.writes.items():
            if urn in urns and name in aspects:
                found.setdefault(urn, {})[name] = Aspect(value, "unsent")
        return found

    def write(self, urn: str, aspect: str, value: Json, version: str | None) -> None:
        self.writes[urn, aspect] = value

    def series(self, urn: str, aspect: str, at: int) -> list[Json]:
        return [self.writes[urn, aspect]] if (urn, aspect) in self.writes else []

    def delete(self, urn: str) -> None:
        self.writes[urn, "status"] = {"removed": True}


def update(store: Store, urn: str, aspect: str, change: Callable[[Json], Json]) -> bool:
    """Apply an idempotent `change` until reading back shows it. Returns whether anything had to be written.

    Each write names the version it read, so it can't undo another writer's, and a repeat does nothing.
    """
    refused_version = None
    for tries in range(_TRIES + 1):
        before = store.read([urn], [aspect]).get(urn, {}).get(aspect) or Aspect({}, ABSENT)
        if (value := change(deepcopy(before.value))) == before.value:
            return tries > 0
        if tries == _TRIES:
            break
        try:
            store.write(urn, aspect, value, before.version)
        except CatalogError as error:
            # 422 is also what an invalid aspect gets. Only a new version tells the two apart.
            if error.status not in (412, 422) or refused_version == before.version:
                raise
            refused_version = before.version
    if refused_version is not None:
        raise SentinelError(f"{aspect} of {urn} kept changing while Sentinel wrote to it.", transient=True)
    raise SentinelError(f"{store.name} accepted {aspect} for {urn}, and did not keep it.")


def entity_type(urn: str) -> str:
    return urn.split(":")[2]
