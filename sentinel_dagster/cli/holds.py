"""`sentinel holds`, `release` and `snooze`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from sentinel_dagster.cli.actions import show_action
from sentinel_dagster.cli.options import command, load_app
from sentinel_dagster.cli.terminal import badge, print_json, print_table, say, warn
from sentinel_dagster.config.values import duration_argument
from sentinel_dagster.containment import rules
from sentinel_dagster.containment.waiting import waits
from sentinel_dagster.model import Hold
from sentinel_dagster.repair.approvals import whoami

_target_argument = click.argument("target", metavar="ASSET|INCIDENT")
_reason_option = click.option("--reason", required=True, help="Why. It is recorded with your name.")
_incident_option = click.option("--incident", help="Which incident's hold, where the asset has several.")


@command(json=True)
def holds(config: Path, as_json: bool) -> None:
    """List what is held, waits or carries a fault, which dashboards are flagged, and what needs a rebuild."""
    app = load_app(config)
    with app.ledger.read() as tx:
        active, reached = tx.active_holds(), {hold.asset for hold in tx.holds.all()}
        lifted = tx.active_overrides()
        graph, carriers = app.graphs.union(tx), rules.carriers(tx.incidents.all(state="open"))
        waiting = waits(tx, graph, graph.ordered(graph.nodes.keys() - {hold.asset for hold in active}))
        pending = [each for each in tx.rebuilds.all() if each.asset not in reached and each.asset not in carriers]
    if as_json:
        print_json(
            {
                "holds": [asdict(hold) for hold in active if not hold.dashboard],
                "dashboards": [asdict(hold) for hold in active if hold.dashboard],
                "waiting": [asdict(wait) for wait in waiting],
                "carriers": [asdict(carrier) for carrier in carriers.values()],
                "overrides": [asdict(o) | {"until": o.until and o.until.isoformat()} for o in lifted],
                "rebuild": [{"asset": p.asset, "partition": p.partition or None, "why": p.why} for p in pending],
                "mode": app.settings.mode,
            }
        )
        return
    show_holds([*active, *waiting], app.settings.mode)
    for carrier in carriers.values():
        say(" ", badge("carries"), str(carrier))
    for override in lifted:
        how = f"snoozed until {override.until:%Y-%m-%d %H:%M} UTC" if override.until else "released"
        say(f"  {override.asset} was {how} by {override.by}: {override.reason}")
    if pending:
        names = ", ".join(dict.fromkeys(f"{each.asset} ({each.why})" for each in pending))
        say(f"  To rebuild, with the job sentinel_rebuild: {names}")


def show_holds(held: Sequence[Hold], mode: str) -> None:
    rows = ([badge(h.label), h.asset, h.incident, h.reason] for h in sorted(held, key=lambda hold: hold.dashboard))
    print_table(["", "asset", "incident", "why"], rows, if_empty="  Nothing is held.")
    if held and mode == "observe":
        say("  Under `mode: observe`, these are reported and not stopped.")


@command()
@_target_argument
@_reason_option
@_incident_option
@click.option("--close", "closing", is_flag=True, help="Resolve INCIDENT too, where its copy or check is gone.")
def release(target: str, reason: str, incident: str | None, closing: bool, config: Path) -> None:
    """Lift the hold on an asset, or all holds of an incident. The incident stays open."""
    _lift(config, target, reason, incident=incident, close=closing)


@command()
@_target_argument
@click.option("--for", "length", default="1h", show_default=True, help="How long, such as 30m or 2d.")
@_reason_option
@_incident_option
def snooze(target: str, length: str, reason: str, incident: str | None, config: Path) -> None:
    """Lift a hold for a while. It returns by itself if the incident is still open."""
    _lift(config, target, reason, incident=incident, length=duration_argument("--for", length))


def _lift(config: Path, target: str, reason: str, **how: Any) -> None:
    app = load_app(config)
    action = app.requests.lift(target, reason, whoami(), **how)
    if action.state != "applied":
        show_action(action)
        raise click.exceptions.Exit(1)
    say(badge("snoozed" if action.kind == "snooze" else "released"), action.reason)
    warn(app.notifier.announce_holds())
