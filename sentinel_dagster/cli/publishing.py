"""`sentinel adopt` and `sentinel rollback`."""

from pathlib import Path

import click

from sentinel_dagster.cli.options import command, load_app
from sentinel_dagster.cli.terminal import say
from sentinel_dagster.repair.approvals import given, whoami


@command()
@click.argument("name")
def adopt(name: str, config: Path) -> None:
    """Let Sentinel overwrite the table that the copy NAME has under `publish`. After a rollback, publish again."""
    app = load_app(config)
    say(app.publisher.adopt(name, whoami()))
    app.recorder.void_verdicts([name])


@command()
@click.argument("name")
@click.option("--reason", required=True, help="Why. It is recorded with your name.")
def rollback(name: str, reason: str, config: Path) -> None:
    """Put back the previous state of the table to which the copy NAME is published, with those of its group."""
    app = load_app(config)
    for table in app.publisher.roll_back(name, whoami(), given(reason)):
        say(f"{table} has its previous state again.")
    app.recorder.void_verdicts(app.settings.published_with(name))
    say(f"Publishing goes on with the copy's next state, or after `sentinel adopt {name}`.")
