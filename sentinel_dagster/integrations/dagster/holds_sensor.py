"""The sensor that keeps holds in line with Dagster and shows them in its UI, and the job that rebuilds afterwards."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

import dagster as dg

from sentinel_dagster.app import App
from sentinel_dagster.config import Settings
from sentinel_dagster.containment import GateDecision, Recorder, rules
from sentinel_dagster.containment.rebuilds import RebuildPlan, carried, plan_rebuild
from sentinel_dagster.containment.waiting import waits
from sentinel_dagster.integrations.dagster import failures
from sentinel_dagster.integrations.dagster.checks import HOLD_CHECK
from sentinel_dagster.integrations.dagster.internals import AssetGraph, latest_evaluations, location_of
from sentinel_dagster.integrations.dagster.presentation import hold_status
from sentinel_dagster.integrations.dagster.runs import IN_PROCESS, ON, unfinished
from sentinel_dagster.integrations.dagster.showing import changed_notices, notices
from sentinel_dagster.ledger import Transaction

_A_TURN = 200
_AUTOMATIC_TAG = "sentinel/automatic"


def holds_definitions(
    app: App,
    assets: AssetGraph,
    own: Mapping[str, dg.AssetKey],
    flagged: Mapping[str, dg.AssetKey],
    keys: Mapping[str, dg.AssetKey],
    guarded: Callable[[], dg.Definitions],
) -> dg.Definitions:
    check_specs = [spec for each in assets.assets_defs for spec in each.check_specs]

    def plan_for(tx: Transaction, *, automatic: bool) -> RebuildPlan:
        graph, pending = app.graphs.union(tx), tx.rebuilds.all()
        if automatic and app.settings.rebuild != "auto":
            pending = carried(graph, pending)
        reached = {*tx.holds.keys(), *rules.carriers(tx.incidents.all(state="open") if pending else ())}
        names = {each.asset for each in pending}
        reached |= {wait.asset for wait in waits(tx, graph, names, names)}
        return plan_rebuild(graph, pending, reached, own, automatic=automatic)

    # One run can't hold assets with different partitions, so the op launches a run for each batch, in order.
    @dg.op(name="sentinel_rebuild_in_order")
    def rebuild(context: dg.OpExecutionContext) -> None:
        with app.ledger.read() as tx:
            graph, plan = app.graphs.union(tx), plan_for(tx, automatic=_AUTOMATIC_TAG in context.run.tags)
        for note in plan.notes:
            context.log.warning(note)
        repository = context.repository_def if context.run.job_code_origin else guarded().get_repository_def()
        batches = groupby(plan.rebuilds, lambda each: _batch_of(assets, own[each.asset], each.partition))
        failed: list[str] = []
        for (partition, *_), batch in batches:
            names = [each.asset for each in batch if not graph.upstream(each.asset).intersection(failed)]
            keys, checks = _runnable(repository.asset_graph, [own[name] for name in names])
            if keys and (everything := repository.get_implicit_job_def_for_assets(keys)):
                context.log.info(f"Rebuilding {', '.join(names)} {partition}")
                try:
                    run = everything.get_subset(asset_selection=keys, asset_check_selection=checks)
                    is_built = run.execute_in_process(
                        instance=context.instance, partition_key=partition or None, raise_on_error=False
                    ).success
                except dg.DagsterError as error:
                    cure = "Materialize it yourself, or drop the need with `sentinel release ASSET`."
                    context.log.error(f"Dagster refuses to run {', '.join(names)} {partition}. {cure} {error}")
                    is_built = False
                failed += [] if is_built else names
        context.add_output_metadata({"assets": [each.asset for each in plan.rebuilds], "notes": list(plan.notes)})
        if failed:
            raise dg.Failure(f"The rebuild of {', '.join(failed)} failed. See this log, and the runs that it launched.")

    @dg.job(name="sentinel_rebuild", **IN_PROCESS)
    def job() -> None:
        """Rebuilds, parents first, the released assets that a hold skipped or that were built from bad data."""
        rebuild.alias("rebuild")()

    @dg.sensor(name="sentinel_holds", job=job, **ON)
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Keeps holds in line with the deployed assets and their checks, and shows each hold on its asset."""
        app.recorder.deploy_graph(location_of(context))
        app.recorder.record_reports(
            lambda: failures.check_results(context.instance, assets, check_specs, app.settings.failed_checks_hold)
        )
        with app.ledger.read() as tx:
            holds, incidents = tx.active_holds(), tx.incidents.all(state="open")
            decisions = app.gate.on_record(tx, flagged if tx.scans.count() else ())
            plan = plan_for(tx, automatic=True)
        cursor = json.loads(context.cursor or "{}")
        held = own.keys() & {hold.asset for hold in holds}
        for name in held.difference(cursor.get("held", ())):
            _catch_up(context.instance, app.recorder, name, own[name])
        # A cursor from an earlier release names the held assets alone.
        earlier = {name: ["", ["sentinel/held", "why", "path", "next step"]] for name in cursor.get("held", ())}
        shown = cursor.get("shown", earlier)
        events: list[Any] = list(changed_notices(context.instance, keys, notices(app, incidents, holds), shown))
        # Dagster takes milliseconds to say what one check shows. Those that were and are clear take turns.
        unclear, turn = {each.asset for each in decisions if not each.may_run or each.carrier}, cursor.get("turn", 0)
        turn = turn if turn < len(decisions) else 0
        asked = unclear.union(cursor.get("unclear", ()), (each.asset for each in decisions[turn : turn + _A_TURN]))
        events += _status_changes(context.instance, app.settings, [c for c in decisions if c.asset in asked], flagged)
        cursor = {"held": sorted(held), "shown": shown, "unclear": sorted(unclear), "turn": turn + _A_TURN}
        requests = []
        if plan.rebuilds and not unfinished(context.instance, job.name):
            run_key = f"{max(each.since for each in plan.rebuilds).isoformat()}/{len(plan.rebuilds)}"
            requests.append(dg.RunRequest(run_key, tags={_AUTOMATIC_TAG: "true"}))
        app.heartbeats.beat("sentinel_holds", location_of(context))
        return dg.SensorResult(run_requests=requests, asset_events=events, cursor=json.dumps(cursor))

    return dg.Definitions(jobs=[job], sensors=[sensor])


