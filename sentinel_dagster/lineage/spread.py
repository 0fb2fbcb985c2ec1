"""Carries a fault down the graph, and keeps the shortest proof of each thing that it reaches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import NamedTuple, Protocol

from sentinel_dagster.lineage.flow import OLD_CATALOG, UNDECLARED_FILTERS, Flow, Gap, Readers
from sentinel_dagster.lineage.nodes import Node
from sentinel_dagster.lineage.relation import ORDER, REST, ROWS, Read, Reads, Relation, is_column
from sentinel_dagster.model import Change, Decision, Fault

FAILS = "\0fails"
"""The asset would no longer run, or is below one that wouldn't."""
EVERYTHING = "\0everything"
"""Rows are missing or extra at the root, which holds all that is downstream."""
WHOLE = (EVERYTHING, FAILS, ROWS)
_FIXES = {
    UNDECLARED_FILTERS: "Only SQL can show that; release what is below it once you have looked.",
    OLD_CATALOG: "Run `dbt docs generate`.",
}
_USUAL_FIX = "Name the columns in its SQL, each with its table."


class Cause(NamedTuple):
    """The last step of a proof that a fault reaches one column, or other part, of an asset."""

    unsure: bool
    depth: int
    asset: str
    part: str
    clause: str = ""
    gap: Gap | None = None
    before: "Cause | None" = None

    @property
    def weight(self) -> tuple[bool, int, bool, str, str, str]:
        """The lightest proof is the best: sure, then short. The rest makes the choice the same in every run."""
        return self.unsure, self.depth, self.part not in WHOLE, self.asset, self.part, self.clause

    def steps(self) -> list["Cause"]:
        steps: list[Cause] = []
        step: Cause | None = self
        while step:
            steps.append(step)
            step = step.before
        return steps[::-1]


Parts = dict[str, Cause]


@dataclass
class Damage:
    """What a fault does to one asset."""

    wrong: Parts = field(default_factory=dict)
    gone: Parts = field(default_factory=dict)

    @property
    def cause(self) -> Cause | None:
        """The best proof that its result can differ. The order of its rows is no part of its result."""
        return min((c for part, c in self.wrong.items() if part != ORDER), key=lambda c: c.weight, default=None)

    @property
    def decision(self) -> Decision:
        cause = self.cause
        return Decision.CONTINUE if not cause else Decision.REVIEW if cause.unsure else Decision.HOLD


class Assets(Protocol):
    is_opened: bool

    @property
    def nodes(self) -> Mapping[str, Node]: ...
    def flow(self, name: str) -> Flow: ...
    def children(self, name: str) -> Sequence[str]: ...
    def inlined(self, name: str) -> set[str]: ...


class Assumption(NamedTuple):
    """A departure from the facts, to see what a decision would be without one of them."""

    healthy: str | None = None
    """That this part of the root had no fault."""
    unread: tuple[str, str, str] | None = None
    """That this asset didn't read this part of this parent."""
    unknown: str | None = None
    """That nothing were known of how this asset uses its parents."""


def spread(
    graph: Assets, root: str, faults: Sequence[Fault], among: Sequence[str], assumption: Assumption | None = None
) -> dict[str, Damage]:
    """The damage to the root, and to each asset `among` those downstream (parents first) that takes any."""
    assumption = assumption or Assumption()
    damage = {root: _at_root(root, faults, assumption.healthy)}
    names = [root, *among]
    position = {name: index for index, name in enumerate(names)}
    queue = list(range(len(names)))
    waiting = set(queue)
    while queue:
        waiting.remove(index := heappop(queue))
        name = names[index]
        node = graph.nodes[name]
        possible = (*node.parents, root) if node.stray else node.parents
        parents = [parent for parent in possible if parent in damage and parent != name]
        if not parents and name not in damage:
            continue
        if _Propagation(graph, name, damage, assumption).run(parents):
            # Again for a cycle, and for a model that reads its own last build.
            children = graph.children(name)
            for child in (*children, name) if name in graph.flow(name).tables else children:
                if child in position and position[child] not in waiting:
                    waiting.add(position[child])
                    heappush(queue, position[child])
    return damage


def _at_root(root: str, faults: Sequence[Fault], healthy: str | None) -> Damage:
    damage = Damage()
    for fault in faults:
        # A fault that names no column may be in any.
        whole = fault.change == Change.ROWS or not fault.columns
        if whole and healthy in WHOLE:
            continue
        for part in (EVERYTHING, ROWS) if whole else {column.lower() for column in fault.columns} - {healthy or ""}:
            damage.wrong[part] = Cause(False, 0, root, part)
            if fault.change == Change.DROPPED and not whole:
                damage.gone[part] = damage.wrong[part]
    return damage


