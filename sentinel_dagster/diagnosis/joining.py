"""Which open incident accounts for an asset's findings."""

from collections.abc import Mapping, Sequence

from sentinel_dagster.diagnosis.suspects import inherited_from, shares_source_with
from sentinel_dagster.model import Finding, Scan, Severity
from sentinel_dagster.query import TableResolver


def common_cause(
    resolver: TableResolver, found: Sequence[Finding], others: Sequence[Finding], scans: Mapping[str, Scan]
) -> str | None:
    """None unless one incident accounts for all the errors."""
    causes = set()
    for finding in (finding for finding in found if finding.severity is Severity.ERROR):
        siblings = (other for other in others if shares_source_with(resolver, finding, other))
        cause = inherited_from(resolver, finding, others, scans) or next(siblings, None)
        causes.add(cause.incident if cause else None)
    return causes.pop() if len(causes) == 1 else None
