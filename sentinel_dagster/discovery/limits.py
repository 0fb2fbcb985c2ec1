"""Proposes an entry of `sources:` from a table's own history and its files' statistics. No row is read."""

import math
from itertools import pairwise
from typing import Any

from sentinel_dagster.config import TableName
from sentinel_dagster.discovery.proposals import ONE_WRITE, SourceProposal, usual_gap, with_margin
from sentinel_dagster.engines import Connectors, Family, Table
from sentinel_dagster.engines.abilities import FileStatistics, TableHistory, WriteHistory
from sentinel_dagster.errors import in_words

_FEWEST_WRITES = 4
_FEWEST_ROWS = 1_000
_LEAST_DROP = 10
"""In percent."""


def propose_limits(connectors: Connectors, name: TableName) -> SourceProposal | None:
    """None where the table has too little history."""
    if not connectors.can(name, WriteHistory):
        return None
    evidence, options = [], dict[str, Any]()
    if gap := usual_gap(connectors, name):
        evidence.append(f"Nine in ten of its recent writes came within {in_words(gap)} of the one before.")
        options["fresh_within"] = with_margin(2 * gap)
    with connectors.open(name) as table:
        totals = _totals(table.history()) if isinstance(table, WriteHistory) else []
        if len(totals) < _FEWEST_WRITES:
            return None
        drop = max(100 * max(before - after, 0) / max(before, 1) for before, after in pairwise(totals))
        if (limit := max(math.ceil(2 * drop), _LEAST_DROP)) < 100:
            evidence.append(f"Over its last {len(totals)} writes, it lost at most {drop:.1f}% of its rows at once.")
            options["max_row_drop"] = f"{limit}%"
        if rules := _rules(table):
            evidence.append(f"Its files' statistics show that all {totals[-1]:,} rows keep these rules.")
            options["rules"] = rules
    return SourceProposal(name, tuple(evidence), options) if options else None


def _totals(history: TableHistory) -> list[int]:
    """Its rows after each write, oldest first. An overwrite passes through an empty table, which is not one."""
    commits = history.commits[::-1]
    ends = [commit for commit, following in pairwise(commits) if following.at - commit.at > ONE_WRITE]
    return [commit.total for commit in (*ends, *commits[-1:])]


def _rules(table: Table) -> dict[str, dict[str, Any]]:
    if not isinstance(table, FileStatistics) or sum(part.rows for part in table.parts()) < _FEWEST_ROWS:
        return {}
    fields = [field for field in table.fields if not field.unreadable and field.type.family is not Family.NESTED]
    files = [table.statistics(part, [field.sql for field in fields]) for part in table.parts()]
    found = {}
    for field in fields if all(files) else ():
        known = [file[field.sql] for file in files if file]
        rules: dict[str, Any] = {"not_null": True} if all(each.nulls == 0 for each in known) else {}
        if field.type.family is Family.NUMBER and all(each.low is not None and each.low >= 0 for each in known):
            rules["min"] = 0
        if rules:
            found[field.name] = rules
    return found
