"""Masks the samples that the ledger took before their column was protected."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from sentinel_dagster.ledger import Transaction
from sentinel_dagster.masking import HIDDEN, Masker, is_masked
from sentinel_dagster.model import Finding


def mask_stored(tx: Transaction, check: str, roots: Collection[str], masker: Masker, *, hide_partitions: bool) -> None:
    """`roots` are the assets whose incidents may have the check's findings."""

    def masked(finding: Finding) -> Finding:
        if finding.origin != check:
            return finding
        partitions = None if hide_partitions else finding.partitions
        return replace(finding, evidence=_masked(finding.evidence, masker), partitions=partitions)

    for finding in tx.findings.all(origin=check):
        tx.findings.put(masked(finding))
    for incident in (incident for root in roots for incident in tx.incidents.all(asset=root)):
        if any(finding.origin == check for finding in incident.findings):
            tx.incidents.put(replace(incident, findings=tuple(map(masked, incident.findings))))
            for entry in tx.evidence.all(incident=incident.id):
                tx.evidence.put(replace(entry, content=_masked(entry.content, masker)))


def _masked(facts: Any, masker: Masker) -> Any:
    if not isinstance(facts, Mapping):
        return facts
    if facts.get("truncated") and ('"samples"' in facts["start"] or '"rows"' in facts["start"]):
        return {**facts, "start": HIDDEN}
    if "sql" in facts and "rows" in facts:
        # Which of a query's columns were made from the protected one is no longer known.
        return {**facts, "rows": [[HIDDEN] * len(row) for row in facts["rows"]]}
    if not isinstance(facts.get("samples"), list):
        return facts
    return {**facts, "samples": [_masked_sample(sample, masker) for sample in facts["samples"]]}


def _masked_sample(sample: Mapping[str, Any], masker: Masker) -> dict[str, Any]:
    masked = dict(sample)
    for side in ("key", "source", "copy"):
        masked[side] = {name: _masked_cell(name, cell, masker) for name, cell in sample[side].items()}
    return masked


def _masked_cell(column: str, cell: str | None, masker: Masker) -> str | None:
    return cell if is_masked(cell) and masker.salt else masker.show(column, cell)
