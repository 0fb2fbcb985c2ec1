"""How much Claude may still use: of one incident's or question's allowance, and of the day's."""

import time
from collections.abc import Callable, Mapping, Sequence

from sentinel_dagster.config.sections import ClaudeSettings
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger.records import Spending

_OPTIONS = {"turns": "max_turns", "tokens": "max_tokens", "seconds": "timeout"}
_MIN_REPLY_TOKENS = 1_000

Accounts = Callable[[int, int, float], Sequence[Spending]]
"""Adds turns, tokens and seconds to the incident's and the day's totals, which processes share. Returns both."""


class Budget:
    def __init__(self, settings: ClaudeSettings, accounts: Accounts) -> None:
        self.settings, self._accounts, self._charged_at = settings, accounts, time.monotonic()
        self._limits = [
            Spending(section, limits.max_turns, limits.max_tokens, limits.timeout.total_seconds())
            for section, limits in (("claude", settings), ("claude.per_day", settings.per_day))
        ]
        self._totals = accounts(0, 0, 0)
        self._first = {what: self._left(what)[0] for what in _OPTIONS}
        self.tokens = self.cached = 0

    def charge(self, counts: Mapping[str, int]) -> None:
        """For one request. One that got no answer costs only time."""
        now, tokens = time.monotonic(), sum(counts.values())
        self._totals = self._accounts(1 if counts else 0, tokens, now - self._charged_at)
        self._charged_at, self.tokens = now, self.tokens + tokens
        self.cached += counts.get("cache_read_input_tokens", 0)

    @property
    def seconds_left(self) -> float:
        return self._left("seconds")[0]

    @property
    def is_low(self) -> bool:
        """Whether to stop investigating, so that enough is left to conclude."""
        return self._left("turns")[0] <= 1 or any(
            self._left(what)[0] < start / 2 for what, start in self._first.items()
        )

    def reply_tokens(self, for_input: int) -> int:
        """The tokens that the next reply may take. Raises if there can be none."""
        for what, least in (("turns", 1), ("seconds", 0.001), ("tokens", for_input + _MIN_REPLY_TOKENS)):
            if self._left(what)[0] < least:
                raise self.exhausted(what)
        return int(self._left("tokens")[0]) - for_input

    def exhausted(self, what: str) -> SentinelError:
        return SentinelError(f"`{self._left(what)[1]}.{_OPTIONS[what]}` is used up.")

    def _left(self, what: str) -> tuple[float, str]:
        """Under the tighter limit, and that limit's section of sentinel.yaml."""
        running = time.monotonic() - self._charged_at if what == "seconds" else 0
        pairs = zip(self._limits, self._totals, strict=True)
        return min((getattr(limit, what) - getattr(used, what) - running, limit.account) for limit, used in pairs)
