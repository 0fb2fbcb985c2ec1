"""`sentinel verify`, `export` and `report`."""

import shlex
from dataclasses import asdict
from pathlib import Path

import click

from sentinel_dagster.cli.options import command, load_app, open_project
from sentinel_dagster.cli.terminal import badge, print_json, print_table, say
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.reports import views as reporting
from sentinel_dagster.signing import digest


@command()
@click.argument("incident")
@click.option("--out", type=click.Path(path_type=Path), help="The folder to write.  [default: INCIDENT]")
def export(incident: str, out: Path | None, config: Path) -> None:
    """Write a signed proof pack of INCIDENT, with a page that replays it offline."""
    from sentinel_dagster.serve import packs

    app, out = load_app(config), out or Path(incident)
    packs.export(app, incident, out)
    say(f"Open {out / 'replay.html'} to replay it. To check the pack on any machine:")
    say(f"  sentinel verify {shlex.quote(str(out))} --key {app.ledger.signer.public}")


@command()
@click.argument("pack", type=click.Path(path_type=Path), required=False)
@click.option("--key", help="The public key that must have signed PACK.")
@click.option("--reaches", metavar="HASH", help="An event's hash that you kept. It shows a ledger that was restored.")
def verify(pack: Path | None, key: str | None, reaches: str | None, config: Path) -> None:
    """Check the event log's hash links and signatures, or else a proof pack. Exits 1, and names what was changed."""
    if (key and not pack) or (reaches and pack):
        raise click.UsageError("--key is for a proof pack, and --reaches for the event log.")
    faults, said = _verify_pack(pack, key) if pack else _verify_log(config, reaches)
    for fault in faults:
        say(badge("error"), fault)
    if faults:
        raise click.exceptions.Exit(1)
    say(said)


def _verify_pack(pack: Path, key: str | None) -> tuple[list[str], str]:
    from sentinel_dagster.serve import packs

    faults, about = packs.verify(pack, key)
    caution = "" if key else " Anyone can make a key: give the one that you trust with --key."
    return faults, f"The pack of {about.get('incident')} is as the key {about.get('signer')} signed it.{caution}"


def _verify_log(config: Path, reaches: str | None) -> tuple[list[str], str]:
    ledger = load_app(config).ledger
    if not ledger.exists:
        raise SentinelError("There is no ledger to verify. Check `state` in sentinel.yaml, or run `sentinel scan`.")
    with ledger.read() as tx:
        faults = tx.log_faults(ledger.trusted_keys)
        if reaches and not faults and all(event.hash != reaches for event in tx.events.all()):
            faults.append(f"No event has the hash {reaches}, so the log was replaced by an older or another one.")
        last = None if faults else tx.events.last()
    whole = last and f"All {last.number:,} events are as they were signed. The last has the hash {last.hash}."
    return faults, f"{whole or 'The event log is empty.'}\nThis deployment's public key is {ledger.signer.public}."


@command(json=True)
@click.option("--publish", is_flag=True, help="Write both parts to the catalog, as documents.")
def report(publish: bool, config: Path, as_json: bool) -> None:
    """Show which assets are checked, owned and gated, and every action's receipt."""
    app = open_project(config)
    covered, actions = reporting.coverage(app.project), reporting.receipts(app.ledger)
    with app.ledger.read() as tx:
        pages = reporting.pages(covered, actions, tx.events.last())
    if as_json:
        print_json({"coverage": [asdict(each) for each in covered], "receipts": actions})
    else:
        say(pages["Coverage"].partition("\n")[0])
        assets = (
            [c.asset, c.kind, badge(c.checked), ", ".join(c.owners) or "none", "yes" if c.gated else "no"]
            for c in covered
        )
        print_table(["asset", "kind", "checked", "owners", "gated"], assets)
        say()
        say(pages["Receipts"].partition("\n")[0])
        rows = []
        for a in actions:
            events = ", ".join(str(event["number"]) for event in a["events"])
            rows.append([a["id"], badge(a["state"]), a["by"], a["approver"] or "", events, a["summary"]])
        headings = ["action", "state", "asked by", "approver", "events", "what"]
        print_table(headings, rows, if_empty="No action has been asked for.")
    if publish:
        if "documents" not in app.catalog.writer.options.writes:
            raise SentinelError("--publish needs `documents` among `datahub.writes`.")
        for title, page in pages.items():
            name = f"{title.lower()}-{digest(app.settings.environment)[:8]}"
            heading = f"Sentinel: {title.lower()} in {app.settings.environment}"
            app.catalog.writer.document(name, heading, page, [], app.clock())
        click.echo(f"Published to {app.catalog.name}.", err=True)
