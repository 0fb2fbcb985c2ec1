"""The common causes, told apart by which table moved and what ran. Where the evidence shows none, they say so."""

from dataclasses import replace

from sentinel_dagster.diagnosis.gathering import Facts
from sentinel_dagster.diagnosis.rules import copy_moved, failures, schema, source_moved
from sentinel_dagster.diagnosis.rules.conclusion import UNKNOWN, Conclusion, Difference

_ROW_TOPICS = ("baseline", "source history", "copy history", "runs", "probe")
_ROW_RULES = (
    source_moved.rolled_back,
    source_moved.doubled,
    source_moved.refresh_failed,
    source_moved.rewritten,
    source_moved.backdated,
    source_moved.refresh_fell_short,
    source_moved.refresh_not_run,
    copy_moved.doubled,
    copy_moved.partial_load,
    copy_moved.edited,
)


def conclude(facts: Facts) -> Conclusion:
    """What the first rule that applies makes of the facts."""
    return failures.inherited(facts) or _by_kind(facts) or _unexplained(facts)


def _by_kind(facts: Facts) -> Conclusion | None:
    finding, link = facts.finding, facts.link
    match finding.kind:
        case "schema" if link:
            return schema.renamed(facts, link) or schema.dropped(facts, link) or schema.retyped(facts, link)
        case "rows" | "stale" if link:
            rows = Difference(facts, link)
            for rule in _ROW_RULES:
                if found := rule(facts, rows):
                    since = found.since or rows.behind_since
                    return replace(found, topics=_ROW_TOPICS, since=since, columns=rows.columns)
        case "failed_run":
            return failures.model_changed(facts) or failures.failed_build(facts)
        case "failed_check":
            return failures.model_changed(facts) or failures.faithful_copy(facts)
        case "phantom":
            return Conclusion("undeclared_copy", finding.asset, "medium", finding.summary, finding.clears_when)
    return None


def _unexplained(facts: Facts) -> Conclusion:
    link, finding, missing = facts.link, facts.finding, []
    if link and None in (facts.moved("source"), facts.moved("copy")):
        missing.append("a scan that passed, with both tables' versions, to tell which of them changed")
    if link and not (facts.source_history and facts.source_history.is_complete):
        missing.append(f"the history of {link.source}")
    if not facts.runs:
        missing.append(f"a record of the runs of {finding.asset}")
    if not link:
        missing.append("a finding upstream, or one recent change to the models involved")
    summary, topics = f"{finding.summary} The evidence does not show why.", ("baseline", "upstream", "runs")
    lacks = tuple(missing or ["a record of what wrote the differing rows"])
    root = facts.case.incident.asset
    return Conclusion(UNKNOWN, root, "low", summary, finding.clears_when, topics=topics, missing=lacks)
