"""Findings with one root share one incident, in whichever order their copies are scanned."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sentinel_dagster.diagnosis import inherited_from, shares_source_with
from sentinel_dagster.ledger import Incident, Scan, Transaction
from sentinel_dagster.model import Finding, Severity
from sentinel_dagster.query import TableResolver


def root_of(tx: Transaction, resolver: TableResolver, scan: Scan, found: Sequence[Finding]) -> str | None:
    """The asset whose open incident accounts for all of a scan's errors."""
    host = _host(tx, resolver, found, {scan.copy: scan})
    return host.asset if host else None


def merge(tx: Transaction, resolver: TableResolver, asset: str) -> None:
    """Fold into this asset's incident those that were opened below it before its fault was seen."""
    if not (host := tx.incidents.get(asset=asset, state="open")):
        return
    for incident in tx.incidents.all(state="open"):
        if incident.findings and incident.id != host.id and asset in resolver.upstream(incident.asset):
            findings = [finding for finding in tx.findings.all() if finding.incident == incident.id]
            own = [finding for finding in findings if finding.asset == incident.asset]
            if _host(tx, resolver, own, {scan.copy: scan for scan in tx.scans.all()}) == host:
                for finding in findings:
                    tx.findings.put(replace(finding, incident=host.id))
                tx.incidents.put(replace(incident, joined=host.id))
                tx.log("joined", incident.id, into=host.id)


def _host(
    tx: Transaction, resolver: TableResolver, found: Sequence[Finding], scans: Mapping[str, Scan]
) -> Incident | None:
    if not (errors := [finding for finding in found if finding.severity is Severity.ERROR]):
        return None
    others = [other for other in tx.findings.all() if other.incident and other.asset != errors[0].asset]
    hosts = set()
    for finding in errors:
        siblings = (other for other in others if shares_source_with(resolver, finding, other))
        cause = inherited_from(resolver, finding, others, scans) or next(siblings, None)
        hosts.add(cause.incident if cause else None)
    return tx.incidents.get(id=host) if len(hosts) == 1 and (host := hosts.pop()) else None
