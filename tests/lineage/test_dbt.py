import json
import os
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import pytest
import yaml

from sentinel_dagster import SentinelError
from sentinel_dagster.lineage import Graph, Node, dbt_nodes
from sentinel_dagster.lineage.selectors import select
from sentinel_dagster.model import Change, Fault

PROJECT = yaml.safe_load(Path(__file__).with_name("project.yaml").read_text(encoding="utf-8"))
COLUMNS = ("id", "price", "qty", "tax", "day")
SECRET = "hunter2"


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dbt")
    source = "{{ source('raw', 'sales') }}"
    models = {f"models/{name}.sql": model["sql"].replace("SALES", source) for name, model in PROJECT["models"].items()}
    for name, text in (PROJECT["files"] | models).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    command = [Path(sys.executable).with_name("dbt"), "parse", "--profiles-dir", "."]
    done = subprocess.run(command, cwd=folder, env=os.environ | {"LINEAGE_TEST_SECRET": SECRET}, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()
    return folder / "target"


@pytest.fixture(scope="module")
def manifest(target):
    return json.loads((target / "manifest.json").read_bytes())


@pytest.fixture(scope="module", params=[COLUMNS, ()], ids=["known columns", "unknown columns"])
def graph(request, manifest, target):
    return Graph([*dbt_nodes(manifest, target=target), Node("sales", columns=request.param)])


def reach(graph, column, change=Change.VALUES):
    return {asset.name: asset for asset in graph.impact("sales", [Fault(change, (column,))]).assets}


def holding(graph, name):
    found = {column: reach(graph, column).get(name) for column in COLUMNS}
    return {column for column, asset in found.items() if asset and asset.decision == "hold"}


@pytest.mark.parametrize("name", PROJECT["models"])
def test_a_parsed_model_is_judged_by_the_sql_it_would_run(graph, name):
    model = PROJECT["models"][name]
    if "review" in model:
        asset = reach(graph, "price")[name]
        assert asset.decision == "review"
        assert model["review"] in asset.reason
    else:
        assert holding(graph, name) == set(model["sales"].split())
        assert all(reach(graph, c)[name].decision != "review" for c in COLUMNS if model["sales"])


def test_a_model_that_reads_the_graph_is_rendered_again_when_another_node_changes(manifest, target):
    def sql(manifest):
        return next(node.sql[0] for node in dbt_nodes(manifest, target=target) if node.name == "from_graph")

    others = {key: entry for key, entry in manifest["nodes"].items() if entry["name"] != "rates"}
    assert "select qty" in sql(manifest)
    assert "select tax" in sql(manifest | {"nodes": others})


def test_a_dropped_column_stops_an_incremental_star_but_not_a_macros_exception(graph):
    assets = reach(graph, "tax", Change.DROPPED)
    decisions = [assets[name].decision for name in ("appended_id", "starred", "through_ephemeral")]
    assert decisions == ["hold", "continue", "continue"]


def test_dashboards_are_judged_by_the_columns_they_list(graph):
    assert [holding(graph, name) for name in ("listed", "by_parent", "dotted")] == [{"price"}, {"qty"}, {"tax"}]
    assert 'columns of "stage"' in reach(graph, "price")["astray"].reason
    unlisted = [reach(graph, column)["exposure/shop/plain"].decision for column in ("price", "qty")]
    assert unlisted == ["review", "continue"]


def test_a_python_model_is_reviewed_unless_it_lists_its_columns(graph):
    assert reach(graph, "price")["learned"].decision == "review"
    assert (holding(graph, "declaring"), reach(graph, "price")["declaring"].decision) == ({"qty"}, "continue")


def test_a_package_has_its_own_variables(graph):
    assert holding(graph, "packaged") == {"tax"}


def test_a_variable_that_a_command_sets_is_unknown(manifest, target):
    graph = Graph(dbt_nodes(manifest, target=target, overridden=["measure"]))
    assert reach(graph, "price")["project_var"].decision == "review"


@pytest.mark.parametrize(("selected", "expected"), [("qty", {"qty"}), ("tax + length('hunter2')", {"qty", "tax"})])
def test_what_dbt_compiled_counts_too_where_it_is_something_else(manifest, target, selected, expected):
    compiled = deepcopy(manifest)
    compiled["nodes"]["model.shop.project_var"]["compiled_code"] = f'select {selected} as m from "shop"."raw"."sales"'
    nodes = dbt_nodes(compiled, target=target)
    assert holding(Graph(nodes), "project_var") == expected
    assert SECRET not in repr(nodes)


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("MERGED*", "merged merged_price"),
        ("tag:a)", "plain"),
        ("package:kit", "packaged"),
        ("path:snapshots", "history"),
        ("models/loop.sql group:finance", "loop plain"),
        ("config.materialized:incremental,*end*", "appended"),
        ("1+hooked_id", "hooked hooked_id"),
        ("merged+", "merged merged_price"),
    ],
)
def test_selectors_are_dbts(graph, selector, expected):
    assert select(graph, selector) == set(expected.split())


def test_dagsters_edge_past_an_ephemeral_model_causes_no_review(graph):
    merged = Graph([*graph.nodes.values(), Node("through_ephemeral", parents=("sales",))])
    assert reach(merged, "price")["through_ephemeral"].decision == "continue"


def test_meta_is_read(graph):
    plain, nodes = graph.nodes["plain"], graph.nodes
    assert (plain.owners, plain.criticality, plain.rebuild) == (("finance@example.com",), "high", False)
    assert nodes["sales"].protected == ("price", "tax")
    kinds = [nodes[name].kind for name in ("plain", "macro", "staged", "merged", "history", "listed")]
    assert kinds == ["table", "view", "ephemeral", "incremental", "snapshot", "dashboard"]


def test_default_names_are_dagster_dbts_and_never_collide(manifest):
    names = {node.unique_id: node.name for node in dbt_nodes(manifest, {"model.shop.macro": "own/key"})}
    assert len(set(names.values())) == len(names)
    expected = {"model.shop.twin": "raw/twin", "model.shop.versioned.v1": "versioned_v1", "model.shop.macro": "own/key"}
    assert expected.items() <= names.items()


def test_no_secret_is_stored(manifest, target, monkeypatch):
    monkeypatch.setenv("LINEAGE_TEST_SECRET", SECRET)
    stored = json.dumps([node.to_dict() for node in dbt_nodes(manifest, target=target)])
    assert SECRET not in stored + "".join(path.read_text() for path in (target / "sentinel").iterdir())


def test_without_the_project_file_a_variable_is_unknown(manifest):
    assert reach(Graph(dbt_nodes(manifest)), "price")["project_var"].decision == "review"


def test_an_edited_model_or_macro_is_rendered_again(manifest, target):
    assert dbt_nodes(manifest, target=target) == dbt_nodes(manifest, target=target)
    edited = deepcopy(manifest)
    model, macro = edited["nodes"]["model.shop.plain"], edited["macros"]["macro.shop.duckdb__cents"]
    model["raw_code"] = model["raw_code"].replace("price", "qty")
    assert holding(Graph(dbt_nodes(edited, target=target)), "plain") == {"qty"}
    macro["macro_sql"] = macro["macro_sql"].replace("100", "tax")
    assert holding(Graph(dbt_nodes(edited, target=target)), "macro") == {"price", "tax"}


@pytest.mark.parametrize("broken", [{}, [], {"nodes": {"model.a.b": {}}}, {"nodes": {"model.a.b": None}}])
def test_a_broken_manifest_is_refused(broken):
    with pytest.raises(SentinelError, match="dbt parse"):
        dbt_nodes(broken)
