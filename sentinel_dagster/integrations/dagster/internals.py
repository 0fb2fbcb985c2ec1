"""Every use of Dagster's private API. No public one can stop a step and leave the rest of its run going."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from typing import Any

import dagster as dg

from sentinel_dagster.config import Settings
from sentinel_dagster.errors import SentinelError

_UNSUPPORTED = (
    f"Sentinel can't hold assets under Dagster {dg.__version__}, and won't let them run unguarded. "
    "Install the Dagster version that sentinel-dagster requires."
)

try:
    from dagster._core.definitions.asset_checks import asset_check_evaluation
    from dagster._core.definitions.assets.graph.asset_graph import AssetGraph
    from dagster._core.definitions.decorators.op_decorator import DecoratedOpFunction
    from dagster._core.definitions.partitions.context import partition_loading_context
    from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition
    from dagster._core.event_api import PartitionKeyFilter
    from dagster._core.execution.context.compute import current_execution_context
    from dagster._core.execution.context.system import StepExecutionContext
    from dagster._core.execution.plan.compute import gen_from_async_gen
    from dagster._core.execution.plan.compute_generator import validate_and_coerce_op_result_to_iterator
    from dagster._core.execution.plan.outputs import StepOutputData, StepOutputHandle
    from dagster._core.launcher.sync_in_memory_run_launcher import SyncInMemoryRunLauncher
    from dagster._core.storage.asset_check_execution_record import AssetCheckExecutionRecordStatus
    from dagster.components.definitions import LazyDefinitions
    from dagster_shared.record import replace
except ImportError:
    raise SentinelError(_UNSUPPORTED) from None

__all__ = ["AssetGraph"]

Key = dg.AssetKey | dg.AssetCheckKey
_ORDERED = "sentinel/runs_before_children"
_MOST_FAILURES = 10_000
"""Of one check, that are searched for partitions that still fail."""


def definitions_among(names: Mapping[str, Any]) -> dg.Definitions | None:
    """A module's definitions: `defs`, or else the last ones that it makes."""
    values = [*names.values(), names.get("defs")]
    found = [value for value in values if isinstance(value, dg.Definitions | LazyDefinitions)]
    return resolved(found[-1]) if found else None


def resolved(defs: Any) -> dg.Definitions:
    defs = defs() if isinstance(defs, LazyDefinitions) else defs
    if not isinstance(defs, dg.Definitions):
        raise SentinelError(f"guard takes a dagster.Definitions, not {type(defs).__name__}.")
    return defs


def other_components(context: dg.ComponentLoadContext) -> dg.Definitions:
    """Of every component of the project but this one. The tree builds each once, so these are the ones that run."""

    def beside(declaration: Any) -> Iterator[dg.Definitions]:
        for child in declaration.iterate_child_component_decls():
            path = getattr(child.loc, "file_path", None)
            if path is None or not context.path.is_relative_to(path):
                yield context.build_defs(child.loc)
            elif path != context.path and not (path / "defs.yaml").exists():
                yield from beside(child)
            elif path != context.path or len(list(child.iterate_child_component_decls())) > 1:
                # That file's post_processing could change assets after they were guarded.
                raise SentinelError(
                    f"Sentinel's component can't share {path / 'defs.yaml'}. Give it a folder of its own."
                )

    return dg.Definitions.merge(dg.Definitions(), *beside(context.component_tree.find_root_decl()))


def asset_graph(defs: dg.Definitions) -> AssetGraph:
    """All assets and checks, also those that only a schedule, sensor or job brings along."""
    assets: list[Any] = [*(defs.assets or ()), *(defs.asset_checks or ())]
    assets += [asset for target in _targets(defs) for asset in target.assets_defs]
    for asset in assets:
        if not isinstance(asset, dg.AssetsDefinition | dg.AssetSpec | dg.SourceAsset):
            raise SentinelError(
                f"Sentinel can't guard a {type(asset).__name__}, whose assets are made only when it runs. "
                "Merge it in after `guard`, or move to the integration's component."
            )
    known = {key for asset in assets for key in (asset.keys if isinstance(asset, dg.AssetsDefinition) else [asset.key])}
    for job in defs.jobs or ():
        if isinstance(job, dg.JobDefinition) and job.is_asset_job:
            assets += [each for each in job.asset_layer.asset_graph.assets_defs if each.keys and not known & each.keys]
    unique = {id(asset): asset for asset in assets}.values()
    return AssetGraph.from_assets(
        [dg.AssetsDefinition(specs=[a]) if isinstance(a, dg.AssetSpec) else a for a in unique]
    )


