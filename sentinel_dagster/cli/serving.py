"""`sentinel serve`, `mcp` and `emit`."""

import json
import os
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import click

from sentinel_dagster.cli.options import config_option
from sentinel_dagster.cli.terminal import counted, say
from sentinel_dagster.errors import SentinelError, needs_extra
from sentinel_dagster.model import now

if TYPE_CHECKING:
    from pydantic import SecretStr
    from tenacity import RetryCallState

_PORT = 8765
_TRIES = 4


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=_PORT, show_default=True)
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="Any but loopback needs `serve.tokens` or `serve.proxy`."
)
@config_option
def serve(port: int, host: str, config: Path) -> None:
    """Start the console and the HTTP API."""
    import uvicorn

    from sentinel_dagster.config import load_settings
    from sentinel_dagster.serve.access import is_loopback, is_public
    from sentinel_dagster.serve.app import application
    from sentinel_dagster.serve.deployment import Deployment

    options = load_settings(config).serve
    if (is_public(options) or not is_loopback(host)) and not (options.tokens or options.proxy):
        place = options.url if is_loopback(host) else host
        raise SentinelError(f"At {place}, anyone could approve and release. Set `serve.tokens` or `serve.proxy` first.")
    app = application(Deployment(config))
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SentinelError(f"Port {port} of {host} can't be used: {error.strerror}. Choose another.") from None
    address = f"[{host}]" if ":" in host else host
    say(f"The console is at http://{address}:{listener.getsockname()[1]}. Ctrl+C stops it.")
    # With proxy headers, a request could choose the address that it seems to come from.
    uvicorn.Server(uvicorn.Config(app, log_level="warning", proxy_headers=False, server_header=False)).run([listener])


@click.command()
@click.option("--name", default="agent", show_default=True, help="The name that its requests are recorded under.")
@config_option
def mcp(name: str, config: Path) -> None:
    """Serve tools for agents over stdio."""
    from sentinel_dagster.serve.deployment import Deployment

    with needs_extra("`sentinel mcp`", "mcp"):
        from sentinel_dagster.serve.mcp import server
    server(Deployment(config), name).run()


@click.command()
@click.argument("asset", required=False)
@click.option("--check", help="The check's name.")
@click.option("--status", type=click.Choice(["pass", "warn", "fail"], case_sensitive=False))
@click.option("--column", "columns", multiple=True, help="A column that is wrong. With none, any row may be.")
@click.option("--run-results", type=click.Path(path_type=Path), help="Send all of dbt's run_results.json instead.")
@click.option("--source", help="The tool that ran the check.  [default: dbt, or emit]")
@click.option("--url", help="The server.  [default: serve.url, or loopback]")
@config_option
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
    from pydantic import SecretStr
    from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

    from sentinel_dagster.config import load_settings
    from sentinel_dagster.integrations.webhooks import quality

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
    retrying = Retrying(
        retry=retry_if_exception_type(_TryAgainError), stop=stop_after_attempt(_TRIES), wait=_wait, reraise=True
    )
    for event in events:
        retrying(_send, f"{(url or f'http://127.0.0.1:{_PORT}').rstrip('/')}/v1/events", key, event)
    say(f"The server has stored {counted(sum(len(event['results']) for event in events), 'result')}.")


def _send(url: str, key: "SecretStr", event: dict[str, Any]) -> None:
    import requests

    from sentinel_dagster.integrations.webhooks import signatures

    body = json.dumps(event).encode()
    headers = signatures.headers(key, body, now())
    try:
        answer = requests.post(url, body, headers=headers, timeout=30, allow_redirects=False)
        said = answer.json()
        if answer.status_code == 202 and said["id"] == event["id"]:
            return
        problem = f"The server answered {answer.status_code}: {said['error']}"
        if answer.status_code in (429, 503):
            raise _TryAgainError(problem, int(answer.headers.get("Retry-After", 0)))
    except (requests.RequestException, KeyError, TypeError, ValueError):
        problem = "The server can't be reached, or is not Sentinel. Start `sentinel serve`, or check --url."
        raise _TryAgainError(problem) from None
    raise SentinelError(problem)


class _TryAgainError(SentinelError):
    def __init__(self, message: str, retry_after: int = 0) -> None:
        super().__init__(message, transient=True)
        self.retry_after = retry_after


def _wait(state: "RetryCallState") -> int:
    asked = getattr(state.outcome and state.outcome.exception(), "retry_after", 0)
    return min(asked or state.attempt_number, 61)
