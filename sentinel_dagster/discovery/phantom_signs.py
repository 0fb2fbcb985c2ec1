"""Signs that a table copies one that Sentinel watches: its columns, the catalog's lineage, and Snowflake's history."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import sqlglot
from sqlglot import exp

from sentinel_dagster.catalog.names import Names
from sentinel_dagster.catalog.reader import Reader
from sentinel_dagster.config import TableName
from sentinel_dagster.discovery import lookalikes
from sentinel_dagster.discovery.inventory import Inventory
from sentinel_dagster.engines import Connectors, Listing
from sentinel_dagster.errors import SentinelError

_HISTORY = """SELECT DISTINCT query_text, database_name, schema_name FROM SNOWFLAKE.ACCOUNT_USAGE.QUERY_HISTORY
WHERE query_type IN ('CREATE_TABLE', 'CREATE_TABLE_AS_SELECT', 'INSERT', 'MERGE') AND execution_status = 'SUCCESS'
AND DATEDIFF(day, start_time, CURRENT_TIMESTAMP()) <= 7 AND query_text ILIKE {}"""


@dataclass(frozen=True)
class Sign:
    table: Listing | str
    """A URN where no connection reaches it."""
    original: Listing
    why: str


def by_columns(inventory: Inventory, sources: Sequence[Listing], copies: Sequence[Listing]) -> Iterator[Sign]:
    pairs = list(lookalikes(inventory.listings, inventory.engine))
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
    pattern = exp.Literal.string(f"%{original.name.parts[-1]}%").sql("snowflake")
    with connectors[original.name.connection].open(original.name) as table:
        rows = [tuple(row.values()) for batch in table.run(_HISTORY.format(pattern)) for row in batch.to_pylist()]
    for text, *defaults in rows:
        try:
            statement = sqlglot.parse_one(text, "snowflake", error_level=sqlglot.ErrorLevel.IMMEDIATE)
        except sqlglot.errors.SqlglotError:
            continue
        written = statement.this.find(exp.Table) if isinstance(statement.this, exp.Expression) else None

        def listed(named: exp.Table, defaults: list[str] = defaults) -> list[Listing]:
            parts = tuple(filter(None, (named.catalog or defaults[0], named.db or defaults[1], named.name)))
            return (
                inventory.declared(TableName(original.name.connection, parts, (False,) * len(parts))) if parts else []
            )

        if written and any(original in listed(read) for read in statement.find_all(exp.Table) if read is not written):
            yield from (
                Sign(each, original, "Snowflake's history shows it written from there") for each in listed(written)
            )
