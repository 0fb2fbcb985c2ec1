"""All that knows dbt-core's private API. Its plugin interface has no say in what runs."""

from collections.abc import Callable, Collection, Iterable, Mapping, Set
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from dbt import selected_resources
from dbt.adapters.factory import get_adapter
from dbt.artifacts.schemas.results import RunStatus
from dbt.artifacts.schemas.run import RunResult
from dbt.graph.queue import GraphQueue
from dbt.task.build import BuildTask
from dbt.task.run import RunTask
from dbt.task.snapshot import SnapshotTask
from dbt_common.events.base_types import EventLevel
from dbt_common.events.event_manager_client import get_event_manager
from dbt_common.events.functions import fire_event
from dbt_common.events.types import Note, PrintEvent
from dbt_common.exceptions import DbtRuntimeError

from sentinel_dagster.errors import SentinelError

_EXECUTE: Any = getattr(RunTask, "execute_with_hooks", None)
_STATE = (
    "job_queue",
    "graph",
    "node_results",
    "num_nodes",
    "_flattened_nodes",
    "_skipped_children",
    "_raise_next_tick",
)


def intercept(guard: Callable[["Invocation"], Any]) -> None:
    """Hand each task to `guard` once its nodes are selected, and before it opens a connection."""

    def execute_with_hooks(task: Any, _selected: Set[str]) -> Any:
        try:
            _require(all(hasattr(task, name) for name in _STATE))
            return guard(Invocation(task))
        except SentinelError as error:
            raise DbtRuntimeError(f"Sentinel: {error}") from None

    _require(_calls(_EXECUTE, "execute_nodes"))
    RunTask.execute_with_hooks = execute_with_hooks  # type: ignore[method-assign,assignment]
    for kind in (RunTask, BuildTask, SnapshotTask):
        _require(_calls(kind.run, "execute_with_hooks") and kind.execute_with_hooks is execute_with_hooks)


def _calls(method: Any, name: str) -> bool:
    return hasattr(method, "__code__") and name in method.__code__.co_names


def _require(is_as_expected: bool) -> None:
    if not is_as_expected:
        raise SentinelError("This dbt-core differs from those it was made for. Install one that it requires.")


