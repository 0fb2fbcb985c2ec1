"""The public Python API, and how a terminal opens a project."""

from pathlib import Path
from typing import TYPE_CHECKING, Self

from sentinel_dagster.config import Settings, load_settings
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.loop import GateDecision, Loop, bypass_reason
from sentinel_dagster.loop.gate import in_outage
from sentinel_dagster.model import Progress, quietly

if TYPE_CHECKING:
    from dagster import Definitions

    from sentinel_dagster.compare import Comparison


class Sentinel:
    """One sentinel.yaml. Making it, and guarding definitions with it, opens no connection.

    sentinel = Sentinel.from_file("sentinel.yaml")
    defs = sentinel.guard(defs)
    """

    def __init__(self, settings: Settings) -> None:
        self._loop = Loop(settings)

    @classmethod
    def from_file(cls, path: str | Path = "sentinel.yaml") -> Self:
        return cls(load_settings(path))

    def diff(self, name: str) -> "Comparison":
        """Compare one copy with its source, and change nothing. `to_dict()` gives what `sentinel diff --json` does."""
        return self._loop.diff(name)

    def guard(self, defs: "Definitions", *, checks: bool = True) -> "Definitions":
        """Make the assets obey holds, and add the copies' checks with the jobs, schedules and sensors that run them.

        Where several code locations share one sentinel.yaml, all but one pass `checks=False`.
        """
        from sentinel_dagster.integrations.dagster import guard

        return guard(self._loop, defs, checks=checks)


def open_loop(config: str | Path) -> Loop:
    """The loop, with the project's assets read afresh."""
    loop = Loop(load_settings(config))
    read_project(loop)
    return loop


def read_project(loop: Loop) -> None:
    if loop.settings.dagster:
        from sentinel_dagster.integrations.dagster import describe, load_definitions

        describe(loop, load_definitions(loop.settings))
    else:
        loop.read_dbt_project()


def ask_gate(config: str | Path, asset: str, progress: Progress = quietly) -> GateDecision:
    """The gate for a caller outside Dagster. It loads the Dagster project only for an asset it has not heard of."""
    if reason := bypass_reason():
        return GateDecision(asset, waived=f"SENTINEL_BYPASS ({reason})")
    loop = Loop(load_settings(config))
    try:
        with loop.ledger.read() as tx:
            is_known = any(graph.origin == "dagster" for graph in tx.graphs.all())
        if is_known:
            loop.read_dbt_project()
        else:
            read_project(loop)
        graph = loop.graph()
    except SentinelError as error:
        return in_outage(loop, [asset], error)[asset]
    try:
        name = graph.resolve(asset)
    except SentinelError:
        read_project(loop)
        name = loop.graph().resolve(asset)
    return loop.gate([name], progress)[name]
