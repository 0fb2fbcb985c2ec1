"""A proposed entry of `copies:`, and how it is written."""

import math
import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import islice, pairwise
from typing import Any, Literal, Self

import yaml

from sentinel_dagster.config import TableName, parse_duration
from sentinel_dagster.engines import Connectors, Listing
from sentinel_dagster.engines.abilities import TimeTravel, WriteHistory
from sentinel_dagster.model import now


@dataclass(frozen=True)
class Proposal:
    source: Listing
    copy: Listing
    confidence: Literal["high", "medium", "low"]
    copied: Mapping[str, str]
    """The copy's name for each source column that it holds unchanged."""
    evidence: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)

    def adding(self, evidence: str, **options: Any) -> Self:
        return replace(self, evidence=(*self.evidence, evidence), options={**self.options, **options})

    def entry(self) -> dict[str, Any]:
        return {"source": _written(self.source.name), "copy": _written(self.copy.name), **self.options}


@dataclass(frozen=True)
class SourceProposal:
    """An entry of `sources:`."""

    table: TableName
    evidence: tuple[str, ...]
    options: Mapping[str, Any]

    def entry(self) -> dict[str, Any]:
        return {"table": _written(self.table), **self.options}


def as_yaml(
    proposals: Mapping[str, Proposal | SourceProposal], *, with_evidence: bool = True, section: str = "copies"
) -> str:
    """With each entry's evidence as comments above it."""
    blocks = []
    for name, proposal in proposals.items():
        confidence = [f"Confidence: {proposal.confidence}."] if isinstance(proposal, Proposal) else []
        comments = _comments([*confidence, *proposal.evidence]) if with_evidence else ""
        document = {name: _literal(proposal.entry())}
        entry = yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=1e9, allow_unicode=True)
        blocks.append(textwrap.indent(comments + entry, "  "))
    return f"{section}:\n" + "\n".join(blocks) if blocks else f"{section}: {{}}\n"


class _Dumper(yaml.SafeDumper):
    def represent_sequence(
        self, tag: str, sequence: Iterable[Any], flow_style: bool | None = None
    ) -> yaml.SequenceNode:
        return super().represent_sequence(tag, sequence, flow_style=True)

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        # Double quotes keep a line break or a control character on one line, and out of the terminal.
        return super().represent_scalar(tag, value, style if value.isprintable() else '"')


def _comments(lines: Iterable[str]) -> str:
    printable = ("".join(c if c.isprintable() else repr(c)[1:-1] for c in line) for line in lines)
    return "".join(f"# {line}\n" for line in printable)


def _literal(value: Any) -> Any:
    """sentinel.yaml would fill in `${NAME}` from the environment. The default of an unset variable is left as it is."""
    if isinstance(value, dict):
        return {name: _literal(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    return value.replace("${", "${SENTINEL_DOLLAR:-$}{") if isinstance(value, str) else value


def _written(name: TableName) -> str:
    pairs = zip(name.parts, name.quoted, strict=True)
    return str(replace(name, quoted=tuple(quoted or not re.fullmatch(r"[\w$-]+", part) for part, quoted in pairs)))


_RECENT_COMMITS = 200
_FEWEST_GAPS = 3
# An overwrite is two commits, and a load may be many.
ONE_WRITE = timedelta(seconds=30)
_ROUND = ("5m", "15m", "30m", "1h", "2h", "3h", "6h", "12h", "18h", "1d", "36h")


def usual_gap(connectors: Connectors, name: TableName) -> timedelta | None:
    """What nine in ten gaps between recent writes stay within, so that one outage doesn't set the limit."""
    if not connectors.can(name, WriteHistory):
        return None
    with connectors.open(name) as table:
        earlier = table.earlier(timedelta(0), now(), None) if isinstance(table, TimeTravel) else ()
        written = (table.written_at, *(past.table.written_at for past in islice(earlier, _RECENT_COMMITS)))
    times = sorted(filter(None, written))
    gaps = sorted(after - before for before, after in pairwise(times) if after - before > ONE_WRITE)
    return gaps[math.ceil(0.9 * len(gaps)) - 1] if len(gaps) >= _FEWEST_GAPS else None


def with_margin(gap: timedelta) -> str:
    """A quarter more for a late run, and then up to a round length."""
    wanted = gap * 1.25
    whole_days = f"{math.ceil(wanted / timedelta(days=1))}d"
    return next((text for text in _ROUND if parse_duration(text) >= wanted), whole_days)
