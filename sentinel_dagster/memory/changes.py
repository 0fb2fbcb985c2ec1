"""What a change to a dbt project reaches, and which remembered incidents it would reopen."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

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


@dataclass(frozen=True)
class Review:
    changes: dict[str, list[Fault]]
    reached: list[Reach]
    broken: list[Reach]
    """Those that need a column which the change takes away."""
    reopened: list[tuple[Lesson, str]]

    def markdown(self) -> str:
        if not (self.changes or self.reopened):
            return "## Sentinel\n\nNo model's result changes, and no remembered incident would reopen.\n"
        changes = [
            (name, "; ".join(map(_worded, faults)) or "adds a model or columns")
            for name, faults in self.changes.items()
        ]
        sections: dict[str, tuple[list[str], Sequence[Sequence[object]]]] = {
            "Would reopen": (
                ["Incident", "What happened", "Why"],
                [(x.id, x.summary, why) for x, why in self.reopened],
            ),
            "Would break": (["Asset", "Why"], [(reach.name, reach.reason) for reach in self.broken]),
            "Changes": (["Model", "What"], changes),
            "Reaches": (
                ["Asset", "Certain", "Owners", "Why"],
                [
                    (r.name, "yes" if r.decision is Decision.HOLD else "no", ", ".join(r.owners), r.reason)
                    for r in self.reached
                ],
            ),
        }
        counts = f"{len(self.changes)} changed, {len(self.reached)} reached, {len(self.broken)} would break"
        parts = [f"## Sentinel\n\n{counts}, {len(self.reopened)} remembered incidents would reopen."]
        for title, (headings, rows) in sections.items():
            more = f"\n\nAnd {len(rows) - 100:,} more." * (len(rows) > 100)
            parts += [f"### {title}\n\n{markdown.table(headings, rows[:100])}{more}"] * bool(rows)
        return "\n\n".join(parts) + "\n"


def review(base: Graph, head: Graph, manifests: tuple[Manifest, Manifest], lessons: Sequence[Lesson]) -> Review:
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
    tests = [
        {entry["name"] for entry in each["nodes"].values() if entry["resource_type"] == "test"} for each in manifests
    ]
    reopened = []
    for lesson in (lesson for lesson in lessons if lesson.state == "current"):
        whys = list(_reopens(lesson, base, head, changes))
        whys += ["It removes the test that prevents it."] * (test_name(lesson.id) in tests[0] - tests[1])
        reopened += [(lesson, " ".join(whys))] * bool(whys)
    return Review(changes, [reached[name] for name in head.ordered(reached)], list(broken.values()), reopened)


def _reopens(lesson: Lesson, base: Graph, head: Graph, changes: Mapping[str, list[Fault]]) -> Iterator[str]:
    for fault in lesson.faults:
        columns = {column.lower() for column in fault.columns}
        if fault.change is Change.DROPPED and columns & set(lesson.gone):
            before, after = (
                {r.name for r in _reach(graph, lesson.asset, fault) if r.decision is Decision.HOLD and not r.only_loses}
                for graph in (base, head)
            )
            if after - before:
                yield f"{min(after - before)} would need {', '.join(fault.columns)} of {lesson.asset}, which is gone."
        for own in changes.get(lesson.asset, ()):
            if own.change is fault.change and (own.change is Change.ROWS or columns & set(own.columns)):
                yield f"It {_worded(own)} of {lesson.asset}, as that fault did."


def _reach(graph: Graph, asset: str, fault: Fault) -> list[Reach]:
    return [reach for reach in graph.impact(asset, [fault]).assets if reach.decision is not Decision.CONTINUE]


def _changes(base: Graph, head: Graph, manifests: tuple[Manifest, Manifest]) -> Iterator[tuple[str, list[Fault]]]:
    macros = [
        {name: each.get("macro_sql") for name, each in manifest.get("macros", {}).items()} for manifest in manifests
    ]
    for name in head.ordered({*base.nodes, *head.nodes}):
        old, new = base.nodes.get(name), head.nodes.get(name)
        if not (old and new):
            yield name, [Fault(Change.ROWS)] if old else []
            continue
        files = [
            each["nodes"].get(node.unique_id, {}).get("checksum")
            for each, node in zip(manifests, (old, new), strict=True)
        ]
        # Of a seed, a Python model or SQL that can't be rendered, all that is known is that it differs.
        is_opaque = not (old.sql and new.sql) and (files[0] != files[1] or (new.unreadable and macros[0] != macros[1]))
        if is_opaque or (old.relation[-1:], old.keys) != (new.relation[-1:], new.keys):
            yield name, [Fault(Change.ROWS)]
        elif old.sql != new.sql and (values := _edited(old, new)) != []:
            after = head.flow(name).columns
            gone = tuple(c for c in base.flow(name).columns if is_column(c) and c not in after and REST not in after)
            kept = tuple(column for column in values or () if column not in gone and column in base.flow(name).columns)
            faults = [Fault(Change.ROWS)] if values is None else [Fault(Change.VALUES, kept)] * bool(kept)
            yield name, [Fault(Change.DROPPED, gone)] * bool(gone) + faults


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
        is_grouped = [
            bool(tree.args.get("group") or any(i.find(exp.AggFunc) for i in tree.expressions)) for tree in trees
        ]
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
            or is_grouped[0] != is_grouped[1]
            or trees[0].args.get("distinct")
            or trees[0].args.get("limit")
            or used.intersection(item.alias.lower() for item in changed)
            or any(i.is_star or not i.alias_or_name or i.find(exp.Explode, exp.Unnest) for i in changed)
            or (is_grouped[0] and not all(item.find(exp.AggFunc) for item in changed))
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


def _worded(fault: Fault) -> str:
    words = {Change.ROWS: "may change the rows", Change.VALUES: "changes the values in", Change.DROPPED: "drops"}
    return f"{words[fault.change]} {', '.join(fault.columns)}".strip()
