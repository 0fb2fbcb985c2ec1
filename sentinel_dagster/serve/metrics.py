"""The Prometheus gauges."""

from collections import Counter
from collections.abc import Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from sentinel_dagster.health import Kind, troubles
from sentinel_dagster.integrations.webhooks.hold_notices import NOTICE
from sentinel_dagster.loop import Loop
from sentinel_dagster.loop.holds import active_holds
from sentinel_dagster.model import Verdict


def exposition(loop: Loop) -> bytes:
    """Every gauge as it stands now, in Prometheus's text format."""
    registry, copies = CollectorRegistry(), loop.settings.copies

    def gauge(name: str, about: str, label: str, values: Mapping[str, float]) -> None:
        family = Gauge(f"sentinel_{name}", about, [label], registry=registry)
        for which, value in values.items():
            family.labels(which).set(value)

    with loop.ledger.read() as tx:
        scans = {scan.copy: scan for scan in tx.scans.all() if scan.copy in copies}
        held = Counter(decision for _, decision in {(hold.asset, hold.decision.value) for hold in active_holds(tx)})
        incidents = {state: tx.incidents.count(state=state) for state in ("open", "resolved")}
        queues = {
            "approvals": tx.actions.count(state="waiting"),
            "events": tx.inbox.count(state="waiting"),
            "parked_events": tx.inbox.count(state="parked"),
            "write_backs": tx.outbox.count(),
            "notices": tx.memos.count(kind=NOTICE),
        }
        problems = Counter[str](problem.kind for problem in troubles(loop, tx))
    verdicts = Counter(scans[name].verdict.value if name in scans else "none" for name in copies)
    scanned_at = {name: scan.started_at.timestamp() for name, scan in scans.items()}
    gauge("copies", "Copies, by their last verdict.", "verdict", {name: verdicts[name] for name in (*Verdict, "none")})
    gauge("last_scan_timestamp_seconds", "When each copy was last scanned.", "copy", scanned_at)
    gauge("incidents", "Incidents.", "state", incidents)
    gauge("held_assets", "Assets that are held or flagged.", "decision", {d: held[d] for d in ("hold", "review")})
    gauge("waiting", "What waits for a person or another try.", "queue", queues)
    gauge("troubles", "Sentinel's own failures.", "kind", {kind: problems[kind] for kind in get_args(Kind)})
    return generate_latest(registry)
