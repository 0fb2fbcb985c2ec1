"""Explains an incident: by rules, and then with Claude where there is a key. Neither can lift a hold."""

from sentinel_dagster.diagnosis.claude import ask, propose
from sentinel_dagster.diagnosis.evidence import Run, Runs

__all__ = ["Run", "Runs", "ask", "propose"]
