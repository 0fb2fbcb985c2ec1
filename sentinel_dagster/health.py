"""Sentinel's own failures. They follow from the ledger and the clock, so any process that still runs can tell them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal

from sentinel_dagster.integrations.webhooks.hold_notices import NOTICE
from sentinel_dagster.ledger import Memo, Transaction
from sentinel_dagster.loop.gate import watched

if TYPE_CHECKING:
    from sentinel_dagster.loop.steps import Loop

PULSE = "pulse"
Kind = Literal["overdue", "stuck", "silent"]


@dataclass(frozen=True)
class HealthProblem:
    kind: Kind
    subject: str
    """A copy, a queue or a sensor."""
    summary: str


def troubles(loop: "Loop", tx: Transaction) -> list[HealthProblem]:
    limit = tx.now - loop.settings.overdue_after
    return [*_silent(tx, limit), *_overdue(loop, tx), *_stuck(tx, limit)]


def waiting_since(tx: Transaction) -> dict[str, datetime]:
    """The copies whose scan a sensor asked for a while ago. One may have had it since that sensor's last tick."""
    pulses = tx.memos.all(kind=PULSE)
    return {name: datetime.fromisoformat(at) for memo in pulses for name, at in memo.facts.get("due", {}).items()}


def _silent(tx: Transaction, limit: datetime) -> Iterator[HealthProblem]:
    for memo in tx.memos.all(kind=PULSE):
        if memo.at < limit:
            said = f"The sensor {memo.subject} has not ended a tick since {_time(memo.at)}."
            yield HealthProblem("silent", memo.subject, f"{said} Check Dagster's daemon, and that the sensor is on.")


def _overdue(loop: "Loop", tx: Transaction) -> Iterator[HealthProblem]:
    loop.graphs.union(tx)
    names, scans = watched(loop, tx).union(loop.settings.copies), {scan.copy: scan for scan in tx.scans.all()}
    wanted = waiting_since(tx)
    if names - scans.keys():
        wanted |= {name: graph.stored_at for graph in tx.graphs.all() for name in graph.copies if name not in scans}
    for name in sorted(names):
        scan, copy, asked = scans.get(name), loop.settings.copies.get(name), wanted.get(name)
        grace = (copy and copy.overdue_after) or loop.settings.overdue_after
        is_ignored = asked and asked + grace < tx.now and not (scan and scan.started_at >= asked)
        if is_ignored or (scan and scan.overdue_at and scan.overdue_at < tx.now):
            if scan and scan.error:
                said = f"could not be checked since {_time(scan.failing_since or scan.started_at)}. {scan.error}"
            else:
                said = f"was last checked at {_time(scan.started_at)}" if scan else "has never been checked"
                said += ", and is overdue. Look at the runs of sentinel_scan, or run `sentinel scan`."
            yield HealthProblem("overdue", name, f"The copy {name} {said}")


def _stuck(tx: Transaction, limit: datetime) -> Iterator[HealthProblem]:
    queues: dict[str, list[tuple[datetime, str | None]]] = {
        "write-backs": [(entry.queued_at, entry.error) for entry in tx.outbox.all()],
        "hold notices": [
            (datetime.fromisoformat(memo.facts.get("queued_at", memo.at.isoformat())), memo.facts.get("error"))
            for memo in tx.memos.all(kind=NOTICE)
        ],
        "messages": [(notice.failing_since, notice.error) for notice in tx.notices.all() if notice.failing_since],
        "events": [(entry.at, entry.error) for entry in tx.inbox.all(state="waiting")],
    }
    for name, entries in queues.items():
        if entries and (since := min(at for at, _ in entries)) < limit:
            why = next((error for _, error in entries if error), "No sensor, server or scan has taken them up.")
            yield HealthProblem(
                "stuck", name, f"The {name} are stuck: {len(entries):,} wait, since {_time(since)}. {why}"
            )


def _time(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M} UTC"


def pulse(loop: "Loop", sensor: str, location: str = "", **facts: Any) -> None:
    """Say that a sensor's tick has ended well."""
    sensor, facts = _named(sensor, location), facts | {"location": location}
    with loop.ledger.read() as tx:
        last = tx.memos.get(kind=PULSE, subject=sensor)
    every = min(timedelta(minutes=1), loop.settings.overdue_after / 4)
    if not last or last.facts != facts or tx.now - last.at > every:
        with loop.ledger.write() as tx:
            tx.memos.put(Memo(PULSE, sensor, tx.now, facts))


def expect(tx: Transaction, sensors: Collection[str], location: str = "") -> None:
    """Watch these sensors of a code location and no others, also those that have never ticked."""
    known = {memo.subject for memo in tx.memos.all(kind=PULSE) if memo.facts["location"] == location}
    for name in known.symmetric_difference(_named(sensor, location) for sensor in sensors):
        if name in known:
            tx.memos.clear(kind=PULSE, subject=name)
        else:
            tx.memos.put(Memo(PULSE, name, tx.now, {"location": location}))


def _named(sensor: str, location: str) -> str:
    return f"{sensor} of {location}" if location else sensor
