import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from sentinel_dagster import Lineage, SentinelError
from sentinel_dagster.lineage import Graph, Node, gaps, risk, what_if, why
from sentinel_dagster.lineage.sql import queries
from sentinel_dagster.model import Change, Fault, Severity

SALES = Node("sales", "external", columns=("id", "price", "email"), protected=("email",))
PRICE = [Fault(Change.VALUES, ("price",))]
DROPPED = [Fault(Change.DROPPED, ("price",))]
ROWS = [Fault(Change.ROWS)]


def model(name, sql, *parents, **more):
    return Node(name, parents=parents or ("sales",), sql=(sql,), **more)


def reach(nodes, faults=PRICE):
    return {asset.name: asset for asset in Graph([SALES, *nodes]).impact("sales", faults).assets}


def decisions(nodes, faults=PRICE):
    return {name: asset.decision.value for name, asset in reach(nodes, faults).items()}


def test_each_decision_carries_its_proof():
    nodes = [
        model("net", "select id, price * 0.8 as net from sales"),
        model("big", "select id from net where net > 100", "net"),
        model("ids", "select id from net", "net"),
        Node("forecast", parents=("net",)),
    ]
    assets = reach(nodes)
    assert (assets["net"].columns, assets["net"].path) == (("net",), ("sales.price", "net.net"))
    assert (assets["big"].columns, assets["big"].path) == (("id",), ("sales.price", "net.net", "big.*"))
    assert "through WHERE" in assets["big"].reason
    assert (assets["ids"].reads, assets["ids"].waits) == (("net.id",), True)
    assert "dagster/column_lineage" in assets["forecast"].reason
    assert list(assets).index("net") == 0


def test_several_faults_hold_what_any_of_them_holds():
    nodes = [model(name, f"select {name} from sales") for name in SALES.columns]
    faults = [*PRICE, Fault(Change.DROPPED, ("EMAIL",))]
    assert decisions(nodes, faults) == {"id": "continue", "price": "hold", "email": "hold"}
    assert set(decisions(nodes, ROWS).values()) == {"hold"}


def test_a_column_that_the_table_no_longer_has_is_still_traced():
    nodes = [model("staged", "select * from sales"), model("uses", "select tax from staged", "staged")]
    nodes.append(model("ignores", "select id from staged", "staged"))
    expected = {"staged": "hold", "uses": "hold", "ignores": "continue"}
    assert decisions(nodes, [Fault(Change.DROPPED, ("tax",))]) == expected


def test_a_python_asset_is_judged_by_what_it_declares():
    def declares(name, *pairs, parents=("sales",)):
        return Node(name, parents=parents, column_lineage={"score": pairs, "label": ()})

    nodes = [
        model("ids", "select id from sales"),
        declares("reads_it", ("sales", "Price")),
        model("score", "select score from reads_it", "reads_it"),
        model("label", "select label from reads_it", "reads_it"),
        declares("reads_other", ("sales", "id")),
        declares("mistyped", ("sales", "prize")),
        declares("omits_parent", ("ids", "id"), parents=("ids", "sales")),
        Node("undeclared", parents=("sales",)),
        Node("undeclared_but_safe", parents=("ids",)),
    ]
    assert decisions(nodes) == {
        "ids": "continue",
        "reads_it": "hold",
        "score": "hold",
        "label": "review",
        "reads_other": "continue",
        "mistyped": "review",
        "omits_parent": "review",
        "undeclared": "review",
        "undeclared_but_safe": "continue",
    }
    assert 'Did you mean "price"?' in reach(nodes)["mistyped"].reason


def test_declared_lineage_cannot_clear_a_sql_asset():
    declared = Node("big", parents=("sales",), column_lineage={"id": (("sales", "id"),)})
    assert decisions([declared, model("big", "select id from sales where price > 1")]) == {"big": "hold"}


