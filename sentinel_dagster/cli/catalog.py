"""`sentinel publish` and `sentinel catalog`, and what `sentinel scan` says of the catalog."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import click

from sentinel_dagster.cli.terminal import badge, config_option, json_option, print_json, progress, say, text
from sentinel_dagster.errors import SentinelError

if TYPE_CHECKING:
    from sentinel_dagster.app import App
    from sentinel_dagster.catalog import Catalog


@click.command()
@click.option("--dry-run", is_flag=True, help="Print the writes, and send none.")
@config_option
@json_option
def publish(dry_run: bool, config: Path, as_json: bool) -> None:
    """Send the project's datasets, column lineage and tags to the catalog. What is there already stays."""
    from sentinel_dagster.api import open_app
    from sentinel_dagster.catalog import Catalog, publishing
    from sentinel_dagster.integrations.datahub.listing import listed

    results: dict[str, bool] = {}
    with progress() as report:
        report("Reading the project's assets")
        app = open_app(config)
        app.catalog = Catalog(app.settings, dry_run=dry_run)
        for urn, is_written in publishing.publish(app.catalog, listed(app.project, app.catalog, report)):
            report(f"Publishing {urn}")
            results[urn] = is_written or results.get(urn, False)
    written = [urn for urn in results if results[urn]]
    if dry_run:
        _show_writes(app.catalog, as_json=as_json)
    elif as_json:
        print_json({"written": written, "unchanged": [urn for urn in results if not results[urn]]})
    else:
        say(f"Wrote {len(written):,} of the project's {len(results):,} entities to {app.catalog.name}.")


def _show_writes(catalog: "Catalog", *, as_json: bool) -> None:
    writes = [{"urn": urn, "aspect": aspect, "value": value} for (urn, aspect), value in catalog.unsent.items()]
    if as_json:
        print_json({"writes": writes})
        return
    for write in writes:
        say(text(write["aspect"], "bold"), text(write["urn"]))
        say(text(f"  {json.dumps(write['value'], ensure_ascii=False)}", "dim"))
    say(f"{len(writes):,} writes would go to {catalog.name}. None was sent.")


def dry_scan(app: "App", names: Sequence[str], *, as_json: bool) -> int:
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
    _show_writes(trial.catalog, as_json=as_json)
    return max(({"drifted": 1, "error": 2}.get(each.verdict, 0) for each in comparisons), default=0)


def undeclared(app: "App", problems: Sequence[str], *, as_json: bool) -> dict[str, Any]:
    """Show the phantom copies, the findings from DataHub's events, and what could not be looked at."""
    with app.ledger.read() as tx:
        phantoms = tx.findings.all(origin="phantom")
        reported = [finding for finding in tx.findings.all() if finding.origin.startswith("datahub:")]
    if not as_json:
        for finding in (*phantoms, *reported):
            say(
                badge(finding.severity.value),
                text(finding.kind, "bold"),
                f"{finding.asset}: {finding.summary}" if finding in reported else finding.summary,
            )
            say(text(f"  {finding.clears_when}", "cyan"))
            for line in finding.evidence.get("entry", "").splitlines():
                say(f"    {line}")
        for problem in problems:
            say(badge("warn"), problem)
    listed = [{"table": f.asset, "summary": f.summary, "entry": f.evidence.get("entry")} for f in phantoms]
    return {"phantoms": listed, "warnings": list(problems)}


def retract_demo(app: "App") -> None:

    try:
        if app.settings.datahub:
            app.catalog_sync.retract()
    except SentinelError as error:
        say(badge("warn"), f"{error} What the demo wrote there before is left as it is.")


@click.group()
def catalog() -> None:
    """Read the catalog, and take in its change events."""


@catalog.command()
@click.argument("asset")
@config_option
@json_option
def show(asset: str, config: Path, as_json: bool) -> None:
    """Show what the catalog has for an asset or a URN, with a receipt for each read. Exits 2 if one is incomplete."""
    from sentinel_dagster.api import open_app
    from sentinel_dagster.integrations.datahub.lineage import names_of

    with progress() as report:
        report("Reading the catalog")
        app = open_app(config)
        urns = [asset]
        if not asset.startswith("urn:li:"):
            names = names_of(app.project)
            is_copy = asset in app.settings.copies
            urns = names.of_asset(app.project.asset_of(asset) if is_copy else names.graph.resolve(asset))
        found = app.catalog.describe(urns)
    receipts = found.pop("receipts")
    if as_json:
        print_json(found | {"receipts": receipts})
    else:
        for name, values in found.items():
            say(text(name.replace("_", " "), "bold"), "" if values else "none")
            for value in values:
                say(f"  {value}")
        say(text("receipts", "bold"))
        for receipt in receipts:
            say(
                f"  {receipt['asked']}: {receipt['count']:,},",
                text(receipt["problem"] or "complete", "" if receipt["complete"] else "yellow"),
            )
    raise click.exceptions.Exit(0 if all(receipt["complete"] for receipt in receipts) else 2)


@catalog.command()
@click.option("--stdin", "piped", is_flag=True, help="Read one event a line from there, and answer each with a line.")
@config_option
def events(piped: bool, config: Path) -> None:
    """Turn DataHub's change events since the last call into findings."""
    from sentinel_dagster.app import App
    from sentinel_dagster.catalog.events import lines_of
    from sentinel_dagster.config import load_settings

    app = App(load_settings(config))
    with app.ledger.read() as tx:
        if not tx.graphs.keys() and not tx.scans.keys():
            raise SentinelError(
                "The ledger knows no assets yet. Run `sentinel scan`, and check that `state` is shared."
            )
    if piped:
        for line in lines_of(sys.stdin.buffer):
            click.echo(json.dumps(app.catalog_events.take(line)))
        return
    said = app.catalog_events.poll()
    say(f"Read {len(said):,} events.", *(line for line in said if not line.startswith("It")))
    if error := app.catalog_sync.write_back().error:
        raise SentinelError(f"{error} The write-back is kept, and will be retried.")
