"""Dagster's daemon and code server, and Sentinel's console: started, killed, and started again."""

import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from random import Random

import psutil

BIN = Path(sys.executable).parent
RESTART_SECONDS = 10
"""About what the daemon or the code server takes to load the project."""


class Services:
    def __init__(self, root: Path, code_port: int) -> None:
        self.kills: Counter[str] = Counter()
        self.outages: list[tuple[float, float]] = []
        """From each kill of what a hold needs, until it could work again."""
        self._root, self._log = root, (root / "services.log").open("a")
        self._commands = {
            "code server": ["dagster", "api", "grpc", "-f", "project.py", "-h", "127.0.0.1", "-p", str(code_port)],
            "daemon": ["dagster-daemon", "run", "-w", "workspace.yaml"],
            "console": ["sentinel", "serve", "--port", "0"],
        }
        self._running: dict[str, subprocess.Popen] = {}
        self._sessions: set[int] = set()

    def revive(self) -> None:
        for name, (program, *arguments) in self._commands.items():
            if name not in self._running or self._running[name].poll() is not None:
                self._running[name] = subprocess.Popen(
                    [BIN / program, *arguments],
                    cwd=self._root,
                    stdout=self._log,
                    stderr=self._log,
                    start_new_session=True,
                )
                self._sessions.add(self._running[name].pid)

    def kill_one(self, chance: Random) -> None:
        """With SIGKILL. Half of the time it is a run, if there is one."""
        runs = [process for process in self._own() if _is_run(process)]
        name = "run" if runs and chance.random() < 0.5 else chance.choice(list(self._commands))
        with suppress(psutil.NoSuchProcess):
            (chance.choice(runs) if name == "run" else psutil.Process(self._running[name].pid)).kill()
            self.kills[name] += 1
        if name in ("daemon", "code server"):
            self.outages.append((time.time(), time.time() + RESTART_SECONDS))

    def crash_postgres(self, crash: Callable[[], None]) -> None:
        started = time.time()
        crash()
        self.kills["Postgres"] += 1
        self.outages.append((started, time.time() + RESTART_SECONDS))

    def stop(self) -> None:
        for process in self._own():
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def _own(self) -> list[psutil.Process]:
        """By session, since a run outlives the code server that started it."""
        found = []
        for process in psutil.process_iter():
            with suppress(ProcessLookupError):
                found += [process] * (os.getsid(process.pid) in self._sessions)
        return found


def _is_run(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return "--multiprocessing-fork" in process.cmdline()
    return False
