"""`sentinel impact`, `gaps` and `discover`."""

from collections import Counter
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import click
from rich.text import Text
from rich.tree import Tree

from sentinel_dagster import lineage
from sentinel_dagster.cli.options import command, load_app, open_project
from sentinel_dagster.cli.terminal import badge, console, print_json, print_table, progress, say, text
from sentinel_dagster.discovery import proposals, search
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.lineage import Impact, Reach
from sentinel_dagster.lineage.impact import listing
from sentinel_dagster.model import Change, Decision
from sentinel_dagster.reports.reach import locate, undeclared_gaps

_DEEPEST = 8
_MOST_GAPS = 25


@command(json=True)
@click.argument("target", metavar="TABLE[.COLUMN]")
@click.option(
    "--change",
    type=click.Choice([change.value for change in Change], case_sensitive=False),
    help="The fault to suppose.  [default: values for a column, rows for a table]",
)
@click.option("--why", "asked", metavar="ASSET", help="Show the evidence for the decision about one asset.")
def impact(target: str, change: str | None, asked: str | None, as_json: bool, config: Path) -> None:
    """Show what a fault would reach, without there being one."""
    app = open_project(config)
    with progress("Reading the project's lineage"):
        asset, columns, note = locate(target, app.project)
        graph = app.catalog_lineage.widened(asset)
        answer = lineage.what_if(graph, asset, columns, change)
        answer = replace(answer, notes=(*answer.notes, note)) if note else answer
        why = lineage.why(graph, answer, graph.resolve(asked)) if asked else None
    if as_json:
        print_json(answer.to_dict() | ({"why": why.to_dict()} if why else {}))
    elif why:
        say(_heading(why.reach), f"\n{why.reach.reason}\n")
        rows = ((fact, badge(without)) for fact, without in why.evidence)
        print_table(["Evidence", "Without it"], rows)
        _notes(answer)
    else:
        show(answer)


def show(impact: Impact) -> None:
    """Draws each asset under the parent through which the fault comes."""
    faults = [f"{fault.change}: {', '.join(fault.columns)}" if fault.columns else "rows" for fault in impact.faults]
    tree = Tree(text(impact.asset, "bold") + text(f"  {'; '.join(faults)}", "dim"), guide_style="dim")
    branches = {impact.asset: (tree, 0)}
    for reach in impact.assets:
        above, depth = branches.get(reach.parent, (tree, 0))
        branch = above.add(_heading(reach) + text(f"\n{reach.reason}", "dim"))
        # Past this depth the indent would leave no room for words.
        branches[reach.name] = (branch, depth + 1) if depth < _DEEPEST else (above, depth)
    console().print(tree)
    counts = Counter(reach.decision for reach in impact.assets)
    if impact.assets:
        exposed = sum(reach.exposed for reach in impact.assets)
        summary = ", ".join(f"{counts[decision]} {decision}" for decision in Decision)
        say(f"\n{summary}." + (f" {exposed} exposed: no hold can protect what stores nothing." if exposed else ""))
    else:
        say("No asset is known to depend on it. Sentinel learns of them from `dbt` and `dagster` in sentinel.yaml.")
    _notes(impact)


def _heading(reach: Reach) -> Text:
    parts = [badge(reach.decision), text(reach.name, "bold")]
    if reach.kind != "table":
        parts.append(text(f"({reach.kind})", "dim"))
    if reach.exposed:
        parts.append(badge("exposed"))
    if reach.waits:
        parts.append(text("waits below a held table", "yellow"))
    if reach.carries:
        parts.append(text(f"carries the fault in {listing(reach.carries)}", "yellow"))
    if reach.owners and reach.decision != Decision.CONTINUE:
        parts.append(text(", ".join(reach.owners), "dim"))
    return text(" ").join(parts)


def _notes(impact: Impact) -> None:
    for note in impact.notes:
        say(text("Note:", "yellow"), note)


@command(json=True)
@click.option("--all", "everything", is_flag=True, help=f"List every gap, not only the worst {_MOST_GAPS}.")
def gaps(everything: bool, as_json: bool, config: Path) -> None:
    """Rank missing lineage, keys, intermediate assets and owners by the decisions that they spoil."""
    app = open_project(config)
    with progress() as report:
        assets = app.project.assets_of_copies()
        copies = {assets[name]: bool(copy.key) for name, copy in app.project.with_declared().copies.items()}
        found = [*undeclared_gaps(app.project), *lineage.gaps(app.project.graph(), copies, report)]
    if as_json:
        print_json({"gaps": [asdict(gap) for gap in found]})
    elif not found:
        say("No gaps: every copy has a key, and all that is downstream has an owner and known lineage.")
    else:
        shown = found if everything else found[:_MOST_GAPS]
        rows = ((gap.asset, gap.kind, gap.reviews, gap.holds, f"{gap.problem} {gap.fix}") for gap in shown)
        print_table(["Asset", "Missing", "Reviews", "Holds", "How to close it"], rows)
        more = f" --all lists {len(found) - len(shown)} more." if shown != found else ""
        say(text(f"\nCounted over one fault in each column of each copy.{more}", "dim"))


@command(json=True)
def discover(config: Path, as_json: bool) -> None:
    """Propose `copies:` entries for undeclared copies, and `sources:` limits from their sources' history.

    Prints YAML to paste into sentinel.yaml, and changes nothing. Exits 2 if something could not be looked at.
    """
    app = load_app(config)
    with progress() as report:
        with suppress(SentinelError):  # Listing the connections says why.
            app.wildcards.expand()
        found = search.discover(app.project.with_declared(), app.project.dbt_manifest, report)
    if as_json:
        entries = [
            {"name": name, "entry": each.entry(), "confidence": each.confidence, "evidence": each.evidence}
            for name, each in found.proposals.items()
        ]
        sources = [{"name": name, "entry": s.entry(), "evidence": s.evidence} for name, s in found.sources.items()]
        rest = {"listed": found.listed, "notes": found.notes, "errors": found.errors}
        print_json({"proposals": entries, "sources": sources, **rest})
    else:
        click.echo(proposals.as_yaml(found.proposals), nl=False)
        if found.sources:
            click.echo("\n" + proposals.as_yaml(found.sources, section="sources"), nl=False)
        listed = ", ".join(f"{tables:,} in {connection}" for connection, tables in found.listed.items())
        lines = [*found.notes, f"Tables listed: {listed or 'none'}. Entries proposed: {len(found.proposals):,}."]
        if found.proposals:
            lines.append("No rows were read. Paste the entries you want, then run `sentinel diff`.")
        for line in (*lines, *(f"Error: {error}" for error in found.errors)):
            say(line, stderr=True)
    raise click.exceptions.Exit(2 if found.errors else 0)
