"""Why a copy's rows differ: its source moved on without it, or it holds what its source never did."""

from dataclasses import replace
from datetime import datetime

from sentinel_dagster.diagnosis.evidence import Conclusion, Confidence, Run, high_if
from sentinel_dagster.diagnosis.gathering import Facts
from sentinel_dagster.engines.abilities import CountedCommit
from sentinel_dagster.errors import counted
from sentinel_dagster.query import Link

_TOPICS = ("baseline", "source history", "copy history", "runs", "probe")
_IN_FULL = "Ask whether that was meant. If so, refresh {} in full: an incremental load may miss old rows."
_ROUTINE = 2
"""A source that has rewritten rows this often before does so in the ordinary way."""


class Difference:
    def __init__(self, facts: Facts, link: Link) -> None:
        found = {**facts.finding.evidence, **facts.finding.evidence.get("unexplained", {})}
        self.moved = found.get("moved")
        """The table that changed these very rows, where the scans tell."""
        self.source, self.copy = link.source, link.asset
        self.missing, self.extra, self.changed = found["missing"], found["extra"], found["changed"]
        self.columns, self.copy_rows = tuple(found["changed_columns"]), found["copy_rows"]
        self.passed_at = facts.scan.passed_at if facts.scan else None
        self.behind_since = datetime.fromisoformat(found["behind_since"]) if "behind_since" in found else None
        """Set where the copy is a correct but earlier state of its source."""
        kinds = [kind for kind in ("missing", "extra", "changed") if found[kind]]
        self.only = kinds[0] if len(kinds) == 1 else None
        """The one kind of difference that there is."""
        self.new_duplicates = int(found["duplicate_keys"]) - (facts.scan.passed_duplicates if facts.scan else 0)
        """Keys that occur more than once, and did not at the last scan that passed."""
        self.loads = facts.runs_since(self.passed_at)
        edits = (each for each in facts.statements if each.succeeded and each.type in ("UPDATE", "DELETE"))
        self.by_hand = next((each for each in edits if not self.passed_at or each.at > self.passed_at), None)
        snapshot = found.get("equals_snapshot")
        self.state = f"{self.copy} {f'equals snapshot {snapshot} of' if snapshot else 'is behind'} {self.source}"
        self.in_columns = f" (in {', '.join(self.columns)})" if self.columns else ""


def explained(facts: Facts, link: Link) -> Conclusion | None:
    rows = Difference(facts, link)
    was_loaded = facts.moved("copy") and rows.loads
    only_source_moved = rows.moved == "source" or (facts.moved("copy") is False and facts.moved("source"))
    is_behind = rows.behind_since or (only_source_moved and not was_loaded)
    source_moved = [_source_doubled, _refresh_failed, _rewritten, _backdated, _refresh_fell_short, _refresh_not_run]
    copy_moved = [_copy_doubled, _partial_load, _edited]
    for rule in (_rolled_back, *(source_moved if is_behind else copy_moved)):
        if found := rule(facts, rows):
            return replace(found, topics=_TOPICS, since=found.since or rows.behind_since, columns=rows.columns)
    return None


def _rolled_back(facts: Facts, rows: Difference) -> Conclusion | None:
    history = facts.source_history
    if not (history and history.abandoned and (at := history.rolled_back_at)):
        return None
    if rows.behind_since and facts.finding.evidence["equals_snapshot"] not in {c.snapshot for c in history.abandoned}:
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
    return Conclusion("source_rolled_back", rows.source, high_if(is_proven), summary, _IN_FULL.format(rows.copy), at)


def _source_doubled(facts: Facts, rows: Difference) -> Conclusion | None:
    if not (rows.passed_at and rows.missing and not rows.extra and rows.new_duplicates > 0):
        return None
    repeated = counted(rows.new_duplicates, "key")
    summary = f"{rows.source} now holds {repeated} more than once, and {rows.copy} does not."
    advice = f"Remove the repeats from {rows.source} before anything refreshes {rows.copy}."
    return Conclusion("double_load", rows.source, "medium", summary, advice)