def child_partitions(
    assets: AssetGraph, instance: dg.DagsterInstance, parent: dg.AssetKey, keys: Iterable[str], child: dg.AssetKey
) -> set[str] | None:
    """The child's partitions that read these of the parent's, or None where its mapping can't say."""
    try:
        with partition_loading_context(dynamic_partitions_store=instance):
            return {found for key in keys for found in assets.get_child_partition_keys_of_parent(key, parent, child)}
    except (dg.DagsterError, NotImplementedError):
        return None


def latest_evaluations(
    instance: dg.DagsterInstance, keys: Collection[dg.AssetCheckKey]
) -> dict[dg.AssetCheckKey, dg.AssetCheckEvaluation]:
    """Also those reported with no run, which no public call lists."""
    summaries = instance.event_log_storage.get_asset_check_summary_records(list(keys)) if keys else {}
    records = {key: summary.last_completed_check_execution_record for key, summary in summaries.items()}
    return {key: record.evaluation for key, record in records.items() if record and record.evaluation}


def failing_partitions(instance: dg.DagsterInstance, spec: dg.AssetCheckSpec) -> dict[str, dg.AssetCheckEvaluation]:
    """The result for each partition that still exists, and whose latest finished check failed."""
    storage, found, status = instance.event_log_storage, {}, AssetCheckExecutionRecordStatus
    history = functools.partial(storage.get_asset_check_execution_history, spec.key)
    failed = {record.partition for record in history(_MOST_FAILURES, status={status.FAILED}) if record.partition}
    for info in storage.get_asset_check_partition_info([spec.key], partition_keys=sorted(failed)) if failed else ():
        if not (info.partition_key and spec.partitions_def) or info.latest_execution_status is status.SUCCEEDED:
            continue
        with partition_loading_context(dynamic_partitions_store=instance):
            exists = spec.partitions_def.has_partition_key(info.partition_key)
        only = PartitionKeyFilter(key=info.partition_key)
        [latest] = history(1, status={status.FAILED, status.SUCCEEDED}, partition_filter=only)
        if exists and latest.evaluation and not latest.evaluation.passed:
            found[info.partition_key] = latest.evaluation
    return found


def goes_by_children(defs: dg.Definitions) -> bool:
    """Whether a new child of its assets could change what a job builds, or make two automation sensors overlap."""
    automations = [each for each in defs.sensors or () if isinstance(each, dg.AutomationConditionSensorDefinition)]
    return len(automations) > 1 or any("SinksAssetSelection" in repr(each) for each in _job_selections(defs))


def selected_by_jobs(defs: dg.Definitions, added: Sequence[dg.AssetSpec]) -> set[dg.AssetKey]:
    """The assets that its jobs would select, with those beside its own."""
    if not (added and (selections := _job_selections(defs))):
        return set()
    graph = asset_graph(dg.Definitions.merge(defs, dg.Definitions(added)))
    return {key for selection in selections for key in selection.resolve(graph, allow_missing=True)}


def _job_selections(defs: dg.Definitions) -> list[dg.AssetSelection]:
    jobs = [*(defs.jobs or ()), *(target.resolvable_to_job for target in _targets(defs))]
    return [job.selection for job in jobs if isinstance(job, UnresolvedAssetJobDefinition)]


def _targets(defs: dg.Definitions) -> Iterator[Any]:
    automations: list[Any] = [*(defs.schedules or ()), *(defs.sensors or ())]
    for automation in automations:
        yield from filter(None, getattr(automation, "targets", None) or [getattr(automation, "target", None)])


def evaluate(
    context: dg.AssetCheckExecutionContext | dg.OpExecutionContext, result: dg.AssetCheckResult
) -> Iterator[Any]:
    """Record a check whose spec is blocking, so that it runs before dependants, without stopping them if it fails."""
    op_context = context.op_execution_context
    evaluation = result.to_asset_check_evaluation(op_context.get_step_execution_context())
    yield replace(evaluation, blocking=False)
    yield dg.Output(None, op_context.assets_def.get_output_name_for_asset_check_key(evaluation.asset_check_key))


def run_before_children(definition: dg.AssetsDefinition, spec: dg.AssetCheckSpec) -> None:
    """Marks the check as blocking, in place. `Step.call` keeps its results from stopping anything."""
    specs: Any = definition.node_check_specs_by_output_name
    output = definition.get_output_name_for_asset_check_key(spec.key)
    specs[output] = spec._replace(blocking=True, metadata={**spec.metadata, _ORDERED: True})


def blocks(spec: dg.AssetCheckSpec) -> bool:
    """Whether its author made it blocking."""
    return spec.blocking and _ORDERED not in spec.metadata


