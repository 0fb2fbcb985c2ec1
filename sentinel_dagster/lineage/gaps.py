"""What is missing from a project, ranked by the decisions that it spoils."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from sentinel_dagster.lineage.flow import Gap
from sentinel_dagster.lineage.graph import Graph
from sentinel_dagster.lineage.questions import known_columns
from sentinel_dagster.lineage.spread import spread
from sentinel_dagster.model import Change, Fault, Progress, quietly

_ANY_COLUMN = "(any column)"


@dataclass(frozen=True)
class ProjectGap:
    asset: str
    kind: str
    """lineage, key or owner."""
    reviews: int
    """The `review` decisions that it causes, over one fault in each column of each copy."""
    holds: int
    """Over the same faults: for a key, the holds that one would spare; for an owner, the times nobody is told."""
    problem: str
    fix: str


def gaps(graph: Graph, copies: Mapping[str, bool], progress: Progress = quietly) -> list[ProjectGap]:
    """Worst first. `copies` says of each copy's asset whether it has a key."""
    reviews: Counter[Gap] = Counter()
    stopped: Counter[str] = Counter()
    found = []
    watched: set[str] = set()
    for root, has_key in copies.items():
        progress(f"Trying a fault in each column of {root}")
        downstream = graph.ordered(graph.downstream(root))
        if not downstream:
            fix = "If something does, set the copy's `asset`, and `dbt` or `dagster`, in sentinel.yaml."
            found.append(ProjectGap(root, "lineage", 0, 0, "Nothing is known to depend on it.", fix))
            continue
        watched.update((root, *downstream))
        spared = 0
        for column in known_columns(graph, root) or [_ANY_COLUMN]:
            faults = [Fault(Change.VALUES, (column,))]
            damage = spread(graph.tracing(root, faults), root, faults, downstream)
            causes = {name: cause for name, each in damage.items() if (cause := each.cause)}
            stopped.update(causes.keys())
            spared += len(downstream) + 1 - len(causes)
            for cause in (cause for cause in causes.values() if cause.unsure):
                reviews.update({step.gap for step in cause.steps() if step.gap})
        if not has_key:
            problem = "It has no key, so a changed value counts as wrong rows, which hold everything downstream."
            found.append(ProjectGap(root, "key", 0, spared, problem, "Set the copy's `key` in sentinel.yaml."))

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
