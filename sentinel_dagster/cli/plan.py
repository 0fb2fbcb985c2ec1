"""`sentinel plan`."""

from dataclasses import asdict
from datetime import timedelta
from pathlib import Path

import click

from sentinel_dagster.checks import forecast
from sentinel_dagster.cli.options import command, load_app
from sentinel_dagster.cli.terminal import print_json, progress, say, text, warn
from sentinel_dagster.errors import SentinelError, counted, in_bytes


@command(json=True)
@click.argument("names", metavar="[NAME]...", nargs=-1)
def plan(names: tuple[str, ...], config: Path, as_json: bool) -> None:
    """Say what each copy's scans will read, and how often. It reads no rows and wakes no warehouse.

    Exits 2 if a table can't be opened.
    """
    app, connections, problems = load_app(config), [], []
    problems += [*app.wildcards.expand(), *(finding.summary for finding in app.wildcards.notes())]
    checks = list(app.copies.checks(*names).values())
    with progress("Reading the tables' metadata"):
        copies = [forecast.of_copy(check) for check in checks]
        try:
            connections = forecast.of_connections(app.copies, checks)
        except SentinelError as error:
            problems.append(str(error))
    for each in connections:
        if each.polling_statements_a_day >= each.daily_budget.get("statements", float("inf")):
            problems.append(f"Polling alone uses up the `daily_budget` of {each.name}. Raise that, or `poll_interval`.")
    if as_json:
        print_json({"copies": [*map(asdict, copies)], "connections": [*map(asdict, connections)], "warnings": problems})
    else:
        for copy in copies:
            _show_copy(copy)
        for connection in connections:
            _show_connection(connection)
        warn(*problems)
    raise click.exceptions.Exit(2 if any(copy.error for copy in copies) else 0)


def _show_copy(copy: forecast.CopyForecast) -> None:
    limit = f", at most every {timedelta(seconds=copy.min_interval_seconds)}" if copy.min_interval_seconds else ""
    say(text(copy.name, "bold"), f'is scanned after a change{limit}, on the schedule "{copy.schedule}", and at gates.')
    for table in copy.tables:
        sizes = [counted(table.rows, "row")] if table.rows is not None else []
        sizes += [in_bytes(table.bytes)] if table.bytes is not None else []
        later = "all rows at every scan, as nothing proves it unchanged"
        if table.is_skipped_while_unchanged:
            later = f"all rows at first, {table.after_a_change} after a change, and none otherwise"
        say(f"  {table.table}{' (' + ', '.join(sizes) + ')' if sizes else ''}: {later}.")
    if copy.publishes_to:
        say(f"  Each new state is read whole before it is published to {copy.publishes_to}.")
    if copy.error:
        say(" ", text(copy.error, "red"))


def _show_connection(connection: forecast.ConnectionForecast) -> None:
    every, budget = timedelta(seconds=connection.poll_interval_seconds), connection.daily_budget
    polls = f"{counted(connection.statements_a_poll, 'statement')} every {every}"
    say(
        text(connection.name, "bold"),
        f"is polled with {polls}: {connection.polling_statements_a_day:,} a day, with no warehouse.",
    )
    statements = f"{connection.statements_today:,}" + (
        f" of {budget['statements']:,}" if "statements" in budget else ""
    )
    scanned = in_bytes(connection.bytes_scanned_today)
    scanned += f" of {in_bytes(budget['bytes_scanned'])}" if "bytes_scanned" in budget else ""
    say(f"  Today: {statements} statements, {scanned} scanned.", "" if budget else "It has no `daily_budget`.")
