"""Files findings under incidents, and opens and resolves those."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from sentinel_dagster.errors import SentinelError, suggest
from sentinel_dagster.ledger import Incident, Memo, Transaction
from sentinel_dagster.model import Finding, Severity

UNLEARNED = "unlearned"


def file_findings(
    tx: Transaction,
    asset: str,
    origin: str,
    found: Sequence[Finding],
    *,
    root: str | None = None,
    right_at: datetime | None = None,
) -> None:
    """Make `found` all that `origin` has to say of `asset`. Errors join the open incident of `root`, or open one."""
    before = {finding.kind: finding for finding in tx.findings.all(asset=asset, origin=origin)}
    tx.findings.clear(asset=asset, origin=origin)
    for finding in found:
        earlier = before.pop(finding.kind, None)
        if finding.severity is Severity.ERROR:
            incident = earlier and earlier.incident
            finding = replace(finding, incident=incident or _incident_of(tx, root or asset, right_at).id)
        tx.findings.put(finding)
        if earlier is None or (earlier.summary, earlier.severity) != (finding.summary, finding.severity):
            tx.log("found", finding.incident, asset=asset, kind=finding.kind, summary=finding.summary)
            tx.queue("asset", asset)
    for cleared in before.values():
        tx.log("cleared", cleared.incident, asset=asset, kind=cleared.kind)
        tx.queue("asset", asset)


def _incident_of(tx: Transaction, root: str, right_at: datetime | None) -> Incident:
    incident = tx.incidents.get(asset=root, state="open")
    if incident is None:
        # Random, so that neither the catalog nor Dagster's run keys can mistake it for one of an earlier ledger.
        incident = Incident(f"inc-{secrets.token_hex(5)}", root, tx.now, wrong_since=right_at)
        tx.incidents.put(incident)
        tx.log("opened", incident.id, asset=root)
    return incident


def with_findings(tx: Transaction, incident: Incident, findings: Sequence[Finding]) -> Incident:
    """The incident as its open findings make it: resolved without any, and revised by a fault it has not seen."""
    if not findings:
        tx.log("resolved", incident.id)
        tx.memos.put(Memo(UNLEARNED, incident.id, tx.now))
        for action in tx.actions.all(incident=incident.id):
            if action.state in ("waiting", "approved"):
                tx.actions.put(replace(action, state="outdated", reason="The incident is resolved.", permit=None))
        tx.overrides.clear(incident=incident.id)
        return replace(incident, state="resolved", resolved_at=tx.now)
    if incident.findings and _faults(incident, findings) - _faults(incident, incident.findings):
        # What a person chose to accept was the earlier fault.
        tx.overrides.clear(incident=incident.id)
        incident = replace(incident, revision=incident.revision + 1)
    return replace(
        incident, findings=tuple(sorted(findings, key=lambda f: (f.asset != incident.asset, f.kind != "schema")))
    )


def _faults(incident: Incident, findings: Sequence[Finding]) -> set[tuple[str, str]]:
    """What makes a fault a different one. New counts don't, and neither does one more casualty."""
    return {
        (finding.kind, {"schema": column.lower(), "failed_check": finding.origin}.get(finding.kind, ""))
        for finding in findings
        if finding.asset == incident.asset
        for fault in finding.faults
        for column in fault.columns or ("",)
    }


def find_incident(tx: Transaction, incident_id: str) -> Incident:
    if incident := tx.incidents.get(id=incident_id):
        return incident
    raise SentinelError(f'There is no incident "{incident_id}". {suggest(incident_id, tx.incidents.keys())}')
