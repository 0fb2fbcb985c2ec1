"""A comparison in words, for the terminal and the page alike."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sentinel_dagster.model import Verdict

if TYPE_CHECKING:
    from sentinel_dagster.compare import Behind, Comparison

_SCHEMA = {
    "dropped_in_source": "is gone from the source",
    "added_in_source": "is only in the source",
    "dropped_in_copy": "is gone from the copy",
    "type_changed": "changed its type",
}
_TIME = "%Y-%m-%d %H:%M:%S UTC"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def cell(value: str | None) -> str:
    """In quotes where padding, or the word NULL, would otherwise not show."""
    if value is None:
        return "NULL"
    return f'"{value}"' if re.search(r"^$|^\s|\s$|^NULL$|, ", value) else value


def headline(result: "Comparison") -> str:
    if result.verdict is Verdict.ERROR:
        return result.error or ""
    compared = f"{counted(result.source_rows, 'row')}, {counted(sum(c.compared for c in result.columns), 'column')}"
    counts = {"missing": result.missing, "extra": result.extra, "changed": result.changed}
    found = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    return f"{found or 'no row differs'} (compared {compared} in {result.stats.seconds:.2f}s)"


def notes(result: "Comparison") -> Iterator[str]:
    for change in result.schema:
        yield f"The column {change.column} {_SCHEMA[change.kind]}{f': {change.detail}' if change.detail else ''}."
    if result.changed_columns:
        yield f"Changed: {', '.join(f'{name} ({count:,})' for name, count in result.changed_columns.items())}."
    if result.duplicate_keys:
        yield f"Found more than once: {counted(result.duplicate_keys, 'key')}."
    if result.behind:
        yield from _behind(result.behind, result.verdict)


def _behind(behind: "Behind", verdict: Verdict) -> Iterator[str]:
    if behind.snapshot is None:
        yield f"By its watermark, the copy has been behind since {behind.since:{_TIME}}."
    elif not behind.commits:
        yield f"The copy equals the source {behind.snapshot}."
    else:
        operations = ", ".join(dict.fromkeys(commit.operation for commit in behind.commits))
        yield (
            f"The copy equals source snapshot {behind.snapshot}, and has lacked "
            f"{counted(len(behind.commits), 'commit')} ({operations}) since {behind.since:{_TIME}}."
        )
    if verdict is Verdict.LAGGING:
        yield f"That becomes drift at {behind.deadline:{_TIME}}."
