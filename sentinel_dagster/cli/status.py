"""`sentinel status`."""

from dataclasses import asdict
from pathlib import Path

import click

from sentinel_dagster.cli.terminal import badge, config_option, console, json_option, print_json, say, text


@click.command()
@click.option("--notify", is_flag=True, help="Also send the messages that are due.")
@click.option("--forget-sensors", is_flag=True, help="Stop waiting for Dagster's sensors, until one ticks again.")
@config_option
@json_option
def status(notify: bool, forget_sensors: bool, config: Path, as_json: bool) -> None:
    """Say whether Sentinel itself works. Exits 1 if a copy is overdue, a queue stuck or a sensor silent."""
    from sentinel_dagster.app import App
    from sentinel_dagster.config import load_settings
    from sentinel_dagster.errors import SentinelError
    from sentinel_dagster.health import problems

    app = App(load_settings(config))
    try:
        if forget_sensors:
            app.heartbeats.forget()
        with app.ledger.read() as tx:
            found, sensors = problems(app.project, tx), tx.heartbeats.count()
            unscanned = sorted(app.settings.copies.keys() - set(tx.scans.keys()))
    except SentinelError as error:
        if notify:
            app.notifier.tell_outage(error, {})
        raise
    if notify and (unsent := app.notifier.tell_people()):
        console(stderr=True).print(badge("warn"), text(unsent))
    if as_json:
        print_json({"troubles": [asdict(problem) for problem in found], "never_scanned": unscanned, "sensors": sensors})
    else:
        for problem in found:
            say(text(problem.kind, "bold red"), problem.summary)
        if not found:
            ticking = f"{sensors} sensors are ticking" if sensors else "no Dagster sensor is watched"
            say(text("ok", "bold green"), f"No copy is overdue, no queue is stuck, and {ticking}.")
        if unscanned:
            say(badge("warn"), f"Not scanned yet: {', '.join(unscanned)}")
    raise click.exceptions.Exit(int(bool(found)))
