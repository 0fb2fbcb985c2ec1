"""What dbt and git know of a model: its descriptions, its last results and its recent changes."""

import json
import subprocess
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from sentinel_dagster.errors import SentinelError
from sentinel_dagster.masking import gist, without_literals
from sentinel_dagster.query import Queries

_MAX_RESULT_FILES = 10


class Edit(NamedTuple):
    asset: str
    commit: str
    """Or `uncommitted`."""
    at: datetime
    author: str
    subject: str
    is_new_file: bool
    diff: str


class DbtHistory:
    def __init__(self, queries: Queries) -> None:
        self._queries, self._settings = queries, queries.resolver.settings.dbt

    @cached_property
    def _entries(self) -> dict[str, Any]:
        if not self._settings:
            return {}
        try:
            manifest = json.loads(self._settings.manifest_path.read_bytes())
        except (OSError, ValueError):
            raise SentinelError(f"{self._settings.manifest_path} is missing or unreadable. Run `dbt parse`.") from None
        return {**manifest.get("nodes", {}), **manifest.get("sources", {}), **manifest.get("exposures", {})}

    def _entry(self, asset: str) -> dict[str, Any]:
        unique_id = self._queries.resolver.node(asset).unique_id
        return dict(self._entries.get(unique_id, {})) if unique_id else {}

    def descriptions(self, asset: str) -> dict[str, str]:
        """By column, in lower case. The table's own is under the empty name."""
        entry = self._entry(asset)
        described = {"": entry} | {name.lower(): column for name, column in (entry.get("columns") or {}).items()}
        return {name: each["description"][:500] for name, each in described.items() if each.get("description")}

    def unique_columns(self, asset: str) -> list[str]:
        unique_id = self._entry(asset).get("unique_id")
        tests = (test for test in self._entries.values() if unique_id and test.get("attached_node") == unique_id)
        return [test["column_name"] for test in tests if _test_kind(test) == "unique" and test.get("column_name")]

    def results(self, assets: Sequence[str], names: Sequence[str]) -> list[dict[str, Any]] | None:
        """The latest result of each of these models, and of its tests. dagster-dbt gives each run its own folder."""
        wanted = {entry["unique_id"] for asset in assets if (entry := self._entry(asset))}
        if not (self._settings and wanted):
            return None
        target = self._settings.manifest_path.parent
        files = [*target.glob("run_results.json"), *target.glob("*/run_results.json")]
        latest: dict[str, dict[str, Any]] = {}
        for file in sorted(files, key=lambda file: -file.stat().st_mtime)[:_MAX_RESULT_FILES]:
            document = json.loads(file.read_bytes())
            for result in document["results"]:
                node = result["unique_id"]
                about = self._entries.get(node, {})
                tested, kind = about.get("depends_on", {}).get("nodes", ()), _test_kind(about)
                if node in wanted or (node.startswith("test.") and wanted.intersection(tested)):
                    # A test's name is made from its arguments, which may be values.
                    facts = {
                        "node": f"{kind}({about.get('column_name') or ''}) on {', '.join(tested)}" if kind else node,
                        "status": result["status"],
                        "at": document["metadata"]["generated_at"],
                        "failures": result.get("failures"),
                        "error": gist(result.get("message") or "", names),
                    }
                    latest.setdefault(node, facts)
        return sorted(latest.values(), key=lambda result: result["status"] in ("success", "pass", "no-op"))[:20] or None

    def edits(self, assets: Sequence[str]) -> list[Edit] | None:
        """Of the last 30 days, newest first. None where no asset is a model, or the project is not in git."""
        models = [asset for asset in assets if self._entry(asset).get("resource_type") in ("model", "snapshot")]
        if not (self._settings and models):
            return None
        folder, edits = self._settings.project, []
        if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
            return None
        options = ("--no-color", "--no-ext-diff", "--no-textconv", "--unified=1000000")
        history = ("log", "-3", "--since=30.days", "-p", "--format=%x1e%h%x1f%ct%x1f%an%x1f%s%x1f")
        for asset in dict.fromkeys(models):
            path = self._entry(asset)["original_file_path"]
            log = _git(folder, *history, *options, "--", path)
            commits = [record.split("\x1f", 4) for record in log.split("\x1e")[1:]]
            if (folder / path).exists() and (diff := _git(folder, "diff", *options, "HEAD", "--", path)):
                commits.append(["uncommitted", str((folder / path).stat().st_mtime), "", "", diff])
            is_guarded = self.is_guarded(asset) if commits else True
            for commit, at, author, subject, diff in commits:
                text, when = _changed_lines(diff, is_guarded), datetime.fromtimestamp(float(at), UTC)
                edits.append(Edit(asset, commit, when, author, subject, "\n--- /dev/null" in diff, text[:1500]))
        return sorted(edits, key=lambda edit: edit.at, reverse=True)

    def is_guarded(self, asset: str) -> bool:
        """Whether its SQL can name a protected value, as in `where email <> '...'`."""
        masker = self._queries.classification.masker(asset, *self._queries.resolver.parents(asset))
        return masker.everything or bool(masker.protected)


def _test_kind(entry: dict[str, Any]) -> str | None:
    return (entry.get("test_metadata") or {}).get("name")


def _changed_lines(diff: str, is_guarded: bool) -> str:
    """`diff` has the whole file, since a line alone doesn't show that it lies within a string or a comment."""
    lines, changed = diff.partition("\n@@")[2].split("\n")[1:], dict[int, str]()
    for sign in "-+":
        side = {number: line[1:] for number, line in enumerate(lines) if line[:1] in (" ", sign)}
        text = "\n".join(side.values())
        shown = zip(side, (without_literals(text) if is_guarded else text).split("\n"), strict=False)
        changed |= {number: sign + line for number, line in shown if lines[number][0] == sign}
    return "\n".join(changed[number] for number in sorted(changed))


def _git(folder: Path, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", "--literal-pathspecs", *arguments]
    try:
        return subprocess.check_output(command, cwd=folder, stderr=subprocess.PIPE, timeout=10).decode(errors="replace")
    except (OSError, subprocess.SubprocessError):
        raise SentinelError(f"git can't be run in {folder}, or finds no commit there.") from None
