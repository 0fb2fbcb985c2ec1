"""Signed notices of holds and releases, sent in order, each until its receiver acknowledges it."""

import json
import secrets
from collections import defaultdict
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING

from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.notifications.sending import post_notice
from sentinel_dagster.ledger import Memo, Transaction
from sentinel_dagster.loop.holds import active_holds

if TYPE_CHECKING:
    from sentinel_dagster.loop.steps import Loop

NOTICE = "notice"
_TOLD = "announced"
_LEASE = timedelta(seconds=30)
_A_TICK = timedelta(seconds=20)


def announce(loop: "Loop") -> str | None:
    """A failure is returned. What is due follows from the holds as they are, so a snooze's end is told too."""
    if not (hook := loop.settings.notifications.holds_webhook):
        return None
    with loop.ledger.write() as tx:
        _queue(loop, tx)
        started = tx.now
    while loop.clock() - started < _A_TICK:
        with loop.ledger.write() as tx:
            first = next(iter(tx.memos.page("subject", 1, kind=NOTICE)), None)
            if first is None or first.at > tx.now:
                return first.facts.get("error") if first else None
            tx.memos.put(replace(first, at=tx.now + _LEASE))
        try:
            post_notice(hook, first.facts["body"].encode(), first.facts["id"], loop.clock())
        except SentinelError as error:
            tries, said = first.facts.get("tries", 0) + 1, f"{error} The notice will be sent again."
            with loop.ledger.write() as tx:
                if tx.memos.get(kind=NOTICE, subject=first.subject):
                    due = tx.now + timedelta(seconds=min(2**tries, 300))
                    tx.memos.put(replace(first, at=due, facts=first.facts | {"tries": tries, "error": said}))
            return said
        with loop.ledger.write() as tx:
            tx.memos.remove(first)
    return None


def _queue(loop: "Loop", tx: Transaction) -> None:
    held = defaultdict(list)
    for hold in active_holds(tx):
        held[hold.asset].append(hold.incident)
    memo = tx.memos.get(kind=_TOLD, subject="holds")
    told, sequence = (memo.facts["held"], memo.facts["sequence"]) if memo else ({}, 0)
    changed = [asset for asset in sorted({*held, *told}) if held.get(asset) != told.get(asset)]
    for number, asset in enumerate(changed, sequence + 1):
        notice = {
            "version": 1,
            "id": f"ntc-{secrets.token_hex(8)}",
            "sequence": number,
            "type": "hold" if asset in held else "release",
            "asset": asset,
            "incidents": held.get(asset) or told[asset],
            "environment": loop.settings.environment,
            "mode": loop.settings.mode,
            "at": tx.now.isoformat(),
        }
        facts = {"id": notice["id"], "body": json.dumps(notice), "queued_at": notice["at"]}
        tx.memos.put(Memo(NOTICE, f"{number:012}", tx.now, facts))
    if changed:
        tx.memos.put(Memo(_TOLD, "holds", tx.now, {"held": dict(held), "sequence": sequence + len(changed)}))
