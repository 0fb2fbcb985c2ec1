"""`sentinel serve` and `mcp`."""

import socket
from pathlib import Path

import click
import uvicorn

from sentinel_dagster.cli.options import DEFAULT_PORT, command
from sentinel_dagster.cli.terminal import say
from sentinel_dagster.config import load_settings
from sentinel_dagster.errors import SentinelError, needs_extra
from sentinel_dagster.serve.access import is_loopback, is_public
from sentinel_dagster.serve.app import application
from sentinel_dagster.serve.deployment import Deployment


@command()
@click.option("--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, show_default=True)
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="Any but loopback needs `serve.tokens` or `serve.proxy`."
)
def serve(port: int, host: str, config: Path) -> None:
    """Start the console and the HTTP API."""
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


@command()
@click.option("--name", default="agent", show_default=True, help="The name that its requests are recorded under.")
def mcp(name: str, config: Path) -> None:
    """Serve tools for agents over stdio."""
    with needs_extra("`sentinel mcp`", "mcp"):
        from sentinel_dagster.serve.mcp import server
    server(Deployment(config), name).run()
