"""Runs a guarded step: asks the gate, builds what may run, and says why the rest did not."""

import json
import os
from collections.abc import Iterator, Set
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import dagster as dg

from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.dagster import failures, partitions
from sentinel_dagster.integrations.dagster.internals import AssetGraph, Key, Step
from sentinel_dagster.integrations.dagster.launchers import require_shared_ledger
from sentinel_dagster.integrations.dagster.presentation import held_observation
from sentinel_dagster.integrations.dagster.project import DBT_ID, name_of
from sentinel_dagster.ledger import Build
from sentinel_dagster.lineage import Graph
from sentinel_dagster.loop import GateDecision, Loop, bypass_reason
from sentinel_dagster.loop.failures import record_build
from sentinel_dagster.loop.gate import in_outage
from sentinel_dagster.loop.rebuilds import owe
from sentinel_dagster.loop.reconcile import reconcile

_LEAVE_OUT = "SENTINEL_LEAVE_OUT"


class Holding:
    def __init__(self, loop: Loop, assets: AssetGraph, graph: Graph, copies: Set[str]) -> None:
        self.loop = loop
        self.assets = assets
        self.graph = graph
        self.copies = copies

    def __call__(self, step: Step) -> Iterator[Any]:
        return _GuardedStep(self, step).run()


