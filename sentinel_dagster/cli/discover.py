"""`sentinel discover`."""

from pathlib import Path

import click

from sentinel_dagster.cli.terminal import config_option, console, json_option, print_json, progress, text


@click.command()
@config_option
@json_option
def discover(config: Path, as_json: bool) -> None:
    """Propose `copies:` entries for tables that copy others and are not declared yet.

    Prints YAML to paste into sentinel.yaml, and changes nothing. Exits 2 if something could not be looked at.
    """
    from sentinel_dagster import discovery
    from sentinel_dagster.app import App
    from sentinel_dagster.config import load_settings

    settings = load_settings(config)
    with progress() as report:
        found = discovery.discover(settings, App(settings).project.dbt_manifest, report)
    if as_json:
        proposals = [
            {"name": name, "entry": each.entry(), "confidence": each.confidence, "evidence": each.evidence}
            for name, each in found.proposals.items()
        ]
        print_json({"proposals": proposals, "listed": found.listed, "notes": found.notes, "errors": found.errors})
    else:
        click.echo(discovery.as_yaml(found.proposals), nl=False)
        listed = ", ".join(f"{tables:,} in {connection}" for connection, tables in found.listed.items())
        lines = [*found.notes, f"Tables listed: {listed or 'none'}. Entries proposed: {len(found.proposals):,}."]
        if found.proposals:
            lines.append("No rows were read. Paste the entries you want, then run `sentinel diff`.")
        for line in (*lines, *(f"Error: {error}" for error in found.errors)):
            console(stderr=True).print(text(line), soft_wrap=True)
    raise click.exceptions.Exit(2 if found.errors else 0)
