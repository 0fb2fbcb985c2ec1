"""Has dbt compile a scratch copy of the project. Sentinel runs the SQL itself, so no hook can reach production."""

import json
import os
import shutil
import subprocess
import sysconfig
from collections import ChainMap
from collections.abc import Collection, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sentinel_dagster.config import Settings
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.masking import gist

Manifest = Mapping[str, Any]

_READ = (".sql", ".yml", ".yaml", ".py", ".csv", ".md", ".jinja", ".j2")


def entries_of(manifest: Manifest) -> Mapping[str, Any]:
    """Its nodes and sources, by unique id."""
    return ChainMap(manifest.get("nodes", {}), manifest.get("sources", {}))


def compiled(settings: Settings, manifest: Manifest, unique_ids: Collection[str], files: Mapping[str, str]) -> Manifest:
    """The manifest with these nodes and their tests compiled, as if `files` had that text."""
    assert settings.dbt
    project, entries = settings.dbt.project, entries_of(manifest)
    selectors = [
        f"source:{entry['source_name']}.{entry['name']}" if "source_name" in entry else f"fqn:{'.'.join(entry['fqn'])}"
        for unique_id in unique_ids
        if (entry := entries.get(unique_id))
    ]
    with TemporaryDirectory(prefix="sentinel-") as folder:
        scratch = Path(folder, "project")
        shutil.copytree(project, scratch, ignore=_unneeded, ignore_dangling_symlinks=True)
        for path, text in files.items():
            (scratch / path).write_bytes(text.encode(errors="surrogateescape"))
        places = {"--project-dir": scratch, "--target-path": Path(folder, "target"), "--log-path": Path(folder, "logs")}
        command = [*(settings.repair.dbt_command or ["dbt"]), "compile", "--full-refresh", "--no-populate-cache"]
        command += [str(word) for pair in places.items() for word in pair]
        # From the project's own folder, where its profile's relative paths start.
        done = run(settings, [*command, "--no-send-anonymous-usage-stats", "--select", *selectors], project, {})
        if done.returncode:
            said = gist(done.stdout, (entry["name"] for entry in entries.values())) or f"exit code {done.returncode}"
            raise SentinelError(f"`dbt compile` failed ({said}). Run it in {project} to see why.")
        found: Manifest = json.loads(Path(folder, "target", "manifest.json").read_bytes())
        return found


def run(
    settings: Settings, command: list[str], folder: Path, env: Mapping[str, str]
) -> subprocess.CompletedProcess[str]:
    """With this Python's own programs first on PATH."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    try:
        return subprocess.run(
            [shutil.which(command[0], path=path) or command[0], *command[1:]],
            cwd=folder,
            env={**os.environ, "PATH": path, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=settings.repair.timeout.total_seconds(),
        )
    except OSError as error:
        raise SentinelError(f"{command[0]} can't be run: {error.strerror}. Check `repair` in sentinel.yaml.") from None
    except subprocess.TimeoutExpired:
        raise SentinelError(f"{command[0]} did not finish. Raise `repair.timeout`.") from None


def _unneeded(folder: str, names: list[str]) -> list[str]:
    """A project may share its folder with a warehouse, a virtual environment and much else that dbt doesn't read."""
    is_top = "dbt_project.yml" in names
    return [
        name
        for name in names
        if name.startswith(".")
        or (is_top and name in ("target", "logs", "node_modules"))
        or Path(folder, name, "pyvenv.cfg").exists()
        or not (name.endswith(_READ) or Path(folder, name).is_dir())
    ]
