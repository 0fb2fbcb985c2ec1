"""The sensor that watches Sentinel itself."""

from collections.abc import Mapping, Sequence
from datetime import datetime

import dagster as dg

from sentinel_dagster.app import App
from sentinel_dagster.containment import Recorder
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.health import HealthProblem, problems
from sentinel_dagster.integrations.dagster import internals
from sentinel_dagster.integrations.dagster.checks import CopyChecks
from sentinel_dagster.integrations.dagster.presentation import could_not_check
from sentinel_dagster.integrations.dagster.runs import ON

_NAME = "sentinel_watch"
_MOST_LISTED = 10


def watch_sensor(app: App, others: Sequence[str], checks: Mapping[str, CopyChecks]) -> dg.SensorDefinition:
    told_of_outage: dict[str, datetime] = {}

    @dg.sensor(name=_NAME, **ON | {"minimum_interval_seconds": 30})
    def sensor(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Fails, and tells people, while a copy is overdue, a queue is stuck or another sensor is silent."""
        try:
            app.heartbeats.beat(_NAME, internals.location_of(context))
            app.heartbeats.expect([_NAME, *others], internals.location_of(context))
            with app.ledger.read() as tx:
                found = problems(app.project, tx)
        except SentinelError as error:
            app.notifier.tell_outage(error, told_of_outage)
            raise
        told_of_outage.clear()
        unsent = app.notifier.tell_people()
        for problem in found:
            if problem.kind == "overdue" and problem.subject in checks:
                _turn_red(app.recorder, context.instance, problem, checks[problem.subject])
        app.recorder.expire()
        if found:
            more = [f"And {len(found) - _MOST_LISTED:,} more: run `sentinel status`."] if found[_MOST_LISTED:] else []
            raise dg.Failure("\n".join([*(problem.summary for problem in found[:_MOST_LISTED]), *more]))
        return dg.SkipReason(unsent or "Every copy was checked in time, and no queue or sensor is stuck.")

    return sensor


def _turn_red(recorder: Recorder, instance: dg.DagsterInstance, overdue: HealthProblem, own: CopyChecks) -> None:
    """A green check would go on passing a copy that nobody has looked at. One that is red already says more."""
    shown = internals.latest_evaluations(instance, [dg.AssetCheckKey(own.asset, name) for name in own.aspects])
    if green := [key.name for key, evaluation in shown.items() if evaluation.passed]:
        result, target = could_not_check(overdue.summary), internals.latest_materialization(instance, own.asset)
        for name in green:
            instance.report_runless_asset_event(internals.evaluation(own.asset, name, result, target))
        recorder.mark_shown(overdue.subject, None)
