"""`sentinel discover`."""

from pathlib import Path

import click

from sentinel_dagster.cli.options import command, load_app
from sentinel_dagster.cli.terminal import print_json, progress, say
from sentinel_dagster.discovery import proposals, search


@command(json=True)
def discover(config: Path, as_json: bool) -> None:
    """Propose `copies:` entries for tables that copy others and are not declared yet.

    Prints YAML to paste into sentinel.yaml, and changes nothing. Exits 2 if something could not be looked at.
    """
    app = load_app(config)
    with progress() as report:
        found = search.discover(app.settings, app.project.dbt_manifest, report)
    if as_json:
        entries = [
            {"name": name, "entry": each.entry(), "confidence": each.confidence, "evidence": each.evidence}
            for name, each in found.proposals.items()
        ]
        print_json({"proposals": entries, "listed": found.listed, "notes": found.notes, "errors": found.errors})
    else:
        click.echo(proposals.as_yaml(found.proposals), nl=False)
        listed = ", ".join(f"{tables:,} in {connection}" for connection, tables in found.listed.items())
        lines = [*found.notes, f"Tables listed: {listed or 'none'}. Entries proposed: {len(found.proposals):,}."]
        if found.proposals:
            lines.append("No rows were read. Paste the entries you want, then run `sentinel diff`.")
        for line in (*lines, *(f"Error: {error}" for error in found.errors)):
            say(line, stderr=True)
    raise click.exceptions.Exit(2 if found.errors else 0)
