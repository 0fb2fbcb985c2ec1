"""The common causes, told apart by which table moved and what ran. Where the evidence shows none, they say so."""

from dataclasses import replace

from sentinel_dagster.config.sources import SOURCE_CHECK
from sentinel_dagster.diagnosis.evidence import UNKNOWN, Case, Conclusion, EvidenceSet, proven
from sentinel_dagster.diagnosis.gathering import Facts, gather
from sentinel_dagster.diagnosis.rules import failures, rows, schema
from sentinel_dagster.model import Diagnosis

_MAX_NAMED = 5


def diagnose(case: Case, evidence: EvidenceSet) -> Diagnosis:
    """What the first rule that applies makes of the facts."""
    facts = gather(case, evidence)
    claim = failures.inherited(facts) or _by_kind(facts) or _unexplained(facts)
    if others := sorted({f.asset for f in case.incident.findings} - {case.incident.asset, facts.finding.asset}):
        more = f" and {len(others) - _MAX_NAMED} more" if len(others) > _MAX_NAMED else ""
        named = ", ".join(others[:_MAX_NAMED]) + more
        claim = replace(claim, summary=f"{claim.summary} The findings on {named} have the same root.")
    tables = (facts.link.options.source, facts.link.options.target) if facts.link else ()
    # A version that trails its commit can't prove that a table did not change.
    is_late = any(case.resolver.settings.connections[table.connection].has_late_versions for table in tables)
    if claim.confidence == "high" and is_late:
        claim = replace(claim, confidence="medium")
    return proven("rules", claim, evidence.about("finding", "lineage", *claim.topics), case, evidence)


def _by_kind(facts: Facts) -> Conclusion | None:
    finding, link = facts.finding, facts.link
    if finding.origin.startswith(SOURCE_CHECK):
        columns = tuple(column for fault in finding.faults for column in fault.columns)
        summary = f"{finding.summary} The fault starts in the source, so refreshing from it cures nothing yet."
        if finding.asset != (root := facts.case.incident.asset):
            summary = finding.summary
        return Conclusion("source_fault", root, "high", summary, finding.clears_when, None, columns)
    match finding.kind:
        case "schema" if link:
            return schema.renamed(facts, link) or schema.dropped(facts, link) or schema.retyped(facts, link)
        case "rows" | "stale" if link:
            return rows.explained(facts, link)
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
