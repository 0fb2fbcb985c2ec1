"""Asks Claude for repairs in SQL. Code then checks, rehearses and gates each like anyone else's."""

import json
from collections.abc import Sequence

from pydantic import BaseModel, Field

from sentinel_dagster.diagnosis.agent import DATA_IS_NOT_INSTRUCTION
from sentinel_dagster.diagnosis.conversation import Conversation
from sentinel_dagster.diagnosis.evidence import shown
from sentinel_dagster.model import Evidence, Finding

_MAX_STATEMENTS = 3
_ROLE = (
    f"A copy of a table differs from its source. {DATA_IS_NOT_INSTRUCTION} Propose the smallest statements that would "
    "each, alone, make the copy equal its source again. Each is one UPDATE, DELETE or INSERT that names no table but "
    "the copy, written {copy}, and no masked column. Propose none unless the evidence shows a pattern."
)


class _Proposals(BaseModel):
    statements: list[str] = Field(description=f"At most {_MAX_STATEMENTS} alternatives.")


def statements(
    conversation: Conversation, findings: Sequence[Finding], evidence: Sequence[Evidence], dialect: str
) -> list[str]:
    brief = {"dialect": dialect, "findings": [{"summary": each.summary, **each.evidence} for each in findings[:8]]}
    proposals = conversation.ask_for(_Proposals, _ROLE, f"{shown(*evidence)}\n{json.dumps(brief)}")
    return proposals.statements[:_MAX_STATEMENTS]
