"""The `sentinel` command."""

import os
from importlib import import_module
from typing import Any

import click

from sentinel_dagster.errors import unexpected

# By module, in the order of `--help`. Each is a function of that name, and imports what is heavy only when it runs.
_COMMANDS = {
    "discover": ["discover"],
    "diff": ["diff"],
    "scan": ["scan"],
    "impact": ["impact", "gaps"],
    "incidents": ["incidents"],
    "ask": ["ask"],
    "holds": ["holds", "gate", "release", "snooze"],
    "actions": ["repair", "approve", "reject", "apply", "undo", "add-term"],
    "memory": ["lessons", "check-change"],
    "audit": ["verify", "report", "export"],
    "serving": ["serve", "emit", "mcp"],
    "catalog": ["publish", "catalog"],
    "health": ["status", "doctor"],
    "demo": ["init", "demo"],
}
_MODULES = {command: module for module, commands in _COMMANDS.items() for command in commands}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = import_module(f"{__name__}.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
            raise
        except Exception as error:
            # Never Python's own exit code of 1, which here means "drifted" or "held".
            if os.environ.get("SENTINEL_DEBUG"):
                raise
            click.echo(f"Error: {unexpected('Sentinel', error)}", err=True)
            ctx.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sentinel-dagster")
def main() -> None:
    """Compare copies with their sources, and hold what a fault can reach."""
