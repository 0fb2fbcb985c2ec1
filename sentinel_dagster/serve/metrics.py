"""The Prometheus gauges."""

from collections import Counter
from collections.abc import Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from sentinel_dagster.app import App
from sentinel_dagster.health import Kind, problems
from sentinel_dagster.model import Verdict


def exposition(app: App) -> bytes:
    """Every gauge as it stands now, in Prometheus's text format."""
    registry, copies = CollectorRegistry(), app.project.with_declared().copies

    def gauge(name: str, about: str, label: str, values: Mapping[str, float]) -> None:
        family = Gauge(f"sentinel_{name}", about, [label], registry=registry)
        for which, value in values.items():
            family.labels(which).set(value)

    with app.ledger.read() as tx:
        scans = {scan.check: scan for scan in tx.scans.all() if scan.check in copies}
        held = Counter(decision for _, decision in {(hold.asset, hold.decision.value) for hold in tx.active_holds()})
        incidents = {state: tx.incidents.count(state=state) for state in ("open", "resolved")}
        queues = {
            "approvals": tx.actions.count(state="waiting"),
            "events": tx.inbox.count(state="waiting"),
            "parked_events": tx.inbox.count(state="parked"),
            "write_backs": tx.jobs.count(queue="catalog"),
            "notices": tx.jobs.count(queue="hold_notice"),
        }
        kinds = Counter[str](problem.kind for problem in problems(app.project, tx))
    verdicts = Counter(scans[name].verdict.value if name in scans else "none" for name in copies)
    scanned_at = {name: scan.started_at.timestamp() for name, scan in scans.items()}
    gauge("copies", "Copies, by their last verdict.", "verdict", {name: verdicts[name] for name in (*Verdict, "none")})
    gauge("last_scan_timestamp_seconds", "When each copy was last scanned.", "copy", scanned_at)
    gauge("incidents", "Incidents.", "state", incidents)
    gauge("held_assets", "Assets that are held or flagged.", "decision", {d: held[d] for d in ("hold", "review")})
    gauge("waiting", "What waits for a person or another try.", "queue", queues)
    gauge("troubles", "Sentinel's own failures.", "kind", {kind: kinds[kind] for kind in get_args(Kind)})
    return generate_latest(registry)
