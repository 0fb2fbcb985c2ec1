"""Who is asking, and whether a request came from the console's own pages."""

import hmac
from base64 import b64decode
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from fastapi import HTTPException, Request

from sentinel_dagster.config.serve import ServeSettings
from sentinel_dagster.repair.approvals import whoami
from sentinel_dagster.signing import Signer


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return ip_address(host or "").is_loopback
    return host == "localhost"


def is_public(options: ServeSettings) -> bool:
    """A proxy on this machine may pass others' requests on with no sign of that."""
    return bool(options.url and not is_loopback(urlsplit(options.url).hostname))


def person(request: Request, options: ServeSettings) -> str:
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
    raise HTTPException(
        401, "Give your token as the password or as a bearer token, or come through the proxy.", challenge
    )


def form_token(signer: Signer, name: str) -> str:
    return signer.sign("sentinel/form", name.encode())


def require_own_page(request: Request, options: ServeSettings, token: str, expected: str) -> None:
    origin, url = request.headers.get("origin"), options.url
    is_foreign = origin and urlsplit(origin).netloc not in (request.headers.get("host"), url and urlsplit(url).netloc)
    if is_foreign or not hmac.compare_digest(token.encode(), expected.encode()):
        raise HTTPException(403, "This request did not come from the console's own page. Reload that, and try again.")