def latest_materialization(instance: dg.DagsterInstance, key: dg.AssetKey) -> Any:
    """What a check's result must point at for Dagster to show it as current."""
    for record in instance.fetch_materializations(key, limit=1).records:
        return asset_check_evaluation.AssetCheckEvaluationTargetMaterializationData(
            storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
        )
    return None


def evaluation(key: dg.AssetKey, check: str, result: dg.AssetCheckResult, target: Any) -> dg.AssetCheckEvaluation:
    """A result that is reported from outside the check's own step."""
    return dg.AssetCheckEvaluation(
        key, check, result.passed, result.metadata, target, result.severity, result.description, blocking=False
    )


def moved(
    checks: dg.AssetsDefinition, keys: Mapping[dg.AssetKey, dg.AssetKey], *, with_inputs: bool
) -> dg.AssetsDefinition:
    """The same checks on other assets. Without inputs they don't wait for those, nor are skipped with a held one."""
    specs = checks.check_specs_by_output_name
    inputs = checks.node_keys_by_input_name if with_inputs else {}
    created: dg.AssetsDefinition = dg.AssetChecksDefinition.create(
        keys_by_input_name={name: keys[key] for name, key in inputs.items()},
        node_def=checks.op if with_inputs else checks.op.with_replaced_properties(checks.op.name, ins={}),
        check_specs_by_output_name={
            name: spec._replace(asset_key=keys[spec.asset_key]) for name, spec in specs.items()
        },
        can_subset=True,
    )
    return created


def intercept(assets_def: dg.AssetsDefinition, run: Callable[["Step"], Iterator[Any]]) -> None:
    """Send each op's steps through `run`.

    In place, because schedules, sensors and other jobs hold the same ops, and Dagster refuses two of one name.
    """
    for op in assets_def.node_def.iterate_op_defs():
        if not hasattr(op, "_compute_fn") or not hasattr(StepExecutionContext, "observe_output"):
            raise SentinelError(_UNSUPPORTED)
        compute = op.compute_fn
        if isinstance(compute, DecoratedOpFunction):
            op._compute_fn = type(compute)(_intercepted(compute.decorated_fn, run))
        else:
            op._compute_fn = _intercepted(compute, run)


def _intercepted(function: Callable[..., Any], run: Callable[["Step"], Iterator[Any]]) -> Callable[..., Any]:
    original: Callable[..., Any] = getattr(function, "sentinel_wraps", function)

    @functools.wraps(original)
    def intercepted(*args: Any, **kwargs: Any) -> Any:
        current = current_execution_context.get()
        context = current and current.op_execution_context
        compute = context and context.op_def.compute_fn
        # Called directly, from another op, or in a job with no assets: there is nothing to hold.
        if not context or getattr(compute, "decorated_fn", compute) is not intercepted or not context.has_assets_def:
            return original(*args, **kwargs)
        return run(Step(context, lambda: original(*args, **kwargs)))

    intercepted.sentinel_wraps = original  # type: ignore[attr-defined]
    return intercepted


class _Narrowed(dg.OpExecutionContext):
    """`selected_asset_keys`, and what `dbt.cli(context=...)` selects, both follow from `assets_def`."""

    subset: tuple[dg.AssetsDefinition, Set[str]]

    @property
    def assets_def(self) -> dg.AssetsDefinition:
        return self.subset[0]

    @property
    def selected_output_names(self) -> Set[str]:
        return self.subset[1]


