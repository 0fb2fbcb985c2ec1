"""Dagster's real daemon and webserver, on a loopback port."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil
import requests


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"gave up waiting at line {condition.__code__.co_firstlineno}"
        time.sleep(0.5)
    return outcome


def graphql(url, query, **variables):
    answer = requests.post(f"{url}/graphql", json={"query": query, "variables": variables}, timeout=60).json()
    assert "errors" not in answer, answer
    return answer["data"]


@contextmanager
def serving(command, folder, port, **environment):
    def answers():
        with suppress(requests.ConnectionError):
            return requests.get(f"{url}/server_info", timeout=60).ok

    def is_up():
        assert process.poll() is None, (folder / "dagster.log").read_text()
        return answers()

    url = f"http://127.0.0.1:{port}"
    with (folder / "dagster.log").open("a") as log:
        process = subprocess.Popen(command, cwd=folder, env=os.environ | environment, stdout=log, stderr=log)
    try:
        until(is_up)
        yield url
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    each.send_signal(signal.SIGKILL)
        process.wait()
        until(lambda: not answers())
