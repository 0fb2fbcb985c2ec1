"""The web application, and the thread that does what its requests leave for later."""

import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from threading import Event, Thread

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sentinel_dagster.errors import SentinelError, unexpected
from sentinel_dagster.integrations.notifications.notifier import tell_people
from sentinel_dagster.integrations.webhooks import inbox as intake
from sentinel_dagster.integrations.webhooks.hold_notices import announce
from sentinel_dagster.loop import Loop
from sentinel_dagster.serve.api import Api
from sentinel_dagster.serve.console import Console, render
from sentinel_dagster.serve.site import Site

_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self' data:; form-action 'self'; base-uri 'none'"
)
_HEADERS = {
    "content-security-policy": f"{_POLICY}; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
_log = logging.getLogger("sentinel")


def application(site: Site) -> Starlette:
    # Apart, so that neither a slow diagnosis nor a slow receiver keeps an event from placing its holds.
    telling = (_Worker(site, announce), _Worker(site, _follow_up))

    def file(loop: Loop) -> None:
        for worker in telling if intake.process(loop) else ():
            worker.wake()

    filing = _Worker(site, file)

    @asynccontextmanager
    async def lifespan(_app: Starlette) -> AsyncIterator[None]:
        for worker in (filing, *telling):
            worker.start()
        yield
        for worker in (filing, *telling):
            worker.is_stopped = True

    def wake() -> None:
        for worker in (filing, *telling):
            worker.wake()

    static = Mount("/static", StaticFiles(packages=[(__package__, "static")]))
    return Starlette(
        routes=[*Api(site, filing.wake).routes(), *Console(site, wake).routes(), static],
        middleware=[Middleware(_Guarded)],
        exception_handlers={HTTPException: _refused},
        lifespan=lifespan,
    )


def _refused(request: Request, error: Exception) -> Response:
    status, headers = 500, None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    else:
        message = _worded(error)
        status = (503 if error.transient else 409) if isinstance(error, SentinelError) else 500
    if request.url.path.startswith(("/v1/", "/metrics")):
        return JSONResponse({"error": message}, status, headers)
    page = render(request, None, "error.html", status, message=message, code=status)
    page.headers.update(headers or {})
    return page


def _worded(error: Exception) -> str:
    if isinstance(error, SentinelError):
        return str(error)
    message = unexpected("Sentinel", error)
    _log.error(message, exc_info=error if os.environ.get("SENTINEL_DEBUG") else None)
    return message


class _Guarded:
    """Adds the security headers, and turns any failure into words. Starlette's own handler would log its text."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *((k.encode(), v.encode()) for k, v in _HEADERS.items())]
            await send(message)

        try:
            await self._app(scope, receive, with_headers)
        except Exception as error:
            if scope["type"] != "http":
                raise
            await _refused(Request(scope), error)(scope, receive, with_headers)


class _Worker(Thread):
    def __init__(self, site: Site, work: Callable[[Loop], object]) -> None:
        super().__init__(daemon=True)
        self._site, self._work, self._woken, self.is_stopped = site, work, Event(), False

    def wake(self) -> None:
        self._woken.set()

    def run(self) -> None:
        said = None
        while not self.is_stopped:
            self._woken.clear()
            try:
                with self._site.working() as loop:
                    problem = self._work(loop)
            except Exception as error:
                problem = _worded(error)
            if problem and problem != said:
                _log.warning(problem)
            said = problem
            self._woken.wait(3)


def _follow_up(loop: Loop) -> str | None:
    """Where there is Dagster, its incident job diagnoses, as it can see the runs."""
    with loop.ledger.read() as tx:
        has_mail = tx.outbox.count()
        waiting = [] if loop.settings.dagster else [i.id for i in tx.incidents.all(state="open") if i.needs_diagnosis]
    for incident in waiting[:10]:
        try:
            loop.diagnose(incident)
        except Exception as error:
            _log.warning(_worded(error))
    unsent = tell_people(loop)
    return (loop.write_back(wait_for_backoff=True).error if has_mail else None) or unsent
