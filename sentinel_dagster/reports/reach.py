"""What the commands and the console share of impact and gaps."""

from collections.abc import Mapping

from sentinel_dagster.config import CopySettings, TableName
from sentinel_dagster.config.loaders import LOADERS
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.lineage.graph import Graph
from sentinel_dagster.lineage.impact import listing
from sentinel_dagster.lineage.questions import ProjectGap
from sentinel_dagster.project import Project


def locate(target: str, project: Project) -> tuple[str, list[str], str | None]:
    """The asset and column to suppose a fault in, with a note where that is the copy of the table that was named."""
    graph, copies, assets = project.graph(), project.with_declared().copies, project.assets_of_copies()
    asset, columns = _named(target, graph, copies, assets)
    below = {}
    for name, copy in copies.items():
        own = assets[name]
        if own in graph.children(asset) and asset.rpartition("/")[2].lower() == copy.source.parts[-1].lower():
            below[own] = copy
    # Where Sentinel has the SQL that gives a copy from its source, the fault is followed from the source itself.
    if len(below) != 1 or any(graph.nodes[own].sql or graph.nodes[own].column_lineage for own in below):
        return asset, columns, None
    [(own, copy)] = below.items()
    note = f"The fault is followed from {own}, the copy of {asset}."
    if others := sorted(set(graph.children(asset)) - {own}):
        note += f" {listing(others)} read the source itself: list it under `sources:` to follow both."
    return own, [_in_copy(column, copy, graph, own) for column in columns], note


def _ends_with(table: TableName, typed: str) -> bool:
    """With or without the quotes that its name needs in SQL."""
    return ".".join(["", table.connection, *table.parts]).lower().endswith("." + typed.replace('"', "").lower())


def _in_copy(column: str, copy: CopySettings, graph: Graph, asset: str) -> str:
    """The copy's name for a column of its source."""
    known = graph.nodes[asset].columns if asset in graph.nodes else ()
    renamed = LOADERS[copy.loader].renamed([column], known) if copy.loader else {}
    return {old.lower(): new for old, new in (renamed | copy.rename).items()}.get(column.lower(), column)


def undeclared_gaps(project: Project) -> list[ProjectGap]:
    if not project.ledger.exists:
        return []
    with project.ledger.read() as tx:
        found = tx.findings.all(origin="phantom")
    return [ProjectGap(each.asset, "undeclared", 0, 0, each.summary, each.clears_when) for each in found]


def _named(
    target: str, graph: Graph, copies: Mapping[str, CopySettings], assets: Mapping[str, str]
) -> tuple[str, list[str]]:
    """The asset and column that TABLE[.COLUMN] names. Both may have dots, so the longest table name wins."""
    parts = target.split(".")
    for length in range(len(parts), 0, -1):
        table, column = ".".join(parts[:length]), ".".join(parts[length:])
        if any(f"/{name.lower()}".endswith(f"/{table.lower()}") for name in graph.nodes):
            found = {graph.resolve(table): column}
        else:
            found = {
                assets[name]: _in_copy(column, copy, graph, assets[name])
                for name, copy in copies.items()
                if name.lower() == table.lower() or any(_ends_with(side, table) for side in copy.ends)
            }
        if not found and (asset := graph.find_table(tuple(parts[:length]), guess=False)):
            found = {asset: column}
        if len(found) > 1:
            raise SentinelError(f'"{table}" is copied to {" and ".join(sorted(found))}. Name one of those.')
        for asset, column in found.items():
            return asset, [column] if length < len(parts) else []
    return graph.resolve(parts[0] if len(parts) < 3 else target), []
