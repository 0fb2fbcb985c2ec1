"""The routes for programs: events in, holds out, health and metrics."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import get_args

from anyio import CapacityLimiter, to_thread
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from sentinel_dagster.errors import SentinelError
from sentinel_dagster.health import Kind, troubles
from sentinel_dagster.integrations.datahub.declared import with_declared
from sentinel_dagster.integrations.webhooks import inbox as intake
from sentinel_dagster.integrations.webhooks import quality, signatures
from sentinel_dagster.integrations.webhooks.hold_notices import NOTICE
from sentinel_dagster.loop.holds import active_holds
from sentinel_dagster.model import Verdict
from sentinel_dagster.serve import access
from sentinel_dagster.serve.openapi import document
from sentinel_dagster.serve.site import Site


async def body_of(request: Request, most: int) -> bytes:
    too_large = HTTPException(413, f"The body is over the limit of {most:,} bytes.", {"Connection": "close"})
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > most:
            raise too_large
    return body


class Api:
    def __init__(self, site: Site, wake: Callable[[], None]) -> None:
        self._site, self._wake = site, wake
        self._recent: dict[str, deque[float]] = defaultdict(deque)
        # A gate may scan. Those that wait then find its verdict, and leave the threads to other routes.
        self._gates = CapacityLimiter(2)

    def routes(self) -> list[Route]:
        return [
            Route("/v1/events", self.events, methods=["POST"]),
            Route("/v1/holds/{asset:path}", self.holds),
            Route("/health", self.health),
            Route("/metrics", self.metrics),
            Route("/openapi.json", lambda _request: JSONResponse(document())),
        ]

    async def events(self, request: Request) -> Response:
        body = await body_of(request, quality.MOST_BYTES)
        loop = await run_in_threadpool(lambda: self._site.loop)
        try:
            key = signatures.signer(loop.settings.events.keys, request.headers, body, loop.clock())
        except SentinelError as error:
            raise HTTPException(401, str(error)) from None
        # By key, and after the signature, so that no stranger or other sender can use up a sender's share.
        self._admit(key, loop.settings.events.per_minute)
        try:
            event = quality.parse(body)
        except SentinelError as error:
            raise HTTPException(422, str(error)) from None
        stored, is_new = await run_in_threadpool(intake.receive, loop, event, key)
        self._wake()
        return JSONResponse(
            {"id": event.id, "state": stored.state, "duplicate": not is_new, "error": stored.error}, 202
        )

    def _admit(self, key: str, per_minute: int) -> None:
        recent, now = self._recent[key], time.monotonic()
        while recent and recent[0] <= now - 60:
            recent.popleft()
        if len(recent) >= per_minute:
            wait = str(int(recent[0] + 61 - now))
            raise HTTPException(
                429, f"This key may send {per_minute} events a minute. Wait {wait}s.", {"Retry-After": wait}
            )
        recent.append(now)

    async def holds(self, request: Request) -> Response:
        await run_in_threadpool(lambda: access.person(request, self._site.loop.settings.serve))
        return await to_thread.run_sync(self._holds, request, limiter=self._gates)

    def _holds(self, request: Request) -> Response:
        with self._site.working(to_vouch=True) as loop:
            graph = loop.graph()
            try:
                asset = graph.resolve(request.path_params["asset"])
            except SentinelError as error:
                raise HTTPException(404, str(error)) from None
            found = loop.gate([asset])[asset]
        holds = [asdict(hold) for hold in found.holds]
        return JSONResponse(
            {"asset": asset, "held": not found.may_run, "holds": holds, "unknown": found.unknown, "reason": str(found)}
        )

    def health(self, _request: Request) -> Response:
        """Open to anyone, so it gives no reason."""
        try:
            with self._site.loop.ledger.read() as tx:
                tx.events.last()
        except SentinelError:
            return JSONResponse({"status": "failing"}, 503)
        return JSONResponse({"status": "ok"})

    def metrics(self, request: Request) -> Response:
        access.person(request, self._site.loop.settings.serve)
        registry = CollectorRegistry()
        for name, about, label, values in self._gauges():
            gauge = Gauge(f"sentinel_{name}", about, [label], registry=registry)
            for which, value in values.items():
                gauge.labels(which).set(value)
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    def _gauges(self) -> Iterator[tuple[str, str, str, dict[str, float]]]:
        loop = with_declared(self._site.loop)
        with loop.ledger.read() as tx:
            scans = {scan.copy: scan for scan in tx.scans.all() if scan.copy in loop.settings.copies}
            verdicts = Counter(scans[name].verdict.value if name in scans else "none" for name in loop.settings.copies)
            held = Counter(decision for _, decision in {(hold.asset, hold.decision.value) for hold in active_holds(tx)})
            queues = {
                "approvals": tx.actions.count(state="waiting"),
                "events": tx.inbox.count(state="waiting"),
                "parked_events": tx.inbox.count(state="parked"),
                "write_backs": tx.outbox.count(),
                "notices": tx.memos.count(kind=NOTICE),
            }
            kinds = Counter[str](trouble.kind for trouble in troubles(loop, tx))
            incidents = {state: float(tx.incidents.count(state=state)) for state in ("open", "resolved")}
        yield (
            "copies",
            "Copies, by their last verdict.",
            "verdict",
            {name: verdicts[name] for name in (*Verdict, "none")},
        )
        yield (
            "last_scan_timestamp_seconds",
            "When each copy was last scanned.",
            "copy",
            {n: s.started_at.timestamp() for n, s in scans.items()},
        )
        yield "incidents", "Incidents.", "state", incidents
        yield (
            "held_assets",
            "Assets that are held or flagged.",
            "decision",
            {name: held[name] for name in ("hold", "review")},
        )
        yield "waiting", "What waits for a person or another try.", "queue", dict(queues)
        yield "troubles", "Sentinel's own failures.", "kind", {kind: kinds[kind] for kind in get_args(Kind)}
