from dataclasses import replace

import pytest

from sentinel_dagster.containment import BuildTarget
from sentinel_dagster.containment.rebuilds import plan_rebuild
from tests.project import nodes

MODELS = {"history": "select id, amount from orders", "report": "select sum(amount) from history"}


@pytest.fixture
def app(project):
    app = project.app(None)
    history, report = nodes(MODELS)
    app.graphs.describe("dagster", [replace(history, kind="incremental"), report])
    app.scan("orders")
    build(app, "history")
    build(app, "report")
    return app


def build(app, asset, **options):
    targets = [BuildTarget(asset, **options)]
    app.recorder.finish_build(app.recorder.start_build(targets), targets, {asset})


def plan(app):
    with app.ledger.read() as tx:
        return plan_rebuild(app.graphs.union(tx), tx.rebuilds.all(), tx.holds.keys(), MODELS, automatic=False)


def break_and_repair(project, app):
    for change in (project.corrupt, project.refresh):
        change()
        app.scan("orders")


def test_a_tainted_incremental_model_needs_a_full_refresh_and_its_children_wait(project, app):
    break_and_repair(project, app)
    build(app, "history")
    assert plan(app).rebuilds == ()
    assert "full refresh" in plan(app).notes[0]
    assert plan(app).notes[1] == "report waits for history."
    build(app, "history", in_full=True)
    assert [each.asset for each in plan(app).rebuilds] == ["report"]


def test_what_was_built_while_the_copy_was_known_to_be_right_is_not_tainted(project, app):
    with app.ledger.read() as tx:
        scans, sequence = tx.scans.all(), tx.sequence()
    app.recorder.confirm_unchanged(scans, sequence, app.clock())
    break_and_repair(project, app)
    assert project.read("rebuilds") == []


def test_a_build_that_never_reported_its_end_is_tainted(project):
    (app := project.app()).scan("orders")
    app.recorder.start_build([BuildTarget("totals")])
    break_and_repair(project, app)
    assert [(each.asset, each.why) for each in project.read("rebuilds")] == [("totals", "tainted")]
