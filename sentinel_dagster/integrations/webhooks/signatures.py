"""How an event or a notice is signed: HMAC-SHA256 over a timestamp and the body."""

import hmac
from collections.abc import Mapping
from datetime import datetime

from pydantic import SecretStr

from sentinel_dagster.errors import SentinelError

TIMESTAMP, SIGNATURE = "Sentinel-Timestamp", "Sentinel-Signature"
MAX_SKEW_SECONDS = 300


def headers(key: SecretStr, body: bytes, now: datetime) -> dict[str, str]:
    stamp = str(int(now.timestamp()))
    return {"Content-Type": "application/json", TIMESTAMP: stamp, SIGNATURE: _signature(key, stamp, body)}


def signer(keys: Mapping[str, SecretStr], given: Mapping[str, str], body: bytes, now: datetime) -> str:
    """The name of the key that signed it."""
    stamp, signature = given.get(TIMESTAMP, ""), given.get(SIGNATURE, "").encode()
    if not (stamp.isascii() and stamp.isdigit() and len(stamp) < 12 and signature):
        raise SentinelError(f"An event needs the headers {TIMESTAMP}, in Unix seconds, and {SIGNATURE}.")
    if abs(now.timestamp() - int(stamp)) > MAX_SKEW_SECONDS:
        raise SentinelError(f"The timestamp is over {MAX_SKEW_SECONDS} seconds off. Check the clock, and sign again.")
    for name, key in keys.items():
        if hmac.compare_digest(_signature(key, stamp, body).encode(), signature):
            return name
    raise SentinelError("The signature fits no key under `events.keys`. It covers the timestamp, a dot, and the body.")


def _signature(key: SecretStr, stamp: str, body: bytes) -> str:
    return "v1=" + hmac.new(key.get_secret_value().encode(), f"{stamp}.".encode() + body, "sha256").hexdigest()
