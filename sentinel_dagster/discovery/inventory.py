"""The tables that the connections list, and how other names lead to them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sentinel_dagster.config import DuckDBConnection, Settings, TableName
from sentinel_dagster.engines import Listing


class Inventory:
    def __init__(self, settings: Settings, listings: Iterable[Listing]) -> None:
        self.listings = list(listings)
        self._connections = settings.connections
        self._by_last_part: dict[str, list[Listing]] = defaultdict(list)
        for listing in self.listings:
            self._by_last_part[listing.name.parts[-1].lower()].append(listing)

    def engine(self, listing: Listing) -> str:
        return self._connections[listing.name.connection].type

    def declared(self, name: TableName) -> list[Listing]:
        """What a name in sentinel.yaml can mean."""
        is_bare = len(name.parts) == 1 and isinstance(self._connections[name.connection], DuckDBConnection)
        found = self._named(("main", *name.parts) if is_bare else name.parts)
        return [listing for listing in found if listing.name.connection == name.connection]

    def in_dbt(self, relation: Sequence[str], adapter: str) -> list[Listing]:
        """What dbt's name for a table can mean: one of its own warehouse, or else one that the warehouse attaches."""
        found = self._named(relation)
        return [listing for listing in found if self.engine(listing) == adapter] or found

    def _named(self, parts: Sequence[str]) -> list[Listing]:
        """Either name may leave out leading parts."""
        return [
            listing
            for listing in self._by_last_part.get(parts[-1].lower(), ())
            if all(a.lower() == b.lower() for a, b in zip(parts[::-1], self._full_name(listing)[::-1], strict=False))
        ]

    def _full_name(self, listing: Listing) -> tuple[str, ...]:
        connection, parts = self._connections[listing.name.connection], listing.name.parts
        return (connection.path.stem, *parts)[-3:] if isinstance(connection, DuckDBConnection) else parts
