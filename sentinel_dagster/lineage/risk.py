"""How much an incident matters, as a sum of parts that a person can check."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from sentinel_dagster.lineage.graph import Graph
from sentinel_dagster.lineage.impact import Impact
from sentinel_dagster.lineage.nodes import Node, rank
from sentinel_dagster.model import Decision, Severity


class Factor(NamedTuple):
    name: str
    points: int
    most: int
    reason: str


@dataclass(frozen=True)
class Risk:
    parts: tuple[Factor, ...]

    @property
    def score(self) -> int:
        """From 0 to 100."""
        return sum(part.points for part in self.parts)

    def to_dict(self) -> dict[str, Any]:
        return {"score": self.score, "parts": [part._asdict() for part in self.parts]}


def risk(graph: Graph, asset: str, severity: Severity, impact: Impact) -> Risk:
    root = graph.nodes.get(asset) or Node(asset)
    reached = [reach for reach in impact.assets if reach.decision != Decision.CONTINUE]
    nodes = [root, *(graph.nodes[reach.name] for reach in reached)]

    exposed = len([reach for reach in reached if reach.exposed])
    # The first few assets matter most: each doubling adds 4 points.
    reach = min(20, round(4 * math.log2(1 + len(reached)))) if impact.complete else 20
    if exposed:
        reach += 5
    extent = f"{len(reached)} of {len(impact.assets)} downstream reached, {exposed} exposed"

    top = max(nodes, key=lambda node: rank(node.criticality))
    critical = f"{top.name} is marked {top.criticality}" if top.criticality else "nothing reached is marked"

    whole = not impact.faults or any(not fault.columns for fault in impact.faults)
    wrong = {reach.name: reach.columns for reach in reached}
    wrong[asset] = root.protected if whole else tuple(name for fault in impact.faults for name in fault.columns)
    personal = [
        f"{node.name}.{name}"
        for node in nodes
        for name in node.protected
        if not wrong[node.name] or name.lower() in map(str.lower, wrong[node.name])
    ]
    protected = ", ".join(personal[:3]) or "no protected column reached"
    unowned = len([node for node in nodes if not node.owners])
    return Risk(
        (
            Factor("severity", 30 if severity == Severity.ERROR else 10, 30, Severity(severity).value),
            Factor("reach", reach, 25, extent + ("" if impact.complete else ", and maybe more")),
            Factor("criticality", 5 * rank(top.criticality), 20, critical),
            Factor("personal data", 15 if personal else 0, 15, protected),
            Factor("owners", math.ceil(10 * unowned / len(nodes)), 10, f"{unowned} of {len(nodes)} without an owner"),
        )
    )
