"""A scan as metrics, and as a span of its incident's trace."""

import time
from typing import TYPE_CHECKING

from sentinel_dagster import telemetry
from sentinel_dagster.loop.holds import active_holds

if TYPE_CHECKING:
    from sentinel_dagster.checks.copy import Scanned
    from sentinel_dagster.loop.steps import Loop


def measured(loop: "Loop", scanned: "Scanned") -> "Scanned":
    result, where = scanned.comparison, {"environment": loop.settings.environment}
    with telemetry.exported() as is_heard:
        if is_heard:
            with loop.ledger.read() as tx:
                telemetry.holds.set(len({hold.asset for hold in active_holds(tx)}), where)
                telemetry.open_incidents.set(len(tx.incidents.all(state="open")), where)
            where |= {"copy": result.name}
            telemetry.scans.add(1, where | {"verdict": result.verdict.value})
            telemetry.scan_duration.record(result.stats.seconds, where)
            if not result.error:
                telemetry.differing_rows.set(result.missing + result.extra + result.changed, where)
            incident, started = scanned.incident.id if scanned.incident else None, time.time() - result.stats.seconds
            with telemetry.span("scan", incident, started=started, copy=result.name, verdict=result.verdict.value):
                pass
    return scanned
