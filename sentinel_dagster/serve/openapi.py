"""The OpenAPI document."""

from typing import Any

from pydantic import TypeAdapter

from sentinel_dagster.integrations.webhooks import quality, signatures
from sentinel_dagster.ledger import Hold

_TEXT, _FLAG = {"type": "string"}, {"type": "boolean"}
_REF = "#/components/schemas/{model}"


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _json(description: str, schema: Any) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _errors(reasons: dict[int, str]) -> dict[str, Any]:
    reasons = reasons | {503: "The ledger can't be used. Try again."}
    return {str(status): _json(reason, _object(error=_TEXT)) for status, reason in reasons.items()}


def document() -> dict[str, Any]:
    schemas: dict[str, Any] = {}
    for kind in (quality.QualityEvent, Hold):
        schema = TypeAdapter(kind).json_schema(ref_template=_REF)
        schemas |= schema.pop("$defs", {}) | {kind.__name__: schema}
    signed = [
        {"name": name, "in": "header", "required": True, "schema": _TEXT, "description": about}
        for name, about in (
            (signatures.TIMESTAMP, f"Unix seconds, within {signatures.MOST_SKEW_SECONDS} of the receiver's clock."),
            (signatures.SIGNATURE, "v1=, then the hex HMAC-SHA256 of the timestamp, a dot and the body."),
        )
    ]
    texts, strangers = {"type": "array", "items": _TEXT}, {401: "No valid token.", 403: "Not asked on loopback."}
    intake = {
        "summary": "Store a quality event, to be processed once",
        "security": [],
        "parameters": signed,
        "requestBody": _json("The event.", {"$ref": _REF.format(model="QualityEvent")}) | {"required": True},
        "responses": {"202": _json("It is stored.", _object(id=_TEXT, state=_TEXT, duplicate=_FLAG))}
        | _errors(
            {
                401: "A bad signature or an old timestamp.",
                409: "Another event has that id.",
                413: f"Over {quality.MOST_BYTES} bytes.",
                422: "An unknown version, or not an event.",
                429: "Over `events.per_minute`. See Retry-After.",
            }
        ),
    }
    holds = {"type": "array", "items": {"$ref": _REF.format(model="Hold")}}
    gate = {
        "summary": "Ask whether an asset may run. It is held too when that can't be told",
        "parameters": [{"name": "asset", "in": "path", "required": True, "schema": _TEXT}],
        "responses": {
            "200": _json("The answer.", _object(asset=_TEXT, held=_FLAG, holds=holds, unknown=texts, reason=_TEXT))
        }
        | _errors(strangers | {404: "No such asset.", 409: "The project can't be read."}),
    }
    status = _object(status=_TEXT)
    health = {
        "summary": "Whether the ledger answers",
        "security": [],
        "responses": {"200": _json("It does.", status), "503": _json("It doesn't.", status)},
    }
    metrics = {
        "summary": "Prometheus metrics",
        "responses": {"200": {"description": "Text.", "content": {"text/plain": {}}}} | _errors(strangers),
    }
    notice = _object(
        version={"const": 1},
        sequence={"type": "integer"},
        type={"enum": ["hold", "release"]},
        incidents=texts,
        **dict.fromkeys(["id", "asset", "environment", "mode", "at"], _TEXT),
    )
    hook = {
        "parameters": signed,
        "requestBody": _json("An asset was held or released.", notice),
        "responses": {"200": _json("`ack` is the notice's id. It is sent again until it is.", _object(ack=_TEXT))},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Sentinel", "version": "1"},
        "security": [{"token": []}, {}],
        "paths": {
            "/v1/events": {"post": intake},
            "/v1/holds/{asset}": {"get": gate},
            "/health": {"get": health},
            "/metrics": {"get": metrics},
        },
        "webhooks": {"notice": {"post": hook}},
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }
