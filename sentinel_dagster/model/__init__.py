"""The values that every part of Sentinel shares."""

from sentinel_dagster.model.values import (
    ActionKind,
    Answer,
    Asker,
    Change,
    Clock,
    Decision,
    Diagnosis,
    Evidence,
    Fault,
    Finding,
    Progress,
    Severity,
    Unknown,
    Verdict,
    now,
    quietly,
)

__all__ = [
    "ActionKind",
    "Answer",
    "Asker",
    "Change",
    "Clock",
    "Decision",
    "Diagnosis",
    "Evidence",
    "Fault",
    "Finding",
    "Progress",
    "Severity",
    "Unknown",
    "Verdict",
    "now",
    "quietly",
]
