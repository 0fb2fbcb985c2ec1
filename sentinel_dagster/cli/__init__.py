"""The `sentinel` command."""

import gc
import os
import sys
from importlib import import_module
from typing import Any

import click

from sentinel_dagster.errors import unexpected

_LITE = "sentinel-dagster-lite"
# Each command's module and summary, so that `--help` imports none of them.
_TASKS = {
    "Everyday": {
        "diff": ("diff", "Compare copies with their sources."),
        "scan": ("scan", "Compare, hold or release, diagnose and write back."),
        "incidents": ("incidents", "List incidents, or show one."),
        "holds": ("holds", "List what is held, and what waits for a rebuild."),
        "release": ("holds", "Lift a hold."),
    },
    "Set up": {
        "init": ("demo", "Write the reference deployment into a folder."),
        "demo": ("demo", "Try Sentinel on a small shop."),
        "discover": ("impact", "Propose entries for copies that are not declared yet."),
        "doctor": ("health", "Probe each connection, DataHub and Claude."),
        "plan": ("plan", "Say what scans will read, and how often."),
        "gaps": ("impact", "Rank missing lineage, keys and owners."),
    },
    "Investigate": {
        "status": ("health", "Say whether Sentinel itself works."),
        "impact": ("impact", "Show what a fault would reach."),
        "ask": ("incidents", "Answer a question with one read-only query."),
        "lessons": ("memory", "List what resolved incidents taught."),
        "check-change": ("memory", "Say what a change to a dbt project reaches."),
    },
    "Hold and repair": {
        "gate": ("gate", "Ask whether an asset may run."),
        "snooze": ("holds", "Lift a hold for a while."),
        "repair": ("actions", "Rehearse an incident's candidate repairs."),
        "approve": ("actions", "Approve an action, as an owner of its asset."),
        "reject": ("actions", "Reject an action, or take back its approval."),
        "apply": ("actions", "Apply an approved action."),
        "undo": ("actions", "Ask for an applied action to be undone."),
    },
    "Published tables": {
        "adopt": ("publishing", "Let Sentinel publish to a table that it did not write."),
        "rollback": ("publishing", "Put a published table's previous state back."),
    },
    "Audit": {
        "verify": ("audit", "Check the event log, or a proof pack."),
        "report": ("audit", "Show coverage, and every action's receipt."),
        "export": ("audit", "Write a signed proof pack of an incident."),
    },
    "Console, catalog and other tools": {
        "serve": ("serving", "Start the console and the HTTP API."),
        "mcp": ("serving", "Serve tools for agents over stdio."),
        "emit": ("emit", "Send a signed quality event."),
        "publish": ("catalog", "Send datasets, column lineage and tags to the catalog."),
        "catalog": ("catalog", "Read the catalog, and take in its change events."),
        "add-term": ("actions", "Ask for a glossary term to be added in the catalog."),
    },
}
_COMMANDS = {name: command for commands in _TASKS.values() for name, command in commands.items()}


def _distribution() -> str:
    from importlib.metadata import distributions

    return _LITE if any(distributions(name=_LITE)) else "sentinel-dagster"


def _show_version(ctx: click.Context, _option: click.Parameter, is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        click.echo(f"{ctx.info_name}, version {version(_distribution())}")
        ctx.exit()


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for task, commands in _TASKS.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in commands.items()])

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
            message = unexpected("Sentinel", error)
            if isinstance(error, ModuleNotFoundError) and _distribution() == _LITE:
                message = f"This needs {error.name}, which {_LITE} leaves out. Uninstall that, and run `pip install .`"
            click.echo(f"Error: {message}", err=True)
            ctx.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version and exit.",
)
def main() -> None:
    """Compare copies with their sources, and hold what a fault can reach."""


class _WithoutPandas:
    """Arrow and DuckDB import pandas wherever it is installed, and a comparison never uses it."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def run() -> None:
    """The program."""
    if sys.argv[1:2] == ["diff"]:
        sys.meta_path.insert(0, _WithoutPandas())
    main()
