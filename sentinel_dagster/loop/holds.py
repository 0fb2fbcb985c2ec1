"""Holds less people's overrides, and the overrides themselves."""

import getpass
import os
from dataclasses import replace
from datetime import timedelta

from sentinel_dagster.errors import SentinelError, suggest
from sentinel_dagster.ledger import Action, Hold, Override, Transaction
from sentinel_dagster.lineage import Graph
from sentinel_dagster.loop.reconcile import reconcile


def active_holds(tx: Transaction, **which: str) -> list[Hold]:
    """Overrides apply as holds are read, so that a snooze ends by the clock with no process running."""
    lifted = {(o.asset, o.incident) for o in tx.overrides.all(**which) if o.until is None or o.until > tx.now}
    return [hold for hold in tx.holds.all(**which) if (hold.asset, hold.incident) not in lifted]


def holds_named(tx: Transaction, graph: Graph, target: str, incident: str | None) -> list[Hold]:
    """The hold on an asset, or all holds of an incident."""
    if holds := tx.holds.all(incident=target):
        return holds
    if target.startswith("inc-"):
        raise SentinelError(f"{target} holds nothing. `sentinel holds` lists what is held.")
    asset = graph.resolve(target)
    if not (holds := tx.holds.all(asset=asset)):
        raise SentinelError(f"{asset} is not held. `sentinel holds` lists what is.")
    holding = [hold.incident for hold in holds]
    if incident and incident not in holding:
        raise SentinelError(f"{incident} does not hold {asset}. {suggest(incident, holding)}")
    holds = [hold for hold in holds if hold.incident == incident] or active_holds(tx, asset=asset) or holds
    if len(holds) > 1:
        raise SentinelError(f"{asset} is held by {' and '.join(holding)}. Name one at a time with --incident.")
    return holds


def only_owed(tx: Transaction, graph: Graph, target: str) -> str | None:
    """The asset, if it is no longer held and is still owed a rebuild."""
    asset = None if target.startswith("inc-") else graph.resolve(target)
    return asset if asset and tx.rebuilds.all(asset=asset) and not tx.holds.all(asset=asset) else None


def carry_out(tx: Transaction, graph: Graph, action: Action) -> str:
    """An action on holds that has passed the gate. Says what was done."""
    assets, who = action.details.get("assets"), {"by": action.by, "reason": action.details.get("reason", "")}
    if action.kind == "undo":
        for asset in assets or ():
            tx.overrides.clear(asset=asset, incident=action.incident)
        return "The holds are back, where the incident is still open."
    if action.kind == "close":
        # For a finding that nothing will clear, as its copy or check is gone. A fault that is still there returns.
        tx.log("closed", action.incident, **who)
        for finding in tx.findings.all():
            if finding.incident == action.incident:
                tx.findings.remove(finding)
                tx.queue("asset", finding.asset)
                if scan := tx.scans.get(copy=finding.origin):
                    tx.scans.put(replace(scan, options=""))  # so that no gate takes its verdict for a pass
        reconcile(tx, graph)
        return f"{action.incident} is resolved."
    if assets is None:
        tx.rebuilds.clear(asset=action.asset)
        tx.log("forgiven", None, asset=action.asset, **who)
        return f"{action.asset} is no longer owed a rebuild."
    until = None if action.details["seconds"] is None else tx.now + timedelta(seconds=action.details["seconds"])
    for asset in assets:
        tx.overrides.put(Override(asset, action.incident, until=until, **who))
        tx.log(
            "snoozed" if until else "overridden", action.incident, asset=asset, **who, until=until and until.isoformat()
        )
    others = sorted({hold.incident for hold in active_holds(tx) if hold.asset in assets})
    said = f"{', '.join(assets)} from {action.incident}{f' until {until:%Y-%m-%d %H:%M} UTC' if until else ''}"
    return f"{said}, by {action.by}." + f" It is still held by {', '.join(others)}." * bool(others)


def whoami() -> str:
    try:
        return os.environ.get("SENTINEL_USER") or getpass.getuser()
    except (KeyError, OSError):
        raise SentinelError("This account has no user name. Set SENTINEL_USER to yours.") from None