def _batch_of(assets: AssetGraph, key: dg.AssetKey, partition: str) -> tuple[Any, ...]:
    """An asset that needs config can't be run without it, and goes alone so that it stops no other."""
    definition = assets.get(key).assets_def
    needs_config = any(op.config_field and op.config_field.is_required for op in definition.node_def.iterate_op_defs())
    return partition, assets.get(key).partitions_def, needs_config and id(definition)


def _runnable(assets: AssetGraph, wanted: Sequence[dg.AssetKey]) -> tuple[set[dg.AssetKey], set[dg.AssetCheckKey]]:
    """With the assets that share a step with those, and without the checks that share one with other assets' checks."""
    together = assets.get_execution_set_asset_and_check_keys
    keys = {key for each in wanted for key in together(each) if isinstance(key, dg.AssetKey)}
    checks = {check for key in keys for check in assets.get(key).check_keys}
    return keys, {check for check in checks if together(check) <= keys | checks}


def _catch_up(instance: dg.DagsterInstance, recorder: Recorder, name: str, key: dg.AssetKey) -> None:
    """A step may have built an asset from the bad data while it could not reach the ledger."""
    event = instance.get_latest_materialization_event(key)
    if event and event.asset_materialization:
        at = datetime.fromtimestamp(event.timestamp, UTC)
        recorder.record_missed_build(name, event.asset_materialization.partition or "", at)


def _status_changes(
    instance: dg.DagsterInstance, settings: Settings, decisions: Sequence[GateDecision], keys: Mapping[str, dg.AssetKey]
) -> Iterator[dg.AssetCheckEvaluation]:
    checks = [dg.AssetCheckKey(keys[decision.asset], HOLD_CHECK) for decision in decisions]
    shown = latest_evaluations(instance, checks)
    for check, decision in zip(checks, decisions, strict=True):
        status = hold_status(decision, settings)
        if check not in shown or shown[check].description != status["description"]:
            yield dg.AssetCheckEvaluation(check.asset_key, check.name, **status)
