"""Decides holds. `Recorder` is the only writer of findings, holds and builds, and `Gate` the only judge."""

from sentinel_dagster.containment.gate import Gate, GateDecision, bypass_reason
from sentinel_dagster.containment.graphs import ProjectGraph
from sentinel_dagster.containment.rebuilds import BuildTarget
from sentinel_dagster.containment.recorder import Recorder

__all__ = ["BuildTarget", "Gate", "GateDecision", "ProjectGraph", "Recorder", "bypass_reason"]
