"""Runs a dbt command from a terminal: asks the gate, builds what may run, and says why the rest did not."""

import os
import subprocess
import sys
from collections.abc import Set
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from sentinel_dagster.app import App
from sentinel_dagster.config import load_settings
from sentinel_dagster.containment import BuildTarget, GateDecision, bypass_reason
from sentinel_dagster.containment.failures import RUN
from sentinel_dagster.engines import Connectors
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.dbt.internals import Invocation
from sentinel_dagster.lineage import Node, dbt_nodes


def open_guard(config: Path, invocation: Invocation) -> "DbtGuard | None":
    """None where the file is about another project."""
    try:
        settings = load_settings(config)
    except SentinelError as error:
        if not bypass_reason():
            raise SentinelError(f"{error}\nTo run dbt unguarded, set SENTINEL_BYPASS to a reason.") from None
        invocation.warn(f"Running unguarded under SENTINEL_BYPASS ({bypass_reason()}), and recording nothing. {error}")
        return None
    if settings.dbt and settings.dbt.project.resolve() == invocation.project:
        return DbtGuard(config, App(settings), invocation)
    if os.environ.get("SENTINEL_CONFIG") or (settings.dbt and not (settings.dbt.project / "dbt_project.yml").is_file()):
        invocation.warn(f"No hold applies, as `dbt.project` in {config} does not name this project.")
    return None