class Step:
    """One execution of an asset's op, whose function has not been called yet."""

    def __init__(self, context: dg.OpExecutionContext, call: Callable[[], Any]) -> None:
        self.context = context
        self.assets_def = context.assets_def
        self._call = call
        self._step = context.get_step_execution_context()
        self._layer = context.job_def.asset_layer
        self._feeds: dict[str, set[Key]] = {
            output: self._layer.downstream_dep_assets_and_checks(context.op_handle, output)
            for output in context.selected_output_names
        }
        self._asset_of = functools.partial(self._layer.get_asset_key_for_node_output, context.op_handle)
        selected = self.assets_def.asset_and_check_keys
        self.keys: set[Key] = set().union(*self._feeds.values()) & selected or set(selected)
        """What this op helps to make. In a graph, that may be less than the whole definition."""

    def call(self, keys: Set[Key]) -> Iterator[Any]:
        """Run the user's function, as Dagster would, for these of its assets and checks."""
        ordered = {spec.key for spec in self.assets_def.check_specs if _ORDERED in spec.metadata}
        for event in self._events(keys):
            is_result = ordered and isinstance(event, dg.AssetCheckResult)
            if is_result and event.to_asset_check_evaluation(self._step).asset_check_key in ordered:
                yield from evaluate(self.context, event)
            else:
                yield event

    def _events(self, keys: Set[Key]) -> Iterator[Any]:
        op = self.context.op_def
        with self._narrowed(keys):
            result = self._call()
            if inspect.iscoroutine(result):
                result = self._step.event_loop.run_until_complete(result)
            if inspect.isasyncgen(result):
                yield from gen_from_async_gen(self._step, result)
            elif isinstance(op.compute_fn, DecoratedOpFunction):
                yield from validate_and_coerce_op_result_to_iterator(result, self.context, op.output_defs)
            else:
                yield from result or ()

    @contextmanager
    def _narrowed(self, keys: Set[Key]) -> Iterator[None]:
        context: Any = self.context
        kind = type(context)
        if keys != self.keys:
            assets = {key for key in keys if isinstance(key, dg.AssetKey)}
            checks = {key for key in keys if isinstance(key, dg.AssetCheckKey)}
            outputs = {output for output, fed in self._feeds.items() if fed & keys}
            # The same object, since the user's arguments and `AssetExecutionContext.get()` already hold it.
            context.subset, context.__class__ = (self.assets_def.subset_for(assets, checks), outputs), _Narrowed
        try:
            yield
        finally:
            context.__class__ = kind

    def asset_made_by(self, event: Any) -> dg.AssetKey | None:
        if isinstance(event, dg.MaterializeResult):
            return event.asset_key or next(iter(self.context.selected_asset_keys), None)
        if isinstance(event, dg.Output):
            return self._asset_of(event.output_name)
        return event.asset_key if isinstance(event, dg.AssetMaterialization) else None

    def assets_made_by_returning(self) -> set[dg.AssetKey]:
        """Dagster materializes a required output of type Nothing that the function never yields."""
        implicit = [o.name for o in self.context.op_def.output_defs if o.is_required and o.dagster_type.is_nothing]
        return {key for key in map(self._asset_of, implicit) if key in self.keys and key}

    def leave_out(self, keys: Set[Key], has_old_value: Callable[[dg.AssetKey], bool]) -> Iterator[dg.DagsterEvent]:
        """End the step without these. Dagster then skips the steps below, unless one has other assets to build."""
        for output, fed in self._feeds.items():
            if self._step.has_seen_output(output) or not fed & self.keys <= keys:
                continue
            self._step.observe_output(output)
            handle = StepOutputHandle(self._step.step.key, output)
            readers, asset = list(self._readers(handle)), self._asset_of(output)
            is_shared = any(self._leads_to_shared_step(step) for step, _ in readers)
            is_loaded = any(not its_input.dagster_type.is_nothing for _, its_input in readers)
            if asset and is_shared and (not is_loaded or has_old_value(asset)):
                # An output event alone: nothing is stored, and nothing is materialized.
                yield dg.DagsterEvent.step_output_event(self._step, StepOutputData(step_output_handle=handle))

    def _readers(self, handle: StepOutputHandle) -> Iterator[tuple[Any, Any]]:
        """Each step that takes this output, with the input that it takes it as."""
        for step in self._step.execution_plan.steps:
            for step_input in getattr(step, "step_inputs", ()):
                sources: Any = getattr(step_input, "get_step_output_handle_dependencies", tuple)()
                if handle in sources:
                    yield step, self.context.job_def.get_node(step.node_handle).input_def_named(step_input.name)

    def _leads_to_shared_step(self, step: Any) -> bool:
        reader = self._layer.get_assets_def_for_node(step.node_handle)
        graph = self._layer.asset_graph
        below = dg.AssetSelection.assets(*reader.keys).downstream().resolve(graph) if reader and reader.keys else set()
        definitions = (graph.get(key).assets_def for key in below & self._layer.selected_asset_keys)
        return any(each.can_subset and len(each.keys) > 1 for each in definitions)


def require_shared_ledger(settings: Settings, instance: dg.DagsterInstance) -> None:
    """Refuses a ledger in a file where runs start on other machines, each of which would see an empty one."""
    if not (settings.is_shared or isinstance(instance.run_launcher, dg.DefaultRunLauncher | SyncInMemoryRunLauncher)):
        raise SentinelError(
            f"{type(instance.run_launcher).__name__} starts runs on other machines, which can't see a ledger in a "
            "folder. Set `state` in sentinel.yaml to a Postgres URL."
        )


def location_of(context: dg.SensorEvaluationContext) -> str:
    return context.code_location_origin.location_name if context.code_location_origin else ""
