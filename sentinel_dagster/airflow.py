"""A gate task and a scan task for Airflow.

    gate_task("finance_daily", config=CONFIG) >> build_finance_daily

Both run the `sentinel` command, and this module needs nothing but Airflow, so the two may keep separate environments.
"""

import json
import logging
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from sentinel_dagster.errors import SentinelError, needs_extra

with needs_extra("sentinel_dagster.airflow", "airflow"):
    from airflow.providers.standard.operators.python import PythonOperator, ShortCircuitOperator

__all__ = ["gate_task", "scan_task"]

_log = logging.getLogger("airflow.task.sentinel")


def gate_task(
    asset: str, *, config: str | Path, executable: str | Path | None = None, **options: Any
) -> ShortCircuitOperator:
    """Skips the tasks right after it while `asset` is held, and fails where that can't be told.

    `options` go to Airflow's operator: `task_id`, `retries` and the like.
    """

    def may_run() -> bool:
        done = _run(executable, "gate", config, "--", asset)
        _log.info("%s", done.stdout.strip())
        # Python too exits with 1 when it can't start, and that must not pass for a quiet hold.
        if done.returncode == 0 or (done.returncode == 1 and " may not run. Held by " in done.stdout):
            return done.returncode == 0
        raise _failure(f"Sentinel can't tell whether {asset} may run", done, done.stdout)

    options.setdefault("task_id", "sentinel_gate_" + re.sub(r"[^\w-]", "_", asset))
    # The tasks right after it are skipped whatever their trigger rules. One that joins several branches keeps its say.
    return ShortCircuitOperator(python_callable=may_run, ignore_downstream_trigger_rules=False, **options)


def scan_task(
    *names: str, config: str | Path, executable: str | Path | None = None, fail_on_drift: bool = False, **options: Any
) -> PythonOperator:
    """Scans the named copies, or all of them, and fails where one could not be checked.

    Drift alone doesn't fail it, as that would stop unaffected tasks too. It returns each copy's verdict and incident.
    """

    def scan() -> dict[str, dict[str, str | None]]:
        done = _run(executable, "scan", config, "--json", "--", *names)
        try:
            copies = json.loads(done.stdout)["copies"]
        except (ValueError, KeyError, TypeError):
            raise _failure("Sentinel could not scan", done, "") from None
        found = {c["name"]: {"verdict": c["verdict"], "incident": (c["incident"] or {}).get("id")} for c in copies}
        summary = "; ".join(
            f"{name} is {it['verdict']}" + (f", with the open incident {it['incident']}" if it["incident"] else "")
            for name, it in found.items()
        )
        _log.info("%s", summary or "There are no copies to scan.")
        if done.returncode not in (0, 1):
            raise _failure("Sentinel could not check all", done, " ".join(c["error"] for c in copies if c["error"]))
        if done.returncode and fail_on_drift:
            raise SentinelError(f"{summary}. `sentinel incidents` says more.")
        return found

    options.setdefault("task_id", "sentinel_scan")
    return PythonOperator(python_callable=scan, **options)


def _run(
    executable: str | Path | None, command: str, config: str | Path, *arguments: str
) -> subprocess.CompletedProcess[str]:
    program = str(executable or shutil.which("sentinel", path=sysconfig.get_path("scripts")) or "sentinel")
    try:
        return subprocess.run(
            [program, command, f"--config={config}", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        message = f"{program} can't be started: {error.strerror}. Give the `sentinel` command's path as `executable`."
        raise SentinelError(message) from None


def _failure(what: str, done: subprocess.CompletedProcess[str], said: str) -> SentinelError:
    reason = f"{said.strip()} {done.stderr.strip()}".strip()
    return SentinelError(f"{what}. {done.args[0]} exited with {done.returncode}: {reason or 'it gave no reason.'}")
