"""The web application: its routes, its security headers, and how a failure is answered."""

from collections.abc import Awaitable, Callable

from anyio import CapacityLimiter
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.webhooks.quality import QualityEvent
from sentinel_dagster.serve import api, console
from sentinel_dagster.serve.deployment import Background, Deployment, report

_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self' data:; form-action 'self'; base-uri 'none'"
)
_HEADERS = {
    "content-security-policy": f"{_POLICY}; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def application(deployment: Deployment) -> FastAPI:
    background = Background(deployment)
    # FastAPI's two documentation pages load their scripts from a CDN.
    app = FastAPI(title="Sentinel", version="1", docs_url=None, redoc_url=None, lifespan=background.running)
    app.state.deployment, app.state.background = deployment, background
    app.state.event_rate, app.state.gaps = api.RateLimiter(), console.GapCounter()
    # A gate may scan. Those that wait then find its verdict, and leave the threads to other routes.
    app.state.gate_threads = CapacityLimiter(2)
    app.include_router(api.router)
    app.include_router(console.router)
    app.webhooks.include_router(api.webhooks)
    app.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    app.middleware("http")(_secured)
    app.add_exception_handler(HTTPException, _error_response)

    # FastAPI keeps the document that it generates here. It can't see the event, which its route parses by itself.
    event = QualityEvent.model_json_schema(ref_template="#/components/schemas/{model}")
    app.openapi()["components"]["schemas"] |= event.pop("$defs") | {"QualityEvent": event}
    # Uptime monitors send HEAD. It is allowed last, so that the document doesn't list each route twice.
    for route in app.routes:
        if isinstance(route, APIRoute) and "GET" in route.methods:
            route.methods.add("HEAD")
    return app


def _error_response(request: Request, error: Exception) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    else:
        message = report(error)
        status = (503 if error.transient else 409) if isinstance(error, SentinelError) else 500
    if request.url.path.startswith(("/v1/", "/metrics")):
        return JSONResponse({"error": message}, status, headers)
    page = console.render(request, "error.html", status, message=message, code=status)
    page.headers.update(headers or {})
    return page


async def _secured(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    """Adds the security headers, and turns any failure into words. Starlette's own handler would log its text."""
    try:
        response = await call_next(request)
    except Exception as error:
        response = _error_response(request, error)
    response.headers.update(_HEADERS)
    return response
