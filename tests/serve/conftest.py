import json
import re
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
import requests
from pydantic import SecretStr

from sentinel_dagster.integrations.webhooks import signatures
from sentinel_dagster.serve.app import application
from sentinel_dagster.serve.deployment import Deployment
from tests.standins.postgres import free_port
from tests.standins.web import running

KEY, OLD_KEY = "k" * 32, "o" * 32
SENTINEL = [sys.executable, "-c", "from sentinel_dagster.cli import main; main()"]


@pytest.fixture
def project(project, monkeypatch):
    monkeypatch.setenv("SENTINEL_USER", "owner")
    configure = project.configure
    project.configure = lambda *copy, **top: configure(
        *copy, **{"policy": {"owners": "owner"}, "events": {"keys": {"new": KEY, "old": OLD_KEY}}} | top
    )
    project.configure()
    project.incident()
    return project


@contextmanager
def served(project):
    with running(application(Deployment(project.config)), port := free_port(), lifespan="on"):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def url(project):
    with served(project) as url:
        yield url


@contextmanager
def server_process(project):
    with subprocess.Popen(
        [*SENTINEL, "serve", "--port", "0"], cwd=project.root, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield re.search(r"http://[\d.]+:\d+", process.stdout.readline())[0]
        finally:
            process.kill()


def event(name="one", status="fail", at=None, **result):
    results = [{"asset": "orders", "check": "positive", "status": status, "columns": ["amount"]} | result]
    return {"version": 1, "id": name, "source": "soda", "at": at or datetime.now(UTC).isoformat(), "results": results}


def send(url, content, key=KEY, at=None):
    body = content if isinstance(content, bytes) else json.dumps(content).encode()
    headers = signatures.headers(SecretStr(key), body, at or datetime.now(UTC))
    return requests.post(f"{url}/v1/events", body, headers=headers, timeout=30)
