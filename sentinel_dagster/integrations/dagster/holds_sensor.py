"""The sensor that keeps holds in line with Dagster's checks, and shows them in its UI."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

import dagster as dg

from sentinel_dagster.health import pulse
from sentinel_dagster.integrations.dagster import failures
from sentinel_dagster.integrations.dagster.checks import HOLD_CHECK
from sentinel_dagster.integrations.dagster.internals import AssetGraph, latest_evaluations, location_of
from sentinel_dagster.integrations.dagster.presentation import held_observation, hold_status, released_observation
from sentinel_dagster.integrations.dagster.rebuild_job import AUTOMATIC_TAG
from sentinel_dagster.integrations.dagster.runs import ON, unfinished
from sentinel_dagster.ledger import Build, Hold
from sentinel_dagster.loop import GateDecision, Loop
from sentinel_dagster.loop.gate import on_record
from sentinel_dagster.loop.holds import active_holds
from sentinel_dagster.loop.rebuilds import owe_if_unrecorded, plan_rebuild
from sentinel_dagster.loop.reconcile import reconcile

_A_TURN = 200


def holds_sensor(
    loop: Loop,
    assets: AssetGraph,
    own: Mapping[str, dg.AssetKey],
    flagged: Mapping[str, dg.AssetKey],
    rebuild: dg.JobDefinition,
) -> dg.SensorDefinition:
    check_specs = [spec for each in assets.assets_defs for spec in each.check_specs]

    @dg.sensor(name="sentinel_holds", job=rebuild, **ON)
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        """Keeps holds in line with the deployed assets and their checks, and shows each hold on its asset."""
        results = failures.check_results(context.instance, assets, check_specs)
        with loop.ledger.read() as tx:
            has_news = failures.news(tx, results) or not loop.graphs.is_stored(tx)
        if has_news:
            with loop.ledger.write() as tx:
                loop.graphs.store(tx)
                # Read again in turn with the steps, so that an older result can't overwrite a newer one.
                results = failures.check_results(context.instance, assets, check_specs)
                failures.file_all(tx, loop.graphs.union(tx), results)
                reconcile(tx, loop.graphs.union(tx))
        with loop.ledger.read() as tx:
            graph = loop.graphs.union(tx)
            holds, decisions = active_holds(tx), on_record(loop, tx, flagged if tx.scans.keys() else ())
            plan = plan_rebuild(tx, graph, own, automatic=True)
        cursor = json.loads(context.cursor or "{}")
        shown: dict[str, str] = cursor.get("held", {})
        current: dict[str, str] = {}
        events: list[Any] = []
        by_asset = {asset: tuple(group) for asset, group in groupby(holds, lambda hold: hold.asset)}
        newly_held = (own.keys() & by_asset.keys()) - shown.keys()
        _catch_up(context.instance, loop, {own[name]: by_asset[name] for name in newly_held})
        for name, key in own.items():
            if held := by_asset.get(name):
                current[name] = str(
                    GateDecision(name, held, waived="`mode: observe`" if loop.settings.mode == "observe" else None)
                )
                events += [held_observation(key, current[name], held)] if current[name] != shown.get(name) else []
            elif name in shown:
                events.append(released_observation(key))
        # Dagster takes milliseconds to say what one check shows. Those that were and are clear take turns.
        unclear, turn = {each.asset for each in decisions if not each.may_run}, cursor.get("turn", 0)
        turn = turn if turn < len(decisions) else 0
        asked = unclear.union(cursor.get("unclear", ()), (each.asset for each in decisions[turn : turn + _A_TURN]))
        events += _status_changes(context.instance, loop, [c for c in decisions if c.asset in asked], flagged)
        cursor = {"held": current, "unclear": sorted(unclear), "turn": turn + _A_TURN}
        requests = []
        if loop.settings.rebuild == "auto" and plan.debts and not unfinished(context.instance, rebuild.name):
            requests = [
                dg.RunRequest(
                    max(debt.since for debt in plan.debts).isoformat() + f"/{len(plan.debts)}",
                    tags={AUTOMATIC_TAG: "true"},
                )
            ]
        pulse(loop, "sentinel_holds", location_of(context))
        return dg.SensorResult(run_requests=requests, asset_events=events, cursor=json.dumps(cursor))

    return sensor


def _catch_up(instance: dg.DagsterInstance, loop: Loop, newly_held: Mapping[dg.AssetKey, Sequence[Hold]]) -> None:
    """A step may have built an asset from the bad data, and then lost the ledger or been killed before it said so."""
    for key, holds in newly_held.items():
        event = instance.get_latest_materialization_event(key)
        if event and event.asset_materialization:
            at = datetime.fromtimestamp(event.timestamp, UTC)
            with loop.ledger.write() as tx:
                owe_if_unrecorded(tx, Build(holds[0].asset, at, event.asset_materialization.partition or ""), holds)


def _status_changes(
    instance: dg.DagsterInstance, loop: Loop, decisions: Sequence[GateDecision], keys: Mapping[str, dg.AssetKey]
) -> Iterator[dg.AssetCheckEvaluation]:
    checks = [dg.AssetCheckKey(keys[decision.asset], HOLD_CHECK) for decision in decisions]
    shown = latest_evaluations(instance, checks)
    for check, decision in zip(checks, decisions, strict=True):
        status = hold_status(decision, loop.settings)
        if check not in shown or shown[check].description != status["description"]:
            yield dg.AssetCheckEvaluation(check.asset_key, check.name, **status)
