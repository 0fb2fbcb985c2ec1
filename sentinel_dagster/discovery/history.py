"""Finds the tables that a server's recent statements filled from a watched one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta

import sqlglot
from sqlglot import exp

from sentinel_dagster.config import TableName
from sentinel_dagster.discovery.likeness import Inventory
from sentinel_dagster.engines import Connectors, Listing
from sentinel_dagster.engines.abilities import QueryHistory
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger.records import TaskRun
from sentinel_dagster.ledger.writer import WritableLedger
from sentinel_dagster.signing import digest

_HISTORY_TRAILS_BY = timedelta(minutes=90)
"""Its latency, with enough to spare for an hourly search to fall within."""


def written_from(
    ledger: WritableLedger, connectors: Connectors, inventory: Inventory, watched: Sequence[Listing]
) -> Iterator[tuple[Listing, Listing]]:
    """Each watched table with one that was written from it.

    Reading the history wakes a warehouse. So it takes one statement, only after a table appears or first gets rows.
    """
    by_name = {str(each.name): each for each in inventory.listings}
    for connection in dict.fromkeys(
        each.name.connection for each in watched if connectors.can(each.name, QueryHistory)
    ):
        own, task = [each for each in watched if each.name.connection == connection], f"history of {connection}"
        listed = [(name, bool(t.rows), t in own) for name, t in by_name.items() if t.name.connection == connection]
        with ledger.read() as tx:
            last = tx.task_runs.get(task=task)
        seen = digest(sorted(listed))
        changed_at = last.at if last and last.offset == seen else tx.now
        found = last.tables if last else {}
        if tx.now - changed_at < _HISTORY_TRAILS_BY:
            with suppress(SentinelError):  # Few roles are granted it. `sentinel doctor` says whether this one is.
                found = {name: tables for name, tables in found.items() if name in by_name}
                found |= _search(connectors, inventory, own)
            with ledger.write() as tx:
                tx.task_runs.put(TaskRun(task, changed_at, seen, found))
        for name, originals in found.items():
            yield from (
                (by_name[each], by_name[name]) for each in originals if name in by_name and by_name.get(each) in own
            )


def _search(connectors: Connectors, inventory: Inventory, watched: Sequence[Listing]) -> dict[str, list[str]]:
    """Only the statements' table names are kept. Their text can hold cell values."""
    first = watched[0]
    with connectors.open(first.name) as table:
        names = sorted({each.name.parts[-1] for each in watched})
        rows = table.loads_naming(names) if isinstance(table, QueryHistory) else []

    def listed(named: exp.Table, defaults: Sequence[str | None]) -> list[Listing]:
        parts = tuple(filter(None, (named.catalog or defaults[0], named.db or defaults[1], named.name)))
        return inventory.declared(TableName(first.name.connection, parts, (False,) * len(parts))) if parts else []

    found: dict[str, set[str]] = defaultdict(set)
    dialect = inventory.connection(first).dialect_name
    for text, *defaults in rows:
        try:
            statement = sqlglot.parse_one(text, dialect, error_level=sqlglot.ErrorLevel.IMMEDIATE)
        except sqlglot.errors.SqlglotError:
            continue
        if isinstance(statement.this, exp.Expression) and (written := statement.this.find(exp.Table)):
            read = [
                each
                for named in statement.find_all(exp.Table)
                if named is not written
                for each in listed(named, defaults)
            ]
            for each in listed(written, defaults):
                found[str(each.name)].update(str(original.name) for original in read if original in watched)
    return {name: sorted(originals) for name, originals in found.items() if originals}
