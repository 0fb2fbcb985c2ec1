"""Gathers an incident's evidence. Its size does not depend on the size of the graph."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from sentinel_dagster.config import TableName
from sentinel_dagster.diagnosis import probes
from sentinel_dagster.diagnosis.dbt_history import DbtHistory, Edit
from sentinel_dagster.diagnosis.evidence import Case, EvidenceSet, Run, moved
from sentinel_dagster.engines.abilities import TableHistory, Write
from sentinel_dagster.model import Finding, Scan, Severity
from sentinel_dagster.query import Link, TableResolver
from sentinel_dagster.reports.views import reached

_MOST_FINDINGS = 8
_MOST_SUSPECTS = 12
_MOST_REACHED = 15
_MOST_MODELS = 6


@dataclass
class Facts:
    """The evidence as the rules read it. None is what could not be read."""

    case: Case
    finding: Finding
    link: Link | None = None
    scan: Scan | None = None
    source_history: TableHistory | None = None
    copy_history: TableHistory | None = None
    runs: list[Run] | None = None
    statements: list[Write] = field(default_factory=list)
    edits: list[Edit] | None = None
    renames: dict[str, str] = field(default_factory=dict)
    repeats: dict[str, int] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)

    def moved(self, side: Literal["source", "copy"]) -> bool | None:
        return moved(self.scan, side)

    def runs_since(self, moment: datetime | None) -> list[Run]:
        """Those that have ended, newest first."""
        return [run for run in self.runs or () if run.status != "running" and (moment is None or run.at > moment)]


def gather(case: Case, evidence: EvidenceSet) -> Facts:
    incident, copies = case.incident, case.resolver.settings.copies
    # A comparison says more of the cause than a check or a run that failed on the same table.
    findings = sorted(incident.findings, key=lambda f: (f.asset != incident.asset, f.origin not in copies))
    facts = Facts(case, findings[0])
    for finding in findings[:_MOST_FINDINGS]:
        topic = "finding" if finding is facts.finding else "other findings"
        evidence.add(topic, f"{finding.asset}: {finding.summary}", {"kind": finding.kind, **finding.evidence})
    if facts.finding.origin in copies:
        facts.link, facts.scan = case.resolver.link(facts.finding.origin), case.scans.get(facts.finding.origin)
    near = _graph(case, facts.finding.asset, evidence)
    if facts.link:
        _tables(facts, facts.link, evidence)
    # What an error's gist may keep.
    names = [asset.rpartition("/")[2] for asset in near]
    names += [column for asset in near for column in case.resolver.node(asset).columns]
    names += [column for finding in incident.findings for fault in finding.faults for column in fault.columns]
    _runs(facts, evidence, names)
    dbt, models = DbtHistory(case.queries), [*near[:_MOST_MODELS], *reached(incident)[:_MOST_MODELS]]
    evidence.read("dbt", "dbt's latest results", lambda: dbt.results(models, names))
    facts.edits = evidence.read("git", "Recent changes to the models involved", lambda: dbt.edits(near[:_MOST_MODELS]))
    if case.earlier:
        earlier = [
            {"id": e.id, "opened_at": e.opened_at, "resolved_at": e.resolved_at}
            | ({"cause": e.diagnosis.cause, "summary": e.diagnosis.summary} if e.diagnosis else {})
            for e in case.earlier
        ]
        evidence.add("earlier", f"Earlier incidents on {incident.asset}", earlier, "context")
    evidence.read("lesson", "The lesson of a like incident", lambda: case.recall(incident), "context")
    return facts


def suspects(resolver: TableResolver, asset: str, findings: Sequence[Finding]) -> dict[str, int]:
    """Each asset upstream, with its distance. An error comes before a warning before nothing, then the nearest."""
    distance, reported = resolver.upstream(asset), {finding.asset for finding in findings}
    failing = {finding.asset for finding in findings if finding.severity is Severity.ERROR}
    ranked = sorted(distance, key=lambda name: (name not in failing, name not in reported, distance[name], name))
    return {name: distance[name] for name in ranked}


def _graph(case: Case, asset: str, evidence: EvidenceSet) -> list[str]:
    """Returns the assets worth a closer look, likeliest first."""
    resolver = case.resolver
    ranked = suspects(resolver, asset, case.other_findings)
    likeliest = list(ranked)[:_MOST_SUSPECTS]
    near = list(dict.fromkeys([asset, case.incident.asset, *likeliest]))
    lineage = [{"asset": a, "parents": resolver.parents(a)[:10], "owners": resolver.node(a).owners} for a in near]
    evidence.add("lineage", f"What {asset} is made from", first(lineage, len(near), len(ranked) + 1), "graph")
    shown = ("name", "decision", "path", "reason")
    below = [
        {name: r[name] for name in shown}
        for r in case.incident.reach
        if r["decision"] != "continue" or r.get("carries")
    ]
    evidence.add("reach", f"What the fault in {case.incident.asset} reaches", first(below, _MOST_REACHED), "graph")
    checks = []
    for name in likeliest:
        own = [finding for finding in case.other_findings if finding.asset == name]
        findings = [f"{f.severity} {f.kind} {f.incident or ''}: {f.summary}"[:300] for f in own[:3]]
        scans = [case.scans.get(link.name) for link in resolver.links(name) if link.asset == name]
        last_scans = [{"verdict": scan.verdict, "at": scan.started_at} for scan in scans if scan]
        about = {"asset": name, "distance": ranked[name], "findings": findings, "last_scans": last_scans}
        checks.append(about | {"last_built": case.built_at.get(name)})
    evidence.add("upstream", "Checks upstream, by severity and nearness", first(checks, len(checks), len(ranked)))
    return near


def _tables(facts: Facts, link: Link, evidence: EvidenceSet) -> None:
    queries, found = facts.case.queries, facts.finding.evidence
    if facts.scan and facts.scan.passed_at:
        sides = {"source_changed": facts.moved("source"), "copy_changed": facts.moved("copy")}
        title = "Which table changed since the last scan that passed"
        evidence.add("baseline", title, {"passed_at": facts.scan.passed_at, **sides})
    facts.source_history = _history(facts, evidence, "source history", link.options.source)
    facts.copy_history = _history(facts, evidence, "copy history", link.options.target)
    if link.options.query:
        return
    if facts.finding.kind == "schema":
        old = [c["copy_column"] for c in found["changes"] if c["kind"] == "dropped_in_source" and not c["detail"]]
        new = [c["column"] for c in found["changes"] if c["kind"] in ("added_in_source", "dropped_in_copy")]
        if old and new:
            title = "Columns of the copy whose values the source has under another name"
            facts.renames = evidence.read("probe", title, lambda: probes.renames(queries, link, old, new)) or {}
    elif found.get("extra") and not link.options.key:
        facts.repeats = evidence.read("probe", "Repeated rows", lambda: probes.repeated_rows(queries, link)) or {}
    elif found.get("missing") and not (found["extra"] or found["changed"]):
        title = "Where the missing rows belong in the copy"
        samples = found["samples"]
        facts.places = evidence.read("probe", title, lambda: probes.place_of_missing(queries, link, samples)) or {}


def _history(facts: Facts, evidence: EvidenceSet, topic: str, table: TableName) -> TableHistory | None:
    title = f"{_engine(facts, table)} history of {table}"
    return evidence.read(topic, title, lambda: probes.history(facts.case.queries, table))


def _runs(facts: Facts, evidence: EvidenceSet, names: Sequence[str]) -> None:
    """Dagster's runs and the engine's own tasks both count as loads."""
    case, asset = facts.case, facts.finding.asset
    facts.runs = evidence.read("runs", f"Dagster's runs of {asset}", lambda: case.runs_of(asset, names))
    if (built := case.built_at.get(asset)) and not facts.runs:
        facts.runs = [Run("", "succeeded", built, built)]
        evidence.add("runs", f"The last build of {asset} that Sentinel saw", built)
    tasks = _writes(facts, evidence, "runs", asset, "task")
    facts.statements = _writes(facts, evidence, "runs", asset, "query")
    if loads := [Run(f"task {t.by}", "succeeded" if t.succeeded else "failed", t.at, t.at, t.error) for t in tasks]:
        facts.runs = sorted([*(facts.runs or ()), *loads], key=lambda run: run.at, reverse=True)
    if facts.link:
        _writes(facts, evidence, "source history", facts.link.source, "task")
        _writes(facts, evidence, "source history", facts.link.source, "query")


def _writes(facts: Facts, evidence: EvidenceSet, topic: str, asset: str, view: Literal["query", "task"]) -> list[Write]:
    if not (table := facts.case.resolver.table(asset)):
        return []
    title = f"{_engine(facts, table)}'s {view} history for {asset}"
    return evidence.read(topic, title, lambda: probes.writes(facts.case.queries, asset, view)) or []


def _engine(facts: Facts, table: TableName) -> str:
    return facts.case.resolver.settings.connections[table.connection].type.title()


def first(items: Sequence[Any], most: int, total: int | None = None) -> dict[str, Any]:
    return {"assets": items[:most], "left_out": max(0, (len(items) if total is None else total) - most)}
