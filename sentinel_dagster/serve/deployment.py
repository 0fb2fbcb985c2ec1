"""A deployment as a long-running process sees it, and the threads that do what requests leave for later."""

import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from threading import Event, Lock, Thread

from sentinel_dagster.api import read_project
from sentinel_dagster.app import App
from sentinel_dagster.config import load_settings
from sentinel_dagster.errors import SentinelError, unexpected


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
                with suppress(SentinelError):  # A ledger that is down shows nothing.
                    app.stored_samples.mask()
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


_log = logging.getLogger("sentinel")
_Task = Callable[[App], str | None]


class Background:
    """Three threads, so that neither a slow diagnosis nor a slow receiver keeps an event from placing its holds."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._is_stopped = deployment, False
        tasks: list[_Task] = [self._process_inbox, lambda app: app.notifier.announce_holds(), _follow_up]
        self._wakeups = {task: Event() for task in tasks}

    @asynccontextmanager
    async def running(self, _server: object) -> AsyncIterator[None]:
        for task, wakeup in self._wakeups.items():
            Thread(target=self._repeat, args=(task, wakeup), daemon=True).start()
        yield
        self._is_stopped = True

    def wake_inbox(self) -> None:
        self._wakeups[self._process_inbox].set()

    def wake_all(self) -> None:
        for wakeup in self._wakeups.values():
            wakeup.set()

    def _process_inbox(self, app: App) -> None:
        drained = app.inbox.process()
        if drained.done or drained.waiting:
            self.wake_all()

    def _repeat(self, task: _Task, wakeup: Event) -> None:
        last_problem = None
        while not self._is_stopped:
            wakeup.clear()
            try:
                problem = task(self._deployment.app)
            except Exception as error:
                problem = report(error)
            if problem and problem != last_problem:
                _log.warning(problem)
            last_problem = problem
            wakeup.wait(3)


def report(error: Exception) -> str:
    """A message that is safe to show. An unexpected failure is logged too."""
    message = unexpected("Sentinel", error)
    if not isinstance(error, SentinelError):
        _log.error(message, exc_info=error if os.environ.get("SENTINEL_DEBUG") else None)
    return message


def _follow_up(app: App) -> str | None:
    """Where there is Dagster, its incident job diagnoses, as it can see the runs."""
    errors = [app.diagnoser.diagnose(each).error for each in ([] if app.settings.dagster else app.diagnoser.due()[:10])]
    unsent = app.notifier.tell_people()
    return app.catalog_sync.write_back(at_once=False).error or unsent or next(filter(None, errors), None)
