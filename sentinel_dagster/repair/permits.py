"""A permit: a JWT, signed with Ed25519, for one exact action in the context it was judged in."""

import secrets
from datetime import datetime, timedelta
from typing import Any

import jwt

from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger import Action
from sentinel_dagster.signing import Signer, digest


def issue(signer: Signer, environment: str, action: Action, approver: str, now: datetime, lasts: timedelta) -> str:
    claims = {
        "iss": "sentinel",
        "aud": environment,
        "sub": action.id,
        "jti": secrets.token_hex(12),
        "exp": int((now + lasts).timestamp()),
        "approver": approver,
        "action": exactly(action),
        "context": action.context,
    }
    return jwt.encode(claims, signer.key, "EdDSA")


def read(signer: Signer, environment: str, action: Action, permit: str, now: datetime) -> dict[str, Any]:
    """Its claims. Whether it is spent, and whether the context still holds, is for the caller to check."""
    try:
        claims: dict[str, Any] = jwt.decode(
            permit,
            signer.key.public_key(),
            ["EdDSA"],
            audience=environment,
            issuer="sentinel",
            options={"verify_exp": False, "require": ["exp", "jti", "sub"]},  # by the loop's clock, below
        )
    except jwt.InvalidTokenError:
        raise SentinelError(
            "The permit was altered, or was not signed by this deployment. "
            "Every machine needs the same SENTINEL_SIGNING_KEY."
        ) from None
    if (claims["sub"], claims["action"]) != (action.id, exactly(action)):
        raise SentinelError(f"The permit is for another action than {action.id} now is.")
    if claims["exp"] <= now.timestamp():
        raise SentinelError(f"The permit has expired. Have an owner run `sentinel approve {action.id}` again.")
    return claims


def exactly(action: Action) -> str:
    proof = [(each.name, each.holds) for each in action.invariants]
    return digest(action.kind, action.asset, action.incident, action.summary, action.details, proof)
