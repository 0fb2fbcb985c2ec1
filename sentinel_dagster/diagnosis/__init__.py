"""Explains an incident: by rules, and then with Claude where there is a key. Neither can lift a hold."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from sentinel_dagster import telemetry
from sentinel_dagster.config import Settings
from sentinel_dagster.diagnosis import rules
from sentinel_dagster.diagnosis.budget import Accounts, Budget, Use
from sentinel_dagster.diagnosis.case import Case, Earlier, Run, Runs
from sentinel_dagster.diagnosis.evidence import EvidenceSet
from sentinel_dagster.diagnosis.gathering import gather
from sentinel_dagster.diagnosis.proof import proven
from sentinel_dagster.diagnosis.suspects import inherited_from, shares_source_with
from sentinel_dagster.errors import SentinelError, why
from sentinel_dagster.masking import scrub
from sentinel_dagster.model import Diagnosis, Evidence, Finding, Progress
from sentinel_dagster.query import Answer, Queries

__all__ = [
    "Accounts",
    "Case",
    "Earlier",
    "Run",
    "Runs",
    "Use",
    "ask",
    "diagnose",
    "inherited_from",
    "propose",
    "shares_source_with",
]

_MOST_NAMED = 5


def _key() -> str:
    """Looked at before a client exists: without a key, that would go looking for other credentials."""
    return os.environ.get("ANTHROPIC_API_KEY", "").strip()


def diagnose(case: Case, accounts: Accounts, progress: Progress) -> tuple[Diagnosis, list[Evidence]]:
    settings = case.resolver.settings
    dossier = EvidenceSet(case.incident, settings.secrets)
    with telemetry.span("rules"):
        diagnosis = replace(_by_rules(case, dossier), note="ANTHROPIC_API_KEY is not set.")
    if _key():
        from sentinel_dagster.diagnosis.claude import by_claude
        from sentinel_dagster.diagnosis.conversation import Conversation

        budget, first = Budget(settings.claude, accounts), replace(diagnosis, note="")
        try:
            with closing(Conversation(settings.claude, _key(), budget, progress)) as conversation:
                diagnosis = by_claude(case, dossier, first, conversation)
            note = f"{settings.claude.model}, {budget.tokens:,} tokens ({budget.cached:,} from the cache)."
            if (diagnosis.cause, diagnosis.root_asset) != (first.cause, first.root_asset):
                note += f" The rules read it as {first.cause} in {first.root_asset}."
        except Exception as error:
            note = scrub(f"Claude gave no diagnosis: {why(error)}", settings.secrets)
        diagnosis = replace(diagnosis, note=note, tokens=budget.tokens)
    return diagnosis, list(dossier.entries.values())


def _by_rules(case: Case, dossier: EvidenceSet) -> Diagnosis:
    facts = gather(case, dossier)
    reading = rules.read(facts)
    summary, confidence = reading.summary, reading.confidence
    if others := sorted({finding.asset for finding in case.findings} - {case.asset, facts.finding.asset}):
        more = f" and {len(others) - _MOST_NAMED} more" if len(others) > _MOST_NAMED else ""
        summary += f" The findings on {', '.join(others[:_MOST_NAMED])}{more} have the same root."
    tables = (facts.link.options.source, facts.link.options.target) if facts.link else ()
    # Postgres's counters trail its commits, so they can't prove that a table did not change.
    if confidence == "high" and any(case.queries.dialect(table.connection) == "postgres" for table in tables):
        confidence = "medium"
    claim = Diagnosis(
        "rules",
        reading.cause,
        summary,
        reading.root,
        reading.next_step,
        confidence,
        columns=reading.columns,
        since=reading.since.isoformat(timespec="seconds") if reading.since else None,
        missing=reading.missing,
    )
    return proven(claim, dossier.about("finding", "lineage", *reading.topics), case, dossier)


def ask(question: str, queries: Queries, accounts: Accounts, progress: Progress) -> tuple[Answer, str, int]:
    """A query's result, what Claude says of it, and the tokens that took."""
    if not _key():
        raise SentinelError("A question needs Claude. Set ANTHROPIC_API_KEY, or give your own query with --sql.")
    from sentinel_dagster.diagnosis.asking import answer

    budget = Budget(queries.resolver.settings.claude, accounts)
    return *answer(question, queries, _key(), budget, progress), budget.tokens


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
    from sentinel_dagster.diagnosis.conversation import Conversation
    from sentinel_dagster.diagnosis.proposing import statements

    with closing(Conversation(settings.claude, _key(), Budget(settings.claude, accounts), progress)) as conversation:
        return statements(conversation, findings, evidence, dialect)
