"""All that Claude can call. Each tool only reads, is bounded, and answers with masked values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from inspect import signature
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from sentinel_dagster import telemetry
from sentinel_dagster.deadline import within
from sentinel_dagster.diagnosis.dbt_history import DbtHistory
from sentinel_dagster.diagnosis.evidence import Case, EvidenceKind, EvidenceSet, shown
from sentinel_dagster.diagnosis.gathering import first, suspects
from sentinel_dagster.diagnosis.probes import history, writes
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.lineage import what_if
from sentinel_dagster.masking import without_literals
from sentinel_dagster.query import Answer, Queries

INVESTIGATOR = ("get_lineage", "trace_column", "describe_asset", "get_history", "run_query")
ANALYST = ("find_tables", "describe_asset", "run_query")
_EVIDENCE_KINDS: dict[str, EvidenceKind] = {
    "get_lineage": "graph",
    "trace_column": "graph",
    "describe_asset": "graph",
    "get_history": "runtime",
    "find_tables": "context",
    "run_query": "runtime",
}
_MOST_ASSETS = 40


class Tools:
    """Claude may call only the methods on one allowlist. It is told their names, parameters and docstrings."""

    def __init__(self, allowed: Sequence[str], queries: Queries, evidence: EvidenceSet, case: Case | None) -> None:
        self.allowed = {name: getattr(self, name) for name in allowed}
        self.queries, self.evidence, self.case = queries, evidence, case
        self.resolver, self.dbt = queries.resolver, DbtHistory(queries)
        self.outcomes: list[Answer | SentinelError] = []
        """Of each query that was tried."""

    def call(self, name: str, given: Mapping[str, object], seconds: float) -> str:
        """The result, which also goes into the evidence."""
        if not (tool := self.allowed.get(name)):
            raise SentinelError(f"There is no such tool. The tools are {', '.join(self.allowed)}.")
        try:
            arguments = _arguments(tool).model_validate(given).model_dump()
        except ValidationError:
            raise SentinelError("The arguments don't fit the tool's schema.") from None
        with telemetry.span(f"execute_tool {name}"):
            content = within(seconds, lambda: tool(**arguments))
        title = f"{name}({', '.join(arguments.values())})"
        return shown(self.evidence.add("tools", title, content, _EVIDENCE_KINDS[name]))

    def get_lineage(self, asset: str, direction: Literal["upstream", "downstream"]) -> Any:
        """List the assets upstream of an asset (likeliest suspects first) or downstream, with their open findings."""
        asset, graph = self.resolver.resolve(asset), self.resolver.graph
        findings = (*self.case.incident.findings, *self.case.other_findings) if self.case else ()
        if direction == "upstream":
            names = list(suspects(self.resolver, asset, findings))
        else:
            copies = [link.asset for link in self.resolver.links(asset) if link.source == asset]
            names = graph.ordered({*copies}.union(*map(graph.downstream, [asset, *copies])))
        listed = [{"asset": n, "findings": [f.summary for f in findings if f.asset == n]} for n in names[:_MOST_ASSETS]]
        return first(listed, _MOST_ASSETS, len(names))

    def trace_column(self, asset: str, column: str) -> Any:
        """Show which downstream assets a fault in one column would reach, each with its column path."""
        asset, graph = self.resolver.resolve(asset), self.resolver.graph
        impact = what_if(graph, asset, [column], None) if asset in graph.nodes else graph.impact(asset, [])
        reached = [{"asset": r.name, "path": r.path, "reason": r.reason} for r in impact.assets if r.path]
        return first(reached, _MOST_ASSETS) | {"notes": impact.notes}

    def describe_asset(self, asset: str) -> Any:
        """Show an asset's columns, types, keys, descriptions, owners, parents and SQL, and which columns are
        protected."""
        asset = self.resolver.resolve(asset)
        node, masker = self.resolver.node(asset), self.queries.classification.masker(asset)
        parents = self.resolver.parents(asset)
        about: dict[str, Any] = {"asset": asset, "kind": node.kind, "parents": parents, "owners": node.owners}
        types = dict.fromkeys(node.columns, "")
        try:
            with self.queries.open(asset) as table:
                types = {each.name: each.type.name for each in table.fields}
                about["connection"] = table.name.connection
                about["dialect"] = self.queries.dialect(table.name.connection)
        except SentinelError as error:
            about["unreadable"] = str(error)
        ours, theirs = self.dbt.descriptions(asset), self.queries.descriptions(asset)
        both = {name: f"{ours[name]} {theirs[name]}" for name in ours if theirs.get(name, ours[name]) != ours[name]}
        texts = ours | theirs | both
        keys = [link.options.key for link in self.resolver.links(asset) if link.options.key]
        return about | {
            "description": texts.get(""),
            "keys": list(dict.fromkeys([*keys, *((column,) for column in self.dbt.unique_columns(asset))])),
            "protected": [column for column in types if masker.protects(column)],
            "columns": {name: " ".join(filter(None, [kind, texts.get(name.lower())])) for name, kind in types.items()},
            "warning": self.queries.doubts.get(asset),
            "sql": [without_literals(sql) if self.dbt.is_guarded(asset) else sql for sql in node.sql],
        }

    def get_history(self, asset: str) -> Any:
        """Show what lately happened to an asset: its Dagster runs, commits, writing statements, dbt results and
        edits."""
        asset = self.resolver.resolve(asset)
        names = self.resolver.node(asset).columns
        readers: dict[str, Callable[[], Any]] = {
            "runs": lambda: self.case and self.case.runs_of(asset, names),
            "commits": lambda: history(self.queries, self.resolver.table(asset)),
            "tasks": lambda: writes(self.queries, asset, "task"),
            "statements": lambda: writes(self.queries, asset, "query"),
            "dbt": lambda: self.dbt.results([asset], names),
            "git": lambda: self.dbt.edits([asset]),
        }
        found: dict[str, Any] = {}
        for topic, reader in readers.items():
            try:
                found[topic] = reader() or None
            except SentinelError as error:
                found[topic] = {"unavailable": str(error)}
        return found

    def find_tables(self, words: str) -> Any:
        """Find the tables whose names, columns or descriptions have the most of these words."""
        stems, scored = {word.lower().removesuffix("s") for word in words.split() if len(word) > 2}, []
        for asset in self.resolver.assets():
            if (node := self.resolver.node(asset)).relation or self.resolver.links(asset):
                texts = self.dbt.descriptions(asset)
                haystack = " ".join([*node.columns, *texts, *texts.values()]).lower()
                score = sum(2 for word in stems if word in asset.lower()) + sum(1 for word in stems if word in haystack)
                scored.append((-score, asset, texts.get("")))
        return first([{"asset": asset, "description": text} for _, asset, text in sorted(scored)], _MOST_ASSETS)

    def run_query(self, sql: str) -> Any:
        """Run one SELECT over assets in one connection, in its dialect. Name each table by its asset name, quoted if
        it has a slash. A protected column may only be selected as it is (it comes back hashed), counted, grouped by,
        tested for NULL, or matched with another protected column. Rows and time are bounded, so aggregate."""
        try:
            answer = self.queries.run(sql)
        except SentinelError as error:
            self.outcomes.append(error)
            raise
        self.outcomes.append(answer)
        return {"warnings": answer.warnings} | asdict(answer)


def _arguments(tool: Callable[..., Any]) -> type[BaseModel]:
    fields: dict[str, Any] = {name: (each.annotation, ...) for name, each in signature(tool).parameters.items()}
    return create_model(tool.__name__, __config__=ConfigDict(extra="forbid"), **fields)


def definition(tool: Callable[..., Any]) -> dict[str, Any]:
    schema = {name: value for name, value in _arguments(tool).model_json_schema().items() if name != "title"}
    return {"name": tool.__name__, "description": " ".join(str(tool.__doc__).split()), "input_schema": schema}
