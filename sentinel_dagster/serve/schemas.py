"""The JSON that the HTTP API answers with, and that it sends."""

from typing import Literal

from pydantic import BaseModel

from sentinel_dagster.model import Hold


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
