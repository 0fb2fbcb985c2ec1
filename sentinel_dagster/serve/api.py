"""The routes for programs: events in, holds out, health and metrics. The OpenAPI document is generated from them."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from threading import Lock
from typing import Annotated, Any, Literal, get_args

from anyio import to_thread
from fastapi import APIRouter, Depends, Header, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest
from pydantic import BaseModel

from sentinel_dagster.app import App
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.health import Kind, problems
from sentinel_dagster.integrations.webhooks import quality, signatures
from sentinel_dagster.model import Hold, Verdict
from sentinel_dagster.serve.access import CurrentApp, authenticate, read_body
from sentinel_dagster.serve.deployment import Deployment

router = APIRouter(generate_unique_id_function=lambda route: route.name)
webhooks = APIRouter(generate_unique_id_function=lambda route: route.name)

_TIMESTAMP = f"Unix seconds, within {signatures.MAX_SKEW_SECONDS} of the receiver's clock."
_SIGNATURE = "v1=, then the hex HMAC-SHA256 of the timestamp, a dot and the body."
_UNAUTHORIZED = {401: "No valid token.", 403: "Not asked on loopback."}
_TOKEN_IS_OPTIONAL: dict[str, Any] = {"security": [{}]}
_EVENT = {"application/json": {"schema": {"$ref": "#/components/schemas/QualityEvent"}}}


class ErrorResponse(BaseModel):
    error: str


class EventResponse(BaseModel):
    id: str
    state: str
    duplicate: bool
    error: str | None


class HoldsResponse(BaseModel):
    asset: str
    held: bool
    holds: list[Hold]
    unknown: list[str]
    reason: str


class HealthResponse(BaseModel):
    status: Literal["ok", "failing"]


class HoldNoticeBody(BaseModel):
    version: Literal[1]
    id: str
    sequence: int
    type: Literal["hold", "release"]
    asset: str
    incidents: list[str]
    environment: str
    mode: str
    at: str


class Acknowledgement(BaseModel):
    ack: str


class RateLimiter:
    """Counts each key's events over the last minute."""

    def __init__(self) -> None:
        self._recent: dict[str, deque[float]] = defaultdict(deque)
        self._lock = Lock()

    def admit(self, key: str, per_minute: int) -> None:
        with self._lock:
            recent, now = self._recent[key], time.monotonic()
            while recent and recent[0] <= now - 60:
                recent.popleft()
            if len(recent) >= per_minute:
                wait = str(int(recent[0] + 61 - now))
                message = f"This key may send {per_minute} events a minute. Wait {wait}s."
                raise HTTPException(429, message, {"Retry-After": wait})
            recent.append(now)


def _errors(reasons: dict[Any, str]) -> dict[int | str, dict[str, Any]]:
    reasons = reasons | {503: "The ledger can't be used. Try again.", "default": "Any other failure."}
    return {status: {"model": ErrorResponse, "description": reason} for status, reason in reasons.items()}


async def _signature_headers(
    _timestamp: Annotated[str, Header(alias=signatures.TIMESTAMP, description=_TIMESTAMP)],
    _signature: Annotated[str, Header(alias=signatures.SIGNATURE, description=_SIGNATURE)],
) -> None:
    """Declares them. `_signing_key` refuses a request that lacks one, before FastAPI would."""


async def _event_body(request: Request) -> bytes:
    return await read_body(request, quality.MAX_BYTES)


def _signing_key(request: Request, body: Annotated[bytes, Depends(_event_body)], app: CurrentApp) -> str:
    try:
        return signatures.signer(app.settings.events.keys, request.headers, body, app.clock())
    except SentinelError as error:
        raise HTTPException(401, str(error)) from None


@router.post(
    "/v1/events",
    summary="Store a quality event, to be processed once",
    status_code=202,
    response_description="It is stored.",
    dependencies=[Depends(_signature_headers)],
    # The body is parsed only once its signature fits, and more strictly than FastAPI would.
    openapi_extra={"requestBody": {"required": True, "content": _EVENT}},
    responses=_errors(
        {
            401: "A bad signature or an old timestamp.",
            409: "Another event has that id.",
            413: f"Over {quality.MAX_BYTES} bytes.",
            422: "An unknown version, or not an event.",
            429: "Over `events.per_minute`. See Retry-After.",
        }
    ),
)
def store_event(
    request: Request,
    body: Annotated[bytes, Depends(_event_body)],
    key: Annotated[str, Depends(_signing_key)],
    app: CurrentApp,
) -> EventResponse:
    # By key, and after the signature, so that no stranger or other sender can use up a sender's share.
    request.app.state.event_rate.admit(key, app.settings.events.per_minute)
    try:
        event = quality.parse(body)
    except SentinelError as error:
        raise HTTPException(422, str(error)) from None
    stored, is_new = app.inbox.receive(event, key)
    request.app.state.background.wake_inbox()
    return EventResponse(id=event.id, state=stored.state, duplicate=not is_new, error=stored.error)


