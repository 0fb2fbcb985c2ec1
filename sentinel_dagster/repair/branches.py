"""Puts a change on a new git branch, through an index of its own. The working tree is only read."""

import os
import subprocess
from collections.abc import Mapping
from difflib import unified_diff
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

from sentinel_dagster.errors import SentinelError

_AUTHOR = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Sentinel"), ("EMAIL", "sentinel@localhost"))
}


def as_patch(project: Path, files: Mapping[str, str]) -> str:
    """`files` has the new text for each path in the project."""
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for path, new in sorted(files.items())
        for line in unified_diff(_lines(read(project / path)), _lines(new), f"a/{path}", f"b/{path}")
    )


def read(path: Path) -> str:
    """With its line ends as they are."""
    return path.read_bytes().decode(errors="surrogateescape")


def _lines(text: str) -> list[str]:
    """Only a line feed ends one, as in git. `splitlines` would split at a form feed too."""
    return StringIO(text, newline="\n").readlines()


def commit(project: Path, branch: str, patch: str, message: str) -> None:
    """One commit on top of HEAD. A branch of that name is left as it is."""
    with TemporaryDirectory() as folder:

        def git(*arguments: str, given: str = "", check: bool = True) -> str:
            try:
                done = subprocess.run(
                    ["git", *arguments],
                    cwd=project,
                    env=_AUTHOR | os.environ | {"GIT_INDEX_FILE": str(Path(folder, "index"))},
                    input=given.encode(errors="surrogateescape"),
                    capture_output=True,
                )
            except FileNotFoundError:
                raise SentinelError("git is not installed.") from None
            if done.returncode and check:
                reasons = {"apply": "those models differ from HEAD", "read-tree": "the project is in no git commit"}
                raise SentinelError(f"{reasons.get(arguments[0], f'git {arguments[0]} failed')}.")
            return done.stdout.decode().strip()

        git("read-tree", "HEAD")
        if not git("rev-parse", "--quiet", "--verify", f"refs/heads/{branch}", check=False):
            git("apply", "--cached", "--whitespace=nowarn", given=patch)
            made = git("commit-tree", git("write-tree"), "-p", "HEAD", given=message)
            git("update-ref", f"refs/heads/{branch}", made, "")
