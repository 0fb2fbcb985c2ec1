"""Explains an incident: by rules, and then with Claude where there is a key. Neither can lift a hold."""

from sentinel_dagster.diagnosis.case import Run, Runs
from sentinel_dagster.diagnosis.claude import ask, propose

__all__ = ["Run", "Runs", "ask", "propose"]
