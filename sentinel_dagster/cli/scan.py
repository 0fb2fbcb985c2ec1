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
    from sentinel_dagster.checks.copy import Scanned
    from sentinel_dagster.loop import Loop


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
    from sentinel_dagster.config import load_settings
    from sentinel_dagster.loop import Loop

    loop = Loop(load_settings(config))
    if not loop.settings.datahub:  # which may declare more
        loop.settings.select(names)
    problem = None
    try:
        with progress() as report:
            report("Reading the project's assets")
            read_project(loop)
    except SentinelError as error:
        problem = error
    code = (catalog.dry_scan if dry_run else run_scans)(loop, names, as_json=as_json)
    if problem:
        raise SentinelError(f"{problem}\nUntil that is fixed, holds come from the assets that earlier scans stored.")
    raise click.exceptions.Exit(code)


def run_scans(loop: "Loop", names: Sequence[str], *, as_json: bool = False) -> int:
    from dataclasses import replace

    from sentinel_dagster.integrations.datahub.declared import with_declared
    from sentinel_dagster.integrations.notifications.notifier import notify
    from sentinel_dagster.loop import retention
    from sentinel_dagster.loop.cataloging import upkeep
    from sentinel_dagster.reports.views import incident_json

    results = []
    with progress() as report:
        problems = upkeep.follow_catalog(loop)
        loop = with_declared(loop)
        for name in loop.settings.select(list(names)):
            report(f"Scanning {name}")
            results.append(loop.scan(name, report))
        for index, scanned in enumerate(results):
            if scanned.incident:
                report(f"Diagnosing {scanned.incident.id}")
                incident = replace(scanned.incident, diagnosis=loop.diagnose(scanned.incident.id, narrating(report)))
                results[index] = replace(scanned, incident=incident)
        if unsent := notify(loop):
            console(stderr=True).print(badge("warn"), text(unsent))
        if not names and not any(scanned.comparison.error for scanned in results):
            problems += upkeep.search(loop, report)
        report(f"Writing to {loop.catalog.name}")
        delivered = loop.write_back()
        retention.expire(loop)
    if as_json:
        copies = [
            each.comparison.to_dict()
            | {"incident": each.incident and incident_json(each.incident), "released": each.released}
            for each in results
        ]
        print_json(
            catalog.undeclared(loop, problems, as_json=True)
            | {"copies": copies, "write_back": {"waiting": delivered.waiting, "error": delivered.error}}
        )
    else:
        for scanned in results:
            _show(loop, scanned)
        catalog.undeclared(loop, problems, as_json=False)
        if delivered.error:
            say(badge("warn"), f"{delivered.error} The write-back is kept, and will be retried.")
        elif delivered.written:
            say(text(f"Written back to {loop.catalog.name}.", "dim"))
    verdicts = {scanned.comparison.verdict for scanned in results}
    return 2 if Verdict.ERROR in verdicts else int(Verdict.DRIFTED in verdicts or any(s.incident for s in results))


def _show(loop: "Loop", scanned: "Scanned") -> None:
    diff.show(scanned.comparison)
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
        show_holds(scanned.holds, loop.settings.mode)
        if continuing := [reach["name"] for reach in incident.reach if reach["decision"] == "continue"]:
            say(" ", badge("continue"), ", ".join(continuing))
        for note in incident.notes:
            say(" ", badge("warn"), note)
        say()
    if scanned.released:
        say(" ", badge("released"), ", ".join(scanned.released))