def _refresh_failed(facts: Facts, rows: Difference) -> Conclusion | None:
    tries = facts.runs_since(rows.behind_since or rows.passed_at)
    if not (tries and tries[0].status == "failed"):
        return None
    error = f" ({tries[0].error})" if tries[0].error else ""
    summary = f"{rows.state}, as its refresh failed: {_named(tries[0])}{error}."
    advice = f"Fix what that run's log shows, then refresh {rows.copy}."
    return Conclusion("refresh_failed", rows.copy, "high", summary, advice)


def _rewritten(facts: Facts, rows: Difference) -> Conclusion | None:
    """Old rows changed or went, in a source that does not usually do that."""
    history, start = facts.source_history, rows.behind_since or rows.passed_at
    commits = history.commits if history else ()
    lacked = [commit for commit in commits if start and commit.at >= start]
    before = commits[len(lacked) :]
    if rows.only == "missing" or sum(c.rewrites for c in before) >= _ROUTINE:
        return None
    if rows.only == "extra" and (not history or facts.finding.evidence["source_rows"] in {c.total for c in before[1:]}):
        summary = f"{rows.source} has lost {counted(rows.extra)} that {rows.copy} took from it, as after a rollback."
        return Conclusion("source_rolled_back", rows.source, "medium", summary, _IN_FULL.format(rows.copy))
    # With no history, new rows beside the rewritten ones look like any busy table.
    if not history and rows.missing > rows.extra:
        return None
    what = counted(rows.changed + rows.extra, "old row") + rows.in_columns
    summary = f"{rows.source} rewrote {what} after {rows.copy} had copied them."
    is_proven = any(commit.rewrites for commit in lacked) and rows.only == "changed"
    return Conclusion("source_backfilled", rows.source, high_if(is_proven), summary, _IN_FULL.format(rows.copy))


def _backdated(facts: Facts, rows: Difference) -> Conclusion | None:
    if not (column := next((name for name, place in facts.places.items() if place == "among"), None)):
        return None
    summary = f"{rows.source} gained {counted(rows.missing)}, by {column} older than the newest in {rows.copy}."
    return Conclusion("source_backfilled", rows.source, "medium", summary, _IN_FULL.format(rows.copy))


def _refresh_fell_short(facts: Facts, rows: Difference) -> Conclusion | None:
    """A run began after the changes that the copy lacks, and reported success."""
    since = rows.behind_since
    if not (since and (runs := [run for run in facts.runs_since(since) if run.started_at > since])):
        return None
    brought_some = facts.moved("copy") and rows.loads == runs
    cause, share = ("partial_load", "only some") if brought_some else ("refresh_failed", "none")
    summary = f"{rows.state}: {_named(runs[0])} reported success, and brought {share} of the changes."
    advice = f"Check what that run read and wrote, then refresh {rows.copy}."
    return Conclusion(cause, rows.copy, "medium", summary, advice)


def _refresh_not_run(facts: Facts, rows: Difference) -> Conclusion:
    is_running = any(run.status == "running" for run in facts.runs or ())
    # A run with no id is a build that the ledger saw, which says nothing of runs that failed.
    has_record = any(run.id for run in facts.runs or ())
    news = "its refresh is still running" if is_running else "no refresh is known to have run since"
    advice = f"Refresh {rows.copy}, and check its schedule. If it is meant to trail its source, raise `max_lag`."
    confidence = high_if(has_record and rows.behind_since and not is_running)
    summary = f"{rows.state}, and {news}."
    missing = () if has_record else (f"the runs of {rows.copy}, to rule out a failed one",)
    return Conclusion("refresh_not_run", rows.copy, confidence, summary, advice, missing=missing)


def _source_commits(facts: Facts, rows: Difference) -> list[CountedCommit] | None:
    """All that the source did since the copy was right. None where that is not on record, or the copy stood still."""
    history = facts.source_history
    if facts.moved("copy") is False:
        return None
    if facts.moved("source") is False or rows.moved == "copy":
        return []
    recent = [c for c in history.commits if not rows.passed_at or c.at > rows.passed_at] if history else []
    is_whole = history and (len(recent) < len(history.commits) or (history.is_complete and not rows.passed_at))
    return recent if is_whole else None


