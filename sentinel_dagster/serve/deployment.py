"""A deployment as a long-running process sees it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock

from sentinel_dagster.api import read_project
from sentinel_dagster.config import load_settings
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.datahub.declared import with_declared
from sentinel_dagster.loop import Loop


class Deployment:
    """Dagster's assets come from the ledger: definitions loaded here would be out of date after the next deploy."""

    def __init__(self, config: Path) -> None:
        self._config, self._lock = config.absolute(), Lock()
        self._loop = Loop(load_settings(config))
        self._modified: tuple[float, ...] = ()
        self._idle: list[Loop] = []
        with self._loop.ledger.read() as tx:
            is_known = any(graph.origin == "dagster" for graph in tx.graphs.all())
        if self._loop.settings.dagster and not is_known:
            read_project(once := Loop(self._loop.settings))
            once.contain()

    @property
    def loop(self) -> Loop:
        """For reading. It follows edits to sentinel.yaml and to dbt's manifest."""
        with self._lock:
            if (modified := self._modification_times()) != self._modified:
                try:
                    settings = load_settings(self._config)
                except SentinelError:
                    # Who may see why is among the settings that can't be read.
                    message = "sentinel.yaml was edited, and can't be read. Run any sentinel command to see why."
                    raise SentinelError(message, transient=True) from None
                self._loop, self._idle = self._opened(Loop(settings)), []
                self._modified = modified
            return self._loop

    @contextmanager
    def borrow(self, *, for_gate: bool = False) -> Iterator[Loop]:
        """A loop that no other thread uses, for work that opens tables or the catalog."""
        _ = self.loop
        with self._lock:
            idle = self._idle
            loop = idle.pop() if idle else self._opened(Loop(self._loop.settings))
        try:
            if for_gate and not loop.graphs.is_described:
                loop.read_dbt_project()
            yield with_declared(loop)
        finally:
            idle.append(loop)

    def _opened(self, loop: Loop) -> Loop:
        # Whatever needs a missing manifest says so itself.
        with suppress(SentinelError):
            loop.read_dbt_project()
        return loop

    def _modification_times(self) -> tuple[float, ...]:
        dbt = self._loop.settings.dbt
        paths = [self._config, *([dbt.manifest_path] if dbt else [])]
        return tuple(path.stat().st_mtime if path.exists() else 0 for path in paths)