def test_only_what_stores_nothing_is_exposed():
    nodes = [
        model("stored", "select * from sales"),
        model("live", "select * from sales", kind="view"),
        model("shielded", "select * from stored", "stored", kind="view"),
        model("mixed", "select live.id, stored.price from live, stored", "live", "stored", kind="view"),
        Node("on_view", "dashboard", ("live",), uses=(("", "price"),)),
        Node("on_table", "dashboard", ("stored",), uses=(("", "price"),)),
        Node("unlisted", "dashboard", ("sales",)),
        Node("other_column", "dashboard", ("sales",), uses=(("", "id"),)),
    ]
    assets = reach(nodes)
    assert {name for name, asset in assets.items() if asset.exposed} == {"live", "on_view", "unlisted"}
    assert {name for name, asset in assets.items() if asset.decision == "continue"} == {"other_column"}


def test_a_cycle_is_followed_round_and_reported():
    nodes = [
        model("a", "select price as x, y as z from sales, b", "sales", "b"),
        model("b", "select x as y from a", "a"),
        model("after", "select z from a", "a"),
        model("apart", "select 1 as one from a", "a"),
    ]
    graph = Graph([SALES, *nodes])
    assert decisions(nodes) == {"a": "hold", "b": "hold", "after": "hold", "apart": "continue"}
    assert "a -> b -> a" in graph.impact("sales", PRICE).notes[0]
    assert "a" not in {asset.name for asset in graph.impact("a", ROWS).assets}


def test_a_chain_deeper_than_the_stack_is_followed_to_its_end():
    names = ["sales", *(f"m{n}" for n in range(1100))]
    nodes = [model(name, f"select * from {names[n]}", names[n]) for n, name in enumerate(names[1:])]
    last = reach(nodes)["m1099"]
    assert (last.decision, len(last.path)) == ("hold", 1101)


def test_truncated_or_absent_lineage_is_never_complete():
    graph = Graph([SALES, Node("sales", incomplete="the catalog stopped at page 3")])
    for impact, note in ((graph.impact("sales", PRICE), "page 3"), (graph.impact("other", PRICE), "Nothing is known")):
        assert not impact.to_dict()["complete"]
        assert note in impact.notes[0]


def test_descriptions_of_one_asset_merge_in_either_order():
    ours = Node("m", "view", ("a",), ("db", "s", "m"), owners=("x",), criticality="low", sql=("select 1",))
    theirs = Node("m", "external", ("b",), owners=("y",), criticality="high", rebuild=False)
    for pair in ((ours, theirs), (theirs, ours)):
        node = Graph(pair).nodes["m"]
        assert (node.kind, node.sql, node.criticality, node.rebuild) == ("view", ours.sql, "high", False)
        assert (set(node.parents), set(node.owners)) == ({"a", "b"}, {"x", "y"})


def test_a_source_that_is_another_assets_table_passes_its_faults_on():
    nodes = [
        replace(SALES, relation=("main", "sales")),
        Node("shop/sales", "external", relation=("db", "main", "sales"), unique_id="source.p.shop.sales"),
        *(model(name, f"select {name} from db.main.sales", "shop/sales") for name in ("id", "price")),
    ]
    assert decisions(nodes) == {"shop/sales": "hold", "id": "continue", "price": "hold"}


def test_a_node_survives_json_and_fields_from_a_later_version():
    node = Node("m", parents=("a",), column_lineage={"x": (("a", "y"),)}, mentions=(("s", "t"),), rebuild=False)
    assert Node.from_dict(json.loads(json.dumps(node.to_dict())) | {"novel": 1}) == node
    assert Node.from_dict(Node("m", column_lineage={}).to_dict()).column_lineage == {}
    assert Node("m").to_dict() == {"name": "m"}


def test_names_resolve_by_their_last_parts():
    graph = Graph([Node("shop/Sales", relation=("db", "raw", "sold")), Node("a/items"), Node("b/items")])
    assert (
        graph.resolve("sales") == graph.find_table(("RAW", "sold")) == graph.find_table(("x", "sales")) == "shop/Sales"
    )
    assert graph.find_table(("other", "sold")) is None
    with pytest.raises(SentinelError, match="could be a/items or b/items"):
        graph.resolve("items")
    with pytest.raises(SentinelError, match='Did you mean "Sales"'):
        graph.resolve("sale")


