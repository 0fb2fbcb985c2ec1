"""Runs the ledger's jobs. All retry state is here: a job stays until it has succeeded, whatever is killed."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NamedTuple

from sentinel_dagster.errors import SentinelError, unexpected
from sentinel_dagster.ledger.records import Job, Queue
from sentinel_dagster.ledger.transaction import Transaction
from sentinel_dagster.ledger.writer import WritableLedger

_A_TICK = timedelta(seconds=20)
_LOCK_WAIT = timedelta(minutes=2)


class Retries(NamedTuple):
    """Waits double from the first to the longest."""

    first_wait: timedelta
    longest_wait: timedelta
    most_attempts: int | None = None
    in_order: bool = False
    """No job runs before the one ahead of it has succeeded."""
    service: Callable[[Job], object] = lambda job: job
    """What a job talks to. After a transient failure, that is not asked again for each job that waits."""


@dataclass(frozen=True)
class Drained:
    done: int
    waiting: int
    error: str | None


@dataclass
class Worker:
    """Drains one queue. `on_failure` is told, in the transaction, of each failed job, and whether it is given up."""

    _ledger: WritableLedger
    _queue: Queue
    _handle: Callable[[Job], object]
    _retries: Retries
    on_failure: Callable[[Transaction, Job, bool], None] = lambda _tx, _job, _is_final: None

    def drain(self, *, at_once: bool = False, subject: str | None = None) -> Drained:
        """Run the jobs that are due, for as long as a sensor's tick may take. A failure is returned, and kept.

        `at_once` is for a person who asks: it runs every job, also those that wait for their next attempt.
        With `subject`, only that job runs, beside those of other subjects in other processes.
        """
        which = {"queue": self._queue, "subject": subject} if subject else {"queue": self._queue}
        done = 0
        if self._due(which, at_once=at_once):
            wait = _LOCK_WAIT if at_once and not subject else timedelta(0)
            with self._ledger.lock(f"jobs {which}", wait) as is_ours:
                if is_ours:
                    done = self._run_all(self._due(which, at_once=at_once), at_once=at_once)
        with self._ledger.read() as tx:
            left = tx.jobs.all(**which)
        return Drained(done, len(left), next((job.error for job in left if job.error), None))

    def postpone(self, tx: Transaction, job: Job) -> Job:
        """Count an attempt before it is made, so that a job which kills its process waits for the next one too."""
        wait = min(self._retries.first_wait * 2 ** min(job.attempts, 16), self._retries.longest_wait)
        tx.jobs.put(postponed := replace(job, attempts=job.attempts + 1, due_at=tx.now + wait))
        return postponed

    def _due(self, which: dict[str, str], *, at_once: bool) -> list[Job]:
        with self._ledger.read() as tx:
            jobs = tx.jobs.all(**which)
        if self._retries.in_order:
            return jobs if jobs and (at_once or jobs[0].is_due(tx.now)) else []
        # One job that always fails must not keep the others out.
        jobs.sort(key=lambda job: (job.attempts, job.queued_at))
        return [job for job in jobs if at_once or job.is_due(tx.now)]

    def _run_all(self, jobs: list[Job], *, at_once: bool) -> int:
        started, done = self._ledger.clock(), 0
        unreachable: dict[object, str] = {}
        for job in jobs:
            if not at_once and self._ledger.clock() - started > _A_TICK:
                break
            service = self._retries.service(job)
            if service in unreachable:
                with self._ledger.write() as tx:
                    if current := _stored(tx, job):
                        due_at = tx.now + self._retries.first_wait
                        tx.jobs.put(replace(current, error=unreachable[service], due_at=due_at))
            elif not (error := self._run(job)):
                done += 1
            elif self._retries.in_order:
                break
            elif error.transient:
                unreachable[service] = str(error)
        return done

    def _run(self, listed: Job) -> SentinelError | None:
        most = self._retries.most_attempts
        with self._ledger.write() as tx:
            if not (job := _stored(tx, listed)):
                return None
            job = self.postpone(tx, job)
        error = None
        try:
            if most and job.attempts > most:
                raise SentinelError(job.error or "The process that took it up was stopped each time.")
            self._handle(job)
        except SentinelError as failure:
            error = failure
        except Exception as failure:
            if os.environ.get("SENTINEL_DEBUG"):
                raise
            error = SentinelError(unexpected("It", failure))
        with self._ledger.write() as tx:
            current = _stored(tx, job)
            if current and error:
                is_final = most is not None and current.attempts >= most
                tx.jobs.put(failed := replace(current, error=str(error)))
                self.on_failure(tx, failed, is_final)
                if is_final:
                    tx.jobs.remove(failed)
            elif current and current.revision == job.revision:
                tx.jobs.remove(current)
            elif current:
                tx.jobs.put(replace(current, error=None))
        return error


def _stored(tx: Transaction, job: Job) -> Job | None:
    return tx.jobs.get(queue=job.queue, subject=job.subject, target=job.target)
