"""What FastAPI hands to the routes of both the API and the console."""

from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPBearer

from sentinel_dagster.app import App
from sentinel_dagster.serve import access


def _app(request: Request) -> App:
    app: App = request.app.state.deployment.app
    return app


CurrentApp = Annotated[App, Depends(_app)]


# The scheme is here for the OpenAPI document. `access.person` also takes a password, or a proxy's word.
def authenticate(
    request: Request, app: CurrentApp, _: Annotated[object, Depends(HTTPBearer(scheme_name="token", auto_error=False))]
) -> str:
    return access.person(request, app.settings.serve)


Person = Annotated[str, Depends(authenticate)]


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
