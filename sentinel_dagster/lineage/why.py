"""The least evidence that forces a decision, found by deciding again without each piece."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from sentinel_dagster.errors import SentinelError
from sentinel_dagster.lineage.graph import Graph
from sentinel_dagster.lineage.impact import Impact, Reach, columns_read, label, listing, phrase
from sentinel_dagster.lineage.relation import ROWS
from sentinel_dagster.lineage.spread import EVERYTHING, FAILS, Assumption, Cause, Damage, spread
from sentinel_dagster.model import Decision


class DecidingFact(NamedTuple):
    fact: str
    without: Decision
    """The decision if this one fact were not so. The same as before where another path forces it too."""


@dataclass(frozen=True)
class DecisionProof:
    reach: Reach
    evidence: tuple[DecidingFact, ...]

    def to_dict(self) -> dict[str, Any]:
        evidence = [{"fact": fact, "without": without.value} for fact, without in self.evidence]
        return self.reach.to_dict() | {"evidence": evidence}


def why(graph: Graph, impact: Impact, asset: str) -> DecisionProof:
    root = impact.asset
    reach = next((reach for reach in impact.assets if reach.name == asset), None)
    if asset == root:
        raise SentinelError(f"The fault is in {asset} itself, and no asset is held by its own fault.")
    if not reach:
        raise SentinelError(f"{asset} is not downstream of {root}, so a fault there decides nothing about it.")
    graph = graph.tracing(root, impact.faults)
    above = graph.upstream(asset) | {asset}
    among = [each.name for each in impact.assets if each.name in above]
    damage = spread(graph, root, impact.faults, among)

    def decide(assumption: Assumption) -> Decision:
        return spread(graph, root, impact.faults, among, assumption).get(asset, Damage()).decision

    def forced(steps: list[Cause]) -> Iterator[DecidingFact]:
        origin = steps[0]
        yield DecidingFact(
            f"{label(origin)} is gone." if origin.part in damage[root].gone else f"The fault is in {phrase(origin)}.",
            decide(Assumption(healthy=origin.part)),
        )
        for before, step in pairwise(steps):
            yield DecidingFact(_link(before, step), decide(Assumption(unread=(step.asset, before.asset, before.part))))

    def unaffected() -> Iterator[DecidingFact]:
        for name in among:
            reached = [p for p in graph.nodes[name].parents if p in damage and damage[p].cause]
            if reached and (without := decide(Assumption(unknown=name))) != Decision.CONTINUE:
                reads = columns_read(graph.flow(name), reached)
                proof = "The SQL" if graph.nodes[name].sql else "The declared lineage"
                read = listing(reads) if reads else f"any column of {listing(reached)}"
                use = "how it uses" if reads else "no use of"
                yield DecidingFact(f"{proof} of {name} shows {use} {read}.", without)

    cause = damage.get(asset, Damage()).cause
    return DecisionProof(reach, tuple(forced(cause.steps()) if cause else unaffected()))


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
