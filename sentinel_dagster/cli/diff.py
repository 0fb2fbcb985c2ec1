"""`sentinel diff`, and a comparison in words, for the terminal and the page alike."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import click

from sentinel_dagster.checks.copy_findings import describe_change
from sentinel_dagster.cli.options import command, load_app
from sentinel_dagster.cli.terminal import badge, print_json, print_table, progress, say, text, warn
from sentinel_dagster.compare import Comparison
from sentinel_dagster.config import Settings
from sentinel_dagster.errors import counted, in_bytes
from sentinel_dagster.masking import cell
from sentinel_dagster.model import Verdict, now

_FILE = click.Path(dir_okay=False, path_type=Path)
_MOST_COLUMNS = 6
_WORST_FIRST = (Verdict.ERROR, Verdict.DRIFTED, Verdict.LAGGING, Verdict.IN_SYNC)


def _in_a_folder(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"the folder {path.parent} does not exist.")
    return path


@command(json=True)
@click.argument("names", nargs=-1)
@click.option("--html", type=_FILE, callback=_in_a_folder, help="Write a page that shows where the differences are.")
@click.option("--out", type=_FILE, callback=_in_a_folder, help="Write every differing row to a .parquet or .csv file.")
def diff(names: tuple[str, ...], config: Path, as_json: bool, html: Path | None, out: Path | None) -> None:
    """Compare copies with their sources. Changes no table, incident or hold.

    Exits 0 if all are in sync or lagging, 1 if some have drifted, and 2 if some can't be compared.
    """
    from sentinel_dagster.cli.diff_rows import WRITERS, row_file

    if out and out.suffix.lower() not in WRITERS:
        raise click.BadParameter("its name must end in .parquet or .csv.", param_hint="--out")
    app = load_app(config)
    warn(*app.wildcards.expand(), *(finding.summary for finding in app.wildcards.notes()), stderr=True)
    settings = app.project.with_declared()
    chosen, results = settings.select(names), []
    with row_file(out) if out else nullcontext() as rows:
        for name in chosen:
            with progress() as tell:
                results.append(app.copies.diff(name, tell, sink=partial(rows.add, name) if rows else None))
            if not as_json:
                show(results[-1])
    if html:
        html.write_text(_page(results, settings), encoding="utf-8")
    if as_json:
        print_json({"copies": [result.to_dict() for result in results]})
    for path in filter(None, (html, out)):
        say(text(f"Wrote {path}", "dim"), stderr=True)
    raise click.exceptions.Exit(exit_code(results))


def exit_code(results: Sequence[Comparison]) -> int:
    return max(({Verdict.DRIFTED: 1, Verdict.ERROR: 2}.get(result.verdict, 0) for result in results), default=0)


def show(comparison: Comparison) -> None:
    """Print one result."""
    say(text(comparison.name, "bold"), badge(comparison.verdict.value), headline(comparison))
    for note in notes(comparison):
        say(f"  {note}")
    if comparison.samples and comparison.verdict is Verdict.DRIFTED:
        rows = [(s.kind, _cells(s.key), _cells(s.source), _cells(s.copy)) for s in comparison.samples]
        print_table(("sample", "key", "source", "copy"), rows)
    for warning in comparison.warnings:
        say(" ", badge("warn"), warning)
    for suggestion in comparison.suggestions:
        say(text(f"  {suggestion}", "cyan"))


def _cells(cells: dict[str, str | None]) -> str:
    shown = [f"{name}={cell(value)}" for name, value in list(cells.items())[:_MOST_COLUMNS]]
    return ", ".join([*shown, "..."] if len(cells) > _MOST_COLUMNS else shown)


def _page(results: Sequence[Comparison], settings: Settings) -> str:
    """It needs no other file, no script and no network."""
    from jinja2 import Environment, StrictUndefined

    templates = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    templates.filters |= {"cell": cell, "headline": headline, "notes": notes, "number": "{:,}".format}
    template = templates.from_string(Path(__file__).with_name("diff_page.html").read_text(encoding="utf-8"))
    ordered = sorted(results, key=lambda result: _WORST_FIRST.index(result.verdict))
    return template.render(results=ordered, copies=settings.copies, at=now())


def headline(result: Comparison) -> str:
    if result.verdict is Verdict.ERROR:
        return result.error or ""
    compared = f"{counted(result.source_rows, 'row')}, {counted(sum(c.compared for c in result.columns), 'column')}"
    counts = {"missing": result.missing, "extra": result.extra, "changed": result.changed}
    found = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    stats, cost = result.stats, ""
    if stats.statements is not None:
        cost = f", {counted(stats.statements, 'statement')}"
        cost += "" if stats.bytes_scanned is None else f", {in_bytes(stats.bytes_scanned)} scanned"
    return f"{found or 'no row differs'} (compared {compared} in {stats.seconds:.2f}s{cost})"


def notes(result: Comparison) -> Iterator[str]:
    for change in result.schema:
        yield f"The column {describe_change(change.kind, change.column, change.detail)}."
    if result.changed_columns:
        yield f"Changed: {', '.join(f'{name} ({count:,})' for name, count in result.changed_columns.items())}."
    if result.duplicate_keys:
        yield f"Found more than once: {counted(result.duplicate_keys, 'key')}."
    if result.movement:
        yield result.movement.reason
        if result.behind and result.verdict is Verdict.LAGGING:
            yield f"That becomes drift at {result.behind.deadline:%Y-%m-%d %H:%M:%S} UTC."
