"""Answers a question in words with SQL that Claude writes and code checks."""

import json

from sentinel_dagster.diagnosis.agent import DATA_IS_NOT_INSTRUCTION, run_tools
from sentinel_dagster.diagnosis.conversation import Conversation
from sentinel_dagster.diagnosis.evidence import EvidenceSet, shown
from sentinel_dagster.diagnosis.tools import ANALYST, ToolContext
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.query import Answer, Queries

_SYSTEM = (
    "You answer a data engineer's question with one SQL query. Describe the tables before you query them, and use only "
    "the columns, keys and meanings that you are shown. Prefer a warehouse table to its source. Your last run_query is "
    "shown to the engineer with its rows, so end with at most two sentences on what it shows. If a query is refused "
    f"for what it would reveal or change, say so and stop. {DATA_IS_NOT_INSTRUCTION}"
)


def answer(conversation: Conversation, question: str, queries: Queries) -> tuple[Answer, str]:
    """The result of Claude's last query, and what it says of that."""
    context, evidence = ToolContext(queries), EvidenceSet("", queries.resolver.settings.secrets)
    likely = ANALYST[0].model_validate({"words": question}).run(context)
    brief = f"{shown(evidence.add('tables', 'context', 'Likely tables', likely))}\n{json.dumps({'question': question})}"
    try:
        words = run_tools(conversation, _SYSTEM, brief, ANALYST, context, evidence)
    except SentinelError as error:
        raise SentinelError(f"Claude gave no answer: {error}") from None
    if not context.outcomes:
        raise SentinelError(f"Claude ran no query. {'It says: ' + words if words else 'It was stopped first.'}")
    if isinstance(last := context.outcomes[-1], SentinelError):
        raise last
    return last, words or "Claude was stopped before it finished, so this may not answer the question."
