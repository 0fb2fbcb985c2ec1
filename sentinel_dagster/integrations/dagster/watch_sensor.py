"""The sensor that watches Sentinel itself."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

import dagster as dg

from sentinel_dagster.errors import SentinelError
from sentinel_dagster.health import HealthProblem, expect, pulse, troubles
from sentinel_dagster.integrations.dagster import internals
from sentinel_dagster.integrations.dagster.checks import CopyChecks
from sentinel_dagster.integrations.dagster.presentation import could_not_check
from sentinel_dagster.integrations.dagster.runs import ON
from sentinel_dagster.integrations.notifications.notifier import tell_outage, tell_people
from sentinel_dagster.loop import Loop, retention

_NAME = "sentinel_watch"
_MOST_LISTED = 10


def watch_sensor(loop: Loop, others: Sequence[str], checks: Mapping[str, CopyChecks]) -> dg.SensorDefinition:
    told_of_outage: dict[str, datetime] = {}

    @dg.sensor(name=_NAME, **ON | {"minimum_interval_seconds": 30})
    def sensor(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Fails, and tells people, while a copy is overdue, a queue is stuck or another sensor is silent."""
        try:
            pulse(loop, _NAME, internals.location_of(context))
            with loop.ledger.write() as tx:
                expect(tx, [_NAME, *others], internals.location_of(context))
            with loop.ledger.read() as tx:
                found = troubles(loop, tx)
        except SentinelError as error:
            tell_outage(loop, error, told_of_outage)
            raise
        told_of_outage.clear()
        unsent = tell_people(loop)
        _turn_red(loop, context.instance, [t for t in found if t.kind == "overdue" and t.subject in checks], checks)
        retention.expire(loop)
        if found:
            more = [f"And {len(found) - _MOST_LISTED:,} more: run `sentinel status`."] * (len(found) > _MOST_LISTED)
            raise dg.Failure("\n".join([*(trouble.summary for trouble in found[:_MOST_LISTED]), *more]))
        return dg.SkipReason(unsent or "Every copy was checked in time, and no queue or sensor is stuck.")

    return sensor


def _turn_red(
    loop: Loop, instance: dg.DagsterInstance, overdue: Sequence[HealthProblem], checks: Mapping[str, CopyChecks]
) -> None:
    """A green check would go on vouching for a copy that nobody has looked at. One that is red already says more."""
    for trouble in overdue:
        own, result = checks[trouble.subject], could_not_check(trouble.summary)
        shown = internals.latest_evaluations(instance, [dg.AssetCheckKey(own.asset, name) for name in own.aspects])
        if green := [key.name for key, evaluation in shown.items() if evaluation.passed]:
            target = internals.latest_materialization(instance, own.asset)
            for name in green:
                instance.report_runless_asset_event(internals.evaluation(own.asset, name, result, target))
            with loop.ledger.write() as tx:
                if scan := tx.scans.get(copy=trouble.subject):
                    tx.scans.put(replace(scan, in_dagster=False))
