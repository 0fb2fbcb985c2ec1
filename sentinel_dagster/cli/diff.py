"""`sentinel diff`"""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sentinel_dagster.cli.diff_words import cell, headline, notes
from sentinel_dagster.cli.terminal import (
    badge,
    config_option,
    console,
    json_option,
    print_json,
    progress,
    say,
    table,
    text,
)
from sentinel_dagster.model import Verdict

if TYPE_CHECKING:
    from sentinel_dagster.compare import Comparison

_FILE = click.Path(dir_okay=False, path_type=Path)
_MOST_COLUMNS = 6


def _in_a_folder(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"the folder {path.parent} does not exist.")
    return path


@click.command()
@click.argument("names", nargs=-1)
@config_option
@json_option
@click.option("--html", type=_FILE, callback=_in_a_folder, help="Write a page that shows where the differences are.")
@click.option("--out", type=_FILE, callback=_in_a_folder, help="Write every differing row to a .parquet or .csv file.")
def diff(names: tuple[str, ...], config: Path, as_json: bool, html: Path | None, out: Path | None) -> None:
    """Compare copies with their sources. Changes no table, incident or hold.

    Exits 0 if all are in sync or lagging, 1 if some have drifted, and 2 if some can't be compared.
    """
    from sentinel_dagster.app import App
    from sentinel_dagster.cli.diff_page import page
    from sentinel_dagster.cli.diff_rows import WRITERS, row_file
    from sentinel_dagster.config import load_settings

    if out and out.suffix.lower() not in WRITERS:
        raise click.BadParameter("its name must end in .parquet or .csv.", param_hint="--out")
    settings = load_settings(config)
    app = App(settings)
    settings = app.project.with_declared()
    chosen, results = settings.select(names), []
    with row_file(out) if out else nullcontext() as rows:
        for name in chosen:
            with progress() as tell:
                results.append(app.copies.diff(name, tell, sink=partial(rows.add, name) if rows else None))
            if not as_json:
                show(results[-1])
    if html:
        html.write_text(page(results, settings), encoding="utf-8")
    if as_json:
        print_json({"copies": [result.to_dict() for result in results]})
    for path in filter(None, (html, out)):
        console(stderr=True).print(text(f"Wrote {path}", "dim"), soft_wrap=True)
    verdicts = {result.verdict for result in results}
    raise click.exceptions.Exit(2 if Verdict.ERROR in verdicts else int(Verdict.DRIFTED in verdicts))


def show(comparison: "Comparison") -> None:
    """Print one result."""
    say(text(comparison.name, "bold"), badge(comparison.verdict.value), headline(comparison))
    for note in notes(comparison):
        say(f"  {note}")
    if comparison.samples and comparison.verdict is Verdict.DRIFTED:
        rows = [(s.kind, _cells(s.key), _cells(s.source), _cells(s.copy)) for s in comparison.samples]
        console().print(table(("sample", "key", "source", "copy"), rows))
    for suggestion in comparison.suggestions:
        say(text(f"  {suggestion}", "cyan"))


def _cells(cells: dict[str, str | None]) -> str:
    shown = [f"{name}={cell(value)}" for name, value in list(cells.items())[:_MOST_COLUMNS]]
    return ", ".join(shown + ["..."] * (len(cells) > _MOST_COLUMNS))
