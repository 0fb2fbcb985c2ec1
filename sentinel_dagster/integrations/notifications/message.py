"""What people are told. All of it is plain text."""

from dataclasses import dataclass, field
from typing import Any, Literal

MessageKind = Literal["opened", "worsened", "reminder", "resolved", "digest", "unhealthy", "healthy"]


@dataclass(frozen=True)
class Message:
    event: MessageKind
    title: str
    lines: dict[str, str]
    links: dict[str, str] = field(default_factory=dict)
    incident: dict[str, Any] | None = None
    """For programs."""
