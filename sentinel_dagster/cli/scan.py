"""`sentinel scan`."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from sentinel_dagster.api import read_project
from sentinel_dagster.app import App
from sentinel_dagster.checks.copy import CopyResult
from sentinel_dagster.checks.runner import Scanned
from sentinel_dagster.cli import diff
from sentinel_dagster.cli.catalog import show_writes
from sentinel_dagster.cli.holds import show_holds
from sentinel_dagster.cli.incidents import narrating, show_diagnosis
from sentinel_dagster.cli.options import command, load_app
from sentinel_dagster.cli.terminal import badge, print_json, progress, say, text, warn
from sentinel_dagster.containment.rules import not_held
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.reports.views import incident_json


@command(json=True)
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--dry-run", is_flag=True, help="Print what would be written to the catalog. Records and holds nothing.")
def scan(names: tuple[str, ...], dry_run: bool, config: Path, as_json: bool) -> None:
    """Run the whole loop once: compare, hold or release, diagnose, write back.

    Exits 1 if a copy has drifted or its incident stays open, and 2 if one could not be checked.
    """
    app = load_app(config)
    if not app.settings.datahub:  # which may declare more
        app.settings.select(names)
    problem = None
    try:
        with progress("Reading the project's assets"):
            read_project(app)
    except SentinelError as error:
        problem = error
    code = (_dry_run if dry_run else run_scans)(app, names, as_json=as_json)
    if problem:
        raise SentinelError(f"{problem}\nUntil that is fixed, holds come from the assets that earlier scans stored.")
    raise click.exceptions.Exit(code)


def _dry_run(app: App, names: Sequence[str], *, as_json: bool) -> int:
    """`sentinel scan --dry-run`. It diagnoses nothing and notifies nobody."""
    with TemporaryDirectory() as folder, progress() as report:
        trial = app.dry_run(folder)
        trial.catalog_events.follow()
        comparisons = [trial.scan(name, report).result.comparison for name in trial.copies.checks(*names)]
        if not names:
            trial.phantoms.run(report)
        if error := trial.catalog_sync.write_back().error:
            raise SentinelError(error)
    for comparison in () if as_json else comparisons:
        say(text(comparison.name, "bold"), badge(comparison.verdict.value), comparison.error or "")
    show_writes(trial.catalog, as_json=as_json)
    return diff.exit_code(comparisons)


def run_scans(app: App, names: Sequence[str], *, as_json: bool = False) -> int:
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
        warn(app.notifier.notify(), stderr=True)
        if not names and not any(scanned.result.comparison.error for scanned in results):
            problems += app.phantoms.run(report)
        report(f"Writing to {app.catalog.name}")
        delivered = app.catalog_sync.write_back()
        app.recorder.expire()
    with app.ledger.read() as tx:
        phantoms = tx.findings.all(origin="phantom")
        reported = [finding for finding in tx.findings.all() if finding.origin.startswith("datahub:")]
    if as_json:
        copies = [
            each.result.comparison.to_dict()
            | {"incident": each.incident and incident_json(each.incident), "released": each.released}
            | ({"serving": each.result.serving} if each.result.serving else {})
            for each in results
        ]
        listed = [{"table": f.asset, "summary": f.summary, "entry": f.evidence.get("entry")} for f in phantoms]
        write_back = {"waiting": delivered.waiting, "error": delivered.error}
        print_json({"phantoms": listed, "warnings": problems, "copies": copies, "write_back": write_back})
    else:
        for scanned in results:
            _show(app, scanned)
        for finding in (*phantoms, *reported):
            summary = f"{finding.asset}: {finding.summary}" if finding in reported else finding.summary
            say(badge(finding.severity.value), text(finding.kind, "bold"), summary)
            say(text(f"  {finding.clears_when}", "cyan"))
            for line in finding.evidence.get("entry", "").splitlines():
                say(f"    {line}")
        warn(*problems)
        if delivered.error:
            warn(f"{delivered.error} The write-back is kept, and will be retried.")
        elif delivered.done:
            say(text(f"Written back to {app.catalog.name}.", "dim"))
    return diff.exit_code([each.result.comparison for each in results]) or int(any(each.incident for each in results))


def _show(app: App, scanned: Scanned[CopyResult]) -> None:
    diff.show(scanned.result.comparison)
    if scanned.result.serving and not scanned.incident:
        say(f"  {scanned.result.serving}")
    if incident := scanned.incident:
        say()
        about = f"on {incident.asset}, risk {incident.risk.get('score')} of 100"
        say(text(f"  Incident {incident.id}", "bold"), badge(incident.state), about)
        for finding in incident.findings:
            say(f"  {finding.summary}")
        show_diagnosis(incident)
        say()
        show_holds(scanned.holds, app.settings.mode)
        for label, names in not_held(incident).items():
            say(" ", badge(label), ", ".join(names))
        for note in incident.notes:
            say(" ", badge("warn"), note)
        say()
    if scanned.released:
        say(" ", badge("released"), ", ".join(scanned.released))