class TestCache:
    NODES = (
        SALES,
        model("staged", "select * from sales"),
        model("big", "select id from staged where price > 1", "staged"),
    )

    def test_only_a_changed_model_is_analysed_again(self, tmp_path, monkeypatch):
        expected = Graph(self.NODES, tmp_path).impact("sales", DROPPED)
        analysed, analyse = [], queries.trace
        monkeypatch.setattr(
            queries, "trace", lambda node, parents: analysed.append(node.name) or analyse(node, parents)
        )
        assert Graph(self.NODES, tmp_path).impact("sales", DROPPED) == expected
        edited = Graph([*self.NODES[:2], model("big", "select id from staged", "staged")], tmp_path)
        assert edited.impact("sales", DROPPED).assets[1].decision == "continue"
        assert analysed == ["big"]

    def test_a_model_is_analysed_again_when_its_parents_columns_change(self, tmp_path):
        Graph(self.NODES, tmp_path).impact("sales", PRICE)
        wider = Graph([replace(SALES, columns=(*SALES.columns, "tax")), *self.NODES[1:]], tmp_path)
        assert wider.impact("sales", [Fault(Change.VALUES, ("tax",))]).assets[0].decision == "hold"

    @pytest.mark.parametrize("spoil", [lambda b: b"", lambda b: b[:-9], lambda b: b.replace(b"price", b"email")])
    def test_a_corrupt_cache_changes_no_answer(self, tmp_path, spoil):
        expected = Graph(self.NODES, tmp_path).impact("sales", PRICE)
        files = list(tmp_path.iterdir())
        assert len(files) == 2
        for path in files:
            path.write_bytes(spoil(path.read_bytes()))
        assert Graph(self.NODES, tmp_path).impact("sales", PRICE) == expected

    def test_a_shared_or_unusable_folder_changes_no_answer(self, tmp_path):
        (tmp_path / "file").touch()
        with ThreadPoolExecutor(4) as pool:
            folders = [tmp_path / "file", *[tmp_path / "shared"] * 8]
            answers = set(pool.map(lambda folder: Graph(self.NODES, folder).impact("sales", PRICE), folders))
        assert answers == {Graph(self.NODES).impact("sales", PRICE)}


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda lineage: lineage.impact("sale", ["price"]), 'Did you mean "sales"'),
        (lambda lineage: lineage.impact("sales", ["prize"]), 'no column "prize". Did you mean "price"'),
        (lambda lineage: lineage.impact("open", ["sise"]), 'nothing downstream names "sise". Did you mean "size"'),
        (lambda lineage: lineage.impact("sales", ["price"], change="drop"), 'Did you mean "dropped"'),
        (lambda lineage: lineage.impact("sales", [3]), "as text"),
        (lambda _: Lineage.from_sql({}, {}, "snowflak"), 'Did you mean "snowflake"'),
        (lambda _: Lineage.from_sql({"t": "id"}, {}), "must be a list"),
        (lambda _: Lineage.from_sql({"t": ["id"]}, {"m": None}), "as SQL text"),
        (lambda _: Lineage.from_sql({"t": ["id"]}, {"t": "select 1"}), "both a table and a model"),
        (lambda _: Lineage.from_sql(["t"], {}), "must map names"),
    ],
)
def test_a_mistake_is_refused_rather_than_answered(ask, message):
    with pytest.raises(SentinelError, match=message):
        ask(Lineage.from_sql({"sales": ["price"], "open": []}, {"m": "select size from open"}))


def test_tables_of_one_name_in_two_schemas_stay_apart():
    lineage = Lineage.from_sql({"eu.sales": ["price"], "us.sales": ["price"]}, {"m": "select price from db.EU.sales"})
    assert [len(lineage.impact(table, "price").assets) for table in ("eu.sales", "us.sales")] == [1, 0]


