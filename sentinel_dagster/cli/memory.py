"""`sentinel lessons` and `check-change`."""

import json
from pathlib import Path
from typing import Any

import click

from sentinel_dagster.cli.options import command, load_app, open_project
from sentinel_dagster.cli.terminal import badge, print_json, print_table, say, warn
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.lineage import Graph, dbt_nodes
from sentinel_dagster.memory.changes import review
from sentinel_dagster.repair.approvals import given, whoami
from sentinel_dagster.reports.views import lesson_json


@command(json=True)
@click.option("--revoke", metavar="INCIDENT", help="Stop recalling this lesson, in every deployment.")
@click.option("--reason", default="", help="Why it is revoked. It is recorded with your name.")
def lessons(revoke: str | None, reason: str, config: Path, as_json: bool) -> None:
    """List what resolved incidents taught, here and in other deployments that share the catalog."""
    app = open_project(config)
    if revoke:
        app.lessons.revoke(revoke, whoami(), given(reason))
    found, problem = app.lessons.known()
    problem = problem or app.catalog_sync.write_back().error
    if as_json:
        print_json({"lessons": [lesson_json(lesson) for lesson in found], "problem": problem})
        return
    rows = []
    for lesson in found:
        state = "needs proof" if lesson.changed and lesson.state == "current" else lesson.state
        rows.append([lesson.id, badge(state), lesson.asset, lesson.summary, lesson.reason or lesson.fix or ""])
    headings = ["incident", "state", "asset", "what happened", "fix, or why it ended"]
    print_table(headings, rows, if_empty="There are no lessons.")
    if found:
        say(f"Prevention packs are in {app.settings.folder / 'prevention'}.")
    warn(problem)


@command()
@click.argument("base", type=click.Path(path_type=Path))
@click.argument("head", type=click.Path(path_type=Path))
def check_change(base: Path, head: Path, config: Path) -> None:
    """Say, as Markdown, what the change from the dbt manifest BASE to HEAD reaches.

    Exits 1 if it would break a model or reopen a remembered incident.
    """
    app, manifests = load_app(config), (_manifest(base), _manifest(head))
    stored = app.project.graph().nodes.values()
    names = {node.unique_id: node.name for node in stored if node.unique_id}
    others = [node for node in stored if not node.unique_id and node.kind != "external"]
    target = app.settings.dbt.manifest_path.parent if app.settings.dbt else head.parent
    before, after = (Graph([*dbt_nodes(manifest, names, target), *others]) for manifest in manifests)
    found, problem = app.lessons.known({*before.nodes, *after.nodes})
    result = review(before, after, manifests, found)
    click.echo(result.markdown(), nl=False)
    if problem:
        raise SentinelError(f"The catalog's lessons could not be read, so this may miss some. {problem}")
    raise click.exceptions.Exit(int(bool(result.broken or result.reopened)))


def _manifest(path: Path) -> Any:
    path = path / "manifest.json" if path.is_dir() else path
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise SentinelError(f"{path} is not a dbt manifest. `dbt parse` writes one to target/manifest.json.") from None
