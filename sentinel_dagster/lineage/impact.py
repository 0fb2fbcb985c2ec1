"""The decision for each asset downstream of a fault, with its proof in words."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sentinel_dagster.lineage.carrying import contain
from sentinel_dagster.lineage.flow import Flow
from sentinel_dagster.lineage.relation import ORDER, OTHER, REST, ROWS, is_column
from sentinel_dagster.lineage.spread import EVERYTHING, FAILS, WHOLE, Assets, Cause, Damage, spread
from sentinel_dagster.model import Decision, Fault


@dataclass(frozen=True)
class Reach:
    """What a fault means for one asset."""

    name: str
    kind: str
    decision: Decision
    columns: tuple[str, ...] = ()
    """Its columns that can be wrong, as far as their names are known."""
    path: tuple[str, ...] = ()
    reason: str = ""
    exposed: bool = False
    """It shows the bad data whatever is held."""
    waits: bool = False
    """The fault does not reach it, and it is not built all the same, as a table above it is held."""
    owners: tuple[str, ...] = ()
    parent: str = ""
    """The parent through which the fault comes, or comes nearest."""
    reads: tuple[str, ...] = ()
    """The proof of `continue`: the columns that it reads of the parents that the fault reaches."""
    only_loses: bool = False
    """All that happens to it is that a `select *` passes on one column less."""
    carries: tuple[str, ...] = ()
    """The wrong columns with which an intermediate asset is built. `*` stands for any whose names aren't known."""

    def to_dict(self) -> dict[str, Any]:
        document = {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()}
        return document | {"decision": self.decision.value}


@dataclass(frozen=True)
class Impact:
    assets: tuple[Reach, ...]
    """Every asset downstream, parents first."""
    notes: tuple[str, ...] = ()
    asset: str = ""
    faults: tuple[Fault, ...] = ()
    complete: bool = True
    """False when the fault may reach assets that the graph lacks. A note says why."""

    def to_dict(self) -> dict[str, Any]:
        """The document that `sentinel impact --json` prints."""
        assets = [reach.to_dict() for reach in self.assets]
        return {"assets": assets, "notes": list(self.notes), "complete": self.complete}


def assess(graph: Assets, root: str, faults: Sequence[Fault], downstream: Sequence[str], notes: list[str]) -> Impact:
    damage = spread(graph, root, faults, downstream)
    intermediate = {name for name in downstream if graph.nodes[name].intermediate}
    carriers, waiting, showing = contain(graph, root, faults, downstream, damage, intermediate)
    causes = {name: cause for name, each in damage.items() if (cause := each.cause)}
    inside = {root, *downstream}
    paths: dict[int, tuple[str, ...]] = {}
    assets = []
    for name in downstream:
        node = graph.nodes[name]
        if cause := causes.get(name):
            steps, own = cause.steps(), damage[name]
            reach = Reach(
                name,
                node.kind,
                Decision.REVIEW if cause.unsure else Decision.HOLD,
                columns=_columns(graph.flow(name), own),
                path=_path(own, cause, paths),
                reason=_reason(steps, node.kind, damage),
                exposed=node.kind != "ephemeral" and name in showing and name not in carriers,
                owners=node.owners,
                parent=next(step.asset for step in reversed(steps) if step.asset != name),
                only_loses=node.kind != "dashboard" and own.wrong.keys() - {ORDER} <= own.gone.keys(),
            )
            if name in carriers:
                reason = f"{reach.reason} It is intermediate, so it is built, and what reads that is held."
                reach = replace(reach, decision=Decision.CONTINUE, reason=reason, carries=reach.columns or ("*",))
        else:
            reached = [parent for parent in node.parents if parent in causes]
            reads = columns_read(graph.flow(name), reached) if reached else ()
            parent = (reached or [parent for parent in node.parents if parent in inside] or [root])[0]
            reason = why_not(reached, reads)
            reach = Reach(
                name, node.kind, Decision.CONTINUE, (), (), reason, False, name in waiting, node.owners, parent, reads
            )
        assets.append(reach)
    cut = [node for name in (root, *downstream) if (node := graph.nodes[name]).incomplete]
    notes += [f"More may depend on {node.name} than is listed: {node.incomplete}" for node in cut]
    return Impact(tuple(assets), tuple(notes), root, tuple(faults), not any(node.name in causes for node in cut))


