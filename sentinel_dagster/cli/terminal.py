"""How all commands print."""

import json
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from sentinel_dagster.model import Progress

# Rich is imported where it is used, so that `--help` and a gate don't wait for it.
if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text


_COLOURS = {
    **dict.fromkeys(["in_sync", "continue", "resolved", "released", "approved", "applied", "current"], "green"),
    **dict.fromkeys(["lagging", "review", "warn", "exposed", "flagged", "waiting", "needs proof", "no"], "yellow"),
    **dict.fromkeys(["waits", "carries", "snoozed"], "yellow"),
    "passed": "green",
    "failed": "red",
    **dict.fromkeys(["drifted", "hold", "open", "error", "uncertified", "blocked", "rolled back", "failing"], "red"),
}
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    terminal = Console(markup=False, highlight=False, emoji=False, stderr=stderr)
    if not terminal.is_terminal:
        terminal.width = max(terminal.width, 160)
    return terminal


def plain(value: object) -> str:
    """Users' text, which must not be able to steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(value))


def text(value: object, style: str = "") -> "Text":
    from rich.text import Text

    return value if isinstance(value, Text) else Text(plain(value), style)


def badge(word: str) -> "Text":
    """A verdict, decision or state, in its colour."""
    return text(word, f"bold {_COLOURS.get(word, '')}")


def say(*parts: "str | Text", stderr: bool = False) -> None:
    console(stderr=stderr).print(*map(text, parts), soft_wrap=True)


def warn(*problems: str | None, stderr: bool = False) -> None:
    for problem in filter(None, problems):
        say(badge("warn"), problem, stderr=stderr)


def print_table(headings: Iterable[str], rows: Iterable[Iterable[object]], *, if_empty: str = "") -> None:
    from rich.table import Table

    grid = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
    for heading in headings:
        grid.add_column(text(heading), overflow="fold")
    for row in rows:
        grid.add_row(*map(text, row))
    console().print(if_empty if if_empty and not grid.rows else grid)


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2))


@contextmanager
def progress(first: str = "Working") -> Iterator[Progress]:
    """A spinner on stderr. Where that is no terminal, a line every few seconds of long work."""
    errors = console(stderr=True)
    if errors.is_terminal:
        with errors.status(text(first)) as status:
            yield lambda message: status.update(text(message))
        return
    last = time.monotonic()

    def line(message: str) -> None:
        nonlocal last
        if time.monotonic() - last > 10:
            last = time.monotonic()
            errors.print(text(f"{message}..."))

    yield line
