"""Faults that a person makes up. A mistyped name is refused, since "nothing is affected" would be believed."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

from sentinel_dagster.errors import SentinelError, suggest
from sentinel_dagster.lineage.graph import Graph
from sentinel_dagster.lineage.impact import Impact
from sentinel_dagster.lineage.relation import REST, is_column
from sentinel_dagster.model import Change, Decision, Fault


def what_if(graph: Graph, asset: str, columns: Sequence[str], change: str | None) -> Impact:
    """With no `change`, named columns hold wrong values, and a whole table has wrong rows."""
    word = str(change or (Change.VALUES if columns else Change.ROWS)).lower()
    if word not in list(Change):
        raise SentinelError(f'There is no change named "{change}". {suggest(word, [c.value for c in Change])}')
    if not all(columns):
        raise SentinelError(f"Name a column of {asset}, or else the table alone.")
    known = known_columns(graph, asset) if columns else []
    unlisted = [column for column in columns if column.lower() not in known]
    hint = f'"{unlisted[0]}". {suggest(unlisted[0], known) if known else ""}'.strip() if unlisted else ""
    if unlisted and REST not in graph.flow(asset).columns:
        raise SentinelError(f"{asset} has no column {hint}")
    impact = graph.impact(asset, [Fault(Change(word), () if word == Change.ROWS else tuple(columns))])
    if not unlisted:
        return impact
    doubt = f"The columns of {asset} aren't all known, and nothing downstream names {hint}"
    # A star can hold an asset for a column that nothing names. Short of that, this is more likely a typo.
    if not any(reach.decision == Decision.HOLD for reach in impact.assets) and _is_typo(impact, unlisted[0], known):
        raise SentinelError(doubt)
    return replace(impact, notes=(*impact.notes, doubt))


def _is_typo(impact: Impact, column: str, known: Sequence[str]) -> bool:
    unaffected = all(reach.decision == Decision.CONTINUE for reach in impact.assets)
    return unaffected or bool(get_close_matches(column.lower(), known, cutoff=0.8))


def known_columns(graph: Graph, asset: str) -> list[str]:
    """An asset's columns; where they aren't all known, those that assets downstream ask it for."""
    names = {*graph.flow(asset).columns, *(column.lower() for column in graph.nodes[asset].columns)}
    if REST in names:
        carriers = {asset}
        for name in graph.ordered(graph.downstream(asset)):
            flow = graph.flow(name)
            reads = [read for read in flow.reads if read.table in carriers]
            names.update(r.column for r in reads if r.table == asset or r.column not in graph.flow(r.table).columns)
            if any(r.table in carriers and r.column == REST for c in flow.output.columns for r in c.passes):
                carriers.add(name)
    return sorted(name for name in names if is_column(name))
