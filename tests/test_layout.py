"""What import-linter can't see, since it follows imports and not calls."""

import ast
import tomllib
from collections import defaultdict
from pathlib import Path

import pytest

import sentinel_dagster

PACKAGE = Path(sentinel_dagster.__file__).parent
EDGES = ("cli/", "serve/", "api.py", "airflow.py", "integrations/dagster/", "integrations/dbt/")


@pytest.fixture(scope="module")
def syntax():
    trees = {path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}
    return [(name, node) for name, tree in trees.items() for node in ast.walk(tree)]


def files_that_open(syntax, *transactions):
    calls = [(name, node.func) for name, node in syntax if isinstance(node, ast.Call) and not node.args]
    return {name for name, called in calls if isinstance(called, ast.Attribute) and called.attr in transactions}


def test_no_edge_opens_a_transaction_that_writes(syntax):
    writers = files_that_open(syntax, "write", "record", "recording")
    assert "ledger/worker.py" in writers
    assert not [name for name in writers if name.startswith(EDGES)]


def test_only_the_recorder_may_write_findings_holds_and_builds(syntax):
    assert files_that_open(syntax, "record") == {"containment/recorder.py"}


def test_no_two_classes_share_a_name(syntax):
    files = defaultdict(list)
    for name, node in syntax:
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            files[node.name].append(name)
    assert {name: places for name, places in files.items() if len(places) > 1} == {}


def test_the_light_install_asks_for_a_part_of_what_the_full_one_does():
    root = Path(__file__).parents[1]
    full, lite = (
        tomllib.loads((root / name).read_text())["project"] for name in ("pyproject.toml", "lite/pyproject.toml")
    )
    assert set(lite["dependencies"]) < set(full["dependencies"])
    assert lite["optional-dependencies"].items() <= full["optional-dependencies"].items()
    assert (lite["version"], lite["scripts"]) == (full["version"], full["scripts"])
