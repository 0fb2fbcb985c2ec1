"""What links and signs the event log, and how it is checked."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from sentinel_dagster.ledger.records import Event, LogHead
from sentinel_dagster.signing import digest, is_signed

EVENT = "sentinel/event"
HEAD = "sentinel/head"
"""Only the newest event is signed as the head, so a log that was cut short has no such signature."""


def link(previous: str, environment: str, event: Event) -> str:
    return digest(previous, environment, event.number, event.incident, event.at.isoformat(), event.type, event.details)


def faults(
    rows: Iterable[tuple[int, str, Event | None]], head: LogHead | None, environment: str, keys: Collection[str]
) -> Iterator[str]:
    """Each way in which the log is not as it was written. A row is its number, its incident and its readable event."""
    expected, strangers = 1, set()
    previous: str | None = ""
    for number, incident, event in rows:
        if number != expected:
            yield _removed(range(expected, number))
        if event is None:
            yield f"Event {number} was edited: it can't be read."
        elif event.number != number:
            yield f"Event {event.number} ({event.type}) was moved to place {number}."
        elif not is_signed(event.signer, EVENT, event.hash.encode(), event.signature):
            yield f"Event {number} ({event.type}) was edited: its signature doesn't fit."
        elif incident != event.incident or (
            number == expected and previous is not None and link(previous, environment, event) != event.hash
        ):
            yield f"Event {number} ({event.type}) was edited or moved: its hash doesn't fit."
        elif event.signer not in keys and event.signer not in strangers:
            strangers.add(event.signer)
            yield (
                f"Event {number} ({event.type}) is the first that the unknown key {event.signer} signed. "
                "If that key is or was yours, list it under `policy.trusted_keys`."
            )
        expected, previous = number + 1, event.hash if event and event.number == number else None
    if not (head and is_authentic(head)):
        if head or expected > 1:
            yield f"The signed end of the log is missing or edited, so events after {expected - 1} may be gone."
    elif head.number >= expected:
        yield _removed(range(expected, head.number + 1))
    elif head.number < expected - 1 or previous not in (None, head.hash) or head.signer not in {*keys, *strangers}:
        yield f"The signed end of the log doesn't fit event {expected - 1}."


def is_authentic(head: LogHead) -> bool:
    return is_signed(head.signer, HEAD, f"{head.number}:{head.hash}".encode(), head.signature)


def _removed(numbers: Sequence[int]) -> str:
    if len(numbers) > 1:
        return f"Events {numbers[0]} to {numbers[-1]} were removed."
    return f"Event {numbers[0]} was removed." if numbers else "An event was added before the first."
