"""What each copy's scans will read and how often, from the tables' metadata alone."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from sentinel_dagster.checks.copy import Copies, CopyCheck
from sentinel_dagster.compare.selection import Selection
from sentinel_dagster.engines import Table
from sentinel_dagster.engines.abilities import ChangeFeed, DataFiles
from sentinel_dagster.engines.cost import Cost, metered
from sentinel_dagster.errors import SentinelError

Reads = Literal["changed rows", "new files", "all rows"]
_TICK = timedelta(seconds=10)


@dataclass(frozen=True)
class TableForecast:
    table: str
    rows: int | None
    bytes: int | None
    after_a_change: Reads
    """A first scan reads all rows."""
    is_skipped_while_unchanged: bool


@dataclass(frozen=True)
class CopyForecast:
    name: str
    tables: tuple[TableForecast, ...]
    min_interval_seconds: float
    schedule: str
    publishes_to: str | None
    """Each new state is read whole before it goes there."""
    error: str | None = None


@dataclass(frozen=True)
class ConnectionForecast:
    """Of one that bills by use."""

    name: str
    poll_interval_seconds: float
    statements_a_poll: int
    polling_statements_a_day: int
    statements_today: int
    bytes_scanned_today: int
    daily_budget: dict[str, int]


def of_copy(check: CopyCheck) -> CopyForecast:
    copy, versions, tables, error = check.copy, check.copies.versions, [], None
    try:
        with versions.translated(), versions.connectors.open_together(copy.source, copy.target) as (source, target):
            tables.append(_of_table(Selection.of(source, "where", copy.where, copy.query)))
            tables.append(_of_table(Selection.of(target, "copy_where", copy.copy_where)))
    except SentinelError as failure:
        error = str(failure)
    schedule = copy.schedule or check.settings.schedule
    return CopyForecast(
        check.id,
        tuple(tables),
        copy.min_interval.total_seconds(),
        schedule,
        str(copy.publish) if copy.publish else None,
        error,
    )


def of_connections(copies: Copies, checks: list[CopyCheck]) -> list[ConnectionForecast]:
    """It polls each once, and counts the statements."""
    found = []
    for name, connection in copies.project.settings.connections.items():
        tables = {
            table for check in checks for table in (check.copy.source, check.copy.target) if table.connection == name
        }
        if not (connection.billed_to and tables):
            continue
        with copies.versions.translated():
            copies.versions.connectors[name].versions(tables)  # The first may find out what the account refuses.
            with metered() as costs:
                copies.versions.connectors[name].versions(tables)
        each, interval = Cost.total(costs.values()).statements, max(connection.poll_interval, _TICK)
        spent, budget = copies.budgets.spent_today(name), connection.daily_budget.model_dump(exclude_none=True)
        a_day = each * (timedelta(days=1) // interval)
        found.append(
            ConnectionForecast(
                name, interval.total_seconds(), each, a_day, spent.statements, spent.bytes_scanned, budget
            )
        )
    return found


def _of_table(selection: Selection) -> TableForecast:
    table, rows = selection.table, selection.table.row_count
    reads: Reads = "new files" if selection.parts is not None else "all rows"
    if isinstance(table, DataFiles):
        rows = sum(part.rows for part in table.parts())
    if selection.is_stable and not selection.query and _tracks_changes(table):
        reads = "changed rows"
    is_skipped = selection.is_stable and (isinstance(table.proof, str) or table.stamp is not None)
    return TableForecast(str(table.name), rows, table.byte_count, reads, is_skipped)


def _tracks_changes(table: Table) -> bool:
    if not (isinstance(table, ChangeFeed) and (position := table.position())):
        return False
    return table.changes(position.at, position.at) is not None
