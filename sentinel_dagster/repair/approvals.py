"""What every change goes through, whoever asks: the policy's answer, an owner's approval, and a permit."""

import getpass
import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from sentinel_dagster.errors import SentinelError, suggest
from sentinel_dagster.ledger import Action, Invariant, Transaction
from sentinel_dagster.ledger.writer import WritableLedger
from sentinel_dagster.model import ActionKind, Asker
from sentinel_dagster.project import Project
from sentinel_dagster.repair import policy
from sentinel_dagster.repair.policy import ApprovalContext, ContextReader
from sentinel_dagster.signing import digest

POLICY = "(the policy)"


@dataclass(frozen=True)
class Approvals:
    project: Project
    ledger: WritableLedger
    contexts: ContextReader

    def draft(
        self, kind: ActionKind, asset: str, incident: str, summary: str, details: dict[str, Any], by: str, asker: Asker
    ) -> Action:
        action_id = f"act-{secrets.token_hex(5)}"
        return Action(action_id, kind, asset, incident, summary, details, by, asker, self.ledger.clock())

    def request(
        self, action: Action, judged_on: ApprovalContext | None = None, proof: Sequence[Invariant] = ()
    ) -> Action:
        """Record an action with the policy's answer. One that the policy allows has its permit at once."""
        now, teams = judged_on or self.contexts.read(action), self.project.settings.policy.teams
        graph = self.project.graph()
        with self.ledger.write() as tx:
            near = {action.asset, *graph.upstream(action.asset), *graph.downstream(action.asset)}
            others = sum(i.asset in near and i.id != action.incident for i in tx.incidents.all(state="open"))
            is_owner = action.asker == "person" and policy.is_among(action.by, now.owners, (), teams)
            risk = policy.risk_of(
                graph, action.asset, owners=now.owners, is_owner=is_owner, personal=now.is_personal, incidents=others
            )
            answer, why = policy.answer(self.project.settings.policy, action, risk.score)
            action = replace(action, invariants=tuple(proof), context=now.context, owners=now.owners)
            action = replace(action, risk=risk.to_dict(), answer=answer)
            broken = [f"{each.name}: no, {each.detail.rstrip('.')}" for each in proof if each.holds is False]
            asked = {"kind": action.kind, "asset": action.asset, "summary": action.summary, "by": action.by}
            tx.log("requested", action.incident, action=action.id, **asked, answer=answer, risk=risk.score)
            if broken:
                return set_state(tx, action, "uncertified", f"{'. '.join(map(_capital, broken))}.")
            if answer == "block":
                return set_state(tx, action, "blocked", f"It is blocked: {why}.")
            if answer == "allow":
                return self._permit(tx, action, POLICY, f"It is allowed: {why}.")
            owners = f"of {' or '.join(now.owners)}" if now.owners else "of an owner, and none is known"
            return set_state(tx, action, "waiting", f"It needs the approval {owners}.")

    def approve(self, action_id: str, person: str) -> Action:
        action = self._to_decide(action_id)
        now = self.contexts.read(action)
        self.require_owner(action, person, now)
        self.require_context(action, action.context, now)
        if policy.answer(self.project.settings.policy, action, action.risk["score"])[0] == "block":
            raise self.refusal(action, "The policy blocks it.")
        with self.ledger.write() as tx:
            return self._permit(tx, _undecided(tx, action), person, f"{person} approved it.")

    def reject(self, action_id: str, person: str, reason: str) -> Action:
        """An owner may, and so may the person who asked. It takes back an unused permit too."""
        action = self._to_decide(action_id)
        if (action.by, action.asker) != (person, "person"):
            self.require_owner(action, person, self.contexts.read(action, with_data=False))
        with self.ledger.write() as tx:
            taken_back = replace(_undecided(tx, action), permit=None)
            return set_state(tx, taken_back, "rejected", f"{person} rejected it: {given(reason)}", by=person)

    def require_context(self, action: Action, judged: dict[str, str], now: ApprovalContext) -> None:
        if changed := [name for name in judged | now.context if judged.get(name) != now.context.get(name)]:
            again = f"Run `sentinel repair {action.incident}` again." if action.invariants else "Ask for it again."
            why = f"The {' and the '.join(changed)} changed after it was judged. {again}"
            with self.ledger.write() as tx:
                if find_action(tx, action.id) == action:
                    set_state(tx, replace(action, permit=None), "outdated", why)
            raise SentinelError(f"{action.id} is refused. {why}")

    def refusal(self, action: Action, why: str) -> SentinelError:
        with self.ledger.write() as tx:
            tx.log("refused", action.incident, action=action.id, reason=why)
        return SentinelError(f"{action.id} is refused. {why}")

    def _to_decide(self, action_id: str) -> Action:
        with self.ledger.read() as tx:
            return _undecided(tx, find_action(tx, action_id))

    def require_owner(self, action: Action, person: str, now: ApprovalContext) -> None:
        if now.problem:
            raise SentinelError(f"Who owns {action.asset} can't be told. {now.problem}", transient=True)
        if not now.owners:
            fix = "Give it one in the catalog, dbt or Dagster, or set `policy.owners`."
            raise self.refusal(action, f"{action.asset} has no owner to decide it. {fix}")
        if not policy.is_among(person, now.owners, self.contexts.groups_of(person), self.project.settings.policy.teams):
            owners = f"{action.asset} belongs to {', '.join(now.owners)}"
            raise self.refusal(action, f"{person} is no owner: {owners}. `policy.teams` can list a team's members.")

    def _permit(self, tx: Transaction, action: Action, approver: str, reason: str) -> Action:
        """A permit is a JWT, signed with Ed25519, for one exact action in the context it was judged in."""
        import jwt

        claims = {
            "iss": "sentinel",
            "aud": tx.environment,
            "sub": action.id,
            "jti": secrets.token_hex(12),
            "exp": int((tx.now + self.project.settings.policy.permit_lasts).timestamp()),
            "approver": approver,
            "action": _action_digest(action),
            "context": action.context,
        }
        approved = replace(action, approver=approver, permit=jwt.encode(claims, self.ledger.signer.key, "EdDSA"))
        return set_state(tx, approved, "approved", reason, by=approver, digest=claims["action"])

    def require_permit(self, action_id: str, permit: str | None) -> tuple[Action, dict[str, Any]]:
        """The action, and the claims of this permit or the stored one. The caller checks that the context holds."""
        import jwt

        with self.ledger.read() as tx:
            action = find_action(tx, action_id)
            spent = {event.details.get("permit") for event in tx.events.all(incident=action.incident)}
        if action.state != "approved" or not action.permit:
            state = action.state.replace("_", " ")
            raise self.refusal(action, f"It is {state}, and has no unused permit. {action.reason}")
        try:
            claims: dict[str, Any] = jwt.decode(
                permit or action.permit,
                self.ledger.signer.key.public_key(),
                ["EdDSA"],
                audience=tx.environment,
                issuer="sentinel",
                options={"verify_exp": False, "require": ["exp", "jti", "sub"]},  # by the ledger's clock, below
            )
        except SentinelError as error:  # an unusable signing key
            raise self.refusal(action, str(error)) from None
        except jwt.InvalidTokenError:
            why = "The permit was altered, or was not signed by this deployment."
            raise self.refusal(action, f"{why} Every machine needs the same SENTINEL_SIGNING_KEY.") from None
        if (claims["sub"], claims["action"]) != (action.id, _action_digest(action)):
            raise self.refusal(action, f"The permit is for another action than {action.id} now is.")
        if claims["exp"] <= tx.now.timestamp():
            fix = f"Have an owner run `sentinel approve {action.id}` again."
            raise self.refusal(action, f"The permit has expired. {fix}")
        if claims["jti"] in spent or permit not in (None, action.permit):
            raise self.refusal(action, "The permit was used or replaced already.")
        return action, claims


