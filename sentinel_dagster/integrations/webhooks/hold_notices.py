"""Signed notices of holds and releases, sent in order, each until its receiver acknowledges it."""

import json
import secrets
from collections import defaultdict
from datetime import timedelta

from sentinel_dagster.config import Settings
from sentinel_dagster.integrations.notifications.sending import post_notice
from sentinel_dagster.ledger import Job, Transaction
from sentinel_dagster.ledger.records import AnnouncedHold
from sentinel_dagster.ledger.worker import Retries, Worker
from sentinel_dagster.ledger.writer import WritableLedger

_RETRIES = Retries(timedelta(seconds=2), timedelta(minutes=5), in_order=True)


def send_hold_notices(settings: Settings, ledger: WritableLedger) -> str | None:
    """A failure is returned. What is due follows from the holds as they are, so a snooze's end is told too."""
    if not (hook := settings.notifications.holds_webhook):
        return None

    def post(job: Job) -> None:
        post_notice(hook, job.payload.encode(), json.loads(job.payload)["id"], ledger.clock())

    with ledger.write() as tx:
        _queue(settings, tx)
    error = Worker(ledger, "hold_notice", post, _RETRIES).drain().error
    return error and f"{error} The notice will be sent again."


def _queue(settings: Settings, tx: Transaction) -> None:
    held = defaultdict(list)
    for hold in tx.active_holds():
        held[hold.asset].append(hold.incident)
    told = {each.asset: each.incidents for each in tx.announced_holds.all()}
    for asset in sorted(asset for asset in {*held, *told} if held.get(asset) != told.get(asset)):
        number = tx.next_sequence("hold_notice")
        notice = {
            "version": 1,
            "id": f"ntc-{secrets.token_hex(8)}",
            "sequence": number,
            "type": "hold" if asset in held else "release",
            "asset": asset,
            "incidents": held.get(asset) or told[asset],
            "environment": settings.environment,
            "mode": settings.mode,
            "at": tx.now.isoformat(),
        }
        tx.enqueue("hold_notice", f"{number:012}", payload=json.dumps(notice))
        if asset in held:
            tx.announced_holds.put(AnnouncedHold(asset, held[asset]))
        else:
            tx.announced_holds.clear(asset=asset)
