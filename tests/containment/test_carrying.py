from dataclasses import replace

import pytest

from sentinel_dagster import SentinelError
from sentinel_dagster.containment import BuildTarget
from tests.project import nodes

MODELS = {
    "stg_orders": "select id, amount, discount from orders",
    "totals": "select sum(amount) as total, count(*) as n from stg_orders",
    "discounts": "select avg(discount) as average from stg_orders",
    "counts": "select n from totals",
}


def open_app(project, **kinds):
    app = project.app(None)
    app.graphs.describe("dagster", [replace(node, kind=kinds.get(node.name, "table")) for node in nodes(MODELS)])
    app.scan("orders")
    return app


def runnable(app):
    return {name for name in MODELS if app.gate.decide([name])[name].may_run}


def build(app, asset):
    targets = [BuildTarget(asset)]
    app.recorder.finish_build(app.recorder.start_build(targets), targets, {asset})


def pending(project):
    return {each.asset: each.why for each in project.read("rebuilds")}


def test_what_is_below_a_held_table_waits_and_says_for_which(project):
    app = open_app(project)
    project.corrupt()
    assert runnable(app) == set()
    assert project.held() == {"stg_orders", "totals"}
    assert "waits for stg_orders" in str(app.gate.decide(["discounts"])["discounts"])
    assert "waits for totals" in str(app.gate.decide(["counts"])["counts"])
    project.refresh()
    assert runnable(app) == set(MODELS)


def test_nothing_waits_for_a_held_view(project):
    app = open_app(project, stg_orders="view")
    project.corrupt()
    assert runnable(app) == {"discounts"}


def test_a_carrier_is_built_and_must_be_built_again_before_its_readers(project):
    project.configure(intermediate=["stg_*"])
    app = open_app(project)
    project.corrupt()
    assert runnable(app) == {"stg_orders", "discounts"}
    build(app, "stg_orders")
    build(app, "discounts")
    assert pending(project) == {"stg_orders": "carried"}

    project.refresh()
    assert runnable(app) == {"stg_orders"}
    assert "still carries the fault" in str(app.gate.decide(["totals"])["totals"])
    build(app, "stg_orders")
    assert (runnable(app), pending(project)) == (set(MODELS), {})


@pytest.mark.parametrize("kind", ["incremental", "snapshot"])
def test_what_would_keep_the_bad_rows_does_not_carry_them(project, kind):
    project.configure(intermediate=["stg_*"])
    app = open_app(project, stg_orders=kind)
    project.corrupt()
    assert runnable(app) == set()


@pytest.mark.parametrize("fault", ["delete from orders where id = 3", "alter table live_orders drop amount"])
def test_wrong_rows_and_a_failing_build_are_not_carried(project, fault):
    project.configure(intermediate=["stg_*"])
    app = open_app(project)
    project.sql(fault)
    assert runnable(app) == set()


def test_taking_an_asset_off_the_list_holds_it_at_once(project):
    project.configure(intermediate=["stg_*"])
    project.corrupt()
    (app := open_app(project)).recorder.deploy_graph("here")
    assert "stg_orders" in runnable(app)
    project.configure()
    (app := open_app(project)).recorder.deploy_graph("here")
    assert runnable(app) == set()


@pytest.mark.parametrize(("selector", "message"), [("state:modified", "selector methods"), ("@x", "not a name")])
def test_a_selector_that_is_not_understood_is_refused(project, selector, message):
    project.configure(intermediate=[selector])
    with pytest.raises(SentinelError, match=message):
        project.app()
