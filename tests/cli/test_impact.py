import json

import pytest
from click.testing import CliRunner

from sentinel_dagster.cli import main
from sentinel_dagster.cli.impact import show
from sentinel_dagster.lineage import Graph, Node
from sentinel_dagster.model import Change, Fault

SETTINGS = """
connections:
  local: {type: duckdb, path: never-opened.duckdb}
copies:
  revenue:
    source: local.live.sales
    copy: local.main.sales_copy
    rename: {amount: price}
dbt:
  project: .
"""
SOURCE = "source.shop.main.sales_copy"
FROM = "from {{ source('main', 'sales_copy') }}"


def entry(kind, name, parent=None, **more):
    fields = {"resource_type": kind, "name": name, "package_name": "shop", "schema": "main", "config": {}}
    return fields | {"depends_on": {"nodes": [parent] if parent else []}} | more


@pytest.fixture
def sentinel(tmp_path):
    manifest = {
        "metadata": {"adapter_type": "duckdb"},
        "sources": {SOURCE: entry("source", "sales_copy", source_name="main")},
        "nodes": {
            "model.shop.big": entry("model", "big", SOURCE, raw_code=f"select id {FROM} where price > 9"),
            "model.shop.ids": entry("model", "ids", SOURCE, raw_code=f"select id {FROM}"),
        },
        "exposures": {"exposure.shop.board": entry("exposure", "board", SOURCE)},
    }
    (tmp_path / "target").mkdir()
    (tmp_path / "target" / "manifest.json").write_text(json.dumps(manifest))
    (tmp_path / "sentinel.yaml").write_text(SETTINGS)
    return lambda *words: CliRunner().invoke(main, [*words, "--config", str(tmp_path / "sentinel.yaml")])


def decisions(result):
    assert result.exit_code == 0, result.output
    return {asset["name"]: asset["decision"] for asset in json.loads(result.stdout)["assets"]}


@pytest.mark.parametrize(
    "target",
    ["sales_copy.price", "main/sales_copy.PRICE", "revenue.price", "local.main.sales_copy.price", "live.sales.amount"],
)
def test_a_copy_goes_by_any_of_its_names(sentinel, target):
    assert decisions(sentinel("impact", target, "--json")) == {"big": "hold", "ids": "continue", "board": "review"}


def test_a_table_alone_means_its_rows(sentinel):
    assert set(decisions(sentinel("impact", "revenue", "--json")).values()) == {"hold"}


def test_the_tree_gives_each_decision_its_reason(sentinel):
    output = sentinel("impact", "revenue.price").stdout
    for words in ("hold big", "through WHERE", "review board (dashboard) exposed", "1 hold, 1 review, 1 continue"):
        assert words in output


def test_why_shows_the_evidence(sentinel):
    assert "Without it" in sentinel("impact", "revenue.price", "--why", "big").stdout
    why = json.loads(sentinel("impact", "revenue.price", "--why", "ids", "--json").stdout)["why"]
    assert (why["decision"], [piece["without"] for piece in why["evidence"]]) == ("continue", ["review"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["sales_cpy.price"], 'Did you mean "sales_copy"?'),
        (["big.ids"], 'Did you mean "id"?'),
        (["revenue.prize"], 'Did you mean "price"?'),
        (["revenue."], "Name a column"),
        (["revenue.price", "--why", "bigg"], 'Did you mean "big"?'),
    ],
)
def test_a_mistyped_name_is_refused(sentinel, words, message):
    result = sentinel("impact", *words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_gaps_says_how_to_close_the_worst_first(sentinel):
    first, second, *_ = json.loads(sentinel("gaps", "--json").stdout)["gaps"]
    assert (first["asset"], first["reviews"], second["kind"]) == ("board", 2, "key")
    assert "meta.columns" in sentinel("gaps").stdout


def test_a_deep_tree_of_odd_names_is_drawn_as_text(capsys):
    names = [f"[red]\x1b{n}" for n in range(60)]
    graph = Graph(Node(name, parents=(names[n],)) for n, name in enumerate(names[1:]))
    show(graph.impact(names[0], [Fault(Change.ROWS)]))
    output = capsys.readouterr().out
    assert "hold [red]\\x1b59" in output
    assert "\x1b" not in output
