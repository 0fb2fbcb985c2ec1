"""The tables that the connections list: which look alike, and which of two is likelier to be the copy."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from sentinel_dagster.config import ConnectionConfig, Settings, TableName
from sentinel_dagster.config.loaders import LOADERS, LoaderName, recognised
from sentinel_dagster.engines import Listing


class Inventory:
    def __init__(self, settings: Settings, listings: Iterable[Listing]) -> None:
        self.listings = list(listings)
        self.settings = settings
        self._by_last_part: dict[str, list[Listing]] = defaultdict(list)
        for listing in self.listings:
            self._by_last_part[listing.name.parts[-1].lower()].append(listing)

    def connection(self, listing: Listing) -> ConnectionConfig:
        return self.settings.connections[listing.name.connection]

    def declared(self, name: TableName) -> list[Listing]:
        """What a name in sentinel.yaml can mean."""
        found = self._named(self._full_name(name))
        return [listing for listing in found if listing.name.connection == name.connection]

    def in_dbt(self, relation: Sequence[str], adapter: str) -> list[Listing]:
        """What dbt's name for a table can mean: one of its own warehouse, or else one that the warehouse attaches."""
        found = self._named(relation)
        return [listing for listing in found if self.connection(listing).type == adapter] or found

    def _named(self, parts: Sequence[str]) -> list[Listing]:
        """Either name may leave out leading parts."""

        def matches(other: Sequence[str]) -> bool:
            return all(a.lower() == b.lower() for a, b in zip(parts[::-1], other[::-1], strict=False))

        return [each for each in self._by_last_part.get(parts[-1].lower(), ()) if matches(self._full_name(each.name))]

    def _full_name(self, name: TableName) -> tuple[str, ...]:
        """Only a file's defaults are sure. A server's depend on the login, and others may attach it by any name."""
        connection = self.settings.connections[name.connection]
        defaults = connection.default_namespace[: max(0, 3 - len(name.parts))] if connection.file else []
        return (*defaults, *name.parts)


ConnectionOf = Callable[[Listing], ConnectionConfig]
_SHARE, _FEWEST = 0.8, 4
_SHARE_IF_NAMED_ALIKE = 0.5
_COPY_WORDS = frozenset(
    {"backup", "bak", "cache", "cached", "clone", "copy", "export", "extract", "materialized", "mirror", "replica"}
    | {"snapshot", "staging", "stg", "sync", "temp", "tmp"}
)
_SOURCE_WORDS = frozenset({"live", "raw", "source", "src"})


class Likeness(NamedTuple):
    source: Listing
    copy: Listing
    share: float
    """Of the wider table's columns, those that the other has under the same name and type family."""
    named_alike: bool
    direction: str | None
    """Why `copy` is taken for the copy. None where either may be."""


def is_loader_column(name: str) -> bool:
    """Such as `_loaded_at` and `_fivetran_synced`."""
    return name.startswith("_")


def bare(name: str) -> str:
    """What stays of a name when a loader changes its case and its underscores."""
    return re.sub(r"[\W_]", "", name.lower())


def loader_of(table: Listing) -> LoaderName | None:
    return recognised([field.name for field in table.fields])


def without_loaders_own(listings: Sequence[Listing]) -> list[Listing]:
    """Without the staging and bookkeeping tables of the loaders that write to each connection."""
    seen = {(table.name.connection, loader) for table in listings if (loader := loader_of(table))}
    return [
        table
        for table in listings
        if not any(
            where == table.name.connection and LOADERS[loader].owns_table(table.name.parts) for where, loader in seen
        )
    ]


def lookalikes(listings: Sequence[Listing], connection: ConnectionOf) -> Iterator[Likeness]:
    """Each pair once."""
    shapes = [
        {(bare(field.name), field.type.family) for field in listing.fields if not is_loader_column(field.name)}
        for listing in listings
    ]
    stems = ["".join(w for w in _words(listing) if w not in _COPY_WORDS | _SOURCE_WORDS) for listing in listings]
    having: dict[object, list[int]] = defaultdict(list)
    for index, shape in enumerate(shapes):
        for feature in (*shape, stems[index]):
            having[feature].append(index)
    for one, shape in enumerate(shapes):
        # A table that lacks all of this one's rarest columns can't have enough of the rest.
        rarest = sorted(shape, key=lambda name: len(having[name]))[: len(shape) - math.floor(_SHARE * len(shape)) + 1]
        for other in sorted({index for feature in (*rarest, stems[one]) for index in having[feature] if index > one}):
            shared = len(shape & shapes[other])
            share = shared / max(len(shape), len(shapes[other]), 1)
            named_alike = bool(stems[one]) and stems[one] == stems[other]
            if share >= _SHARE_IF_NAMED_ALIKE if named_alike else share >= _SHARE and shared >= _FEWEST:
                source, copy, why = _direction(listings[one], listings[other], connection)
                yield Likeness(source, copy, share, named_alike, why)


def _direction(one: Listing, other: Listing, connection: ConnectionOf) -> tuple[Listing, Listing, str | None]:
    signs: dict[str, Callable[[Listing], int]] = {
        "a loader has marked it": lambda table: bool(loader_of(table)),
        "its name says so": lambda table: bool(_COPY_WORDS.intersection(_words(table))),
        "it has a loader's columns": lambda table: any(is_loader_column(field.name) for field in table.fields),
        "the other is named as a source": lambda table: _SOURCE_WORDS.isdisjoint(_words(table)),
        "data usually flows from the other's engine to this one": lambda table: connection(table).flow_rank,
    }
    for why, sign in signs.items():
        if sign(one) != sign(other):
            return (one, other, why) if sign(one) < sign(other) else (other, one, why)
    return one, other, None


def _words(listing: Listing) -> list[str]:
    return re.findall(r"[^\W_]+", listing.name.parts[-1].lower())