def has_expired(action: Action, now: datetime) -> bool:
    """For showing it. `require_permit` checks the signature too."""
    import jwt

    if action.state != "approved" or not action.permit:
        return False
    with suppress(jwt.InvalidTokenError):
        return bool(jwt.decode(action.permit, options={"verify_signature": False}).get("exp", 0) <= now.timestamp())
    return True


def _action_digest(action: Action) -> str:
    proof = [(each.name, each.holds) for each in action.invariants]
    return digest(action.kind, action.asset, action.incident, action.summary, action.details, proof)


def set_state(tx: Transaction, action: Action, state: Any, reason: str, **details: Any) -> Action:
    action = replace(action, state=state, reason=reason)
    tx.actions.put(action)
    tx.log(state, action.incident, action=action.id, reason=reason, **details)
    return action


def find_action(tx: Transaction, action_id: str) -> Action:
    if action := tx.actions.get(id=action_id):
        return action
    raise SentinelError(f'There is no action "{action_id}". {suggest(action_id, tx.actions.keys())}')


def given(reason: str) -> str:
    if not reason.strip():
        raise SentinelError("Give a reason. It is recorded with your name.")
    return reason.strip()


def _undecided(tx: Transaction, action: Action) -> Action:
    current = find_action(tx, action.id)
    if current.state not in ("waiting", "approved", "rolled_back"):
        raise SentinelError(f"{action.id} is {current.state}. {current.reason}")
    if (current.kind, current.details, current.context) != (action.kind, action.details, action.context):
        raise SentinelError(f"{action.id} changed while it was judged. Look at it again.")
    return current


def whoami() -> str:
    try:
        return os.environ.get("SENTINEL_USER") or getpass.getuser()
    except (KeyError, OSError):
        raise SentinelError("This account has no user name. Set SENTINEL_USER to yours.") from None


def _capital(text: str) -> str:
    return text if text.startswith("dbt") else text[0].upper() + text[1:]
