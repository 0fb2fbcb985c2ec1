import random
from dataclasses import replace

import pytest

from sentinel_dagster.containment.rules import is_needed
from sentinel_dagster.lineage import Graph, Node, gaps
from sentinel_dagster.model import Change, Fault
from tests.lineage.rebuilding import TABLES, build, connect, random_models
from tests.lineage.test_graph import SALES, model, reach

WIDE = "select id, price * 2 as doubled, email from sales"


def test_the_hold_falls_on_the_first_reader_that_is_not_intermediate():
    assets = reach(
        [
            model("staged", WIDE, intermediate=True),
            model("wide", "select * from staged", "staged", intermediate=True),
            model("money", "select sum(doubled) from wide", "wide"),
            model("people", "select email from wide", "wide"),
        ]
    )
    found = {name: (asset.decision, asset.carries, asset.waits) for name, asset in assets.items()}
    assert found == {
        "staged": ("continue", ("doubled",), False),
        "wide": ("continue", ("doubled",), False),
        "money": ("hold", (), False),
        "people": ("continue", (), False),
    }


@pytest.mark.parametrize(("shown", "decision"), [("doubled", "hold"), ("email", "continue")])
def test_no_table_carries_a_wrong_column_to_a_dashboard(shown, decision):
    board = Node("board", "dashboard", ("staged",), uses=(("staged", shown),))
    assets = reach([model("staged", WIDE, intermediate=True), board])
    assert (assets["staged"].decision, assets["board"].exposed) == (decision, False)


def test_an_asset_under_review_carries_nothing():
    assert reach([Node("opaque", parents=("sales",), intermediate=True)])["opaque"].decision == "review"


def test_gaps_name_the_tables_worth_listing():
    readers = [model(name, f"select {name} from staged", "staged") for name in ("id", "doubled", "email")]

    def suggested(**listed):
        found = gaps(Graph([SALES, model("staged", WIDE, **listed), *readers]), {"sales": True})
        return {gap.asset: gap.holds for gap in found if gap.kind == "intermediate"}

    assert (suggested(), suggested(intermediate=True)) == ({"staged": 6}, {})


@pytest.mark.parametrize("seed", range(6))
def test_only_carriers_differ_when_duckdb_builds_what_may_run_from_a_corrupted_table(seed):
    rng, models = random.Random(seed), random_models(seed, 10)
    nodes = [Node(name, "external", columns=tuple(columns)) for name, columns in TABLES.items()]
    for name, sql in models.items():
        parents = tuple(parent for parent in (*TABLES, *models) if f" {parent} " in f"{sql} ")
        nodes.append(Node(name, parents=parents, sql=(sql,), dialect="duckdb", intermediate=rng.random() < 0.7))
    data = {name: [[rng.randrange(6) for _ in columns] for _ in range(12)] for name, columns in TABLES.items()}
    with connect() as db:
        clean = build(db, models, TABLES, data)
        for at, column in enumerate(TABLES["sales"]):
            assets = Graph(nodes).impact("sales", [Fault(Change.VALUES, (column,))]).assets
            built = [asset for asset in assets if asset.decision == "continue" and not asset.waits]
            wrong = [[*row[:at], rng.randrange(6), *row[at + 1 :]] for row in data["sales"]]
            now = build(db, models, TABLES, data | {"sales": wrong})
            assert {asset.name for asset in built if now[asset.name] != clean[asset.name]} <= {
                asset.name for asset in built if asset.carries and nodes[2 + int(asset.name[1:])].intermediate
            }


@pytest.mark.parametrize(
    "sql",
    [
        "select *, price as cost from sales",
        "with raw as (select *, price as cost from sales) select id, cost from raw",
        "with raw as (select *, price as cost from sales) select * from raw where cost > 0",
    ],
)
def test_a_column_that_a_model_defines_beside_a_star_is_not_missed_when_its_parent_has_lost_it(sql):
    nodes = [model("staged", sql), model("costs", "select sum(cost) from staged", "staged")]
    assert {asset.decision for asset in reach(nodes, [Fault(Change.DROPPED, ("cost",))]).values()} == {"continue"}
    # While the parent has it too, DuckDB gives the name to the parent's.
    before = Graph([replace(SALES, columns=(*SALES.columns, "cost")), *nodes])
    assert before.impact("sales", [Fault(Change.DROPPED, ("cost",))]).assets[-1].decision == "hold"
    assert not is_needed(before, "sales", "cost")
    assert is_needed(before, "sales", "price")
