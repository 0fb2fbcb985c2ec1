"""Findings, incidents, holds and the event log: Sentinel's only state."""

from sentinel_dagster.ledger.database import Ledger
from sentinel_dagster.ledger.records import (
    Action,
    Build,
    Event,
    Hold,
    Incident,
    Invariant,
    Lesson,
    Memo,
    Notice,
    Override,
    Rebuild,
    Received,
    Scan,
    Spending,
    StoredGraph,
)
from sentinel_dagster.ledger.transaction import Transaction

__all__ = [
    "Action",
    "Build",
    "Event",
    "Hold",
    "Incident",
    "Invariant",
    "Ledger",
    "Lesson",
    "Memo",
    "Notice",
    "Override",
    "Rebuild",
    "Received",
    "Scan",
    "Spending",
    "StoredGraph",
    "Transaction",
]
