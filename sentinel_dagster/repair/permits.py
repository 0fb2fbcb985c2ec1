"""A permit: a JWT, signed with Ed25519, for one exact action in the context it was judged in."""

import secrets
from datetime import timedelta
from typing import Any

import jwt

from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger import Action, Transaction
from sentinel_dagster.signing import Signer, digest


def issue(tx: Transaction, signer: Signer, action: Action, approver: str, lasts: timedelta) -> str:
    claims = {
        "iss": "sentinel",
        "aud": tx.environment,
        "sub": action.id,
        "jti": secrets.token_hex(12),
        "exp": int((tx.now + lasts).timestamp()),
        "approver": approver,
        "action": action_digest(action),
        "context": action.context,
    }
    return jwt.encode(claims, signer.key, "EdDSA")


def verify(tx: Transaction, signer: Signer, action: Action, permit: str | None) -> dict[str, Any]:
    """The claims of this permit, or of the stored one. Whether the context still holds is for the caller to check."""
    if action.state != "approved" or not action.permit:
        raise SentinelError(f"It is {action.state.replace('_', ' ')}, and has no unused permit. {action.reason}")
    try:
        claims: dict[str, Any] = jwt.decode(
            permit or action.permit,
            signer.key.public_key(),
            ["EdDSA"],
            audience=tx.environment,
            issuer="sentinel",
            options={"verify_exp": False, "require": ["exp", "jti", "sub"]},  # by the ledger's clock, below
        )
    except jwt.InvalidTokenError:
        raise SentinelError(
            "The permit was altered, or was not signed by this deployment. "
            "Every machine needs the same SENTINEL_SIGNING_KEY."
        ) from None
    if (claims["sub"], claims["action"]) != (action.id, action_digest(action)):
        raise SentinelError(f"The permit is for another action than {action.id} now is.")
    if claims["exp"] <= tx.now.timestamp():
        raise SentinelError(f"The permit has expired. Have an owner run `sentinel approve {action.id}` again.")
    spent = {event.details.get("permit") for event in tx.events.all(incident=action.incident)}
    if claims["jti"] in spent or permit not in (None, action.permit):
        raise SentinelError("The permit was used or replaced already.")
    return claims


def action_digest(action: Action) -> str:
    proof = [(each.name, each.holds) for each in action.invariants]
    return digest(action.kind, action.asset, action.incident, action.summary, action.details, proof)
