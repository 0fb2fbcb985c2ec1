"""Explains an incident: by rules, and then with Claude where there is a key. Neither can lift a hold."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from sentinel_dagster import telemetry
from sentinel_dagster.config import Settings
from sentinel_dagster.diagnosis import rules
from sentinel_dagster.diagnosis.budget import Accounts, Budget
from sentinel_dagster.diagnosis.case import Case, Run, Runs
from sentinel_dagster.diagnosis.evidence import EvidenceSet
from sentinel_dagster.diagnosis.gathering import gather
from sentinel_dagster.diagnosis.proof import proven
from sentinel_dagster.errors import SentinelError, why
from sentinel_dagster.masking import scrub
from sentinel_dagster.model import Diagnosis, Evidence, Finding, Progress
from sentinel_dagster.query import Answer, Queries

__all__ = ["Run", "Runs", "ask", "diagnose", "propose"]

_MAX_NAMED = 5


def _key() -> str:
    """Looked at before a client exists: without a key, that would go looking for other credentials."""
    return os.environ.get("ANTHROPIC_API_KEY", "").strip()


def diagnose(case: Case, accounts: Accounts, progress: Progress) -> tuple[Diagnosis, list[Evidence]]:
    settings = case.resolver.settings
    evidence = EvidenceSet(case.incident.id, settings.secrets)
    with telemetry.span("rules"):
        diagnosis = replace(_by_rules(case, evidence), note="ANTHROPIC_API_KEY is not set.")
    if _key():
        from sentinel_dagster.diagnosis.claude import investigate
        from sentinel_dagster.diagnosis.conversation import Conversation

        budget, first = Budget(settings.claude, accounts), replace(diagnosis, note="")
        try:
            with closing(Conversation(_key(), budget, progress)) as conversation:
                diagnosis = investigate(case, evidence, first, conversation)
            note = f"{settings.claude.model}, {budget.tokens:,} tokens ({budget.cached:,} from the cache)."
            if (diagnosis.cause, diagnosis.root_asset) != (first.cause, first.root_asset):
                note += f" The rules read it as {first.cause} in {first.root_asset}."
        except Exception as error:
            note = scrub(f"Claude gave no diagnosis: {why(error)}", settings.secrets)
        diagnosis = replace(diagnosis, note=note, tokens=budget.tokens)
    return diagnosis, list(evidence.entries.values())


def _by_rules(case: Case, evidence: EvidenceSet) -> Diagnosis:
    facts = gather(case, evidence)
    conclusion = rules.conclude(facts)
    summary, confidence = conclusion.summary, conclusion.confidence
    if others := sorted({f.asset for f in case.incident.findings} - {case.incident.asset, facts.finding.asset}):
        more = f" and {len(others) - _MAX_NAMED} more" if len(others) > _MAX_NAMED else ""
        summary += f" The findings on {', '.join(others[:_MAX_NAMED])}{more} have the same root."
    tables = (facts.link.options.source, facts.link.options.target) if facts.link else ()
    # A version that trails its commit can't prove that a table did not change.
    if confidence == "high" and any(case.resolver.settings.connections[t.connection].has_late_versions for t in tables):
        confidence = "medium"
    claim = Diagnosis(
        "rules",
        conclusion.cause,
        summary,
        conclusion.root,
        conclusion.next_step,
        confidence,
        columns=conclusion.columns,
        since=conclusion.since.isoformat(timespec="seconds") if conclusion.since else None,
        missing=conclusion.missing,
    )
    return proven(claim, evidence.about("finding", "lineage", *conclusion.topics), case, evidence)


def ask(question: str, queries: Queries, accounts: Accounts, progress: Progress) -> tuple[Answer, str, int]:
    """A query's result, what Claude says of it, and the tokens that took."""
    if not _key():
        raise SentinelError("A question needs Claude. Set ANTHROPIC_API_KEY, or give your own query with --sql.")
    from sentinel_dagster.diagnosis.claude import answer
    from sentinel_dagster.diagnosis.conversation import Conversation

    budget = Budget(queries.resolver.settings.claude, accounts)
    with closing(Conversation(_key(), budget, progress)) as conversation:
        return *answer(conversation, question, queries), budget.tokens


def propose(
    settings: Settings,
    findings: Sequence[Finding],
    evidence: Sequence[Evidence],
    dialect: str,
    accounts: Accounts,
    progress: Progress,
) -> list[str]:
    """Statements that Claude thinks would repair a copy."""
    if not _key():
        raise SentinelError("ANTHROPIC_API_KEY is not set.")
    from sentinel_dagster.diagnosis.claude import repair_statements
    from sentinel_dagster.diagnosis.conversation import Conversation

    with closing(Conversation(_key(), Budget(settings.claude, accounts), progress)) as conversation:
        return repair_statements(conversation, findings, evidence, dialect)
