"""Posts to webhooks. Signed notices of holds and releases go in order, each until its receiver acknowledges it."""

import json
import secrets
from collections import defaultdict
from contextlib import suppress
from datetime import timedelta
from typing import Any

from pydantic import SecretStr

from sentinel_dagster.config import Settings
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.webhooks import signatures
from sentinel_dagster.ledger import Job, Transaction
from sentinel_dagster.ledger.records import AnnouncedHold
from sentinel_dagster.ledger.worker import Retries, Worker
from sentinel_dagster.ledger.writer import WritableLedger

TIMEOUT_SECONDS = 10
_RETRIES = Retries(timedelta(seconds=2), timedelta(minutes=5), in_order=True)


def post(option: str, url: SecretStr, **request: Any) -> Any:
    import requests

    # The address is a secret, and the library's errors quote it.
    try:
        return requests.post(url.get_secret_value(), timeout=TIMEOUT_SECONDS, allow_redirects=False, **request)
    except requests.RequestException:
        raise SentinelError(f"notifications.{option} can't be reached.", transient=True) from None


def send_hold_notices(settings: Settings, ledger: WritableLedger) -> str | None:
    """A failure is returned. What is due follows from the holds as they are, so a snooze's end is told too."""
    if not (hook := settings.notifications.holds_webhook):
        return None

    def post_notice(job: Job) -> None:
        """Returns only if the receiver acknowledged this very notice. A proxy's 200 is no acknowledgement."""
        body, notice = job.payload.encode(), json.loads(job.payload)["id"]
        answer = post("holds_webhook", hook.url, data=body, headers=signatures.headers(hook.key, body, ledger.clock()))
        with suppress(ValueError, KeyError, TypeError):
            if answer.status_code < 300 and answer.json()["ack"] == notice:
                return
        said = f'notifications.holds_webhook answered {answer.status_code}, without {{"ack": "{notice}"}}.'
        raise SentinelError(said)

    with ledger.write() as tx:
        _queue(settings, tx)
    error = Worker(ledger, "hold_notice", post_notice, _RETRIES).drain().error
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
