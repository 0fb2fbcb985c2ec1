"""`sentinel emit`."""

import json
import os
from pathlib import Path
from typing import Any
from uuid import uuid4

import click
import requests
from pydantic import SecretStr
from requests.adapters import HTTPAdapter, Retry

from sentinel_dagster.cli.options import DEFAULT_PORT, command
from sentinel_dagster.cli.terminal import say
from sentinel_dagster.config import load_settings
from sentinel_dagster.errors import SentinelError, counted
from sentinel_dagster.integrations.webhooks import quality, signatures
from sentinel_dagster.model import now

# All tries end before the signature is too old.
_RETRY = Retry(
    3, allowed_methods=None, status_forcelist=(429, 503), backoff_factor=1, raise_on_status=False, retry_after_max=61
)


@command()
@click.argument("asset", required=False)
@click.option("--check", help="The check's name.")
@click.option("--status", type=click.Choice(["pass", "warn", "fail"], case_sensitive=False))
@click.option("--column", "columns", multiple=True, help="A column that is wrong. With none, any row may be.")
@click.option("--run-results", type=click.Path(path_type=Path), help="Send all of dbt's run_results.json instead.")
@click.option("--source", help="The tool that ran the check.  [default: dbt, or emit]")
@click.option("--url", help="The server.  [default: serve.url, or loopback]")
def emit(
    asset: str | None,
    check: str | None,
    status: str | None,
    columns: tuple[str, ...],
    run_results: Path | None,
    source: str | None,
    url: str | None,
    config: Path,
) -> None:
    """Send a signed quality event. With --url and SENTINEL_EVENT_KEY, it needs no sentinel.yaml."""
    if any((asset, check, status)) if run_results else not all((asset, check, status)):
        raise click.UsageError("Give ASSET with --check and --status, or else --run-results.")
    key = SecretStr(os.environ.get("SENTINEL_EVENT_KEY", ""))
    if not (key and url):
        settings = load_settings(config)
        key, url = key or next(iter(settings.events.keys.values()), key), url or settings.serve.url
    if not key:
        raise SentinelError("There is no key to sign with. Set `events.keys` in sentinel.yaml, or SENTINEL_EVENT_KEY.")
    result = {"asset": asset, "check": check, "status": status, "columns": columns}
    own = {"version": 1, "id": str(uuid4()), "source": source or "emit", "at": now().isoformat(), "results": [result]}
    events = list(quality.from_dbt(run_results, source or "dbt")) if run_results else [own]
    for event in events:
        _send(f"{(url or f'http://127.0.0.1:{DEFAULT_PORT}').rstrip('/')}/v1/events", key, event)
    say(f"The server has stored {counted(sum(len(event['results']) for event in events), 'result')}.")


def _send(url: str, key: SecretStr, event: dict[str, Any]) -> None:
    body = json.dumps(event).encode()
    headers = signatures.headers(key, body, now())
    try:
        with requests.Session() as session:
            session.mount(url, HTTPAdapter(max_retries=_RETRY))
            answer = session.post(url, body, headers=headers, timeout=30, allow_redirects=False)
        if answer.status_code != 202 or answer.json()["id"] != event["id"]:
            raise SentinelError(f"The server answered {answer.status_code}: {answer.json()['error']}")
    except (requests.RequestException, KeyError, TypeError, ValueError):
        problem = "The server can't be reached, or is not Sentinel. Start `sentinel serve`, or check --url."
        raise SentinelError(problem, transient=True) from None
