"""What a table's engine remembers of writes to it."""

from typing import Literal

from sentinel_dagster.config import TableName
from sentinel_dagster.engines.abilities import QueryHistory, TableHistory, Write, WriteHistory
from sentinel_dagster.query import Queries


def history(queries: Queries, name: TableName | None) -> TableHistory | None:
    if not (name and queries.connectors.can(name, WriteHistory)):
        return None
    with queries.connectors.open(name) as table:
        return table.history() if isinstance(table, WriteHistory) else None


def has_writes(queries: Queries, asset: str) -> bool:
    return bool((name := queries.resolver.table(asset)) and queries.connectors.can(name, QueryHistory))


def writes(queries: Queries, asset: str, view: Literal["query", "task"]) -> list[Write]:
    with queries.open(asset) as table:
        return table.writes(view) if isinstance(table, QueryHistory) else []
