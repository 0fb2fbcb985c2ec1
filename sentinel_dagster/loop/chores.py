"""Spaces out work that is done only now and then, by whichever process comes to it."""

from datetime import timedelta
from typing import TYPE_CHECKING

from sentinel_dagster.ledger import Memo

if TYPE_CHECKING:
    from sentinel_dagster.loop.steps import Loop


def is_time(loop: "Loop", work: str, every: timedelta) -> bool:
    with loop.ledger.read() as tx:
        last = tx.memos.get(kind="upkeep", subject=work)
        return last is None or tx.now - last.at >= every


def note(loop: "Loop", work: str, **facts: object) -> None:
    with loop.ledger.write() as tx:
        tx.memos.put(Memo("upkeep", work, tx.now, facts))
