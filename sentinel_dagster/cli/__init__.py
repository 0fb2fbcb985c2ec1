"""The `sentinel` command."""

import gc
import os
from importlib import import_module
from typing import Any

import click

from sentinel_dagster.errors import unexpected

# Each command's module and summary, so that `--help` imports none of them.
_COMMANDS = {
    "discover": ("impact", "Propose entries for copies that are not declared yet."),
    "diff": ("diff", "Compare copies with their sources."),
    "scan": ("scan", "Compare, hold or release, diagnose and write back."),
    "plan": ("plan", "Say what scans will read, and how often."),
    "impact": ("impact", "Show what a fault would reach."),
    "gaps": ("impact", "Rank missing lineage, keys and owners."),
    "incidents": ("incidents", "List incidents, or show one."),
    "ask": ("incidents", "Answer a question with one read-only query."),
    "holds": ("holds", "List what is held, and what waits for a rebuild."),
    "gate": ("gate", "Ask whether an asset may run."),
    "release": ("holds", "Lift a hold."),
    "snooze": ("holds", "Lift a hold for a while."),
    "repair": ("actions", "Rehearse an incident's candidate repairs."),
    "approve": ("actions", "Approve an action, as an owner of its asset."),
    "reject": ("actions", "Reject an action, or take back its approval."),
    "apply": ("actions", "Apply an approved action."),
    "undo": ("actions", "Ask for an applied action to be undone."),
    "adopt": ("publishing", "Let Sentinel publish to a table that it did not write."),
    "rollback": ("publishing", "Put a published table's previous state back."),
    "add-term": ("actions", "Ask for a glossary term to be added in the catalog."),
    "lessons": ("memory", "List what resolved incidents taught."),
    "check-change": ("memory", "Say what a change to a dbt project reaches."),
    "verify": ("audit", "Check the event log, or a proof pack."),
    "report": ("audit", "Show coverage, and every action's receipt."),
    "export": ("audit", "Write a signed proof pack of an incident."),
    "serve": ("serving", "Start the console and the HTTP API."),
    "emit": ("emit", "Send a signed quality event."),
    "mcp": ("serving", "Serve tools for agents over stdio."),
    "publish": ("catalog", "Send datasets, column lineage and tags to the catalog."),
    "catalog": ("catalog", "Read the catalog, and take in its change events."),
    "status": ("health", "Say whether Sentinel itself works."),
    "doctor": ("health", "Probe each connection, DataHub and Claude."),
    "init": ("demo", "Write the reference deployment into a folder."),
    "demo": ("demo", "Try Sentinel on a small shop."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        if cmd_name == "gate":
            # Pydantic's search for plugins and the garbage collector would take a fifth of its time.
            os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
            gc.set_threshold(50_000)
        module = import_module(f"{__name__}.{_COMMANDS[cmd_name][0]}")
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
