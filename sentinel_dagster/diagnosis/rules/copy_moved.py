"""The copy holds what its source never did. These rules come after those for a copy that is only behind."""

from sentinel_dagster.diagnosis.gathering import Facts
from sentinel_dagster.diagnosis.rules.conclusion import Conclusion, Confidence, Difference, counted, high_if, named
from sentinel_dagster.engines.abilities import CountedCommit, Write


def _source_commits(facts: Facts, rows: Difference) -> list[CountedCommit] | None:
    """All that the source did since the copy was right. None where that is not on record, or the copy stood still."""
    history = facts.source_history
    if facts.moved("copy") is False:
        return None
    if facts.moved("source") is False:
        return []
    recent = [c for c in history.commits if not rows.passed_at or c.at > rows.passed_at] if history else []
    is_whole = history and (len(recent) < len(history.commits) or (history.is_complete and not rows.passed_at))
    return recent if is_whole else None


def _by_hand(facts: Facts, rows: Difference) -> Write | None:
    edits = (each for each in facts.statements if each.succeeded and each.type in ("UPDATE", "DELETE"))
    return next((each for each in edits if not rows.passed_at or each.at > rows.passed_at), None)


def doubled(facts: Facts, rows: Difference) -> Conclusion | None:
    repeats = max(facts.new_duplicates, facts.repeats.get("copy", 0) - facts.repeats.get("source", 0))
    if not (rows.extra and repeats > 0) or facts.moved("copy") is False:
        return None
    load = next(iter(facts.runs_since(rows.passed_at)), None)
    summary = f"{rows.copy} holds {counted(rows.extra)} a second time{f', after {named(load)}' if load else ''}."
    advice = f"Refresh {rows.copy} in full, and make its load idempotent, such as with a merge on its key."
    is_proven = rows.only == "extra" and (facts.moved("source") is False or load)
    return Conclusion("double_load", rows.copy, high_if(is_proven), summary, advice, load.at if load else None)


def partial_load(facts: Facts, rows: Difference) -> Conclusion | None:
    commits, load = _source_commits(facts, rows), next(iter(facts.runs_since(rows.passed_at)), None)
    if rows.only == "extra" and load and any(commit.rewrites for commit in commits or ()):
        summary = f"{rows.source} deleted {counted(rows.extra)}, and {named(load)} left them in {rows.copy}."
        advice = f"Refresh {rows.copy} in full, and make its load apply deletes."
        return Conclusion("partial_load", rows.copy, "medium", summary, advice, load.at)
    if rows.only != "missing" or (commits is None and not facts.moved("copy")):
        return None
    # Its loads are on record, none ran, and old rows are gone: someone deleted them.
    if commits == [] and not load and (_by_hand(facts, rows) or (facts.runs and {*facts.places.values()} == {"among"})):
        return None
    has_failed = load and load.status == "failed"
    is_proven = rows.passed_at and load and (has_failed or "after" in facts.places.values())
    how = "a load stopped short, or they were deleted"
    if load:
        how = f"{named(load)} {'failed midway' if has_failed else 'left them out'}"
        how += "" if is_proven else ", or they were deleted since"
    summary = f"{rows.copy} lacks {counted(rows.missing)}, and those it has are right: {how}."
    advice = f"Refresh {rows.copy} in full, and make its load all or nothing."
    confidence: Confidence = "low" if commits is None else high_if(is_proven)
    return Conclusion("partial_load", rows.copy, confidence, summary, advice, load.at if load else None)


def edited(facts: Facts, rows: Difference) -> Conclusion | None:
    commits = _source_commits(facts, rows)
    if commits is None or any(commit.rewrites for commit in commits):
        return None
    # Rows that the source has added since are missing through no edit.
    counts = {"changed": rows.changed, "added": rows.extra, "removed": 0 if commits else rows.missing}
    what = " and ".join(f"{counted(count)} {verb}" for verb, count in counts.items() if count) + rows.in_columns
    loads, statement = facts.runs_since(rows.passed_at), _by_hand(facts, rows)
    is_wholesale = rows.changed * 2 >= rows.copy_rows > 0
    if loads and is_wholesale:
        summary = f"{rows.copy} has had {what} since {named(loads[0])}, so the load itself alters them."
        advice = f"Fix the load of {rows.copy}. If it is meant to alter them, set `tolerance` or `ignore`."
        return Conclusion("load_altered_values", rows.copy, "medium", summary, advice, loads[0].at)
    who = f", by {statement.by}'s {statement.type}" if statement else "" if loads else ", outside any known load"
    summary = f"{rows.copy} had {what}{who}. Its source made no such change."
    advice = f"Refresh {rows.copy} in full, and find out who else writes to it."
    is_proven = rows.passed_at and not loads and not is_wholesale and (rows.changed or statement)
    since = statement.at if statement else None
    return Conclusion("copy_edited", rows.copy, high_if(is_proven), summary, advice, since)
