"""Signs that a table copies one that Sentinel watches: its columns, the catalog's lineage, and the query history."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import sqlglot
from sqlglot import exp

from sentinel_dagster.catalog.names import Names
from sentinel_dagster.catalog.reader import Reader
from sentinel_dagster.config import TableName
from sentinel_dagster.discovery.inventory import Inventory
from sentinel_dagster.discovery.likeness import lookalikes
from sentinel_dagster.engines import Connectors, Listing
from sentinel_dagster.engines.abilities import QueryHistory
from sentinel_dagster.errors import SentinelError


@dataclass(frozen=True)
class Sign:
    table: Listing | str
    """A URN where no connection reaches it."""
    original: Listing
    why: str


def by_columns(inventory: Inventory, sources: Sequence[Listing], copies: Sequence[Listing]) -> Iterator[Sign]:
    pairs = list(lookalikes(inventory.listings, inventory.connection))
    feeders = {pair.source.name for pair in pairs if pair.direction and pair.copy in sources}
    for pair in pairs:
        for original, table in ((pair.source, pair.copy), (pair.copy, pair.source)):
            if (original in sources or original in copies) and table.name not in feeders:
                yield Sign(table, original, f"{pair.share:.0%} of its columns match by name and type")


def by_lineage(reader: Reader, names: Names, inventory: Inventory, original: Listing) -> Iterator[Sign]:
    family = reader.find(names.of_table(original.name), search=False)
    read = reader.lineage(family, "downstream")
    edges = [edge for entity in read.entities.values() for edge in entity.edges]
    jobs = {below for above, below in edges if above in family and not below.startswith("urn:li:dataset:")}
    for urn in sorted({below for above, below in edges if above in family or above in jobs} - family.keys()):
        entity = read.entities.get(urn)
        if not entity or entity.type != "dataset" or entity.is_view or any(map(names.asset, [urn, *entity.siblings])):
            continue
        upstreams = entity["upstreamLineage"].get("upstreams", ())
        if (name := names.table(urn)) and (listed := inventory.declared(name)):
            yield Sign(listed[0], original, "DataHub's lineage leads to it")
        elif any(each["dataset"] in family and each["type"] == "COPY" for each in upstreams):
            yield Sign(urn, original, "DataHub's lineage calls it a copy")
    if read.problem:
        raise SentinelError(read.problem)


def by_history(connectors: Connectors, inventory: Inventory, original: Listing) -> Iterator[Sign]:
    """Only the statements' table names are kept. Their text can hold cell values."""
    if not connectors.can(original.name, QueryHistory):
        return
    with connectors.open(original.name) as table:
        rows = table.loads_naming() if isinstance(table, QueryHistory) else []
    connection = inventory.connection(original)
    why = f"{connection.type.title()}'s history shows it written from there"

    def listed(named: exp.Table, defaults: Sequence[str | None]) -> list[Listing]:
        parts = tuple(filter(None, (named.catalog or defaults[0], named.db or defaults[1], named.name)))
        return inventory.declared(TableName(original.name.connection, parts, (False,) * len(parts))) if parts else []

    for text, *defaults in rows:
        try:
            statement = sqlglot.parse_one(text, connection.dialect_name, error_level=sqlglot.ErrorLevel.IMMEDIATE)
        except sqlglot.errors.SqlglotError:
            continue
        written = statement.this.find(exp.Table) if isinstance(statement.this, exp.Expression) else None
        read = [named for named in statement.find_all(exp.Table) if named is not written]
        if written and any(original in listed(named, defaults) for named in read):
            yield from (Sign(each, original, why) for each in listed(written, defaults))
