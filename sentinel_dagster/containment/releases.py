"""What an approved release, snooze or close does to the holds."""

from datetime import timedelta

from sentinel_dagster.containment import rules
from sentinel_dagster.containment.recording import Recording
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger import Action
from sentinel_dagster.model import Override


def carry_out(recording: Recording, action: Action) -> str:
    """Says what was done."""
    tx, assets = recording.tx, action.details.get("assets")
    who = {"by": action.by, "reason": action.details.get("reason", "")}
    if action.kind == "undo":
        for asset in assets or ():
            tx.overrides.clear(asset=asset, incident=action.incident)
        return "The holds are back, where the incident is still open."
    if action.kind == "close":
        tx.log("closed", action.incident, **who)
        recording.close(action.incident)
        return f"{action.incident} is resolved."
    if assets is None:
        tx.rebuilds.clear(asset=action.asset)
        tx.log("forgiven", None, asset=action.asset, **who)
        return f"{action.asset} no longer waits for a rebuild."
    now = rules.extent_of(tx.incident(action.incident).findings)
    if rules.is_worse(now, seen := action.details.get("seen", now), now):
        raise SentinelError(f"{action.id} is refused. The fault has got worse since it was asked for. Ask again.")
    until = None if action.details["seconds"] is None else tx.now + timedelta(seconds=action.details["seconds"])
    for asset in assets:
        tx.overrides.put(Override(asset, action.incident, until=until, seen=seen, **who))
        tx.log(
            "snoozed" if until else "overridden", action.incident, asset=asset, **who, until=until and until.isoformat()
        )
    said = f"{', '.join(assets)} from {action.incident}{f' until {until:%Y-%m-%d %H:%M} UTC' if until else ''}"
    others = sorted({hold.incident for hold in tx.active_holds() if hold.asset in assets})
    return f"{said}, by {action.by}." + (f" It is still held by {', '.join(others)}." if others else "")
