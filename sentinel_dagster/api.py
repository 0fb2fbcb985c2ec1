"""The public Python API, and how a terminal opens a project."""

from pathlib import Path
from typing import TYPE_CHECKING, Self

from sentinel_dagster.app import App
from sentinel_dagster.config import Settings, load_settings
from sentinel_dagster.containment import GateDecision, bypass_reason
from sentinel_dagster.errors import SentinelError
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
        self._app = App(settings)

    @classmethod
    def from_file(cls, path: str | Path = "sentinel.yaml") -> Self:
        return cls(load_settings(path))

    def diff(self, name: str) -> "Comparison":
        """Compare one copy with its source, and change nothing. `to_dict()` gives what `sentinel diff --json` does."""
        self._app.wildcards.expand(if_due=True)
        return self._app.copies.diff(name)

    def guard(self, defs: "Definitions", *, checks: bool = True) -> "Definitions":
        """Make the assets obey holds, and add the copies' checks with the jobs, schedules and sensors that run them.

        Where several code locations share one sentinel.yaml, all but one pass `checks=False`.
        """
        from sentinel_dagster.integrations.dagster import guard

        return guard(self._app, defs, checks=checks)


def open_app(config: str | Path) -> App:
    """With the project's assets read afresh."""
    app = App(load_settings(config))
    read_project(app)
    return app


def read_project(app: App) -> None:
    if app.settings.dagster:
        from sentinel_dagster.integrations.dagster import describe, load_definitions

        describe(app, load_definitions(app.settings), is_fresh=True)
    else:
        app.project.read_dbt_project()
        app.project.warn_of_unmatched_copies(app.project.graph())


def ask_gate(config: str | Path, asset: str, progress: Progress = quietly) -> GateDecision:
    """The gate for a caller outside Dagster. It loads the Dagster project only for an asset it has not heard of."""
    if reason := bypass_reason():
        return GateDecision(asset, waived=f"SENTINEL_BYPASS ({reason})")
    app = App(load_settings(config))
    try:
        if app.project.knows_dagster():
            app.project.read_dbt_project()
        else:
            read_project(app)
        app.project.warn_of_unmatched_copies(graph := app.project.graph())
    except SentinelError as error:
        return app.gate.in_outage([asset], error)[asset]
    try:
        name = graph.resolve(asset)
    except SentinelError:
        read_project(app)
        name = app.project.graph().resolve(asset)
    return app.gate.decide([name], progress)[name]