def label(step: Cause) -> str:
    return f"{step.asset}.{step.part if is_column(step.part) else '*'}"


def phrase(step: Cause) -> str:
    """One part of an asset, as it stands in a sentence."""
    if step.part in (ROWS, EVERYTHING):
        return f"the rows of {step.asset}"
    others = {ORDER: f"the row order of {step.asset}", OTHER: f"columns of {step.asset}", FAILS: step.asset}
    return others.get(step.part) or label(step)


def columns_read(flow: Flow, parents: Sequence[str]) -> tuple[str, ...]:
    names = set()
    for read in flow.reads:
        if read.table in parents and read.column == REST:
            names.add(f"{read.table}.*" + (f" except {listing(sorted(read.but))}" if read.but else ""))
        elif read.table in parents and is_column(read.column):
            names.add(f"{read.table}.{read.column}")
    return tuple(sorted(names))


def why_not(reached: Sequence[str], reads: Sequence[str]) -> str:
    if not reached:
        return "The fault reaches none of its parents."
    if not reads:
        return f"It uses no column of {listing(reached)}."
    if len(reached) == 1:
        reads = [read.removeprefix(f"{reached[0]}.") for read in reads]
    them = "that" if len(reads) == 1 else "those"
    return f"Of {listing(reached)} it reads {listing(reads)}; the fault can't change its result through {them}."


def _path(damage: Damage, cause: Cause, known: dict[int, tuple[str, ...]]) -> tuple[str, ...]:
    """That a model fails is the better reason, but a path to one of its columns says more."""
    if cause.part == FAILS:
        columns = (c for part, c in damage.wrong.items() if is_column(part) and c.unsure == cause.unsure)
        cause = min(columns, key=lambda column: column.weight, default=cause)
    above = known.get(id(cause.before))
    known[id(cause)] = (*above, label(cause)) if above else tuple(map(label, cause.steps()))
    return known[id(cause)]


def _columns(flow: Flow, damage: Damage) -> tuple[str, ...]:
    whole = any(part in damage.wrong for part in WHOLE)
    named = flow.named if whole else tuple(name for name in flow.named if name in damage.wrong)
    return *named, *sorted(name for name in damage.wrong if is_column(name) and name not in named)


def _reason(steps: Sequence[Cause], kind: str, damage: Mapping[str, Damage]) -> str:
    origin, before, cause = steps[0], steps[-2], steps[-1]
    if gap := next((step.gap for step in reversed(steps) if step.gap), None):
        if gap.asset == cause.asset:
            return f"The fault in {phrase(origin)} may reach it: {gap.unknown}. {gap.fix}".strip()
        return f"The fault in {phrase(origin)} may reach it through {gap.asset}, where this is unknown: {gap.unknown}."
    if origin.part in (EVERYTHING, ROWS):
        return f"Rows of {origin.asset} are wrong, which reaches everything downstream."
    if cause.part == FAILS:
        if before.part == FAILS:
            return f"It depends on {before.asset}, which can't be built without {label(origin)}."
        return f"It needs {label(before)}, which is gone{'' if before is origin else f' along with {label(origin)}'}."
    source = phrase(before) + ("" if before is origin else f", which the fault in {label(origin)} reaches")
    if kind == "dashboard":
        return f"It shows {source}."
    if cause.part == ROWS:
        return f"Its rows depend{f', through {cause.clause},' if cause.clause else ''} on {source}."
    if cause.part in damage[cause.asset].gone:
        return f"It would lose the column {cause.part}, which it takes from {source}."
    return f"{'Some of its columns are' if cause.part == OTHER else f'Its column {cause.part} is'} made from {source}."


def listing(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    if len(names) > most:
        names[most:] = [f"{len(names) - most} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
