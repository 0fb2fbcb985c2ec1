"""`sentinel publish` and `sentinel catalog`."""

import json
import sys
from pathlib import Path

import click

from sentinel_dagster.app import App
from sentinel_dagster.catalog import Catalog, publishing
from sentinel_dagster.catalog.events import lines_of
from sentinel_dagster.cli.options import command, config_option, json_option, load_app, open_project
from sentinel_dagster.cli.terminal import print_json, progress, say, text, warn
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.datahub.lineage import listed, names_of


@command(json=True)
@click.option("--dry-run", is_flag=True, help="Print the writes, and send none.")
def publish(dry_run: bool, config: Path, as_json: bool) -> None:
    """Send the project's datasets, column lineage and tags to the catalog. What is there already stays."""
    results: dict[str, bool] = {}
    app = open_project(config)
    app.catalog = Catalog(app.settings, dry_run=dry_run)
    with progress() as report:
        for urn, is_written in publishing.publish(app.catalog, listed(app.project, app.catalog, report)):
            report(f"Publishing {urn}")
            results[urn] = is_written or results.get(urn, False)
    written = [urn for urn in results if results[urn]]
    if dry_run:
        show_writes(app.catalog, as_json=as_json)
    elif as_json:
        print_json({"written": written, "unchanged": [urn for urn in results if not results[urn]]})
    else:
        say(f"Wrote {len(written):,} of the project's {len(results):,} entities to {app.catalog.name}.")


def show_writes(catalog: Catalog, *, as_json: bool) -> None:
    writes = [{"urn": urn, "aspect": aspect, "value": value} for (urn, aspect), value in catalog.unsent.items()]
    if as_json:
        print_json({"writes": writes})
        return
    for write in writes:
        say(text(write["aspect"], "bold"), text(write["urn"]))
        say(text(f"  {json.dumps(write['value'], ensure_ascii=False)}", "dim"))
    say(f"{len(writes):,} writes would go to {catalog.name}. None was sent.")


def retract_demo(app: App) -> None:
    try:
        if app.settings.datahub:
            app.catalog_sync.retract()
    except SentinelError as error:
        warn(f"{error} What the demo wrote there before is left as it is.")


@click.group()
def catalog() -> None:
    """Read the catalog, and take in its change events."""


@catalog.command()
@click.argument("asset")
@config_option
@json_option
def show(asset: str, config: Path, as_json: bool) -> None:
    """Show what the catalog has for an asset or a URN, with a receipt for each read. Exits 2 if one is incomplete."""
    app = open_project(config)
    with progress("Reading the catalog"):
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
            outcome = text(receipt["problem"] or "complete", "" if receipt["complete"] else "yellow")
            say(f"  {receipt['asked']}: {receipt['count']:,},", outcome)
    raise click.exceptions.Exit(0 if all(receipt["complete"] for receipt in receipts) else 2)


@catalog.command()
@click.option("--stdin", "piped", is_flag=True, help="Read one event a line from there, and answer each with a line.")
@config_option
def events(piped: bool, config: Path) -> None:
    """Turn DataHub's change events since the last call into findings."""
    app = load_app(config)
    with app.ledger.read() as tx:
        if not tx.graphs.keys() and not tx.scans.keys():
            raise SentinelError("The ledger knows no assets yet. Run `sentinel scan` and check that `state` is shared.")
    if piped:
        for line in lines_of(sys.stdin.buffer):
            click.echo(json.dumps(app.catalog_events.take(line)))
        return
    said = app.catalog_events.poll()
    say(f"Read {len(said):,} events.", *(line for line in said if not line.startswith("It")))
    if error := app.catalog_sync.write_back().error:
        raise SentinelError(f"{error} The write-back is kept, and will be retried.")
