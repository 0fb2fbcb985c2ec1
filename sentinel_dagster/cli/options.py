"""The options that all commands share, and the project that `--config` names."""

from collections.abc import Callable
from pathlib import Path

import click

from sentinel_dagster.api import open_app
from sentinel_dagster.app import App
from sentinel_dagster.cli.terminal import progress
from sentinel_dagster.config import load_settings

DEFAULT_PORT = 8765

config_option = click.option(
    "--config", type=click.Path(path_type=Path), default="sentinel.yaml", show_default=True, help="The settings file."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on stdout.")


def command(*, json: bool = False) -> Callable[[Callable[..., None]], click.Command]:
    """Makes a function a command that takes `--config`, and `--json` if it can print that."""
    if json:
        return lambda function: json_option(config_option(click.command(function)))
    return lambda function: config_option(click.command(function))


def load_app(config: Path) -> App:
    """With the assets that the ledger knows."""
    return App(load_settings(config))


def open_project(config: Path) -> App:
    """With the project's assets read afresh."""
    with progress("Reading the project's assets"):
        return open_app(config)
