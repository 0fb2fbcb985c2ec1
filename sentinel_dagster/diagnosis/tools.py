"""All that Claude can call. Each tool only reads, is bounded, and answers with masked values."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict

from sentinel_dagster.diagnosis.case import Case
from sentinel_dagster.diagnosis.dbt_history import DbtHistory
from sentinel_dagster.diagnosis.evidence import Kind
from sentinel_dagster.diagnosis.gathering import first, runs_of
from sentinel_dagster.diagnosis.suspects import suspects
from sentinel_dagster.diagnosis.table_history import has_writes, history, writes
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.lineage import what_if
from sentinel_dagster.masking import without_literals
from sentinel_dagster.query import Answer, Queries

_MOST_ASSETS = 40


@dataclass
class ToolContext:
    """What the tools work with."""

    queries: Queries
    case: Case | None = None
    outcomes: list[Answer | SentinelError] = field(default_factory=list)
    """Of each query that was tried."""

    def __post_init__(self) -> None:
        self.resolver, self.dbt = self.queries.resolver, DbtHistory(self.queries)


class Tool(BaseModel):
    """Its docstring is what Claude is told."""

    model_config = ConfigDict(extra="forbid")
    name: ClassVar[str]
    kind: ClassVar[Kind]

    def run(self, context: ToolContext) -> Any:
        raise NotImplementedError


class _Lineage(Tool):
    """List the assets upstream of an asset (likeliest suspects first) or downstream, with their open findings."""

    name, kind = "get_lineage", "graph"
    asset: str
    direction: Literal["upstream", "downstream"]

    def run(self, context: ToolContext) -> Any:
        asset, graph = context.resolver.resolve(self.asset), context.resolver.graph
        findings = (*context.case.findings, *context.case.other_findings) if context.case else ()
        if self.direction == "upstream":
            names = [suspect.asset for suspect in suspects(context.resolver, asset, findings)]
        else:
            copies = [link.asset for link in context.resolver.links(asset) if link.source == asset]
            names = graph.ordered({*copies}.union(*map(graph.downstream, [asset, *copies])))
        listed = [{"asset": n, "findings": [f.summary for f in findings if f.asset == n]} for n in names[:_MOST_ASSETS]]
        return first(listed, _MOST_ASSETS, len(names))


class _TraceColumn(Tool):
    """Show which downstream assets a fault in one column would reach, each with its column path."""

    name, kind = "trace_column", "graph"
    asset: str
    column: str

    def run(self, context: ToolContext) -> Any:
        asset, graph = context.resolver.resolve(self.asset), context.resolver.graph
        impact = what_if(graph, asset, [self.column], None) if asset in graph.nodes else graph.impact(asset, [])
        reached = [{"asset": r.name, "path": r.path, "reason": r.reason} for r in impact.assets if r.path]
        return first(reached, _MOST_ASSETS) | {"notes": impact.notes}


class _Describe(Tool):
    """Show an asset's columns, types, keys, descriptions, owners, parents and SQL, and which columns are protected."""

    name, kind = "describe_asset", "graph"
    asset: str

    def run(self, context: ToolContext) -> Any:
        resolver, asset = context.resolver, context.resolver.resolve(self.asset)
        node, masker = resolver.node(asset), context.queries.classification.masker(asset)
        about: dict[str, Any] = {
            "asset": asset,
            "kind": node.kind,
            "parents": resolver.parents(asset),
            "owners": node.owners,
        }
        types = dict.fromkeys(node.columns, "")
        try:
            with context.queries.open(asset) as table:
                types = {each.name: each.type.name for each in table.fields}
                about |= {
                    "connection": table.name.connection,
                    "dialect": context.queries.dialect(table.name.connection),
                }
        except SentinelError as error:
            about["unreadable"] = str(error)
        ours, theirs = context.dbt.descriptions(asset), context.queries.descriptions(asset)
        texts = (
            ours
            | theirs
            | {name: f"{ours[name]} {theirs[name]}" for name in ours if theirs.get(name, ours[name]) != ours[name]}
        )
        keys = [link.options.key for link in resolver.links(asset) if link.options.key]
        return about | {
            "description": texts.get(""),
            "keys": list(dict.fromkeys([*keys, *((column,) for column in context.dbt.unique_columns(asset))])),
            "protected": [column for column in types if masker.protects(column)],
            "columns": {name: " ".join(filter(None, [kind, texts.get(name.lower())])) for name, kind in types.items()},
            "warning": context.queries.doubts.get(asset),
            "sql": [without_literals(sql) if context.dbt.is_guarded(asset) else sql for sql in node.sql],
        }


class _History(Tool):
    """Show what lately happened to an asset: its Dagster runs, commits, writing statements, dbt results and edits."""

    name, kind = "get_history", "runtime"
    asset: str

    def run(self, context: ToolContext) -> Any:
        asset = context.resolver.resolve(self.asset)
        names, table = context.resolver.node(asset).columns, context.resolver.table(asset)
        is_logged = has_writes(context.queries, asset)
        readers: dict[str, Callable[[], Any]] = {
            "runs": lambda: context.case and runs_of(context.case, asset, names),
            "commits": lambda: history(context.queries, table),
            "tasks": lambda: is_logged and writes(context.queries, asset, "task"),
            "statements": lambda: is_logged and writes(context.queries, asset, "query"),
            "dbt": lambda: context.dbt.results([asset], names),
            "git": lambda: context.dbt.edits([asset]),
        }
        found: dict[str, Any] = {}
        for topic, reader in readers.items():
            try:
                found[topic] = reader() or None
            except SentinelError as error:
                found[topic] = {"unavailable": str(error)}
        return found


class _FindTables(Tool):
    """Find the tables whose names, columns or descriptions have the most of these words."""

    name, kind = "find_tables", "context"
    words: str

    def run(self, context: ToolContext) -> Any:
        words, scored = {word.lower().removesuffix("s") for word in self.words.split() if len(word) > 2}, []
        for asset in context.resolver.assets():
            if (node := context.resolver.node(asset)).relation or context.resolver.links(asset):
                texts = context.dbt.descriptions(asset)
                haystack = " ".join([*node.columns, *texts, *texts.values()]).lower()
                score = sum(2 for word in words if word in asset.lower()) + sum(1 for word in words if word in haystack)
                scored.append((-score, asset, texts.get("")))
        return first([{"asset": asset, "description": text} for _, asset, text in sorted(scored)], _MOST_ASSETS)


class _Query(Tool):
    """Run one SELECT over assets in one connection, in its dialect. Name each table by its asset name, quoted if it
    has a slash. A protected column may only be selected as it is (it comes back hashed), counted, grouped by, tested
    for NULL, or matched with another protected column. Rows and time are bounded, so aggregate."""

    name, kind = "run_query", "runtime"
    sql: str

    def run(self, context: ToolContext) -> Any:
        try:
            answer = context.queries.run(self.sql)
        except SentinelError as error:
            context.outcomes.append(error)
            raise
        context.outcomes.append(answer)
        return {"warnings": answer.warnings} | asdict(answer)


INVESTIGATOR: tuple[type[Tool], ...] = (_Lineage, _TraceColumn, _Describe, _History, _Query)
ANALYST: tuple[type[Tool], ...] = (_FindTables, _Describe, _Query)