@router.get(
    "/v1/holds/{asset:path}",
    summary="Ask whether an asset may run. It is held too when that can't be told",
    dependencies=[Depends(authenticate)],
    openapi_extra=_TOKEN_IS_OPTIONAL,
    responses=_errors(_UNAUTHORIZED | {404: "No such asset.", 409: "The project can't be read."}),
)
async def get_holds(request: Request, asset: str) -> HoldsResponse:
    state = request.app.state
    return await to_thread.run_sync(_ask_gate, state.deployment, asset, limiter=state.gate_threads)


def _ask_gate(deployment: Deployment, name: str) -> HoldsResponse:
    app = deployment.for_gate()
    graph = app.project.graph()
    try:
        asset = graph.resolve(name)
    except SentinelError as error:
        raise HTTPException(404, str(error)) from None
    found = app.gate.decide([asset])[asset]
    return HoldsResponse(
        asset=asset, held=not found.may_run, holds=list(found.holds), unknown=list(found.unknown), reason=str(found)
    )


@router.get(
    "/health",
    summary="Whether the ledger answers",
    responses={503: {"model": HealthResponse, "description": "It doesn't."}},
)
def get_health(request: Request, response: Response) -> HealthResponse:
    """Open to anyone, so it gives no reason."""
    try:
        with request.app.state.deployment.app.ledger.read() as tx:
            tx.events.last()
    except SentinelError:
        response.status_code = 503
        return HealthResponse(status="failing")
    return HealthResponse(status="ok")


@router.get(
    "/metrics",
    summary="Prometheus metrics",
    dependencies=[Depends(authenticate)],
    openapi_extra=_TOKEN_IS_OPTIONAL,
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}, **_errors(_UNAUTHORIZED)},
)
def get_metrics(app: CurrentApp) -> Response:
    return Response(exposition(app), media_type=CONTENT_TYPE_LATEST)


@webhooks.post(
    "notice",
    summary="An asset was held or released",
    dependencies=[Depends(_signature_headers)],
    response_model=Acknowledgement,
    response_description="`ack` is the notice's id.",
    responses={"default": {"description": "Not acknowledged."}},
)
def hold_notice(_body: HoldNoticeBody) -> None:
    """Sent to `notifications.holds_webhook`, again and again until it is acknowledged."""


def exposition(app: App) -> bytes:
    """Every gauge as it stands now, in Prometheus's text format."""
    registry, copies = CollectorRegistry(), app.project.with_declared().copies

    def gauge(name: str, about: str, label: str, values: Mapping[str, float]) -> None:
        family = Gauge(f"sentinel_{name}", about, [label], registry=registry)
        for which, value in values.items():
            family.labels(which).set(value)

    with app.ledger.read() as tx:
        scans = {scan.check: scan for scan in tx.scans.all() if scan.check in copies}
        held = Counter(decision for _, decision in {(hold.asset, hold.decision.value) for hold in tx.active_holds()})
        incidents = {state: tx.incidents.count(state=state) for state in ("open", "resolved")}
        queues = {
            "approvals": tx.actions.count(state="waiting"),
            "events": tx.inbox.count(state="waiting"),
            "parked_events": tx.inbox.count(state="parked"),
            "write_backs": tx.jobs.count(queue="catalog"),
            "notices": tx.jobs.count(queue="hold_notice"),
        }
        kinds = Counter[str](problem.kind for problem in problems(app.project, tx))
    verdicts = Counter(scans[name].verdict.value if name in scans else "none" for name in copies)
    scanned_at = {name: scan.started_at.timestamp() for name, scan in scans.items()}
    gauge("copies", "Copies, by their last verdict.", "verdict", {name: verdicts[name] for name in (*Verdict, "none")})
    gauge("last_scan_timestamp_seconds", "When each copy was last scanned.", "copy", scanned_at)
    gauge("incidents", "Incidents.", "state", incidents)
    gauge("held_assets", "Assets that are held or flagged.", "decision", {d: held[d] for d in ("hold", "review")})
    gauge("waiting", "What waits for a person or another try.", "queue", queues)
    gauge("troubles", "Sentinel's own failures.", "kind", {kind: kinds[kind] for kind in get_args(Kind)})
    return generate_latest(registry)
