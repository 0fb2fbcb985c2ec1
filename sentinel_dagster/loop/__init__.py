"""The steps in order, as plain calls: what ops, commands and plugins all run."""

from sentinel_dagster.loop.gate import GateDecision, bypass_reason
from sentinel_dagster.loop.incidents import find_incident
from sentinel_dagster.loop.steps import Loop

__all__ = ["GateDecision", "Loop", "bypass_reason", "find_incident"]
