"""Drops routine records that are older than `retention`. The event log, and all that a hold rests on, stay."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from sentinel_dagster.checks.copy import HISTORY
from sentinel_dagster.loop import chores

if TYPE_CHECKING:
    from sentinel_dagster.loop.steps import Loop

_EVERY = timedelta(hours=1)
_MOST_EXPIRED = 2_000
"""In one transaction."""


def expire(loop: "Loop") -> None:
    if not chores.is_time(loop, "expire", _EVERY):
        return
    with loop.ledger.write() as tx:
        limit = tx.now - loop.settings.retention
        for memo in tx.memos.all(kind=HISTORY):
            kept = [entry for entry in memo.facts["scans"] if datetime.fromisoformat(entry[0]) >= limit]
            if not kept:
                tx.memos.remove(memo)
            elif kept != memo.facts["scans"]:
                tx.memos.put(replace(memo, facts=memo.facts | {"scans": kept}))
        old = [entry for entry in tx.inbox.page("received", _MOST_EXPIRED, state="done") if entry.at < limit]
        for entry in old:
            tx.inbox.remove(entry)
    if len(old) < _MOST_EXPIRED:
        chores.note(loop, "expire")
