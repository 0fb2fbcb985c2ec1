"""A proposed entry of `copies:`, and how it is written."""

import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import yaml

from sentinel_dagster.config import TableName
from sentinel_dagster.engines import Listing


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


def as_yaml(proposals: Mapping[str, Proposal], *, with_evidence: bool = True) -> str:
    """A `copies:` section, with each entry's evidence as comments above it."""
    blocks = []
    for name, proposal in proposals.items():
        comments = _comments([f"Confidence: {proposal.confidence}.", *proposal.evidence]) if with_evidence else ""
        entry = yaml.dump(
            {name: _literal(proposal.entry())}, Dumper=_Dumper, sort_keys=False, width=1e9, allow_unicode=True
        )
        blocks.append(textwrap.indent(comments + entry, "  "))
    return "copies:\n" + "\n".join(blocks) if blocks else "copies: {}\n"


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
    return value.replace("${", "${SENTINEL_DOLLAR:-$}{")


def _written(name: TableName) -> str:
    pairs = zip(name.parts, name.quoted, strict=True)
    return str(replace(name, quoted=tuple(quoted or not re.fullmatch(r"[\w$-]+", part) for part, quoted in pairs)))