def _copy_doubled(facts: Facts, rows: Difference) -> Conclusion | None:
    repeats = max(rows.new_duplicates, facts.repeats.get("copy", 0) - facts.repeats.get("source", 0))
    if not (rows.extra and repeats > 0) or facts.moved("copy") is False:
        return None
    load = next(iter(rows.loads), None)
    summary = f"{rows.copy} holds {counted(rows.extra)} a second time{f', after {_named(load)}' if load else ''}."
    advice = f"Refresh {rows.copy} in full, and make its load idempotent, such as with a merge on its key."
    is_proven = rows.only == "extra" and (facts.moved("source") is False or load)
    return Conclusion("double_load", rows.copy, high_if(is_proven), summary, advice, load.at if load else None)


def _partial_load(facts: Facts, rows: Difference) -> Conclusion | None:
    commits, load = _source_commits(facts, rows), next(iter(rows.loads), None)
    if rows.only == "extra" and load and any(commit.rewrites for commit in commits or ()):
        summary = f"{rows.source} deleted {counted(rows.extra)}, and {_named(load)} left them in {rows.copy}."
        advice = f"Refresh {rows.copy} in full, and make its load apply deletes."
        return Conclusion("partial_load", rows.copy, "medium", summary, advice, load.at)
    if rows.only != "missing" or (commits is None and not facts.moved("copy")):
        return None
    # Its loads are on record, none ran, and old rows are gone: someone deleted them.
    if commits == [] and not load and (rows.by_hand or (facts.runs and {*facts.places.values()} == {"among"})):
        return None
    has_failed = load and load.status == "failed"
    is_proven = rows.passed_at and load and (has_failed or "after" in facts.places.values())
    how = "a load stopped short, or they were deleted"
    if load:
        how = f"{_named(load)} {'failed midway' if has_failed else 'left them out'}"
        how += "" if is_proven else ", or they were deleted since"
    summary = f"{rows.copy} lacks {counted(rows.missing)}, and those it has are right: {how}."
    advice = f"Refresh {rows.copy} in full, and make its load all or nothing."
    confidence: Confidence = "low" if commits is None else high_if(is_proven)
    return Conclusion("partial_load", rows.copy, confidence, summary, advice, load.at if load else None)


def _edited(facts: Facts, rows: Difference) -> Conclusion | None:
    commits = _source_commits(facts, rows)
    if commits is None or any(commit.rewrites for commit in commits):
        return None
    # Rows that the source has added since are missing through no edit.
    counts = {"changed": rows.changed, "added": rows.extra, "removed": 0 if commits else rows.missing}
    what = " and ".join(f"{counted(count)} {verb}" for verb, count in counts.items() if count) + rows.in_columns
    loads, statement = rows.loads, rows.by_hand
    is_wholesale = rows.changed * 2 >= rows.copy_rows > 0
    if loads and is_wholesale:
        summary = f"{rows.copy} has had {what} since {_named(loads[0])}, so the load itself alters them."
        advice = f"Fix the load of {rows.copy}. If it is meant to alter them, set `tolerance` or `ignore`."
        return Conclusion("load_altered_values", rows.copy, "medium", summary, advice, loads[0].at)
    who = f", by {statement.by}'s {statement.type}" if statement else "" if loads else ", outside any known load"
    summary = f"{rows.copy} had {what}{who}. Its source made no such change."
    advice = f"Refresh {rows.copy} in full, and find out who else writes to it."
    is_proven = rows.passed_at and not loads and not is_wholesale and (rows.changed or statement)
    since = statement.at if statement else None
    return Conclusion("copy_edited", rows.copy, high_if(is_proven), summary, advice, since)


def _named(run: Run) -> str:
    label = run.id if run.id.startswith("task ") else f"run {run.id[:8]}"
    return f"{label if run.id else 'its load'} at {run.at:%Y-%m-%d %H:%M:%S} UTC"
