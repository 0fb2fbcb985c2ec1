"""Counts what a piece of work asks of the engines that bill for it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Cost:
    statements: int = 0
    bytes_scanned: int = 0
    has_unknown_bytes: bool = False
    """Whether the engine would not say what some statement scanned."""

    def add(self, other: "Cost") -> None:
        self.statements += other.statements
        self.bytes_scanned += other.bytes_scanned
        self.has_unknown_bytes |= other.has_unknown_bytes

    @classmethod
    def total(cls, costs: Iterable["Cost"]) -> "Cost":
        found = cls()
        for cost in costs:
            found.add(cost)
        return found


Costs = dict[str, Cost]
"""By `ConnectionConfig.billed_to`."""
_meters: ContextVar[tuple[Costs, ...]] = ContextVar("meters", default=())


@contextmanager
def metered() -> Iterator[Costs]:
    """What this thread is charged within the block. Blocks may nest."""
    costs: Costs = defaultdict(Cost)
    token = _meters.set((*_meters.get(), costs))
    try:
        yield costs
    finally:
        _meters.reset(token)


def charge(billed_to: str, cost: Cost) -> None:
    for costs in _meters.get():
        costs[billed_to].add(cost)
