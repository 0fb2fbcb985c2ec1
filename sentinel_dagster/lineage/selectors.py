"""Names, globs and dbt selectors, matched against a project's assets."""

import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

from sentinel_dagster.config.selectors import TERM
from sentinel_dagster.lineage.graph import Graph
from sentinel_dagster.lineage.nodes import Node, reachable


def select(graph: Graph, selector: str) -> set[str]:
    """As in dbt, a space joins what its terms select, and a comma intersects them."""
    groups = ([_term(graph, term) for term in group.split(",")] for group in re.sub(r"\s*,\s*", ",", selector).split())
    return {name for terms in groups for name in set.intersection(*terms)}


def _term(graph: Graph, term: str) -> set[str]:
    match = TERM.fullmatch(term)
    assert match, "The settings refuse any other."
    found = {name for name, node in graph.nodes.items() if _matches(node, match["method"], match["value"].lower())}
    above = _within(found, lambda name: graph.nodes[name].parents, match["up"])
    return above | _within(found, graph.children, match["down"])


def _within(starts: set[str], neighbours: Callable[[str], Iterable[str]], depth: str | None) -> set[str]:
    if depth is None:
        return starts
    return {name for name, distance in reachable(starts, neighbours).items() if not depth or distance <= int(depth)}


def _matches(node: Node, method: str | None, pattern: str) -> bool:
    def labels(kind: str) -> list[str]:
        return [label.partition(":")[2].lower() for label in node.labels if label.startswith(f"{kind}:")]

    def paths() -> list[str]:
        return [start for path in labels("path") for start in _starts(path.split("/"), "/")]

    def qualified_names() -> list[str]:
        names = [name.split(".") for name in labels("fqn")]
        return [start for parts in names for start in (parts[-1], *_starts(parts, "."), *_starts(parts[1:], "."))]

    if method is None:
        texts = [node.name.lower(), node.name.rpartition("/")[2].lower(), *qualified_names()]
        texts += paths() if "/" in pattern else []
    elif method == "file":
        texts = [path.rpartition("/")[2] for path in labels("path")]
    else:
        texts = {"path": paths, "fqn": qualified_names}.get(method, lambda: labels(method))()
    return any(fnmatchcase(text, pattern.rstrip("/")) for text in texts)


def _starts(parts: list[str], separator: str) -> list[str]:
    """A folder or package selects all that is in it."""
    return [separator.join(parts[:count]) for count in range(1, len(parts) + 1)]
