"""Work that waits for others, whose own timeouts can't be relied on. Unlike a pool's, its threads delay no exit."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextvars import copy_context
from functools import partial
from itertools import islice
from threading import Thread
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def within(seconds: float, work: Callable[[], T]) -> T:
    """Raises TimeoutError, and leaves the work to end by itself."""
    return _started(work).result(max(seconds, 0))


def side_by_side(work: Callable[[T], R], lanes: Iterable[Iterable[T]], at_once: int) -> Iterator[tuple[T, Future[R]]]:
    """Each item as it ends. The next is from the lane with the fewest at work, so no hung lane takes all turns."""
    waiting = [iter(lane) for lane in lanes]
    running: dict[Future[R], tuple[T, Iterator[T]]] = {}
    while running or waiting:
        while len(running) < at_once and waiting:
            lane = min(waiting, key=lambda lane: sum(lane is its for _, its in running.values()))
            waiting.remove(lane)
            for item in islice(lane, 1):
                running[_started(partial(work, item))] = item, lane
                waiting.append(lane)
        for outcome in wait(running, return_when=FIRST_COMPLETED).done:
            yield running.pop(outcome)[0], outcome


def _started(work: Callable[[], T]) -> Future[T]:
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=copy_context().run, args=(run,), daemon=True).start()
    return outcome
