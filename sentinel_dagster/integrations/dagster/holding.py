"""Runs a guarded step: asks the gate, builds what may run, and says why the rest did not."""

import json
import os
from collections.abc import Container, Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import dagster as dg

from sentinel_dagster.app import App
from sentinel_dagster.config import TableName
from sentinel_dagster.containment import BuildTarget, GateDecision, bypass_reason
from sentinel_dagster.containment.failures import Reports
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.dagster import failures, partitions
from sentinel_dagster.integrations.dagster.explaining import held_notice, observation
from sentinel_dagster.integrations.dagster.internals import AssetGraph, Key, Step, require_shared_ledger
from sentinel_dagster.integrations.dagster.project import DBT_ID, column_lineage_in, name_of
from sentinel_dagster.lineage import Graph, Node
from sentinel_dagster.lineage.carrying import LIVE

_LEAVE_OUT = "SENTINEL_LEAVE_OUT"


class GuardedStep:
    def __init__(
        self, app: App, assets: AssetGraph, graph: Graph, copies: Mapping[str, list[TableName]], step: Step
    ) -> None:
        """`copies` has the tables of each asset that is a copy."""
        self._app, self._assets, self._graph, self._copies = app, assets, graph, copies
        self._step, self._context = step, step.context
        # Without subsetting, one held asset stops them all.
        keys = step.keys if step.assets_def.can_subset else step.assets_def.keys
        materializes = step.assets_def.is_materializable
        self._pending = {name_of(key): key for key in keys if isinstance(key, dg.AssetKey) and materializes}
        self._checks = {spec.key: spec for spec in step.assets_def.check_specs if spec.key in step.keys}
        self._dbt_ids = {spec.key: spec.metadata[DBT_ID] for spec in step.assets_def.specs if DBT_ID in spec.metadata}
        self._selected = self._context.job_def.asset_layer.selected_asset_keys
        self._left_out: set[Key] = set()
        self._spared: set[str] = set()
        self._reported: set[tuple[dg.AssetKey | None, str | None]] = set()
        self._errors: list[Exception] = []

    def run(self) -> Iterator[Any]:
        yield from self._run_wave()
        while self._pending:
            yield from self._run_wave()
        yield from self._step.leave_out(self._left_out, self._was_built)
        if self._errors:
            raise self._errors[0]

    def _run_wave(self) -> Iterator[Any]:
        """Usually all of the step. A copy's dependants in the same step wait for it, so that it is scanned between."""
        wave = self._next_wave()
        decisions = self._gate(wave)
        blocked = self._blocked(wave, decisions)
        for name, why in blocked.items():
            self._context.log.warning(why)
            for partition in self._partitions(wave[name]):
                notice = held_notice(name, why, decisions[name].holds, self._app.settings)
                yield observation(wave[name], notice, partition or None)
        held = {wave[name] for name in blocked}
        self._left_out |= held
        keys: set[Key] = {*(key for name, key in wave.items() if name not in blocked), *self._take_checks()}
        if not self._step.assets_def.can_subset or not self._step.assets_def.is_materializable:
            keys = set() if blocked else self._step.keys
            self._left_out |= self._step.keys - keys
        targets = [target for key in wave.values() if key in keys for target in self._targets(key)]
        built: set[dg.AssetKey] = set()
        started, error = 0, None
        with suppress(SentinelError):  # `_record` says so, if the ledger is still down by then.
            started = self._app.recorder.start_build(targets) if targets else 0
        loaded = [table for target in targets for table in self._copies.get(target.asset, ())]
        try:
            with self._app.loads.loading(loaded), self._telling_dbt():
                for event in self._step.call(keys) if keys else ():
                    if not self._is_repeat(event):
                        built.update(filter(None, [self._step.asset_made_by(event)]))
                        yield event
            built |= self._step.assets_made_by_returning() & keys
        except Exception as failure:
            self._errors.append(error := failure)
            unbuilt = {name for name, key in wave.items() if key in keys and key not in built}
            for name in [name for name in self._pending if unbuilt & self._graph.upstream(name)]:
                self._left_out.add(self._pending.pop(name))
        checks = [spec for spec in self._step.assets_def.check_specs if spec.key in keys]
        if targets or built or held or checks or error:
            reports = failures.check_results(
                self._context.instance, self._assets, checks, self._app.settings.failed_checks_hold
            )
            self._record(started, targets, built, held, {**reports, **failures.failed_models(self._dbt_ids, error)})

    @contextmanager
    def _telling_dbt(self) -> Iterator[None]:
        """A narrowed context does not stop `dbt.cli()` without `context=`, or another model's test of a held table."""
        absent = self._left_out | set(self._pending.values())
        if ids := [unique_id for key, unique_id in self._dbt_ids.items() if key in absent]:
            os.environ[_LEAVE_OUT] = json.dumps(ids)
        try:
            yield
        finally:
            os.environ.pop(_LEAVE_OUT, None)

    def _next_wave(self) -> dict[str, dg.AssetKey]:
        copies = self._copies.keys() & self._pending.keys()
        later = {name for copy in copies for name in self._graph.downstream(copy)} & self._pending.keys()
        if later and not self._can_wait(later):
            later = set()
        return {name: self._pending.pop(name) for name in list(self._pending) if name not in later}

    def _can_wait(self, later: Set[str]) -> bool:
        """Waves call the function twice. dbt takes that well; other code is put to it only to lift a hold."""
        is_enforced = not bypass_reason() and self._app.settings.mode != "observe"
        if not (is_enforced and self._step.assets_def.can_subset) or later == self._pending.keys():
            return False
        return bool(self._dbt_ids) or not all(each.may_run for each in self._app.gate.decide(later).values())

    def _gate(self, wave: dict[str, dg.AssetKey]) -> dict[str, GateDecision]:
        nodes = self._graph.nodes
        asked = [name for name in wave if name not in nodes or nodes[name].has_inputs]
        try:
            if not bypass_reason():
                require_shared_ledger(self._app.settings, self._context.instance)
            answers = self._app.gate.decide(asked, self._context.log.info, self._materialized_at) if asked else {}
        except SentinelError as error:
            answers = self._app.gate.in_outage(asked, error)
        for decision in answers.values():
            if decision.waived:
                self._context.log.warning(str(decision))
        if outage := next((c for c in answers.values() if c.is_outage and not c.may_run), None):
            # No check is red to tell anyone, so the run has to.
            self._errors.append(dg.Failure(str(outage), allow_retries=True))
        return {name: answers.get(name, GateDecision(name)) for name in wave}

    def _blocked(self, wave: dict[str, dg.AssetKey], decisions: dict[str, GateDecision]) -> dict[str, str]:
        self._spared |= {name for name, c in decisions.items() if c.holds and self._is_spared(wave[name], c)}
        blocked = {name: str(c) for name, c in decisions.items() if not c.may_run and name not in self._spared}
        if blocked and not self._step.assets_def.can_subset:
            why = f"may not run: it is built in one step with {', '.join(blocked)}. {next(iter(blocked.values()))}"
            return {name: blocked.get(name, f"{name} {why}") for name in wave}
        # A step that can't be subset leaves out assets that the ledger does not hold.
        for name in self._graph.ordered(wave.keys() - blocked.keys()):
            for parent in self._assets.get(wave[name]).parent_keys if self._assets.has(wave[name]) else ():
                if parent in self._selected and self._lacks(parent, blocked):
                    blocked[name] = f"{name} waits for {name_of(parent)}, which this run leaves out."
        return blocked

    def _is_spared(self, key: dg.AssetKey, decision: GateDecision) -> bool:
        if decision.unknown or self._partitions(key) == [""]:
            return False
        try:
            bad = partitions.held(self._app.ledger, self._assets, self._context.instance, key, decision.holds)
        except partitions.UnmatchedError as error:
            self._context.log.warning(f"Every partition of {name_of(key)} is held. {error}")
            return False
        return bad is not None and not bad.intersection(self._partitions(key))

    def _take_checks(self) -> set[Key]:
        """The checks that can run now: none of what they read is still to be built, or left out."""
        taken: set[Key] = set()
        for key, spec in list(self._checks.items()):
            reads = {spec.asset_key, *(dep.asset_key for dep in spec.additional_deps)}
            if reads & self._left_out:
                self._left_out.add(self._checks.pop(key).key)
            elif not reads.intersection(self._pending.values()):
                taken.add(self._checks.pop(key).key)
        return taken

    def _is_repeat(self, event: Any) -> bool:
        """dbt runs a source's tests in each wave that reads the source, and Dagster takes one result."""
        if not isinstance(event, dg.AssetCheckResult) or not event.asset_key or not event.check_name:
            return False
        is_repeat = (event.asset_key, event.check_name) in self._reported
        self._reported.add((event.asset_key, event.check_name))
        return is_repeat

    def _record(
        self,
        started: int,
        targets: list[BuildTarget],
        built: set[dg.AssetKey],
        held: set[dg.AssetKey],
        reports: Reports,
    ) -> None:
        # Dagster skips the steps below too, and those never reach their gates.
        below = {name for key in held for name in self._graph.downstream(name_of(key))}
        buildable = self._selected & self._assets.materializable_asset_keys
        left_out = {*held, *(key for key in buildable if name_of(key) in below)}
        try:
            self._app.recorder.finish_build(
                started,
                list({*targets, *(target for key in built for target in self._targets(key))}),
                {name_of(key) for key in built},
                skipped=[target for key in left_out for target in self._targets(key)],
                reports=reports,
                bypass=bypass_reason(),
            )
            for key in built:
                self._record_lineage(key)
        except SentinelError as problem:
            self._context.log.warning(f"Sentinel could not record this step. {problem}")

    def _record_lineage(self, key: dg.AssetKey) -> None:
        node = self._graph.nodes.get(name_of(key))
        if node and node.parents and not (node.sql or node.uses or node.unreadable) and node.column_lineage is None:
            event = self._context.instance.get_latest_materialization_event(key)
            emitted = event.asset_materialization.metadata if event and event.asset_materialization else {}
            lineage, parents = (
                column_lineage_in(emitted),
                tuple(sorted(map(name_of, self._assets.get(key).parent_keys))),
            )
            self._app.recorder.record_lineage(Node(node.name, "external", parents, column_lineage=lineage))

    def _targets(self, key: dg.AssetKey) -> list[BuildTarget]:
        name = name_of(key)
        return [BuildTarget(name, partition, name in self._spared) for partition in self._partitions(key)]

    def _partitions(self, key: dg.AssetKey) -> list[str]:
        """Those that this run builds, or "" for the whole asset."""
        is_partitioned = self._assets.has(key) and self._assets.get(key).partitions_def
        has_keys = self._context.has_partition_key or self._context.has_partition_key_range
        if is_partitioned and has_keys and self._step.assets_def.partitions_def:
            return list(self._context.partition_keys)
        return [""]

    def _materialized_at(self, asset: str) -> datetime | None:
        event = self._context.instance.get_latest_materialization_event(dg.AssetKey.from_user_string(asset))
        return event and datetime.fromtimestamp(event.timestamp, UTC)

    def _was_built(self, key: dg.AssetKey) -> bool:
        if (wanted := self._partitions(key)) != [""]:
            return set(wanted) <= self._context.instance.get_materialized_partitions(key)
        return self._materialized_at(name_of(key)) is not None

    def _lacks(self, parent: dg.AssetKey, blocked: Container[str]) -> bool:
        """Whether this run leaves it out, and it is old for that or has never been built. A view is never old."""
        if not self._is_left_out(parent, blocked):
            return False
        node = self._graph.nodes.get(name_of(parent))
        return not (self._was_built(parent) and (self._is_held(parent) or (node and node.kind in LIVE)))

    def _is_held(self, key: dg.AssetKey) -> bool:
        """Then the gate has judged what is below it, and a person may have released that."""
        with suppress(SentinelError), self._app.ledger.read() as tx:
            return not self._app.gate.on_record(tx, [name_of(key)])[0].may_run
        return False

    def _is_left_out(self, parent: dg.AssetKey, blocked: Container[str]) -> bool:
        if parent in self._step.assets_def.keys:
            return name_of(parent) in blocked or parent in self._left_out
        # An earlier step may have left it out, and let this step start for the sake of its other assets.
        latest = self._context.instance.fetch_observations(parent, limit=1).records
        seen = [record.asset_observation for record in latest if record.run_id == self._context.run_id]
        return any(observation and "sentinel/held" in observation.metadata for observation in seen)
