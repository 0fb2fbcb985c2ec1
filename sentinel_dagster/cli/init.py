"""`sentinel init`."""

import shlex
import shutil
from pathlib import Path

import click

from sentinel_dagster.cli.terminal import say
from sentinel_dagster.errors import SentinelError

_FOLDERS = ("assets", "sensors", "dbt_project", "snowflake_sql")
_FILES = ("dagster.yaml", "definitions.py", "sentinel.yaml", "workspace.yaml")
_IGNORED = (".env", ".dagster/", ".sentinel/", "data/", "__pycache__/", "target/", "logs/", ".user.yml")


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def init(folder: Path) -> None:
    """Write the reference deployment into DIR: a small shop to try and to start from."""
    package = Path(__file__).parent.parent
    template = package / "template" if (package / "template").is_dir() else package.parent  # a wheel, or a checkout
    if taken := [name for name in (*_FOLDERS, *_FILES) if (folder / name).exists()]:
        raise SentinelError(f"{folder} already has {', '.join(taken)}. Nothing was written; choose a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    left_out = shutil.ignore_patterns(*(pattern.strip("/") for pattern in _IGNORED))
    for name in _FOLDERS:
        shutil.copytree(template / name, folder / name, ignore=left_out)
    for name in _FILES:
        shutil.copy(template / name, folder / name)
    with (folder / ".gitignore").open("a") as ignored:
        ignored.write(("\n" if ignored.tell() else "") + "\n".join(_IGNORED) + "\n")
    say(f"Wrote the reference deployment to {folder}. Next:")
    for command in (f"cd {shlex.quote(str(folder))}", "sentinel demo reset", "sentinel scan", "sentinel demo ui"):
        say(f"  {command}")
