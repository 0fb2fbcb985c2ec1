"""The one exception that Sentinel raises on purpose, and wording that its messages share."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from difflib import get_close_matches

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class SentinelError(Exception):
    """What happened, where, and what to do. `transient` says that trying again later may work."""

    def __init__(self, message: str, *, transient: bool = False) -> None:
        super().__init__(message)
        self.transient = transient


def why(error: Exception) -> str:
    """Another library's message may quote a value."""
    return str(error) if isinstance(error, SentinelError) else f"It failed with {type(error).__name__}."


def unexpected(subject: str, error: Exception) -> str:
    """For a person, of any failure. Of another library's message, only what the system said of a file is kept."""
    if isinstance(error, SentinelError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        advice = " Free some space on its disk, and try again." if error.errno in DISK_FULL else ""
        return f"{error.filename or 'A file'} can't be used: {error.strerror}.{advice}"
    return f"{subject} failed with an unexpected {type(error).__name__}. Set SENTINEL_DEBUG=1 to see where."


def in_words(length: timedelta) -> str:
    """As sentinel.yaml takes it. From a minute on it is rounded to minutes, and from two days on it counts days."""
    if length < timedelta(minutes=1):
        return f"{length.total_seconds():g}s"
    hours, minutes = divmod(round(length / timedelta(minutes=1)), 60)
    days, hours = divmod(hours, 24) if hours >= 48 else (0, hours)
    return " ".join(f"{count}{unit}" for count, unit in ((days, "d"), (hours, "h"), (minutes, "m")) if count)


def in_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def counted(count: int, noun: str = "row") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence to end an error with: the nearest known name, or else a few of them."""
    names = {name.lower(): name for name in known}
    if nearest := get_close_matches(word.lower(), names, n=1):
        return f'Did you mean "{names[nearest[0]]}"?'
    if not names:
        return "There are none."
    shown = sorted(names.values())
    return f"Choose from: {', '.join(shown[:20])}{', ...' if len(shown) > 20 else '.'}"


@contextmanager
def needs_extra(feature: str, extra: str) -> Iterator[None]:
    """Around the imports of an optional dependency."""
    try:
        yield
    except ImportError:
        raise SentinelError(
            f'{feature} needs the extra "{extra}". In a clone of Sentinel, run: pip install ".[{extra}]"'
        ) from None
