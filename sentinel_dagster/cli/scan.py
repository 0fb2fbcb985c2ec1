"""`sentinel scan`."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from sentinel_dagster.api import read_project
from sentinel_dagster.app import App
from sentinel_dagster.checks.copy import CopyResult
from sentinel_dagster.checks.runner import Scanned
from sentinel_dagster.checks.source import SourceResult
from sentinel_dagster.cli import diff
from sentinel_dagster.cli.catalog import show_writes
from sentinel_dagster.cli.holds import show_holds
from sentinel_dagster.cli.incidents import narrating, show_diagnosis
from sentinel_dagster.cli.options import command, load_app
from sentinel_dagster.cli.terminal import badge, print_json, progress, say, text, warn
from sentinel_dagster.config.sources import SOURCE_CHECK
from sentinel_dagster.containment.rules import not_held
from sentinel_dagster.errors import SentinelError, counted
from sentinel_dagster.model import Progress, Verdict
from sentinel_dagster.reports.views import incident_json


@command(json=True)
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--dry-run", is_flag=True, help="Print what would be written to the catalog. Records and holds nothing.")
def scan(names: tuple[str, ...], dry_run: bool, config: Path, as_json: bool) -> None:
    """Run the whole loop once: compare, hold or release, diagnose, write back.

    Exits 1 if a copy has drifted, or its or a source's incident stays open, and 2 if one could not be checked.
    """
    app = load_app(config)
    if not (app.settings.datahub or app.settings.wildcards):  # which may declare more
        app.settings.select_checks(names)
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
        trial.wildcards.expand()
        comparisons = [each.result.comparison for each in _scan_all(trial, names, report)[1]]
        if not names:
            trial.phantoms.run(report)
        if error := trial.catalog_sync.write_back().error:
            raise SentinelError(error)
    for comparison in () if as_json else comparisons:
        say(text(comparison.name, "bold"), badge(comparison.verdict.value), comparison.error or "")
    show_writes(trial.catalog, as_json=as_json)
    return diff.exit_code(comparisons)


def _scan_all(
    app: App, names: Sequence[str], report: Progress
) -> tuple[list[Scanned[SourceResult]], list[Scanned[CopyResult]]]:
    """A named copy's source is checked too. Sources come first, so that no copy publishes their faults."""
    settings = app.project.with_declared()
    checks = settings.select_checks(names)
    wanted = {*checks, *(settings.source_check_of(name) for name in checks if name in settings.copies)}
    sources, copies = [app.scan_source(check, report) for check in app.source_checks() if check in wanted], []
    for name in (name for name in checks if name in settings.copies):
        report(f"Scanning {name}")
        copies.append(app.scan(name, report))
    return sources, copies


def run_scans(app: App, names: Sequence[str], *, as_json: bool = False) -> int:
    with progress() as report:
        problems = app.wildcards.expand() + app.catalog_events.follow()
        sources, results = _scan_all(app, names, report)
        for incident in app.diagnoser.due(at_once=True):
            report(f"Diagnosing {incident}")
            if error := app.diagnoser.diagnose(incident, narrating(report)).error:
                problems.append(f"{incident} is not diagnosed yet. {error}")
        results = [app.checks.outcome(each.check, each.sequence, each.result, each.released) for each in results]
        sources = [app.checks.outcome(each.check, each.sequence, each.result, each.released) for each in sources]
        warn(app.notifier.notify(), stderr=True)
        if not names and not any(scanned.result.comparison.error for scanned in results):
            problems += app.phantoms.run(report)
        report(f"Writing to {app.catalog.name}")
        delivered = app.catalog_sync.write_back()
        app.recorder.expire()
    with app.ledger.read() as tx:
        phantoms = tx.findings.all(origin="phantom")
        reported = [finding for finding in tx.findings.all() if finding.origin.startswith("datahub:")]
    uncopied = app.wildcards.notes()
    if as_json:
        copies = [
            each.result.comparison.to_dict()
            | {"incident": each.incident and incident_json(each.incident), "released": each.released}
            | ({"serving": each.result.serving} if each.result.serving else {})
            for each in results
        ]
        listed = [{"table": f.asset, "summary": f.summary, "entry": f.evidence.get("entry")} for f in phantoms]
        problems += [finding.summary for finding in uncopied]
        write_back = {"waiting": delivered.waiting, "error": delivered.error}
        print_json(
            {"phantoms": listed, "warnings": problems, "copies": copies, "write_back": write_back}
            | ({"sources": [*map(_source_json, sources)]} if sources else {})
        )
    else:
        shown: set[str] = set()
        for source in sources:
            _show_source(source)
            _show_outcome(app, source, shown)
        for scanned in results:
            _show(scanned)
            _show_outcome(app, scanned, shown)
        for finding in (*uncopied, *phantoms, *reported):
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
    if any(each.result.error for each in sources):
        return 2
    is_open = any(each.incident for each in results) or any(each.incident for each in sources)
    return diff.exit_code([each.result.comparison for each in results]) or int(is_open)


def _verdict(scanned: Scanned[SourceResult]) -> str:
    return {Verdict.ERROR: "error", Verdict.DRIFTED: "failed"}.get(scanned.result.verdict, "passed")


def _source_json(scanned: Scanned[SourceResult]) -> dict[str, object]:
    return {
        "name": scanned.check.removeprefix(SOURCE_CHECK),
        "verdict": _verdict(scanned),
        "error": scanned.result.error,
        "findings": [{"kind": f.kind, "severity": f.severity, "summary": f.summary} for f in scanned.findings],
        "stats": scanned.result.metrics,
        "incident": scanned.incident and incident_json(scanned.incident),
        "released": scanned.released,
    }


def _show_source(scanned: Scanned[SourceResult]) -> None:
    name, result = scanned.check.removeprefix(SOURCE_CHECK), scanned.result
    say(text(name, "bold"), badge(_verdict(scanned)), result.error or f"the source has {counted(result.rows, 'row')}")
    for finding in (finding for finding in scanned.findings if not finding.incident):
        say(" ", badge("warn"), finding.summary)


def _show(scanned: Scanned[CopyResult]) -> None:
    diff.show(scanned.result.comparison)
    if scanned.result.serving and not scanned.incident:
        say(f"  {scanned.result.serving}")


def _show_outcome(app: App, scanned: Scanned[Any], shown: set[str]) -> None:
    """`shown` gathers the incidents that have been printed in full."""
    if (incident := scanned.incident) and incident.id in shown:
        say(f"  It is part of the incident {incident.id}, above.")
    elif incident:
        shown.add(incident.id)
        say()
        about = f"on {incident.asset}, priority {incident.risk.get('score')} of 100"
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
