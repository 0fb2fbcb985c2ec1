"""Sentinel's only state. `Ledger` reads it; writing takes `ledger.writer`, which the edges may not import."""

from sentinel_dagster.ledger.database import Ledger, LedgerError
from sentinel_dagster.ledger.records import Action, Event, Invariant, Job, Lesson
from sentinel_dagster.ledger.transaction import Transaction

__all__ = ["Action", "Event", "Invariant", "Job", "Ledger", "LedgerError", "Lesson", "Transaction"]
