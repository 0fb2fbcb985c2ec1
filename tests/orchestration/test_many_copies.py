"""One copy that is slow or broken, or one run that is, delays no other."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from threading import Event

import dagster as dg
import pytest

from sentinel_dagster import api
from sentinel_dagster.compare import poller as poller
from sentinel_dagster.deadline import side_by_side
from sentinel_dagster.engines.duckdb.engine import DuckDBEngine
from sentinel_dagster.integrations.dagster import runs
from sentinel_dagster.integrations.dagster.internals import latest_evaluations
from tests.dagster_dev import until
from tests.orchestration.assets import asked_for, checks, reader

pytestmark = pytest.mark.slow

SCANNER = "sentinel_scan_on_change"


@pytest.fixture
def defs(project, instance):
    project.sql("create table early as from orders; create table other as from orders")
    others = {name: {"source": "db.main.live_orders", "copy": f"db.main.{name}"} for name in ("early", "other")}
    project.configure(copies=others)
    defs = project.guard(dg.Definitions([reader("hurt", "amount", [])]))
    assert all(check.passed for check in checks(run(defs, instance)).values())
    return defs


def run(defs, instance, request=None):
    config, tags = (request.run_config, request.tags) if request else (None, None)
    return defs.resolve_job_def("sentinel_scan").execute_in_process(config, instance, tags=tags)


def shown(instance, asset):
    key = dg.AssetCheckKey(dg.AssetKey(asset), "sentinel_rows")
    return latest_evaluations(instance, [key])[key]


@pytest.fixture
def hanging(monkeypatch):
    """While it lasts, opening the table `early` does not return."""

    @contextmanager
    def hanging():
        over, original = Event(), DuckDBEngine.open_together
        monkeypatch.setattr(poller, "PATIENCE", 2)
        monkeypatch.setattr(
            DuckDBEngine,
            "open_together",
            lambda self, names: (names[0].parts[-1] == "early" and over.wait(), original(self, names))[1],
        )
        try:
            yield
        finally:
            over.set()

    return hanging


def test_one_run_scans_all_that_changed_and_no_others(project, defs, tick, instance):
    project.sql("delete from early where id = 1; drop table other")
    (request,) = tick(defs, SCANNER).run_requests
    results = checks(run(defs, instance, request))
    assert {asset: result.metadata["verdict"].value for (asset, _), result in results.items()} == {
        "early": "drifted",
        "other": "error",
    }


def test_a_table_that_never_answers_keeps_no_other_from_its_scan(project, defs, tick, hanging):
    project.corrupt()
    with hanging():
        assert asked_for(*tick(defs, SCANNER).run_requests) == ["orders"]


def test_a_scan_that_never_ends_keeps_no_other_from_its_holds_its_checks_or_its_next_scan(
    project, defs, tick, instance, hanging
):
    project.sql("delete from early where id = 1")
    project.corrupt()
    (request,) = tick(defs, SCANNER).run_requests
    with ThreadPoolExecutor() as pool, hanging():
        running = pool.submit(run, defs, instance, request)
        until(lambda: project.held() == {"hurt"} and project.read("scans", check="orders")[0].in_dagster)
        assert not shown(instance, "orders").passed
        project.refresh()
        assert asked_for(*tick(defs, SCANNER).run_requests) == ["orders"]
        assert not running.done()
    assert running.result().success


def test_a_lane_that_hangs_leaves_turns_for_the_others():
    over = Event()
    ended = side_by_side(lambda item: item == "hangs" and over.wait(), [["hangs"] * 9, ["ends"] * 9], 2)
    assert [next(ended)[0] for _ in range(9)] == ["ends"] * 9
    over.set()
    assert len(list(ended)) == 9


def test_a_run_that_was_killed_is_followed_by_another(project, defs, tick, instance, monkeypatch):
    project.corrupt()
    (request,) = tick(defs, SCANNER).run_requests
    started = dg.DagsterRunStatus.STARTED
    instance.add_run(dg.DagsterRun("sentinel_scan", run_config=request.run_config, tags=request.tags, status=started))
    project.corrupt()
    assert not tick(defs, SCANNER).run_requests
    monkeypatch.setattr(runs, "now", lambda: datetime.now(UTC) + timedelta(minutes=2))
    assert asked_for(*tick(defs, SCANNER).run_requests) == ["orders"]


@pytest.fixture
def skewed(project, monkeypatch):
    """Sensors and runs take the project's clock."""
    monkeypatch.setattr(api, "App", lambda _settings: project.app(None))


def test_lag_that_runs_out_is_scanned_at_once_though_no_tick_saw_the_scan_before(project, skewed, tick, instance):
    project.sql("alter table live_orders add column seen timestamptz default '2026-01-01'")
    project.refresh()
    project.configure({"max_lag": "2m", "watermark": "seen"})
    run(defs := project.guard(dg.Definitions([reader("hurt", "amount", [])])), instance)
    project.sql("insert into live_orders (id, seen) values (99, now())")
    run(defs, instance, *tick(defs, SCANNER).run_requests)
    assert (project.read("scans")[0].verdict, project.held()) == ("lagging", set())
    project.skew = timedelta(seconds=125)
    (request,) = tick(defs, SCANNER).run_requests
    run(defs, instance, request)
    assert project.held() == {"hurt"}


