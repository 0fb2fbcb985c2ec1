"""A deployment as a long-running process sees it."""

from contextlib import suppress
from pathlib import Path
from threading import Lock

from sentinel_dagster.api import read_project
from sentinel_dagster.app import App
from sentinel_dagster.config import load_settings
from sentinel_dagster.errors import SentinelError


class Deployment:
    """Dagster's assets come from the ledger: definitions loaded here would be out of date after the next deploy."""

    def __init__(self, config: Path) -> None:
        self._config, self._lock = config.absolute(), Lock()
        self._app = App(load_settings(config))
        self._modified: tuple[float, ...] = ()
        if not self._app.project.knows_dagster() and self._app.settings.dagster:
            read_project(once := App(self._app.settings))
            once.recorder.deploy_graph()

    @property
    def app(self) -> App:
        """It follows edits to sentinel.yaml and to dbt's manifest."""
        with self._lock:
            if (modified := self._modification_times()) != self._modified:
                try:
                    settings = load_settings(self._config)
                except SentinelError:
                    # Who may see why is among the settings that can't be read.
                    message = "sentinel.yaml was edited, and can't be read. Run any sentinel command to see why."
                    raise SentinelError(message, transient=True) from None
                app = App(settings)
                with suppress(SentinelError):  # Whatever needs a missing manifest says so itself.
                    app.project.read_dbt_project()
                self._app, self._modified = app, modified
            return self._app

    def for_gate(self) -> App:
        """Raises SentinelError if dbt's manifest can't be read, since a gate needs all the assets."""
        if not (app := self.app).graphs.own:
            app.project.read_dbt_project()
        return app

    def _modification_times(self) -> tuple[float, ...]:
        dbt = self._app.settings.dbt
        paths = [self._config, *([dbt.manifest_path] if dbt else [])]
        return tuple(path.stat().st_mtime if path.exists() else 0 for path in paths)
