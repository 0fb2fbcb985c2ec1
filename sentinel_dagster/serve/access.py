"""What the routes of the API and the console ask of a request: who sent it, from which page, and how large it is."""

import hmac
from base64 import b64decode
from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPBearer

from sentinel_dagster.app import App
from sentinel_dagster.config.sections import ServeSettings
from sentinel_dagster.repair.approvals import whoami


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return ip_address(host or "").is_loopback
    return host == "localhost"


def is_public(options: ServeSettings) -> bool:
    """A proxy on this machine may pass others' requests on with no sign of that."""
    return bool(options.url and not is_loopback(urlsplit(options.url).hostname))


def _app(request: Request) -> App:
    app: App = request.app.state.deployment.app
    return app


CurrentApp = Annotated[App, Depends(_app)]
# The scheme is here for the OpenAPI document. A password will do too, or a proxy's word.
_Bearer = Annotated[object, Depends(HTTPBearer(scheme_name="token", auto_error=False))]


def authenticate(request: Request, app: CurrentApp, _scheme: _Bearer) -> str:
    options = app.settings.serve
    client = request.client.host if request.client else None
    if not (options.tokens or options.proxy):
        # A page on another site can point its own name at loopback, but can't change the Host that it sends.
        is_proxied = any(name.startswith(("x-forwarded-", "forwarded", "x-real-ip", "via")) for name in request.headers)
        if is_loopback(client) and is_loopback(request.url.hostname) and not (is_proxied or is_public(options)):
            return whoami()
        raise HTTPException(
            403, "With no `serve.tokens` or `serve.proxy`, Sentinel answers only on loopback, by that name."
        )
    if options.proxy and client and any(ip_address(client) in network for network in options.proxy.addresses):
        names = request.headers.getlist(options.proxy.header)
        if len(names) == 1 and names[0].strip():
            return names[0].strip()
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    token = given.encode() if scheme.lower() == "bearer" else b""
    with suppress(ValueError):
        token = b64decode(given).partition(b":")[2] if scheme.lower() == "basic" else token
    for name, known in options.tokens.items():
        if hmac.compare_digest(token, known.get_secret_value().encode()):
            return name
    challenge = {"WWW-Authenticate": 'Basic realm="Sentinel", charset="UTF-8"'} if options.tokens else None
    raise HTTPException(401, "Give your token as the password or a bearer token, or come through the proxy.", challenge)


Person = Annotated[str, Depends(authenticate)]


def form_token(app: App, name: str) -> str:
    return app.ledger.signer.sign("sentinel/form", name.encode())


def require_own_page(request: Request, app: App, person: str, token: str) -> None:
    origin, url = request.headers.get("origin"), app.settings.serve.url
    is_foreign = origin and urlsplit(origin).netloc not in (request.headers.get("host"), url and urlsplit(url).netloc)
    if is_foreign or not hmac.compare_digest(token.encode(), form_token(app, person).encode()):
        raise HTTPException(403, "This request did not come from the console's own page. Reload that, and try again.")


async def read_body(request: Request, limit: int) -> bytes:
    """FastAPI's own would read a body of any size."""
    too_large = HTTPException(413, f"The body is over the limit of {limit:,} bytes.", {"Connection": "close"})
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > limit:
            raise too_large
    return body
