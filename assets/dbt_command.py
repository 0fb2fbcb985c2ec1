"""Runs dbt outside a Dagster run."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

from filelock import FileLock

from assets.settings import DBT_TARGET, ROOT

PROJECT = ROOT / "dbt_project"
EXECUTABLE = shutil.which("dbt", path=sysconfig.get_path("scripts")) or "dbt"


def run_dbt(command: str, env: dict[str, str] | None = None) -> None:
    arguments = [EXECUTABLE, command, "--quiet", "--target", DBT_TARGET]
    done = subprocess.run(arguments, cwd=PROJECT, env=env, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"dbt {command} failed:\n{done.stdout}{done.stderr}")


def manifest() -> Path:
    """dbt's manifest, parsed afresh if a model or the warehouse may have changed since."""
    path = PROJECT / "target" / "manifest.json"
    with FileLock(path.with_suffix(".lock")):
        edited = max(
            file.stat().st_mtime
            for file in [
                ROOT / "sentinel.yaml",
                PROJECT / "dbt_project.yml",
                *PROJECT.glob("models/**/*"),
                PROJECT / "models",
            ]
        )
        if not path.exists() or path.stat().st_mtime < edited:
            run_dbt("parse")
    return path
