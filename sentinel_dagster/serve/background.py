"""The threads that do what requests leave for later."""

import logging
import os
from collections.abc import Callable
from threading import Event, Thread

from sentinel_dagster.errors import SentinelError, unexpected
from sentinel_dagster.integrations.notifications.notifier import tell_people
from sentinel_dagster.integrations.webhooks import inbox
from sentinel_dagster.integrations.webhooks.hold_notices import announce
from sentinel_dagster.loop import Loop
from sentinel_dagster.serve.deployment import Deployment

_log = logging.getLogger("sentinel")


class Background:
    """Three threads, so that neither a slow diagnosis nor a slow receiver keeps an event from placing its holds."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._is_stopped = deployment, False
        self._wakeups = {task: Event() for task in (self._process_inbox, announce, _follow_up)}

    def start(self) -> None:
        for task, wakeup in self._wakeups.items():
            Thread(target=self._repeat, args=(task, wakeup), daemon=True).start()

    def stop(self) -> None:
        self._is_stopped = True

    def wake_inbox(self) -> None:
        self._wakeups[self._process_inbox].set()

    def wake_all(self) -> None:
        for wakeup in self._wakeups.values():
            wakeup.set()

    def _process_inbox(self, loop: Loop) -> None:
        if inbox.process(loop):
            self.wake_all()

    def _repeat(self, task: Callable[[Loop], str | None], wakeup: Event) -> None:
        last_problem = None
        while not self._is_stopped:
            wakeup.clear()
            try:
                with self._deployment.borrow() as loop:
                    problem = task(loop)
            except Exception as error:
                problem = report(error)
            if problem and problem != last_problem:
                _log.warning(problem)
            last_problem = problem
            wakeup.wait(3)


def report(error: Exception) -> str:
    """A message that is safe to show. An unexpected failure is logged too."""
    message = unexpected("Sentinel", error)
    if not isinstance(error, SentinelError):
        _log.error(message, exc_info=error if os.environ.get("SENTINEL_DEBUG") else None)
    return message


def _follow_up(loop: Loop) -> str | None:
    """Where there is Dagster, its incident job diagnoses, as it can see the runs."""
    with loop.ledger.read() as tx:
        has_write_backs = tx.outbox.count()
        waiting = [] if loop.settings.dagster else [i.id for i in tx.incidents.all(state="open") if i.needs_diagnosis]
    for incident in waiting[:10]:
        try:
            loop.diagnose(incident)
        except Exception as error:
            _log.warning(report(error))
    unsent = tell_people(loop)
    return (loop.write_back(wait_for_backoff=True).error if has_write_backs else None) or unsent