class _Propagation:
    """Works out one asset's damage from its parents'."""

    def __init__(self, graph: Assets, name: str, damage: dict[str, Damage], assumption: Assumption) -> None:
        self.graph, self.name, self.damage = graph, name, damage
        self.own = damage.get(name) or Damage()
        self.unread = assumption.unread[1:] if assumption.unread and assumption.unread[0] == name else None
        self.flow = Flow(Relation(()), Gap(name, "", "")) if assumption.unknown == name else graph.flow(name)
        self.changed = False

    def run(self, parents: Sequence[str]) -> bool:
        """Whether it found anything new."""
        flow, own = self.flow, self.own
        reached = {table: self.damage[table] for table in flow.tables if table in self.damage}
        if wrong := {table: damage.wrong for table, damage in reached.items()}:
            self._check_reads(ROWS, flow.output.rows, wrong)
            # Whatever reads a column also depends on the rows, so wrong rows leave nothing more to find.
            if ROWS not in own.wrong or own.wrong[ROWS].unsure:
                self._follow(flow.readers, wrong, own.wrong)
        if gone := {table: damage.gone for table, damage in reached.items() if damage.gone}:
            self._follow(flow.passers, gone, own.gone)
            self._check_reads(FAILS, flow.needs, gone)
        for parent in parents:
            self._inherit(parent)
        if self.changed:
            self.damage[self.name] = own
        return self.changed

    def _inherit(self, parent: str) -> None:
        """What reaches the asset whichever columns it reads."""
        theirs, node = self.damage[parent], self.graph.nodes[self.name]
        guessed = self.flow.gap if parent not in node.parents else None
        for part in (EVERYTHING, FAILS):
            if cause := theirs.wrong.get(part):
                self._record(self.own.wrong, part, cause, gap=guessed)
        if parent in self.flow.tables or not (cause := theirs.cause) or parent in self.graph.inlined(self.name):
            return
        gap = self.flow.gap._replace(unknown=self.flow.gap.unknown.replace("{parent}", parent))
        if node.kind == "dashboard" and (rows := theirs.wrong.get(ROWS)):
            self._record(self.own.wrong, ROWS, rows)
        self._record(self.own.wrong, ROWS, cause, gap=gap)
        for cause in theirs.gone.values():
            self._record(self.own.wrong, FAILS, cause, gap=gap)

    def _follow(self, readers: Readers, upstream: Mapping[str, Parts], into: Parts) -> None:
        """Notes the damage that each part meets in what it reads."""
        for table, theirs in upstream.items():
            for column in (*theirs, REST):
                for part, read in readers.get((table, column), ()):
                    self._read(part, read, theirs, into)

    def _check_reads(self, part: str, reads: Reads, upstream: Mapping[str, Parts]) -> None:
        for read in reads:
            if (theirs := upstream.get(read.table)) and (read.column in theirs or read.column == REST):
                self._read(part, read, theirs, self.own.wrong)

    def _read(self, part: str, read: Read, theirs: Parts, into: Parts) -> None:
        """What `REST` meets keeps its own name."""
        table, column, but, clause, doubt, if_present = read
        gap = Gap(self.name, doubt, _FIXES.get(doubt, _USUAL_FIX)) if doubt else None
        names = [column] if column in theirs else [name for name in theirs if is_column(name) and name not in but]
        for cause in [theirs[name] for name in names]:
            # After `SELECT *, new AS old`, nothing misses the parent's `old`.
            is_redefined = if_present or (part == REST and cause.part in self.flow.named)
            if self.graph.is_opened and is_redefined and cause.part in self.damage[table].gone:
                continue
            self._record(into, cause.part if part == REST else part, cause, clause, gap)

    def _record(self, into: Parts, part: str, before: Cause, clause: str = "", gap: Gap | None = None) -> None:
        # These two pass along the dependency itself, so to cut them is to cut all of it.
        if self.unread and self.unread[0] == before.asset and self.unread[1] in (before.part, EVERYTHING, FAILS):
            return
        cause = Cause(before.unsure or bool(gap), before.depth + 1, self.name, part, clause, gap, before)
        if (known := into.get(part)) is None or _rank(cause) < _rank(known):
            into[part] = cause
            self.changed = True


def _rank(cause: Cause) -> tuple[object, ...]:
    return cause.unsure, cause.depth, cause.before.weight if cause.before else (), cause.clause, cause.gap or ()
