"""Delivers the ledger's state to the catalog, and keeps what fails for a later try."""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TYPE_CHECKING

from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.datahub import lineage as catalog_lineage
from sentinel_dagster.integrations.datahub import sync as telling
from sentinel_dagster.ledger import Transaction

if TYPE_CHECKING:
    from sentinel_dagster.loop.steps import Loop

_FIRST_WAIT = timedelta(seconds=15)
_LONGEST_WAIT = timedelta(minutes=15)
_A_TICK = timedelta(seconds=30)
_TELL = {
    "incident": telling.tell_incident,
    "check": telling.tell_checks,
    "asset": telling.tell_asset,
    "lessons": telling.tell_lessons,
}


@dataclass(frozen=True)
class Delivered:
    written: int
    waiting: int
    error: str | None


def write_back(loop: "Loop", *, wait_for_backoff: bool) -> Delivered:
    """With `wait_for_backoff`, as in a sensor's tick, it also leaves what it has no time for to the next call."""
    catalog_lineage.extend(loop)
    unlearned = loop.remember()
    with loop.ledger.read() as tx:
        started = tx.now
        queued = sorted(tx.outbox.all(), key=lambda e: (e.attempts, [*_TELL].index(e.kind)))
        due = [entry for entry in queued if entry.due_at <= tx.now or not wait_for_backoff]
    if not due:
        return Delivered(0, len(queued), unlearned)
    names = catalog_lineage.names_of(loop)
    loop.catalog.writer.defined.clear()
    written, failure = 0, None
    for entry in due:
        if wait_for_backoff and loop.clock() - started > _A_TICK:
            break
        # A catalog that is down is not asked again for each entry. One entry that it always fails on must not
        # keep the others out, so the entries that it skips don't count that as a try.
        error = failure if failure and failure.transient else None
        is_skipped = error is not None
        try:
            if not is_skipped:
                _TELL[entry.kind](loop, names, entry.subject)
                written += 1
        except SentinelError as raised:
            error = failure = raised
        with loop.ledger.write() as tx:
            if tx.outbox.get(kind=entry.kind, subject=entry.subject) != entry:
                # It changed meanwhile, or another process delivered it: our write may have been the later and staler.
                if not error:
                    tx.outbox.remove(entry)
                tx.queue(entry.kind, entry.subject)
            elif error:
                wait = min(_FIRST_WAIT * 2 ** min(entry.attempts, 10), _LONGEST_WAIT)
                attempts = entry.attempts + (not is_skipped)
                tx.outbox.put(replace(entry, attempts=attempts, due_at=tx.now + wait, error=str(error)))
            else:
                tx.outbox.remove(entry)
                if entry.kind == "incident" and not _was_just_told(tx, entry.subject):
                    tx.log("written_back", entry.subject, catalog=loop.catalog.name)
    return Delivered(written, len(queued) - written, str(failure) if failure else unlearned)


def _was_just_told(tx: Transaction, incident: str) -> bool:
    return [event.type for event in tx.events.all(incident=incident)[-1:]] == ["written_back"]
