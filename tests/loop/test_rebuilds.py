from dataclasses import replace

import pytest

from sentinel_dagster.checks.copy import confirm
from sentinel_dagster.ledger import Build
from sentinel_dagster.loop.failures import record_build
from sentinel_dagster.loop.rebuilds import plan_rebuild
from tests.project import nodes

MODELS = {"history": "select id, amount from orders", "report": "select sum(amount) from history"}


@pytest.fixture
def loop(project):
    loop = project.loop(None)
    history, report = nodes(MODELS)
    loop.graphs.describe("dagster", [replace(history, kind="incremental"), report])
    loop.scan("orders")
    build(loop, "history")
    build(loop, "report")
    return loop


def build(loop, asset, **options):
    with loop.ledger.write() as tx:
        record_build(tx, loop.graphs.union(tx), Build(asset, tx.now), **options)


def plan(loop):
    with loop.ledger.read() as tx:
        return plan_rebuild(tx, loop.graphs.union(tx), MODELS, automatic=False)


def break_and_repair(project, loop):
    for change in (project.corrupt, project.refresh):
        change()
        loop.scan("orders")


def test_a_tainted_incremental_model_needs_a_full_refresh_and_its_children_wait(project, loop):
    break_and_repair(project, loop)
    build(loop, "history")
    assert plan(loop).debts == ()
    assert "full refresh" in plan(loop).notes[0]
    assert plan(loop).notes[1] == "report waits for history."
    build(loop, "history", in_full=True)
    assert [debt.asset for debt in plan(loop).debts] == ["report"]


def test_what_was_built_while_the_copy_was_known_to_be_right_is_not_tainted(project, loop):
    confirm(loop, [(project.read("scans")[0], loop.clock())])
    break_and_repair(project, loop)
    assert project.read("rebuilds") == []
