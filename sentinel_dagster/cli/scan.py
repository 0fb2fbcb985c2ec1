"""`sentinel scan`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sentinel_dagster.cli import catalog, diff
from sentinel_dagster.cli.holds import show_holds
from sentinel_dagster.cli.incidents import narrating, show_diagnosis
from sentinel_dagster.cli.terminal import badge, config_option, console, json_option, print_json, progress, say, text
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.model import Verdict

if TYPE_CHECKING:
    from sentinel_dagster.app import App
    from sentinel_dagster.checks.copy import CopyResult
    from sentinel_dagster.checks.runner import Scanned


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--dry-run", is_flag=True, help="Print what would be written to the catalog. Records and holds nothing.")
@config_option
@json_option
def scan(names: tuple[str, ...], dry_run: bool, config: Path, as_json: bool) -> None:
    """Run the whole loop once: compare, hold or release, diagnose, write back.

    Exits 1 if a copy has drifted or its incident stays open, and 2 if one could not be checked.
    """
    from sentinel_dagster.api import read_project
    from sentinel_dagster.app import App
    from sentinel_dagster.config import load_settings

    app = App(load_settings(config))
    if not app.settings.datahub:  # which may declare more
        app.settings.select(names)
    problem = None
    try:
        with progress() as report:
            report("Reading the project's assets")
            read_project(app)
    except SentinelError as error:
        problem = error
    code = (catalog.dry_scan if dry_run else run_scans)(app, names, as_json=as_json)
    if problem:
        raise SentinelError(f"{problem}\nUntil that is fixed, holds come from the assets that earlier scans stored.")
    raise click.exceptions.Exit(code)


def run_scans(app: "App", names: Sequence[str], *, as_json: bool = False) -> int:
    from sentinel_dagster.reports.views import incident_json

    results = []
    with progress() as report:
        problems = app.catalog_events.follow()
        for name in app.copies.checks(*names):
            report(f"Scanning {name}")
            results.append(app.scan(name, report))
        for incident in app.diagnoser.due(at_once=True):
            report(f"Diagnosing {incident}")
            if error := app.diagnoser.diagnose(incident, narrating(report)).error:
                problems.append(f"{incident} is not diagnosed yet. {error}")
        results = [app.checks.outcome(each.check, each.sequence, each.result, each.released) for each in results]
        if unsent := app.notifier.notify():
            console(stderr=True).print(badge("warn"), text(unsent))
        if not names and not any(scanned.result.comparison.error for scanned in results):
            problems += app.phantoms.run(report)
        report(f"Writing to {app.catalog.name}")
        delivered = app.catalog_sync.write_back()
        app.recorder.expire()
    if as_json:
        copies = [
            each.result.comparison.to_dict()
            | {"incident": each.incident and incident_json(each.incident), "released": each.released}
            for each in results
        ]
        print_json(
            catalog.undeclared(app, problems, as_json=True)
            | {"copies": copies, "write_back": {"waiting": delivered.waiting, "error": delivered.error}}
        )
    else:
        for scanned in results:
            _show(app, scanned)
        catalog.undeclared(app, problems, as_json=False)
        if delivered.error:
            say(badge("warn"), f"{delivered.error} The write-back is kept, and will be retried.")
        elif delivered.done:
            say(text(f"Written back to {app.catalog.name}.", "dim"))
    verdicts = {scanned.result.comparison.verdict for scanned in results}
    return 2 if Verdict.ERROR in verdicts else int(Verdict.DRIFTED in verdicts or any(s.incident for s in results))


def _show(app: "App", scanned: "Scanned[CopyResult]") -> None:
    diff.show(scanned.result.comparison)
    if incident := scanned.incident:
        say()
        say(
            text(f"  Incident {incident.id}", "bold"),
            badge(incident.state),
            f"on {incident.asset}, risk {incident.risk.get('score')} of 100",
        )
        for finding in incident.findings:
            say(f"  {finding.summary}")
        show_diagnosis(incident)
        say()
        show_holds(scanned.holds, app.settings.mode)
        if continuing := [reach["name"] for reach in incident.reach if reach["decision"] == "continue"]:
            say(" ", badge("continue"), ", ".join(continuing))
        for note in incident.notes:
            say(" ", badge("warn"), note)
        say()
    if scanned.released:
        say(" ", badge("released"), ", ".join(scanned.released))
