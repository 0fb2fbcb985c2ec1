"""The sections `claude:` and `ask:`."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field

from sentinel_dagster.config.values import AnyCase, Duration, Section


class DailyLimits(Section):
    """For all of Claude's work in one UTC day."""

    max_turns: int = Field(default=500, ge=0)
    max_tokens: int = Field(default=5_000_000, ge=0)
    timeout: Duration = timedelta(hours=2)


class ClaudeSettings(Section):
    """Its limits are for one incident, or one question."""

    model: str = "claude-sonnet-5-6"
    effort: Annotated[Literal["low", "medium", "high", "xhigh", "max"] | None, AnyCase] = None
    max_turns: int = Field(default=16, ge=2)
    max_tokens: int = Field(default=400_000, ge=1)
    timeout: Duration = timedelta(minutes=4)
    per_day: DailyLimits = DailyLimits()


class AskSettings(Section):
    """The bounds of one query, whether a person or the investigator asks."""

    max_rows: int = Field(default=100, ge=1)
    timeout: Duration = timedelta(seconds=30)
