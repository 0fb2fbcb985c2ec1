"""What a change to a dbt project reaches, and which remembered incidents it would reopen."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from sentinel_dagster import markdown
from sentinel_dagster.ledger import Lesson
from sentinel_dagster.lineage import Graph, Node, Reach
from sentinel_dagster.lineage.relation import REST, is_column
from sentinel_dagster.memory.prevention import test_name
from sentinel_dagster.model import Change, Decision, Fault

Manifest = Mapping[str, Any]


class ChangeReview(NamedTuple):
    changes: dict[str, list[Fault]]
    reached: list[Reach]
    broken: list[Reach]
    """Those that need a column which the change takes away."""
    reopened: list[tuple[Lesson, str]]

    def markdown(self) -> str:
        if not (self.changes or self.reopened):
            return "## Sentinel\n\nNo model's result changes, and no remembered incident would reopen.\n"
        reopened = [(lesson.id, lesson.summary, why) for lesson, why in self.reopened]
        changes = [(name, _describe(*faults) or "adds a model or columns") for name, faults in self.changes.items()]
        certain = {Decision.HOLD: "yes", Decision.REVIEW: "no"}
        reached = [(r.name, certain[r.decision], ", ".join(r.owners), r.reason) for r in self.reached]
        return (
            f"## Sentinel\n\n{len(changes)} changed, {len(reached)} reached, {len(self.broken)} would break, "
            f"{len(reopened)} remembered incidents would reopen.\n"
            + _section("Would reopen", ["Incident", "What happened", "Why"], reopened)
            + _section("Would break", ["Asset", "Why"], [(reach.name, reach.reason) for reach in self.broken])
            + _section("Changes", ["Model", "What"], changes)
            + _section("Reaches", ["Asset", "Certain", "Owners", "Why"], reached)
        )


def _section(title: str, headings: list[str], rows: Sequence[Sequence[object]]) -> str:
    more = f"\n\nAnd {len(rows) - 100:,} more." if len(rows) > 100 else ""
    return f"\n### {title}\n\n{markdown.table(headings, rows[:100])}{more}\n" if rows else ""


def review(base: Graph, head: Graph, manifests: tuple[Manifest, Manifest], lessons: Sequence[Lesson]) -> ChangeReview:
    changes = dict(_changes(base, head, manifests))
    reached: dict[str, Reach] = {}
    broken: dict[str, Reach] = {}
    for name, faults in changes.items():
        for fault in faults:
            for reach in _reach(head if name in head.nodes else base, name, fault):
                if reach.name in head.nodes:
                    reached[reach.name] = min(reached.get(reach.name, reach), reach, key=lambda r: r.decision)
                    if fault.change is Change.DROPPED and reach.decision is Decision.HOLD and not reach.only_loses:
                        broken[reach.name] = reach
    tests = [{entry["name"] for entry in m["nodes"].values() if entry["resource_type"] == "test"} for m in manifests]
    reopened = []
    for lesson in (lesson for lesson in lessons if lesson.state == "current"):
        reasons = list(_reopens(lesson, base, head, changes))
        if test_name(lesson.id) in tests[0] - tests[1]:
            reasons.append("It removes the test that prevents it.")
        if reasons:
            reopened.append((lesson, " ".join(reasons)))
    return ChangeReview(changes, [reached[name] for name in head.ordered(reached)], list(broken.values()), reopened)


def _reopens(lesson: Lesson, base: Graph, head: Graph, changes: Mapping[str, list[Fault]]) -> Iterator[str]:
    for fault in lesson.faults:
        columns = {column.lower() for column in fault.columns}
        if fault.change is Change.DROPPED and columns & set(lesson.gone):
            before, after = (_needing(graph, lesson.asset, fault) for graph in (base, head))
            if after - before:
                yield f"{min(after - before)} would need {', '.join(fault.columns)} of {lesson.asset}, which is gone."
        for own in changes.get(lesson.asset, ()):
            if own.change is fault.change and (own.change is Change.ROWS or columns & set(own.columns)):
                yield f"It {_describe(own)} of {lesson.asset}, as that fault did."


def _needing(graph: Graph, asset: str, fault: Fault) -> set[str]:
    """The assets that surely need a column which the asset is known to lack."""
    held = {r.name for r in _reach(graph, asset, fault) if r.decision is Decision.HOLD and not r.only_loses}
    return held and held & {reach.name for reach in _reach(graph.opened(asset), asset, fault)}


def _reach(graph: Graph, asset: str, fault: Fault) -> list[Reach]:
    return [
        reach
        for reach in graph.impact(asset, [fault]).assets
        if reach.decision is not Decision.CONTINUE or reach.carries
    ]


def _changes(base: Graph, head: Graph, manifests: tuple[Manifest, Manifest]) -> Iterator[tuple[str, list[Fault]]]:
    macros = [{name: macro.get("macro_sql") for name, macro in m.get("macros", {}).items()} for m in manifests]
    for name in head.ordered({*base.nodes, *head.nodes}):
        old, new = base.nodes.get(name), head.nodes.get(name)
        if not (old and new):
            yield name, [Fault(Change.ROWS)] if old else []
            continue
        entries = manifests[0]["nodes"].get(old.unique_id, {}), manifests[1]["nodes"].get(new.unique_id, {})
        files = [entry.get("checksum") for entry in entries]
        # Of a seed, a Python model or SQL that can't be rendered, all that is known is that it differs.
        is_opaque = not (old.sql and new.sql) and (files[0] != files[1] or (new.unreadable and macros[0] != macros[1]))
        if is_opaque or (old.relation[-1:], old.keys) != (new.relation[-1:], new.keys):
            yield name, [Fault(Change.ROWS)]
        elif old.sql != new.sql and (values := _edited(old, new)) != []:
            after = head.flow(name).columns
            gone = tuple(c for c in base.flow(name).columns if is_column(c) and c not in after and REST not in after)
            kept = tuple(column for column in values or () if column not in gone and column in base.flow(name).columns)
            faults = [Fault(Change.DROPPED, gone)] if gone else []
            if values is None or kept:
                faults.append(Fault(Change.VALUES, kept) if kept else Fault(Change.ROWS))
            yield name, faults


def _edited(old: Node, new: Node) -> list[str] | None:
    """The columns whose expression differs. None if more than that does, so that rows may."""
    if len(old.sql) != len(new.sql):
        return None
    found: list[str] = []
    for texts in zip(old.sql, new.sql, strict=True):
        try:
            trees = [_normal(text, node) for text, node in zip(texts, (old, new), strict=True)]
        except (SqlglotError, RecursionError):
            return None
        if trees[0] == trees[1]:
            continue
        if not all(isinstance(tree, exp.Select) for tree in trees):
            return None
        items = [{item.alias_or_name.lower(): item for item in tree.expressions} for tree in trees]
        differing = [name for name in items[0] | items[1] if items[0].get(name) != items[1].get(name)]
        changed = [each[name] for each in items for name in differing if name in each]
        grouped = [bool(tree.args.get("group") or any(i.find(exp.AggFunc) for i in tree.expressions)) for tree in trees]
        for tree in trees:
            tree.set("expressions", [])
        used = {
            column.name.lower()
            for part in (*trees, *items[1].values())
            for column in part.find_all(exp.Column)
            if not any(part is item for item in changed)
        }
        if (
            trees[0] != trees[1]
            or not differing
            or grouped[0] != grouped[1]
            or trees[0].args.get("distinct")
            or trees[0].args.get("limit")
            or used.intersection(item.alias.lower() for item in changed)
            or any(i.is_star or not i.alias_or_name or i.find(exp.Explode, exp.Unnest) for i in changed)
            or (grouped[0] and not all(item.find(exp.AggFunc) for item in changed))
        ):
            return None
        found += differing
    return found


def _normal(sql: str, node: Node) -> exp.Expr:
    """Without databases and schemas, which differ between the targets that two manifests were made for."""
    tree = sqlglot.parse_one(sql, dialect=node.dialect)
    for table in tree.find_all(exp.Table):
        table.set("catalog", None)
        table.set("db", None)
    return tree


def _describe(*faults: Fault) -> str:
    words = {Change.ROWS: "may change the rows", Change.VALUES: "changes the values in", Change.DROPPED: "drops"}
    return "; ".join(f"{words[fault.change]} {', '.join(fault.columns)}".strip() for fault in faults)
