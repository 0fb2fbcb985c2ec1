import os
import signal
import subprocess
import sys
from datetime import timedelta
from threading import Event, Thread

import pytest

from sentinel_dagster import SentinelError
from sentinel_dagster.ledger.worker import Drained, Retries, Worker

MINUTE = timedelta(minutes=1)
KILLED_IN_THE_JOB = """
import os, signal, sys
from datetime import timedelta
from pathlib import Path
from sentinel_dagster.app import App
from sentinel_dagster.config import load_settings
from sentinel_dagster.ledger.worker import Retries, Worker

ledger, minute = App(load_settings(Path(sys.argv[1]))).ledger, timedelta(minutes=1)
Worker(ledger, "catalog", lambda job: os.kill(os.getpid(), signal.SIGKILL), Retries(minute, minute)).drain()
"""


def enqueue(project, *subjects):
    with project.app().ledger.write() as tx:
        for subject in subjects:
            tx.enqueue("catalog", subject)


def drain(project, handle, **retries):
    return Worker(project.app().ledger, "catalog", handle, Retries(MINUTE, 4 * MINUTE, **retries)).drain()


def failing(tried, *subjects, transient=False):
    def handle(job):
        tried.append(job.subject)
        if job.subject in subjects:
            raise SentinelError("It is down.", transient=transient)

    return handle


@pytest.mark.skipif(os.name != "posix", reason="It needs SIGKILL.")
def test_a_job_outlives_the_process_that_was_killed_in_it(project):
    enqueue(project, "a")
    assert subprocess.run([sys.executable, "-c", KILLED_IN_THE_JOB, project.config]).returncode == -signal.SIGKILL
    assert drain(project, failing([])) == Drained(0, 1, None)
    project.skew = MINUTE
    assert drain(project, failing([])) == Drained(1, 0, None)


def test_waits_double_up_to_the_longest_and_keep_no_other_job_out(project):
    enqueue(project, "a", "b")
    attempts = []
    for minute in range(12):
        project.skew = minute * (MINUTE + timedelta(seconds=1))
        tried = []
        assert drain(project, failing(tried, "a")).error == "It is down."
        attempts += [(minute, subject) for subject in tried]
    assert attempts == [(0, "a"), (0, "b"), (1, "a"), (3, "a"), (7, "a"), (11, "a")]


def test_a_job_is_given_up_after_its_last_attempt(project):
    enqueue(project, "a")
    assert drain(project, failing([], "a"), most_attempts=2).waiting == 1
    project.skew = MINUTE
    assert drain(project, failing([], "a"), most_attempts=2).waiting == 0


@pytest.mark.parametrize("retries", [{"in_order": True}, {"service": lambda job: "one for all"}])
def test_jobs_wait_behind_one_that_must_go_first_or_whose_service_is_down(project, retries):
    enqueue(project, "a", "b")
    tried = []
    assert drain(project, failing(tried, "a", transient=True), **retries) == Drained(0, 2, "It is down.")
    assert tried == ["a"]


def test_a_job_that_is_queued_again_while_it_runs_runs_again(project):
    enqueue(project, "a")
    assert drain(project, lambda job: enqueue(project, "a")) == Drained(1, 1, None)
    assert drain(project, failing([])) == Drained(1, 0, None)


@pytest.mark.parametrize("queue", ["diagnosis", "catalog"])
def test_a_job_that_hangs_delays_no_gate_and_no_other_worker_repeats_it(project, queue):
    project.corrupt()
    assert project.app().gate.decide(["totals"])["totals"].holds
    started, ended = Event(), Event()

    def worker():
        return Worker(project.app().ledger, queue, lambda job: (started.set(), ended.wait()), Retries(MINUTE, MINUTE))

    (hanging := Thread(target=worker().drain)).start()
    try:
        assert started.wait(60)
        assert worker().drain().done == 0
        project.refresh()
        assert project.app().gate.decide(["totals"])["totals"].may_run
    finally:
        ended.set()
        hanging.join()
