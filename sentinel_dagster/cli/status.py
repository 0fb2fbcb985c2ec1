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
    from sentinel_dagster.config import load_settings
    from sentinel_dagster.errors import SentinelError
    from sentinel_dagster.health import PULSE, troubles
    from sentinel_dagster.integrations.notifications import notifier as notifying
    from sentinel_dagster.loop import Loop

    loop = Loop(load_settings(config))
    try:
        with loop.ledger.write() if forget_sensors else loop.ledger.read() as tx:
            if forget_sensors:
                tx.memos.clear(kind=PULSE)
            found, sensors = troubles(loop, tx), tx.memos.count(kind=PULSE)
            unscanned = sorted(loop.settings.copies.keys() - set(tx.scans.keys()))
    except SentinelError as error:
        if notify:
            notifying.tell_outage(loop, error, {})
        raise
    if notify and (unsent := notifying.tell_people(loop)):
        console(stderr=True).print(badge("warn"), text(unsent))
    if as_json:
        print_json({"troubles": [asdict(trouble) for trouble in found], "never_scanned": unscanned, "sensors": sensors})
    else:
        for trouble in found:
            say(text(trouble.kind, "bold red"), trouble.summary)
        if not found:
            ticking = f"{sensors} sensors are ticking" if sensors else "no Dagster sensor is watched"
            say(text("ok", "bold green"), f"No copy is overdue, no queue is stuck, and {ticking}.")
        if unscanned:
            say(badge("warn"), f"Not scanned yet: {', '.join(unscanned)}")
    raise click.exceptions.Exit(int(bool(found)))
