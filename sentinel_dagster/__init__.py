"""Sentinel proves that a copy has drifted from its source, and holds only what the fault can reach."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sentinel_dagster.errors import SentinelError

if TYPE_CHECKING:
    from sentinel_dagster.api import Sentinel
    from sentinel_dagster.integrations.dagster.component import SentinelComponent as SentinelComponent
    from sentinel_dagster.lineage import Lineage

__all__ = ["Lineage", "Sentinel", "SentinelError"]

# Imported on first use, so that `sentinel --help` doesn't wait for them.
_HOMES = {
    "Sentinel": "sentinel_dagster.api",
    "SentinelComponent": "sentinel_dagster.integrations.dagster.component",
    "Lineage": "sentinel_dagster.lineage",
}


def __dir__() -> list[str]:
    """`dg` finds components by it."""
    return sorted({*globals(), *_HOMES})


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