class _GuardedStep:
    def __init__(self, holding: Holding, step: Step) -> None:
        self._holding, self._loop, self._step, self._context = holding, holding.loop, step, step.context
        # Without subsetting, one held asset stops them all.
        keys = step.keys if step.assets_def.can_subset else step.assets_def.keys
        materializes = step.assets_def.is_materializable
        self._pending = {name_of(key): key for key in keys if isinstance(key, dg.AssetKey) and materializes}
        self._checks = {spec.key: spec for spec in step.assets_def.check_specs if spec.key in step.keys}
        self._selected = self._context.job_def.asset_layer.selected_asset_keys
        self._left_out: set[Key] = set()
        self._spared: set[str] = set()
        self._reported: set[tuple[dg.AssetKey | None, str | None]] = set()
        self._errors: list[Exception] = []

    def run(self) -> Iterator[Any]:
        while True:
            yield from self._run_wave()
            if not self._pending:
                break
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
                yield held_observation(wave[name], why, decisions[name].holds, partition or None)
        self._left_out |= {wave[name] for name in blocked}
        keys: set[Key] = {*(key for name, key in wave.items() if name not in blocked), *self._take_checks()}
        if not self._step.assets_def.can_subset or not self._step.assets_def.is_materializable:
            keys = set() if blocked else self._step.keys
            self._left_out |= self._step.keys - keys
        built: set[dg.AssetKey] = set()
        error = None
        try:
            with self._telling_dbt():
                for event in self._step.call(keys) if keys else ():
                    if not self._is_repeat(event):
                        built.update(filter(None, [self._step.asset_made_by(event)]))
                        yield event
            built |= self._step.assets_made_by_returning() & keys
        except Exception as failure:
            self._errors.append(error := failure)
            unbuilt = {name for name, key in wave.items() if key in keys and key not in built}
            for name in [name for name in self._pending if unbuilt & self._holding.graph.upstream(name)]:
                self._left_out.add(self._pending.pop(name))
        self._record(built, {wave[name] for name in blocked}, keys, error)

    @contextmanager
    def _telling_dbt(self) -> Iterator[None]:
        """A narrowed context does not stop `dbt.cli()` without `context=`, or another model's test of a held table."""
        absent = self._left_out | set(self._pending.values())
        ids = [
            spec.metadata[DBT_ID]
            for spec in self._step.assets_def.specs
            if spec.key in absent and DBT_ID in spec.metadata
        ]
        if ids:
            os.environ[_LEAVE_OUT] = json.dumps(ids)
        try:
            yield
        finally:
            os.environ.pop(_LEAVE_OUT, None)

    def _next_wave(self) -> dict[str, dg.AssetKey]:
        copies = self._holding.copies & self._pending.keys()
        later = {name for copy in copies for name in self._holding.graph.downstream(copy)} & self._pending.keys()
        if later and not self._can_wait(later):
            later = set()
        return {name: self._pending.pop(name) for name in list(self._pending) if name not in later}

    def _can_wait(self, later: Set[str]) -> bool:
        """Waves call the function twice. dbt takes that well; other code is put to it only to lift a hold."""
        assets_def = self._step.assets_def
        if (
            not assets_def.can_subset
            or later == self._pending.keys()
            or bypass_reason()
            or self._loop.settings.mode == "observe"
        ):
            return False
        if any(DBT_ID in spec.metadata for spec in assets_def.specs):
            return True
        return not all(decision.may_run for decision in self._loop.gate(later).values())

    def _gate(self, wave: dict[str, dg.AssetKey]) -> dict[str, GateDecision]:
        """An asset with no parents can't be held, so it runs whatever state the ledger is in."""
        nodes = self._holding.graph.nodes
        asked = [name for name in wave if name not in nodes or nodes[name].parents or nodes[name].stray]
        try:
            if not bypass_reason():
                require_shared_ledger(self._loop, self._context.instance)
            answers = self._loop.gate(asked, self._context.log.info, self._materialized_at) if asked else {}
        except SentinelError as error:
            answers = in_outage(self._loop, asked, error)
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
        # Below a table that was left out and has never been built, there is no old input to go on with.
        for name in self._holding.graph.ordered(wave.keys() - blocked.keys()):
            for parent in (
                self._holding.assets.get(wave[name]).parent_keys if self._holding.assets.has(wave[name]) else ()
            ):
                is_absent = name_of(parent) in blocked or parent in self._left_out
                if (
                    parent in self._selected
                    and (is_absent or self._was_skipped(parent))
                    and not self._was_built(parent)
                ):
                    blocked[name] = f"{name} waits for {name_of(parent)}, which is held and has never been built."
        return blocked

    def _is_spared(self, key: dg.AssetKey, decision: GateDecision) -> bool:
        if decision.unknown or self._partitions(key) == [""]:
            return False
        bad = partitions.held(self._loop, self._holding.assets, self._context.instance, key, decision.holds)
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
        self, built: Set[dg.AssetKey], skipped: Set[dg.AssetKey], ran: Set[Key], error: Exception | None
    ) -> None:
        checks = [spec for spec in self._step.assets_def.check_specs if spec.key in ran]
        if not (built or skipped or checks or error):
            return
        try:
            results = failures.check_results(self._context.instance, self._holding.assets, checks)
            with self._loop.ledger.write() as tx:
                self._loop.graphs.store(tx)
                graph, before = self._loop.graphs.union(tx), tx.findings.all()
                # Dagster skips the steps below too, and those never reach their gates.
                below = {name for key in skipped for name in graph.downstream(name_of(key))}
                for key in {*skipped, *(key for key in self._selected if name_of(key) in below)}:
                    for partition in self._partitions(key):
                        owe(tx, name_of(key), partition, "skipped")
                keys = {name_of(key): key for key in built}
                for name in graph.ordered(keys):
                    for partition in self._partitions(keys[name]):
                        record_build(tx, graph, Build(name, tx.now, partition), is_spared=name in self._spared)
                    if reason := bypass_reason():
                        tx.log("bypassed", None, asset=name, reason=reason)
                failures.file_all(tx, graph, results, failures.failed_models(self._step.assets_def, error))
                if tx.findings.all() != before:
                    reconcile(tx, graph)
        except SentinelError as problem:
            self._context.log.warning(f"Sentinel could not record this step. {problem}")

    def _partitions(self, key: dg.AssetKey) -> list[str]:
        """Those that this run builds, or "" for the whole asset."""
        spec = self._holding.assets.get(key) if self._holding.assets.has(key) else None
        is_partitioned = (
            spec and spec.partitions_def and (self._context.has_partition_key or self._context.has_partition_key_range)
        )
        return list(self._context.partition_keys) if is_partitioned and self._step.assets_def.partitions_def else [""]

    def _materialized_at(self, asset: str) -> datetime | None:
        event = self._context.instance.get_latest_materialization_event(dg.AssetKey(asset.split("/")))
        return event and datetime.fromtimestamp(event.timestamp, UTC)

    def _was_built(self, key: dg.AssetKey) -> bool:
        if (wanted := self._partitions(key)) != [""]:
            return set(wanted) <= self._context.instance.get_materialized_partitions(key)
        return self._materialized_at(name_of(key)) is not None

    def _was_skipped(self, parent: dg.AssetKey) -> bool:
        """By an earlier step of this run, which let this step start for the sake of its other assets."""
        if parent in self._step.assets_def.keys or self._was_built(parent):
            return False
        seen = self._context.instance.fetch_observations(parent, limit=1).records
        return any(
            r.run_id == self._context.run_id and "sentinel/held" in r.asset_observation.metadata
            for r in seen
            if r.asset_observation
        )