class TestWhy:
    GRAPH = Graph(
        [
            SALES,
            model("net", "select id, price * 2 as net from sales"),
            model("big", "select id from net where net > 1", "net"),
            model("both", "select net + price as total from net, sales", "net", "sales"),
            model("ids", "select id from net", "net"),
            model("count", "select count(*) as n from ids", "ids"),
            Node("forecast", parents=("net",)),
        ]
    )

    @pytest.mark.parametrize(
        ("asset", "evidence"),
        [
            ("big", [("in sales.price", "continue"), ("to net.net", "continue"), ("through WHERE", "continue")]),
            ("both", [("in sales.price", "continue"), ("to both.total", "hold")]),
            ("forecast", [("in sales.price", "continue"), ("to net.net", "continue"), ("declare", "continue")]),
            ("count", [("SQL of net", "review"), ("SQL of ids", "review")]),
        ],
    )
    def test_each_piece_says_what_the_decision_would_be_without_it(self, asset, evidence):
        found = why(self.GRAPH, self.GRAPH.impact("sales", PRICE), asset).evidence
        for (fact, without), (words, expected) in zip(found, evidence, strict=True):
            assert words in fact
            assert without == expected

    def test_wrong_rows_need_only_the_dependency(self):
        found = why(self.GRAPH, self.GRAPH.impact("sales", ROWS), "ids").evidence
        assert [piece.without for piece in found] == ["continue"] * 3

    def test_an_asset_that_is_not_downstream_is_refused(self):
        with pytest.raises(SentinelError, match="not downstream"):
            why(self.GRAPH, self.GRAPH.impact("ids", ROWS), "big")


def test_gaps_are_ranked_by_the_reviews_they_cause():
    nodes = [
        replace(SALES, owners=("team:data",)),
        model("ids", "select id from sales", owners=("team:data",)),
        Node("narrow", parents=("ids",), owners=("team:data",)),
        Node("wide", parents=("sales",), owners=("team:data",)),
        model("below", "select * from wide", "wide"),
    ]
    found = gaps(Graph([*nodes, Node("lonely")]), {"sales": False, "lonely": True})
    assert [(gap.asset, gap.kind, gap.reviews, gap.holds) for gap in found] == [
        ("wide", "lineage", 6, 0),
        ("narrow", "lineage", 1, 0),
        ("sales", "key", 0, 4),
        ("lonely", "lineage", 0, 0),
        ("below", "owner", 0, 3),
    ]


def test_risk_is_the_sum_of_its_parts():
    board = Node("board", "dashboard", ("sales",), uses=(("", "email"),), criticality="high")
    graph = Graph([replace(SALES, owners=("team:data",)), board])

    def points(column, severity):
        document = risk(graph, "sales", severity, what_if(graph, "sales", [column], None)).to_dict()
        assert document["score"] == sum(part["points"] for part in document["parts"])
        assert sum(part["most"] for part in document["parts"]) == 100
        return {part["name"]: part["points"] for part in document["parts"] if part["points"]}

    assert points("price", Severity.WARN) == {"severity": 10}
    assert points("email", Severity.ERROR) == {
        "severity": 30,
        "reach": 9,
        "criticality": 15,
        "personal data": 15,
        "owners": 5,
    }


def test_a_seed_and_the_source_that_is_declared_on_it_are_one_table():
    table = {"relation": ("db", "raw", "sales"), "columns": SALES.columns}
    graph = Graph(
        [Node("seed", **table), Node("sales", **table), model("ids", "select id from db.raw.sales", "seed", "sales")]
    )
    for root in ("seed", "sales"):
        found = [graph.impact(root, [Fault(Change.VALUES, (column,))]).assets[-1] for column in ("id", "price")]
        assert [asset.decision for asset in found] == ["hold", "continue"]
