"""DataHub's change events, as far as they can mean a fault. It imports nothing that the Actions plugin lacks."""

import io
import json
from collections.abc import Iterator
from typing import Any, BinaryIO, Literal, NamedTuple

from sentinel_dagster.errors import SentinelError

CATEGORIES = ("TECHNICAL_SCHEMA", "RUN")
MAX_CHARACTERS = 1_000_000
Kind = Literal["added", "dropped", "retyped", "assertion", "run"]


class ChangeEvent(NamedTuple):
    kind: Kind
    urn: str
    """The dataset, or for a run its job."""
    subject: str
    """The field's path, or the URN of the assertion or job."""
    failed: bool
    time: int
    actor: str


def lines_of(stream: BinaryIO) -> Iterator[str]:
    """Each event as soon as its line ends, since the Actions plugin waits for the answer."""
    start = stream.peek(4)[:4] if isinstance(stream, io.BufferedReader) else b""
    text, number = io.TextIOWrapper(stream, json.detect_encoding(start)), 0
    try:
        while line := text.readline(MAX_CHARACTERS + 1).removeprefix("\ufeff"):
            number += 1
            if line.strip():
                parse_event(line)
                yield line
    except UnicodeError:
        raise SentinelError("The events are not UTF-8. Save them as UTF-8.") from None
    except SentinelError as error:
        raise SentinelError(f"Line {number}: {error}") from None


def parse_event(text: str) -> ChangeEvent | None:
    """An EntityChangeEvent_v1. None where it says nothing of the data."""
    from sentinel_dagster.config.document import read_json

    try:
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"it is longer than the limit of {MAX_CHARACTERS:,} characters")
        given = read_json(text)
        event = _change(given, given.get("parameters") or {})
        names = (event.urn, event.subject, event.actor) if event else ()
        if not any(b"\0" in name.encode() for name in names):
            return event
        why = "a name in it is not plain text"
    except KeyError as error:
        why = f'it lacks "{error.args[0]}"'
    except (TypeError, AttributeError, UnicodeError):
        why = "a value in it is of the wrong type"
    except ValueError as error:
        why = str(error)
    raise SentinelError(f"That is not one of DataHub's entity change events, as one line of JSON ({why}).")


def _keyword(given: Any) -> str:
    return str(given).strip().upper()


def _milliseconds(given: Any) -> int:
    digits = str(given).removesuffix(".0")
    # Ten digits are seconds. Taken for 1970, the event would lose to every other.
    if not digits.isdecimal() or len(digits) == 10 or len(digits) > 13:
        raise ValueError("its time is not in milliseconds since 1970")
    return int(digits)


def _change(event: dict[str, Any], given: dict[str, Any]) -> ChangeEvent | None:
    urn, what = event["entityUrn"], (_keyword(event["category"]), _keyword(event["operation"]))
    stamp = _milliseconds(event["auditStamp"]["time"]), event["auditStamp"]["actor"]
    how = _keyword(given.get("modificationCategory"))
    if what == ("TECHNICAL_SCHEMA", "ADD"):
        return ChangeEvent("added", urn, given["fieldPath"], False, *stamp)
    if what == ("TECHNICAL_SCHEMA", "REMOVE") or (what == ("TECHNICAL_SCHEMA", "MODIFY") and how == "RENAME"):
        return ChangeEvent("dropped", urn, given["fieldPath"], True, *stamp)
    if what == ("TECHNICAL_SCHEMA", "MODIFY") and how == "TYPE_CHANGE":
        return ChangeEvent("retyped", urn, given["fieldPath"], True, *stamp)
    # An assertion's ERROR and a run's SKIPPED are no news of the data.
    result = _keyword(given.get("assertionResult") or given.get("runResult"))
    if what == ("RUN", "COMPLETED") and result in ("SUCCESS", "FAILURE"):
        if "assertionResult" in given:
            return ChangeEvent("assertion", given["asserteeUrn"], urn, result == "FAILURE", *stamp)
        if job := given.get("dataJobUrn"):
            return ChangeEvent("run", job, job, result == "FAILURE", *stamp)
    return None
