"""The tables that the connections list, and how other names lead to them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sentinel_dagster.config import ConnectionConfig, Settings, TableName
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
