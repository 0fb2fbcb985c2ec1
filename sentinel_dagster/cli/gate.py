"""`sentinel gate`. Schedulers start one before each task, so it imports as little as it can."""

import gc
from pathlib import Path

import click

from sentinel_dagster.api import ask_gate
from sentinel_dagster.checks.runner import SCANNING
from sentinel_dagster.cli.options import command
from sentinel_dagster.cli.terminal import plain


@command()
@click.argument("asset")
def gate(asset: str, config: Path) -> None:
    """Ask whether ASSET may run: exit 0 if so, 1 if it is held, 2 if that can't be told."""

    def report(step: str) -> None:
        if step.startswith(SCANNING):
            click.echo(plain(f"{step}..."), err=True)

    gc.freeze()  # Python would otherwise walk all that was imported as it exits.
    decision = ask_gate(config, asset, report)
    click.echo(plain(decision))
    raise click.exceptions.Exit(0 if decision.may_run else 1 if decision.holds else 2)
