"""What a fault means for the readers of a published table."""

from datetime import timedelta

import dagster as dg
import pytest
from click.testing import CliRunner

from sentinel_dagster.cli import main
from sentinel_dagster.config import load_settings
from sentinel_dagster.discovery.search import discover
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.lineage import Node
from sentinel_dagster.model import Change, Fault, Finding, Severity
from tests.orchestration.assets import built, checks, reader
from tests.project import MODELS, nodes

PUBLISH = {"publish": "db.main.served"}


@pytest.fixture
def app(project):
    def app():
        made = project.app(None)
        view = Node("total", "view", ("served",), sql=("select sum(amount) as n from served",), dialect="duckdb")
        report = Node("rates", parents=("served",), sql=("select avg(discount) as n from served",), dialect="duckdb")
        made.graphs.describe("dagster", [*nodes(MODELS), view, report])
        return made

    project.configure(PUBLISH | {"max_lag": "1h"})
    return app


def total(project):
    return project.sql("select sum(amount) from served")[0][0]


def test_a_fault_that_was_kept_out_holds_the_copys_readers_only(project, app):
    app().scan("orders")
    project.corrupt()
    incident = app().scan("orders").incident
    assert (project.held(), total(project)) == ({"totals", "large"}, 1900)
    assert [(r["decision"], r["exposed"]) for r in incident.reach if r["name"] == "total"] == [("continue", False)]
    project.skew = timedelta(days=1)
    assert app().gate.decide(["total"])["total"].may_run


def test_past_max_lag_it_is_stale_and_holds_what_the_lag_reaches(project, app):
    app().scan("orders")
    project.corrupt("discount")
    project.sql("update live_orders set amount = 0 where id = 5")
    app().scan("orders")
    assert project.held() == {"discounts"}
    project.skew = timedelta(hours=1)
    assert not app().gate.decide(["total"])["total"].may_run
    assert [hold.exposed for hold in project.read("holds", asset="total")] == [True]
    assert ("rates" in project.held(), len(project.read("incidents"))) == (False, 1)
    assert app().diagnoser.diagnose(project.read("incidents")[0].id).error is None
    project.refresh()
    assert (app().scan("orders").incident, project.held(), total(project)) == (None, set(), 1850)


def test_two_emptied_tables_are_published_only_once_they_have_stayed_empty(project, app):
    def scan_emptied(after):
        project.sql("delete from live_orders; delete from orders")
        project.skew = timedelta(minutes=after)
        app().scan("orders")
        return total(project)

    project.sql("create table kept as from live_orders")
    app().scan("orders")
    assert (scan_emptied(0), project.held()) == (1900, set())
    project.sql("insert into live_orders from kept; insert into orders from kept")
    app().scan("orders")
    assert [scan_emptied(minutes) for minutes in (61, 120, 122)] == [1900, 1900, None]


def test_a_gate_publishes_before_a_reader_is_built_and_blocks_while_nothing_has_passed(project, app):
    project.corrupt()
    assert not app().gate.decide(["rates"])["rates"].may_run
    project.refresh()
    assert (app().gate.decide(["rates"])["rates"].may_run, total(project)) == (True, 1900)
    project.sql("delete from served where id = 1")
    assert not app().gate.decide(["rates"])["rates"].may_run
    project.sql("drop table served")
    assert (app().gate.decide(["rates"])["rates"].may_run, total(project)) == (True, 1900)


def test_a_fault_that_another_check_finds_reaches_readers_and_stops_publishing(project, app):
    app().scan("orders")
    failure = Finding("orders", "check:positive", "failed_check", Severity.ERROR, "No.", "Pass.", (Fault(Change.ROWS),))
    project.report(failure, app())
    assert {"total", "rates"} <= project.held()
    project.sql("update live_orders set amount = 0; update orders set amount = 0")
    app().scan("orders")
    assert total(project) == 1900


def test_neither_a_diff_nor_a_dry_run_publishes(project, app):
    for command in (["diff"], ["scan", "--dry-run"]):
        assert CliRunner().invoke(main, [*command, "--config", str(project.config)]).exit_code == 0
    assert ("served",) not in project.sql("show tables")


def test_the_published_table_is_no_undeclared_copy(project, app):
    app().scan("orders")
    assert (app().phantoms.run(), project.read("findings"), discover(app().settings, dict).proposals) == ([], [], {})


def test_what_is_protected_in_the_copy_is_in_the_published_table(project, app):
    project.configure(PUBLISH | {"protected": "email"})
    assert app().queries().classification.masker("served").protects("email")


@pytest.mark.parametrize("goes_through", [False, True])
def test_a_process_that_dies_around_the_commit_leaves_the_table_sentinels(project, app, monkeypatch, goes_through):
    from sentinel_dagster.engines.staging import StagingArea

    def dying(area, writes):
        if goes_through:
            area.commit(writes)
        raise KeyboardInterrupt

    app().scan("orders")
    project.sql("update live_orders set amount = 1; update orders set amount = 1")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StagingArea, "swap", dying)
        app().scan("orders")
    assert (app().scan("orders").findings, total(project)) == ((), 20)
    app().publisher.roll_back("orders", "owner", "to see")
    assert total(project) == 1900


def test_dagster_shows_the_table_below_its_copy_and_says_what_it_serves(project, app):
    defs = project.guard(dg.Definitions(assets=[reader("report", "amount", [], "served")]))
    assert defs.resolve_asset_graph().get(dg.AssetKey("served")).parent_keys == {dg.AssetKey("orders")}
    with dg.DagsterInstance.ephemeral() as instance:
        scan = defs.resolve_job_def("sentinel_scan")
        scan.execute_in_process(instance=instance)
        assert instance.get_latest_materialization_event(dg.AssetKey("served"))
        project.corrupt()
        failed = checks(scan.execute_in_process(instance=instance))["orders", "sentinel_rows"]
        assert (failed.passed, "is serving checked data from" in failed.description) == (False, True)
        assert built(defs.resolve_implicit_global_asset_job_def().execute_in_process(instance=instance)) == {"report"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"publish": "db.main.orders"}, "the same table as copies.orders.copy"),
        ({"publish": "db.main.LIVE_ORDERS"}, "the same table as copies.orders.source"),
        ({"publish": "bd.main.served"}, "unknown connection"),
        ({"publish_group": "shop"}, "needs `publish`"),
    ],
)
def test_a_mistaken_option_is_refused(project, options, message):
    project.configure(options)
    with pytest.raises(SentinelError, match=message):
        load_settings(project.config)
