"""Lays out what a fault reaches, with each asset under the parent that the fault comes through."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sentinel_dagster.lineage import Graph

_MARGIN = 16
_MAX_BOXES = 1500
_MAX_BOXES_IN_COLUMNS = 60
"""Past this many, columns would be mostly empty space. So they are an outline, with only the fault's own edges."""
_DEEPEST_INDENT = 16
_ORDER = {"hold": 0, "review": 1, "continue": 2}


class Box(NamedTuple):
    number: int
    reach: Mapping[str, Any]
    parent: int | None
    x: int
    y: int
    width: int
    height: int

    @property
    def middle(self) -> int:
        return self.y + self.height // 2


class Drawing(NamedTuple):
    boxes: list[Box]
    edges: list[tuple[str, str, int | None]]
    """Each one's path, its class, and the box that it leads to if the fault comes that way."""
    is_outline: bool
    left_out: int

    @property
    def size(self) -> tuple[int, int]:
        return max(b.x + b.width for b in self.boxes) + _MARGIN, max(b.y + b.height for b in self.boxes) + _MARGIN


def draw(root: str, why: str, reach: Sequence[Mapping[str, Any]], graph: Graph) -> Drawing:
    """`reach` has parents first."""
    kept = {each["name"] for each in sorted(reach, key=lambda each: _ORDER[each["decision"]])[:_MAX_BOXES]}
    assets: dict[str, Mapping[str, Any]] = {root: {"name": root, "decision": "fault", "reason": why, "kind": "root"}}
    is_outline, depth, others, children = len(kept) > _MAX_BOXES_IN_COLUMNS, {root: 0}, {}, defaultdict(list)
    for each in (each for each in reach if each["name"] in kept and each["name"] != root):
        name, parent = each["name"], each["parent"] if each["parent"] in assets else root
        parents = graph.nodes[name].parents if name in graph.nodes and not is_outline else ()
        others[name] = [other for other in parents if other in assets and other != parent]
        depth[name] = 1 + max(depth[other] for other in (parent, *others[name]))
        assets[name] = each
        children[parent].append(name)
    weight = Counter[str]()
    for name in reversed(assets):
        weight[name] = 1 + sum(weight[child] for child in children[name])
    boxes: dict[str, Box] = {}
    stack: list[tuple[str, int | None]] = [(root, None)]
    row = 0
    while stack:
        name, number = stack.pop()
        if is_outline:
            x, y, *size = min(depth[name], _DEEPEST_INDENT) * 24, row * 28, 440, 24
        else:
            x, y, *size = depth[name] * 256, row * 58, 208, 46
        boxes[name] = box = Box(len(boxes), assets[name], number, _MARGIN + x, _MARGIN + y, *size)
        below = sorted(children[name], key=lambda child: (_ORDER[assets[child]["decision"]], weight[child], child))
        stack += [(child, box.number) for child in reversed(below)]
        if is_outline or not below:
            row += 1
    listed, joined = list(boxes.values()), _hook if is_outline else _elbow
    beside = [(_curve(boxes[other], boxes[name]), "other", None) for name in others for other in others[name]]
    edges = [(joined(listed[b.parent], b), b.reach["decision"], b.number) for b in listed[::-1] if b.parent is not None]
    return Drawing(listed, [*beside, *edges], is_outline, len(reach) - len(kept))


def _hook(start: Box, end: Box) -> str:
    return f"M{start.x + 12} {start.y + start.height}V{end.middle}H{end.x}"


def _elbow(start: Box, end: Box) -> str:
    turn = f"h16q8 0 8 8V{end.middle - 8}q0 8 8 8" if start.middle != end.middle else ""
    return f"M{start.x + start.width} {start.middle}{turn}H{end.x}"


def _curve(start: Box, end: Box) -> str:
    x = start.x + start.width
    return f"M{x} {start.middle}C{x + 36} {start.middle} {end.x - 36} {end.middle} {end.x} {end.middle}"
