"""`sentinel status` and `doctor`."""

from dataclasses import asdict
from pathlib import Path

import click

from sentinel_dagster.cli.options import command, load_app
from sentinel_dagster.cli.terminal import print_json, progress, say, text, warn
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.health import problems

_COLOURS = {"working": "green", "absent": "yellow", "warn": "yellow", "denied": "red", "failing": "red"}


@command(json=True)
@click.option("--notify", is_flag=True, help="Also send the messages that are due.")
@click.option("--forget-sensors", is_flag=True, help="Stop waiting for Dagster's sensors, until one ticks again.")
def status(notify: bool, forget_sensors: bool, config: Path, as_json: bool) -> None:
    """Say whether Sentinel itself works. Exits 1 if a copy is overdue, a queue stuck or a sensor silent."""
    app = load_app(config)
    try:
        if forget_sensors:
            app.heartbeats.forget()
        with app.ledger.read() as tx:
            found, sensors = problems(app.project, tx), tx.heartbeats.count()
            unscanned = sorted(app.project.with_declared(tx).checked.keys() - set(tx.scans.keys()))
    except SentinelError as error:
        if notify:
            app.notifier.tell_outage(error, {})
        raise
    if notify:
        warn(app.notifier.tell_people(), stderr=True)
    if as_json:
        print_json({"troubles": [asdict(problem) for problem in found], "never_scanned": unscanned, "sensors": sensors})
    else:
        for problem in found:
            say(text(problem.kind, "bold red"), problem.summary)
        if not found:
            ticking = f"{sensors} sensors are ticking" if sensors else "no Dagster sensor is watched"
            say(text("ok", "bold green"), f"No copy is overdue, no queue is stuck, and {ticking}.")
        if unscanned:
            warn(f"Not scanned yet: {', '.join(unscanned)}")
    raise click.exceptions.Exit(int(bool(found)))


@command(json=True)
def doctor(config: Path, as_json: bool) -> None:
    """Probe each connection, each DataHub capability and Claude. Changes nothing.

    Exits 1 if something is denied or failing, or a connection or table is absent.
    """
    app, probes = load_app(config), []
    with progress() as report:
        for probe in app.examine():
            probes.append(probe)
            report(f"Probed {probe.name}")
    if as_json:
        print_json({"probes": [vars(probe) for probe in probes]})
    for probe in () if as_json else probes:
        say(text(f"{probe.state:8}", f"bold {_COLOURS[probe.state]}"), text(f"{probe.name}:", "bold"), probe.detail)
        if probe.fix:
            say(" " * 8, text(probe.fix, "cyan"))
    needed = ("Connection ", "Table ")
    bad = [p for p in probes if p.state in ("denied", "failing") or (p.state == "absent" and p.name.startswith(needed))]
    raise click.exceptions.Exit(1 if bad else 0)
