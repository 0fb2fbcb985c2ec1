"""What a person asks of the graph: what a made-up fault would reach, why an asset is held, and what is missing."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, Self

from sentinel_dagster.errors import SentinelError, suggest
from sentinel_dagster.lineage.carrying import LIVE, contain
from sentinel_dagster.lineage.flow import Gap
from sentinel_dagster.lineage.graph import Graph
from sentinel_dagster.lineage.impact import Impact, Reach, columns_read, label, listing, phrase
from sentinel_dagster.lineage.nodes import Node
from sentinel_dagster.lineage.relation import REST, ROWS, is_column
from sentinel_dagster.lineage.spread import EVERYTHING, FAILS, Assumption, Cause, Damage, spread
from sentinel_dagster.model import Change, Decision, Fault, Progress, quietly


class Lineage:
    """Tells which models a fault in a table can reach, from plain SQL with no project around it.

    >>> lineage = Lineage.from_sql({"orders": ["id", "amount"]}, {"big": "select id from orders where amount > 100"})
    >>> lineage.impact("orders", ["amount"]).to_dict()["assets"][0]["decision"]
    'hold'
    """

    def __init__(self, _graph: Graph) -> None:
        self._graph = _graph

    @classmethod
    def from_sql(cls, tables: Mapping[str, Sequence[str]], models: Mapping[str, str], dialect: str = "duckdb") -> Self:
        """`tables` gives each base table's columns in order, or none where they aren't known.

        A model whose SQL can't be read may read anything, so it gets `review` for every fault.
        """
        from sentinel_dagster.lineage.sql.parsing import UnreadableError, check_dialect, parse, tables_in

        dialect = check_dialect(dialect)
        _check(tables, models)
        relations = {name: tuple(part.strip('"') for part in name.split(".")) for name in (*tables, *models)}
        nodes = [Node(name, "external", (), relations[name], tuple(tables[name] or ())) for name in tables]
        for name, sql in models.items():
            try:
                named, stray = tuple(tables_in(parse(sql, dialect), dialect)), False
            except (UnreadableError, RecursionError):
                named, stray = tuple((word,) for word in re.findall(r"\w+", sql)), True
            nodes.append(Node(name, relation=relations[name], sql=(sql,), dialect=dialect, mentions=named, stray=stray))
        return cls(Graph(nodes))

    def impact(self, table: str, columns: Iterable[str] = (), change: str | None = None) -> Impact:
        """What would be held if `columns` of `table` had wrong `values` or were `dropped`, or it had wrong `rows`."""
        names = [columns] if isinstance(columns, str) else list(columns or ())
        if not all(isinstance(name, str) for name in (table, *names)):
            raise SentinelError('Name the table and its columns as text, such as impact("orders", ["amount"]).')
        asset = table if table in self._graph.nodes else self._graph.find_table(tuple(table.split(".")))
        return what_if(self._graph, asset or self._graph.resolve(table), names, change)


def _check(tables: object, models: object) -> None:
    if not isinstance(tables, Mapping) or not isinstance(models, Mapping):
        raise SentinelError("tables must map names to lists of columns, and models must map names to SQL.")
    for name, columns in tables.items():
        listed = isinstance(columns or (), Iterable) and not isinstance(columns, str)
        if not listed or not all(isinstance(text, str) for text in (name, *(columns or ()))):
            raise SentinelError(f'The columns of table "{name}" must be a list of names, such as ["id", "amount"].')
    for name, sql in models.items():
        if not isinstance(name, str) or not isinstance(sql, str):
            raise SentinelError(f'Model "{name}" must be given as SQL text.')
        if name in tables:
            raise SentinelError(f'"{name}" is both a table and a model. Give one of them another name.')


def what_if(graph: Graph, asset: str, columns: Sequence[str], change: str | None) -> Impact:
    """With no `change`, named columns hold wrong values, and a whole table has wrong rows."""
    word = str(change or (Change.VALUES if columns else Change.ROWS)).lower()
    # A mistyped name is refused, since "nothing is affected" would be believed.
    if word not in list(Change):
        raise SentinelError(f'There is no change named "{change}". {suggest(word, [c.value for c in Change])}')
    if not all(columns):
        raise SentinelError(f"Name a column of {asset}, or else the table alone.")
    known = known_columns(graph, asset) if columns else []
    unlisted = [column for column in columns if column.lower() not in known]
    hint = f'"{unlisted[0]}". {suggest(unlisted[0], known) if known else ""}'.strip() if unlisted else ""
    if unlisted and REST not in graph.flow(asset).columns:
        raise SentinelError(f"{asset} has no column {hint}")
    impact = graph.impact(asset, [Fault(Change(word), () if word == Change.ROWS else tuple(columns))], withheld=True)
    if not unlisted:
        return impact
    doubt = f"The columns of {asset} aren't all known, and nothing downstream names {hint}"
    # A star can hold an asset for a column that nothing names. Short of that, this is more likely a typo.
    decisions = {reach.decision for reach in impact.assets}
    is_typo = Decision.REVIEW not in decisions or get_close_matches(unlisted[0].lower(), known, cutoff=0.8)
    if Decision.HOLD not in decisions and is_typo:
        raise SentinelError(doubt)
    return replace(impact, notes=(*impact.notes, doubt))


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


class DecidingFact(NamedTuple):
    fact: str
    without: Decision
    """The decision if this one fact were not so. The same as before where another path forces it too."""


class DecisionProof(NamedTuple):
    reach: Reach
    evidence: tuple[DecidingFact, ...]

    def to_dict(self) -> dict[str, Any]:
        evidence = [{"fact": fact, "without": without.value} for fact, without in self.evidence]
        return self.reach.to_dict() | {"evidence": evidence}


def why(graph: Graph, impact: Impact, asset: str) -> DecisionProof:
    """The least evidence that forces a decision, found by deciding again without each piece."""
    root = impact.asset
    reach = next((reach for reach in impact.assets if reach.name == asset), None)
    if asset == root:
        raise SentinelError(f"The fault is in {asset} itself, and no asset is held by its own fault.")
    if not reach:
        raise SentinelError(f"{asset} is not downstream of {root}, so a fault there decides nothing about it.")
    graph = graph.without_publishing(root)
    if asset not in graph.downstream(root):
        return DecisionProof(reach, (DecidingFact(reach.reason, Decision.HOLD),))
    graph = graph.tracing(root, impact.faults)
    above = graph.upstream(asset) | {asset}
    among = [each.name for each in impact.assets if each.name in above]
    damage = spread(graph, root, impact.faults, among)

    def decide(assumption: Assumption) -> Decision:
        return spread(graph, root, impact.faults, among, assumption).get(asset, Damage()).decision

    evidence = []
    if cause := damage.get(asset, Damage()).cause:
        origin = cause.steps()[0]
        fact = f"{label(origin)} is gone." if origin.part in damage[root].gone else f"The fault is in {phrase(origin)}."
        evidence.append(DecidingFact(fact, decide(Assumption(healthy=origin.part))))
        for before, step in pairwise(cause.steps()):
            without = decide(Assumption(unread=(step.asset, before.asset, before.part)))
            evidence.append(DecidingFact(_link(before, step), without))
    else:
        for name in among:
            reached = [p for p in graph.nodes[name].parents if p in damage and damage[p].cause]
            if reached and (without := decide(Assumption(unknown=name))) != Decision.CONTINUE:
                reads = columns_read(graph.flow(name), reached)
                proof = "The SQL" if graph.nodes[name].sql else "The declared lineage"
                use = f"how it uses {listing(reads)}" if reads else f"no use of any column of {listing(reached)}"
                evidence.append(DecidingFact(f"{proof} of {name} shows {use}.", without))
    return DecisionProof(reach, tuple(evidence))


def _link(before: Cause, step: Cause) -> str:
    if step.gap:
        return f"{step.asset} may depend on {phrase(before)}: {step.gap.unknown}."
    if before.part in (EVERYTHING, FAILS):
        return f"{step.asset} depends on {before.asset}."
    if step.part == FAILS:
        return f"{step.asset} can't be built without {label(before)}."
    if step.part == ROWS:
        return f"{step.asset} depends on {phrase(before)}{f', through {step.clause}' if step.clause else ''}."
    return f"The fault passes from {phrase(before)} to {phrase(step)}."


@dataclass(frozen=True)
class ProjectGap:
    asset: str
    kind: str
    """lineage, key, intermediate, owner or undeclared."""
    reviews: int
    """The `review` decisions that it causes, over one fault in each column of each copy."""
    holds: int
    """Over the same faults: the holds that a key or a listing would spare; for an owner, the times nobody is told."""
    problem: str
    fix: str


def gaps(graph: Graph, copies: Mapping[str, bool], progress: Progress = quietly) -> list[ProjectGap]:
    """What is missing, ranked by the decisions that it spoils. `copies` says whether each copy's asset has a key."""
    reviews: Counter[Gap] = Counter()
    stopped: Counter[str] = Counter()
    freed: Counter[str] = Counter()
    below = cache(graph.downstream)
    found = []
    watched: set[str] = set()
    listed = {name for name, node in graph.nodes.items() if node.intermediate}
    for root, has_key in copies.items():
        progress(f"Trying a fault in each column of {root}")
        downstream = graph.ordered(graph.downstream(root))
        if not downstream:
            fix = "If something does, set the copy's `asset`, and `dbt` or `dagster`, in sentinel.yaml."
            found.append(ProjectGap(root, "lineage", 0, 0, "Nothing is known to depend on it.", fix))
            continue
        watched.update((root, *downstream))
        spared = 0
        for column in known_columns(graph, root) or ["(any column)"]:
            faults = [Fault(Change.VALUES, (column,))]
            damage = spread(traced := graph.tracing(root, faults), root, faults, downstream)
            now = contain(traced, root, faults, downstream, damage, listed)
            if now.waiting:
                best = contain(traced, root, faults, downstream, damage, graph.nodes)
                healthy = {name for name in now.waiting - best.waiting if name not in damage or not damage[name].cause}
                healthy -= {name for name in healthy if graph.nodes[name].kind == "dashboard"}
                tables = (name for name in best.carriers - listed if graph.nodes[name].kind not in LIVE)
                freed.update({name: len(healthy & below(name)) for name in tables} if healthy else {})
            causes = {name: cause for name, each in damage.items() if (cause := each.cause)}
            stopped.update(causes.keys())
            spared += len(downstream) + 1 - len(causes)
            for cause in (cause for cause in causes.values() if cause.unsure):
                reviews.update({step.gap for step in cause.steps() if step.gap})
        if not has_key:
            problem = "It has no key, so a changed value counts as wrong rows, which hold everything downstream."
            found.append(ProjectGap(root, "key", 0, spared, problem, "Set the copy's `key` in sentinel.yaml."))

    for name, count in (+freed).items():
        problem = "While it is held, assets below it wait that the fault can't reach."
        fix = "If only other assets read it, list it under `intermediate` in sentinel.yaml."
        found.append(ProjectGap(name, "intermediate", 0, count, problem, fix))
    for gap, count in reviews.items():
        found.append(ProjectGap(gap.asset, "lineage", count, 0, f"{gap.unknown[0].upper()}{gap.unknown[1:]}.", gap.fix))
    for node in (graph.nodes[name] for name in watched):
        if node.incomplete:
            problem = f"More may depend on it than is listed: {node.incomplete}"
            found.append(ProjectGap(node.name, "lineage", 0, 0, problem, "Scan again once its lineage can be read."))
        if not node.owners and node.kind != "ephemeral":
            where = "meta.owner in dbt" if node.unique_id else "`owners` on the Dagster asset"
            found.append(ProjectGap(node.name, "owner", 0, stopped[node.name], "It has no owner.", f"Set {where}."))
    return sorted(found, key=lambda each: (-each.reviews, each.kind == "owner", -each.holds, each.asset, each.problem))
