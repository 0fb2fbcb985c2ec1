"""`sentinel repair`, `approve`, `reject`, `apply`, `undo` and `add-term`."""

import signal
import sys
from pathlib import Path

import click

from sentinel_dagster.app import App
from sentinel_dagster.cli.options import command, open_project
from sentinel_dagster.cli.terminal import badge, print_json, progress, say, text, warn
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger import Action
from sentinel_dagster.repair.approvals import whoami
from sentinel_dagster.reports.views import action_json

_action_argument = click.argument("action_id", metavar="ID")
_MARKS = {True: ("yes", "green"), False: ("NO ", "bold red"), None: ("not tried:", "yellow")}


def _open(config: Path) -> App:
    """With the project read afresh, since an approval is bound to its lineage and owners."""
    # As an exception, so that the throwaway schema is dropped.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    return open_project(config)


def show_action(action: Action, *, in_full: bool = True) -> None:
    say(text(action.id, "bold"), badge(action.state.replace("_", " ")), action.summary)
    for each in action.invariants if in_full else ():
        mark, style = _MARKS[each.holds]
        say(text(f"    {mark}", style), f"{each.name}:", text(each.detail, "dim"))
    for line in action.details.get("patch", "").splitlines() if in_full else ():
        say(text(f"      {line}", {"+": "green", "-": "red"}.get(line[:1], "dim")))
    if action.state != "uncertified" or not in_full:
        step = {"waiting": f"approve {action.id}", "approved": f"apply {action.id} --execute"}.get(action.state)
        say(f"    Risk {action.risk['score']} of 100. {action.reason}" + (f" Next: sentinel {step}" if step else ""))


@command(json=True)
@click.argument("incident")
@click.option("--sql", multiple=True, help="A candidate of your own: one UPDATE, DELETE or INSERT on {copy}.")
@click.option("--rename", multiple=True, metavar="OLD=NEW", help="A column's new name, where nothing shows it.")
@click.option("--claude", is_flag=True, help="Ask Claude for candidates too.")
def repair(
    incident: str, sql: tuple[str, ...], rename: tuple[str, ...], claude: bool, config: Path, as_json: bool
) -> None:
    """Rehearse the candidate repairs for INCIDENT. Exits 1 if none is certified."""
    from sentinel_dagster.repair.rehearsal import RepairRequest

    pairs = [[name.strip() for name in pair.split("=")] for pair in rename]
    if not all(len(pair) == 2 and all(pair) for pair in pairs):
        raise SentinelError("--rename takes a column's old and new name, such as amount=amount_usd.")
    app, request = _open(config), RepairRequest(whoami(), "person", sql, dict(pairs), claude)
    app.stored_samples.mask()
    with progress() as report:
        found = app.repairs.rehearse(incident, request, report)
    if as_json:
        print_json({"candidates": [action_json(action) for action in found]})
    for action in () if as_json else found:
        show_action(action)
        say()
    if all(action.state == "uncertified" for action in found):
        click.echo("No candidate is certified. `sentinel incidents ID` says what clears the incident.", err=True)
        raise click.exceptions.Exit(1)


@command(json=True)
@_action_argument
def approve(action_id: str, config: Path, as_json: bool) -> None:
    """Approve an action, as an owner of its asset. That yields a permit, good once and for a short while."""
    action = _open(config).approvals.approve(action_id, whoami())
    if as_json:
        print_json(action_json(action) | {"permit": action.permit})
    else:
        show_action(action, in_full=False)


@command()
@_action_argument
@click.option("--reason", required=True, help="Why. It is recorded with your name.")
def reject(action_id: str, reason: str, config: Path) -> None:
    """Reject an action, or take back its approval."""
    show_action(_open(config).approvals.reject(action_id, whoami(), reason), in_full=False)


@command(json=True)
@_action_argument
@click.option("--execute", is_flag=True, help="Make the change. Without this, every check is made and nothing changes.")
@click.option("--permit", help="The permit that `approve --json` gave. By default, the one on record.")
def apply(action_id: str, execute: bool, permit: str | None, config: Path, as_json: bool) -> None:
    """Apply an approved action. Exits 1 if it was rolled back, and 2 if it is refused."""
    app = _open(config)
    with app.ledger.read() as tx:
        held = {hold.asset for hold in tx.active_holds()}
    with progress() as report:
        action = app.executor.apply(action_id, execute=execute, permit=permit, progress=report)
        problems = [app.notifier.notify(), app.catalog_sync.write_back().error] if execute else []
    with app.ledger.read() as tx:
        holds = tx.active_holds()
    released = sorted(held - {hold.asset for hold in holds})
    if as_json:
        print_json(action_json(action) | {"executed": execute, "released": released})
    else:
        show_action(action, in_full=not execute)
        if not execute:
            say("This was a dry run. The permit and the context hold, and nothing was changed.")
        if released:
            say(" ", badge("released"), ", ".join(released))
        if execute and action.kind == "dbt_change" and any(hold.incident == action.incident for hold in holds):
            say("  The holds lift at the first scan after the change to the models is merged.")
        warn(*problems)
    raise click.exceptions.Exit(int(execute and action.state != "applied"))


@command()
@_action_argument
def undo(action_id: str, config: Path) -> None:
    """Ask for an applied action to be undone. That is an action too, to approve and apply."""
    _requested(_open(config).executor.undo(action_id, whoami()))


@command()
@click.argument("asset")
@click.argument("term")
@click.option("--column", help="Put it on this column, rather than on the table.")
def add_term(asset: str, term: str, column: str | None, config: Path) -> None:
    """Ask for a glossary term to be added to ASSET in the catalog."""
    _requested(_open(config).requests.add_term(asset, column, term, whoami()))


def _requested(action: Action) -> None:
    show_action(action)
    raise click.exceptions.Exit(int(action.state == "blocked"))
