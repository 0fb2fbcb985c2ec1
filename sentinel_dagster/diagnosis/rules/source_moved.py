"""The copy is as it was, and its source is not."""

from sentinel_dagster.diagnosis.gathering import Facts
from sentinel_dagster.diagnosis.rules.conclusion import Conclusion, Difference, counted, high_if, named

_ROUTINE = 2
"""A source that has rewritten rows this often before does so in the ordinary way."""


def _is_behind(facts: Facts, rows: Difference) -> bool:
    return bool(rows.behind_since or (facts.moved("copy") is False and facts.moved("source")))


def _state(facts: Facts, rows: Difference) -> str:
    snapshot = facts.finding.evidence.get("equals_snapshot")
    return f"{rows.copy} {f'equals snapshot {snapshot} of' if snapshot else 'is behind'} {rows.source}"


def _in_full(rows: Difference) -> str:
    return f"Ask whether that was meant. If so, refresh {rows.copy} in full: an incremental load may miss old rows."


def rolled_back(facts: Facts, rows: Difference) -> Conclusion | None:
    history = facts.source_history
    if not (history and history.abandoned and (at := history.rolled_back_at)) or rows.behind_since:
        return None
    if facts.moved("source") is False or at < (rows.passed_at or at):
        return None
    is_untouched = facts.moved("copy") is False
    was_refreshed = any(run.status == "succeeded" for run in facts.runs_since(at))
    if not is_untouched and (was_refreshed or rows.copy_rows not in {commit.total for commit in history.abandoned}):
        return None
    is_proven = is_untouched or (rows.extra and rows.extra == sum(commit.added for commit in history.abandoned))
    undone = counted(len(history.abandoned), "commit")
    summary = f"{rows.source} was rolled back, which undid {undone} that {rows.copy} still holds."
    return Conclusion("source_rolled_back", rows.source, high_if(is_proven), summary, _in_full(rows), at)


def doubled(facts: Facts, rows: Difference) -> Conclusion | None:
    repeats = facts.new_duplicates
    if not (_is_behind(facts, rows) and rows.passed_at and rows.missing and not rows.extra and repeats > 0):
        return None
    summary = f"{rows.source} now holds {counted(repeats, 'key')} more than once, and {rows.copy} does not."
    advice = f"Remove the repeats from {rows.source} before anything refreshes {rows.copy}."
    return Conclusion("double_load", rows.source, "medium", summary, advice)


def refresh_failed(facts: Facts, rows: Difference) -> Conclusion | None:
    tries = facts.runs_since(rows.behind_since or rows.passed_at)
    if not (_is_behind(facts, rows) and tries and tries[0].status == "failed"):
        return None
    error = f" ({tries[0].error})" if tries[0].error else ""
    summary = f"{_state(facts, rows)}, as its refresh failed: {named(tries[0])}{error}."
    advice = f"Fix what that run's log shows, then refresh {rows.copy}."
    return Conclusion("refresh_failed", rows.copy, "high", summary, advice)


def rewritten(facts: Facts, rows: Difference) -> Conclusion | None:
    """Old rows changed or went, in a source that does not usually do that."""
    history, start = facts.source_history, rows.behind_since or rows.passed_at
    commits = history.commits if history else ()
    lacked = [commit for commit in commits if start and commit.at >= start]
    before = commits[len(lacked) :]
    if not _is_behind(facts, rows) or rows.only == "missing" or sum(c.rewrites for c in before) >= _ROUTINE:
        return None
    if rows.only == "extra" and (not history or facts.finding.evidence["source_rows"] in {c.total for c in before[1:]}):
        summary = f"{rows.source} has lost {counted(rows.extra)} that {rows.copy} took from it, as after a rollback."
        return Conclusion("source_rolled_back", rows.source, "medium", summary, _in_full(rows))
    # With no history, new rows beside the rewritten ones look like any busy table.
    if not history and rows.missing > rows.extra:
        return None
    what = counted(rows.changed + rows.extra, "old row") + rows.in_columns
    summary = f"{rows.source} rewrote {what} after {rows.copy} had copied them."
    is_proven = any(commit.rewrites for commit in lacked) and rows.only == "changed"
    return Conclusion("source_backfilled", rows.source, high_if(is_proven), summary, _in_full(rows))


def backdated(facts: Facts, rows: Difference) -> Conclusion | None:
    column = next((column for column, place in facts.places.items() if place == "among"), None)
    if not (_is_behind(facts, rows) and column):
        return None
    summary = f"{rows.source} gained {counted(rows.missing)}, by {column} older than the newest in {rows.copy}."
    return Conclusion("source_backfilled", rows.source, "medium", summary, _in_full(rows))


def refresh_fell_short(facts: Facts, rows: Difference) -> Conclusion | None:
    """A run began after the changes that the copy lacks, and reported success."""
    since = rows.behind_since
    if not (since and (runs := [run for run in facts.runs_since(since) if run.started_at > since])):
        return None
    brought_some = facts.moved("copy") and facts.runs_since(rows.passed_at) == runs
    cause, share = ("partial_load", "only some") if brought_some else ("refresh_failed", "none")
    summary = f"{_state(facts, rows)}: {named(runs[0])} reported success, and brought {share} of the changes."
    advice = f"Check what that run read and wrote, then refresh {rows.copy}."
    return Conclusion(cause, rows.copy, "medium", summary, advice)


def refresh_not_run(facts: Facts, rows: Difference) -> Conclusion | None:
    if not _is_behind(facts, rows):
        return None
    is_running = any(run.status == "running" for run in facts.runs or ())
    # A run with no id is a build that the ledger saw, which says nothing of runs that failed.
    has_record = any(run.id for run in facts.runs or ())
    news = "its refresh is still running" if is_running else "no refresh is known to have run since"
    advice = f"Refresh {rows.copy}, and check its schedule. If it is meant to trail its source, raise `max_lag`."
    confidence = high_if(has_record and rows.behind_since and not is_running)
    summary = f"{_state(facts, rows)}, and {news}."
    missing = () if has_record else (f"the runs of {rows.copy}, to rule out a failed one",)
    return Conclusion("refresh_not_run", rows.copy, confidence, summary, advice, missing=missing)