class DbtGuard:
    def __init__(self, config: Path, app: App, invocation: Invocation) -> None:
        self._app, self._dbt = app, invocation
        self._nodes = {model: Node(model, parents=tuple(invocation.reads(model))) for model in invocation.models}
        """Where the project can't be read, models go by their unique ids."""
        self._stops: set[str] = set()
        """Models whose build may change the gate's answer for what is below them."""
        self._elsewhere: set[str] = set()
        """Models that this target builds in another place than Dagster's does."""
        self._recorded: set[str] = set()
        self._started, self._targets = 0, dict[str, BuildTarget]()
        """The wave that is being built."""
        self._problem: str | None = None
        try:
            self._read_project(config)
        except SentinelError as error:
            self._problem = str(error)

    def run(self) -> Any:
        if reason := bypass_reason():
            self._dbt.warn(f"Holds are not obeyed, under SENTINEL_BYPASS ({reason}).")
        try:
            first = self._next_wave()
            return self._dbt.run(lambda: self._build(first))
        finally:
            self._record()

    def _read_project(self, config: Path) -> None:
        app, settings = self._app, self._app.settings
        assert settings.dbt
        if settings.dagster and not app.project.knows_dagster():
            if bypass_reason():
                raise SentinelError("It has yet to read the Dagster project, which names the assets.")
            self._dbt.inform("Reading the Dagster project, as the ledger does not know it yet")
            _store_dagster_project(config)
        names = {node.unique_id: node.name for node in app.project.graph().nodes.values() if node.unique_id}
        nodes = dbt_nodes(self._dbt.manifest(), names, settings.dbt.manifest_path.parent, self._dbt.variables)
        app.graphs.describe("dbt", nodes)
        self._nodes = {node.unique_id: node for node in nodes if node.unique_id and node.unique_id in self._dbt.models}
        with app.ledger.read() as tx:
            stops = {finding.asset for finding in tx.findings.all() if finding.origin == RUN}
            stops |= {scan.asset for scan in tx.scans.all()}
            stored = [node for graph in app.graphs.active(tx) if graph.origin == "dagster" for node in graph.nodes]
        stops |= set[str]().union(*app.checks.assets().values())
        self._stops = {model for model, node in self._nodes.items() if node.name in stops}
        tables = {node.name: _table(node) for node in map(Node.from_dict, stored)}
        self._elsewhere = {
            model for model, node in self._nodes.items() if (tables.get(node.name) or _table(node)) != _table(node)
        }

    def _next_wave(self) -> set[str]:
        """Usually everything. What is below a copy that dbt builds waits for it, so that it is scanned between."""
        wave = self._dbt.pending - self._dbt.below(self._stops & self._dbt.pending)
        answers = self._ask(sorted((wave & self._dbt.models) - self._dbt.doomed))
        blocked = {model: answer for model, answer in answers.items() if not answer.may_run}
        for answer in answers.values():
            if answer.holds or (answer.unknown and answer.may_run):
                self._dbt.warn(str(answer))
        self._dbt.leave_out(blocked, errors={model: str(answer) for model, answer in blocked.items() if answer.unknown})
        return wave

    def _ask(self, models: list[str]) -> dict[str, GateDecision]:
        names = {model: self._nodes[model].name for model in models if self._nodes[model].has_inputs}
        if bypass_reason() or not names:
            return {}
        if self._problem:
            answers = self._app.gate.in_outage(names.values(), SentinelError(self._problem))
        else:
            if self._dbt.has_duckdb_file_open and not self._can_read_local_files():
                self._dbt.close_duckdb_file()
            answers = self._app.gate.decide(names.values(), self._dbt.inform)
        return {model: answers[name] for model, name in names.items()}

    def _can_read_local_files(self) -> bool:
        """A scan shares dbt's open database where it can, which keeps whatever an on-run-start hook set up there."""
        settings = self._app.settings.with_connection_option("lock_timeout", timedelta(0))
        for name, connection in settings.connections.items():
            if connection.file and connection.file.is_file():
                try:
                    with Connectors(settings)[name].connected():
                        pass
                except SentinelError:
                    return False
        return True

    def _build(self, wave: Set[str]) -> None:
        while True:
            if not self._problem:
                if self._dbt.left_out:
                    self._wait_for_absent_parents(wave)
                self._start(wave)
            self._dbt.build(wave)
            if not self._dbt.pending:
                return
            self._record()
            wave = self._next_wave()

    def _wait_for_absent_parents(self, wave: Set[str]) -> None:
        """Below a view that was left out and has never been built, there is nothing to read."""
        models = {self._nodes[model].name: model for model in wave & self._dbt.pending & self._nodes.keys()}
        for name in self._app.graphs.union(None).ordered(models):
            for parent in sorted(self._dbt.reads(models[name]) & self._dbt.left_out):
                if not self._dbt.has_table(parent):
                    self._dbt.warn(f"{name} waits for {self._nodes[parent].name}, which is left out and has no table.")
                    self._dbt.leave_out([models[name]])
                    break

    def _start(self, wave: Set[str]) -> None:
        tables = (wave & self._dbt.pending & self._dbt.tables) - self._elsewhere
        self._targets = {model: self._target(model) for model in tables}
        with suppress(SentinelError):  # `_record` says so, if the ledger is still down by then.
            self._started = self._app.recorder.start_build([*self._targets.values()]) if self._targets else 0

    def _record(self) -> None:
        news = ((self._dbt.built | self._dbt.left_out) & self._dbt.tables) - self._recorded
        self._recorded |= news
        started, targets, self._targets = self._started, self._targets, {}
        if elsewhere := news & self._elsewhere:
            self._dbt.inform(f"Not recording {len(elsewhere)} of these models, as Dagster's target has other tables.")
        try:
            if news and self._problem:
                raise SentinelError(self._problem)
            if targets or news - elsewhere:
                built = {model: self._target(model) for model in news - elsewhere - self._dbt.left_out}
                self._app.recorder.finish_build(
                    started,
                    [*(targets | built).values()],
                    {target.asset for target in built.values()},
                    skipped=map(self._target, (news - elsewhere) & self._dbt.left_out),
                    bypass=bypass_reason(),
                )
        except SentinelError as problem:
            self._dbt.warn(f"This run is not recorded. {problem}")
            # The gate would not know that a copy has been written since its last scan.
            self._problem = str(problem)

    def _target(self, model: str) -> BuildTarget:
        return BuildTarget(self._nodes[model].name, in_full=self._dbt.is_whole(model), is_trial=self._dbt.is_trial)


def _table(node: Node) -> str:
    return ".".join(node.relation).lower()


def _store_dagster_project(config: Path) -> None:
    # -P keeps the dbt project's folder off the module path.
    command = [sys.executable, "-P", "-m", str(__package__), str(config)]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        reason = "".join(done.stderr.strip().splitlines()[-1:])
        raise SentinelError(f"The Dagster project could not be read. {reason}")