def test_a_scan_killed_before_its_checks_were_stored_is_repeated_after_a_minute(project, skewed, defs, tick):
    project.corrupt()
    assert tick(defs, SCANNER).run_requests
    project.app(None).scan("orders")
    project.skew = timedelta(seconds=61)
    assert asked_for(*tick(defs, SCANNER).run_requests) == ["orders"]


@pytest.mark.parametrize(("seconds", "turns"), [(20, ["orders", "early"]), (600, ["early", "orders"])])
def test_a_copy_whose_run_was_lost_goes_before_quicker_ones_unless_it_would_hold_them_up_for_longer(
    project, skewed, defs, tick, instance, seconds, turns
):
    project.configure(copies={"early": {"source": "db.main.live_orders", "copy": "db.main.early"}}, scans_at_once=1)
    defs = project.guard(dg.Definitions())
    with project.app(None).ledger.record() as tx:
        tx.scans.put(replace(tx.scans.get(check="orders"), seconds=seconds))
    project.corrupt()
    assert asked_for(*tick(defs, SCANNER).run_requests) == ["orders"]
    project.skew = timedelta(seconds=70)
    project.sql("delete from early where id = 1")
    results = checks(run(defs, instance, *tick(defs, SCANNER).run_requests))
    assert list(dict.fromkeys(asset for asset, _ in results)) == turns


def test_a_result_is_about_the_copys_latest_materialization(defs, instance):
    instance.report_runless_asset_event(dg.AssetMaterialization("orders"))
    run(defs, instance)
    (written,) = instance.fetch_materializations(dg.AssetKey("orders"), 1).records
    assert shown(instance, "orders").target_materialization_data.storage_id == written.storage_id


def test_an_overdue_copy_turns_red_and_fails_the_watch_until_it_is_scanned(project, defs, tick, instance):
    assert "checked in time" in tick(defs, "sentinel_watch").skip_message
    assert len(project.read("heartbeats")) == len(defs.sensors)
    project.skew = timedelta(hours=-3)
    with (app := project.app(None)).ledger.record() as tx:
        tx.scans.clear(check="orders")
    app.scan("orders")
    app.heartbeats.beat("sentinel_holds", due={"none": app.clock()})
    with pytest.raises(dg.Failure, match=r"(?s)sentinel_holds has not ended a tick.*orders was last checked"):
        tick(defs, "sentinel_watch")
    assert (shown(instance, "orders").passed, shown(instance, "other").passed) == (False, True)
    run(defs, instance, *tick(defs, SCANNER).run_requests)
    tick(defs, "sentinel_holds")
    assert (shown(instance, "orders").passed, "in time" in tick(defs, "sentinel_watch").skip_message) == (True, True)


def test_a_ledger_that_is_down_is_told_once(project, tick, slack):
    project.configure(notifications=slack.settings)
    (project.root / ".sentinel/ledger.db").mkdir(parents=True)
    defs = project.guard(dg.Definitions())
    for _ in range(2):
        with pytest.raises(Exception, match="ledger"):
            tick(defs, "sentinel_watch")
    assert [(post["event"], "ledger.db" in post["lines"]["Ledger"]) for post in slack.hooks] == [("unhealthy", True)]


def test_a_build_that_never_reached_the_ledger_is_still_tainted(project, defs, tick, instance):
    project.corrupt()
    instance.report_runless_asset_event(dg.AssetMaterialization("hurt"))
    run(defs, instance)
    tick(defs, "sentinel_holds")
    assert [(debt.asset, debt.why) for debt in project.read("rebuilds")] == [("hurt", "tainted")]


def test_an_asset_deployed_during_an_incident_is_held_whichever_step_stores_the_new_graph(project, defs, launch):
    project.corrupt()
    project.app(None).scan("orders")
    loose = dg.asset(name="loose")(lambda: None)
    launch(project.guard(dg.Definitions([reader("hurt", "amount", []), reader("new", "amount", []), loose])), "loose")
    assert project.held() == {"hurt", "new"}


def test_no_scan_is_left_to_import_sqlalchemy_while_dagster_is_using_it(project):
    lake = {"type": "iceberg", "uri": "sqlite:///catalog.db"}
    project.configure(connections={"db": {"type": "duckdb", "path": "shop.duckdb"}, "lake": lake})
    program = f"""
import sys, dagster, sentinel_dagster
sentinel_dagster.Sentinel.from_file({str(project.config)!r}).guard(dagster.Definitions())
loaded = set(sys.modules)
import pyiceberg.catalog.sql
print([name for name in sys.modules.keys() - loaded if name.startswith("sqlalchemy.orm")])"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr


def test_a_table_or_an_asset_may_have_a_name_that_dagster_refuses_for_an_input(project, instance):
    names = ["order items", "class", "config", "größe$", "a-b", "a_b"]
    project.sql("create schema live; create schema raw")
    for name in names:
        project.sql(f'create table live."{name}" as select 1 id; create table raw."{name}" as select 1 id')
    project.sql('update raw."order items" set id = 2')
    project.configure(copies={"all": {"source": "db.live.*", "copy": "db.raw.*"}})
    project.app(None).wildcards.expand()
    below = [dg.asset(key=key, deps=["orders"])(lambda: None) for key in (["x", "y"], "x_y")]
    defs = project.guard(dg.Definitions(below))
    job = defs.resolve_implicit_global_asset_job_def()
    results = job.execute_in_process(instance=instance).get_asset_check_evaluations()
    rows = {each.asset_key.path[0]: each.passed for each in results if each.check_name == "sentinel_rows"}
    assert rows == dict.fromkeys([*names, "orders"], True) | {"order items": False}