class Invocation:
    """One dbt command. Nodes go by their unique ids."""

    def __init__(self, task: Any) -> None:
        self._task = task
        self._nodes = {node.unique_id: node for node in task._flattened_nodes}
        self.project = Path(task.config.project_root).resolve()
        self.pending = set(self._nodes)
        """Selected, and so far neither run nor left out."""
        self.left_out: set[str] = set()
        self.models = {key for key, node in self._nodes.items() if node.resource_type in ("model", "snapshot", "seed")}
        self.tables = {model for model in self.models if not self._nodes[model].is_ephemeral_model}

    def is_whole(self, model: str) -> bool:
        """Whether this build replaces all of its rows."""
        config = self._nodes[model].config
        if config.materialized != "incremental":
            return bool(config.materialized != "snapshot")
        asked = config.full_refresh
        return bool(getattr(self._task.args, "FULL_REFRESH", False) if asked is None else asked)

    @property
    def variables(self) -> list[str]:
        """Those that `--vars` sets. A number is left out, as it names no table or column."""
        return [name for name, value in self._task.config.cli_vars.items() if type(value) not in (int, float)]

    @property
    def is_trial(self) -> bool:
        """Whether it builds from no rows, or from a sample."""
        return any(getattr(self._task.args, flag, None) for flag in ("EMPTY", "SAMPLE"))

    @property
    def built(self) -> set[str]:
        results = self._task.node_results
        return {result.node.unique_id for result in results if result.status == RunStatus.Success} & self.models

    @property
    def doomed(self) -> set[str]:
        """What dbt is going to skip, as something above it failed."""
        return set(self._task._skipped_children)

    def manifest(self) -> Mapping[str, Any]:
        """As manifest.json has it, which `--no-write-json` and `--target-path` keep dbt from updating."""
        document: dict[str, Any] = self._task.manifest.writable_manifest().to_dict(omit_none=False)
        return document

    def below(self, unique_ids: Iterable[str]) -> set[str]:
        """The pending nodes that dbt runs after any of these."""
        return {child for parent in unique_ids for child in self._task.graph.descendants(parent)} & self.pending

    def reads(self, unique_id: str) -> set[str]:
        """A node's parents, and theirs where they are ephemeral."""
        found: set[str] = set()
        for parent in self._task.manifest.expect(unique_id).depends_on_nodes:
            node = self._task.manifest.nodes.get(parent)
            found |= {parent, *(self.reads(parent) if node and node.is_ephemeral_model else ())}
        return found

    def leave_out(self, unique_ids: Collection[str], errors: Mapping[str, str] | None = None) -> None:
        """These, and the tests that read them. Those in `errors` fail the command, and `dbt retry` takes them up."""
        if not unique_ids:
            return
        task, errors = self._task, errors or {}
        self.left_out.update(unique_ids)
        tests = [test for test in self.pending if self._nodes[test].resource_type in ("test", "unit_test")]
        gone = self.pending & {*unique_ids, *(test for test in tests if self.reads(test) & self.left_out)}
        self.pending -= gone
        for unique_id in sorted(gone):
            node = self._nodes[unique_id]
            if node.is_ephemeral_model:
                continue
            task.num_nodes -= 1
            if unique_id in errors:
                task.node_results.append(RunResult.from_node(node, RunStatus.Error, f"Sentinel: {errors[unique_id]}"))
            elif unique_id not in self.models and self.reads(unique_id) & errors.keys():
                task.node_results.append(RunResult.from_node(node, RunStatus.Skipped, None))
            for unit_test in getattr(task, "model_to_unit_test_map", {}).pop(unique_id, ()):
                task.selected_unit_tests.discard(unit_test)
                task.num_nodes -= bool(task.run_count)
        task._flattened_nodes = [node for node in task._flattened_nodes if node.unique_id not in gone]
        selected_resources.set_selected_resources(set(selected_resources.SELECTED_RESOURCES) - gone)

    def run(self, build_all: Callable[[], None]) -> Any:
        """Connect, and call `build_all` between the project's hooks. Returns dbt's own result."""
        task = self._task
        if not self.pending:
            return task.get_result(task.node_results, 0.0, datetime.now(UTC).replace(tzinfo=None))

        def execute_nodes() -> Any:
            build_all()
            return task.node_results

        task.execute_nodes = execute_nodes
        return _EXECUTE(task, frozenset(self.pending))

    def build(self, unique_ids: Set[str]) -> None:
        task, wave = self._task, self.pending & unique_ids
        self.pending = self.pending - wave
        if not wave:
            return
        if wave != self._nodes.keys():
            task.job_queue = GraphQueue(task.graph.get_subset_graph(wave).graph, task.manifest, wave)
        type(task).execute_nodes(task)
        if task._raise_next_tick:  # --fail-fast
            self.pending = set()

    def has_table(self, unique_id: str) -> bool:
        """Only within `run`, where dbt has listed the warehouse's tables."""
        node, adapter = self._task.manifest.nodes[unique_id], self._adapter
        with adapter.connection_named("master"):
            return bool(node.is_ephemeral_model or adapter.get_relation(node.database, node.schema, node.alias))

    @property
    def has_duckdb_file_open(self) -> bool:
        is_open = getattr(self._adapter.connections, "_ENV", None) is not None
        return is_open and self._task.config.credentials.path != ":memory:"

    def close_duckdb_file(self) -> None:
        """dbt opens it again when it next needs it."""
        self._adapter.cleanup_connections()
        self._adapter.connections.close_all_connections()

    @property
    def _adapter(self) -> Any:
        return get_adapter(self._task.config)

    def inform(self, message: str) -> None:
        fire_event(Note(msg=f"Sentinel: {message}"))

    def warn(self, message: str) -> None:
        """Shown under `--quiet` too. Never at a level that `--warn-error` would raise, which would stop siblings."""
        event = PrintEvent if getattr(self._task.args, "QUIET", False) else Note
        would_raise = getattr(get_event_manager(), "require_warn_or_error_handling", False)
        fire_event(event(msg=f"Sentinel: {message}"), EventLevel.INFO if would_raise else EventLevel.WARN)
