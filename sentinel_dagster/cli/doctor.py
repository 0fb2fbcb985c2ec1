"""`sentinel doctor`."""

from pathlib import Path

import click

from sentinel_dagster.cli.terminal import config_option, json_option, print_json, progress, say, text

_COLOURS = {"working": "green", "absent": "yellow", "warn": "yellow", "denied": "red", "failing": "red"}


@click.command()
@config_option
@json_option
def doctor(config: Path, as_json: bool) -> None:
    """Probe each connection and each DataHub capability. Changes nothing.

    Exits 1 if something is denied or failing, or a connection or table is absent.
    """
    from sentinel_dagster.app import App
    from sentinel_dagster.config import load_settings

    app, probes = App(load_settings(config)), []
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
    is_sick = any(
        p.state in ("denied", "failing") or (p.state == "absent" and p.name.startswith(needed)) for p in probes
    )
    raise click.exceptions.Exit(int(is_sick))
