"""A scan as metrics, and as a span of its incident's trace."""

import time

from sentinel_dagster import telemetry
from sentinel_dagster.ledger import Ledger
from sentinel_dagster.model import CheckResult, Incident


def measure(ledger: Ledger, check: str, result: CheckResult, incident: Incident | None) -> None:
    with telemetry.exported() as is_heard:
        if not is_heard:
            return
        with ledger.read() as tx:
            where = {"environment": tx.environment}
            telemetry.holds.set(len({hold.asset for hold in tx.active_holds()}), where)
            telemetry.open_incidents.set(tx.incidents.count(state="open"), where)
        where, seconds, verdict = where | {"copy": check}, result.metrics.get("seconds", 0), result.verdict.value
        telemetry.scans.add(1, where | {"verdict": verdict})
        telemetry.scan_duration.record(seconds, where)
        if not result.error:
            telemetry.differing_rows.set(result.metrics.get("differing_rows", 0), where)
        started = time.time() - seconds
        with telemetry.span("scan", incident.id if incident else None, started=started, copy=check, verdict=verdict):
            pass
