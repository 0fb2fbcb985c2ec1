"""What can go wrong between machines, deploys and steps, through Dagster and the command line as users run them."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from threading import Barrier
from unittest import mock

import dagster as dg
import pytest
from click.testing import CliRunner

from sentinel_dagster.cli import main
from sentinel_dagster.compare import Comparer
from tests.project import MODELS

pytestmark = pytest.mark.slow


def ask(project, asset="totals", models=MODELS):
    return project.app(models).gate.decide([asset])[asset]


def sentinel(project, *arguments):
    return CliRunner().invoke(main, [*arguments, "--config", str(project.config)])


def to_rebuild(project):
    listed = json.loads(sentinel(project, "holds", "--json").stdout)["rebuild"]
    return {(each["asset"], each["partition"], each["why"]) for each in listed}


def reader(name, work=lambda: None, **options):
    return dg.asset(name=name, deps=["orders"], **options)(lambda: work())


def guarded(project, *assets):
    return project.guard(dg.Definitions([dg.AssetSpec("orders"), *assets]))


def build(defs, name, **options):
    job = defs.resolve_implicit_job_def_def_for_assets([dg.AssetKey(name)])
    result = job.execute_in_process(asset_selection=[dg.AssetKey(name)], **options)
    return bool(result.get_asset_materialization_events())


def test_a_scan_counts_though_the_one_before_it_ran_on_a_clock_that_is_ahead(project):
    project.skew = timedelta(seconds=60)
    project.incident()
    project.skew = timedelta(0)
    project.corrupt()
    assert ask(project).holds


def test_a_step_that_started_before_a_deploy_does_not_release_the_new_model(project):
    def deploy_during_the_step():
        project.corrupt()
        new = guarded(project, reader("slow"), reader("new"))
        assert not build(new, "new")

    assert build(guarded(project, reader("slow", deploy_during_the_step)), "slow")
    assert project.held() == {"slow", "new"}


@pytest.mark.parametrize(
    "options",
    [
        {"where": "id in (select id from wanted)"},
        {"query": "select * from {source} where id in (select id from wanted)"},
        {"copy_where": "id in (select id from wanted)"},
    ],
)
def test_a_gate_scans_after_a_write_to_a_table_that_a_filter_reads(project, options):
    project.sql("create table wanted as select id from orders")
    project.configure(options)
    assert ask(project).may_run
    project.sql("delete from wanted where id = 3")
    assert ask(project).holds


def test_every_partition_that_was_built_from_a_bad_copy_needs_a_rebuild(project):
    project.configure(mode="observe")
    project.incident()
    defs = guarded(project, reader("daily", partitions_def=dg.StaticPartitionsDefinition(["a", "b", "c"])))
    for partition in "abc":
        assert build(defs, "daily", partition_key=partition)
    for change in (project.corrupt, project.refresh):
        change()
        project.app(None).scan("orders")
    assert to_rebuild(project) == {("daily", partition, "tainted") for partition in "abc"}


@pytest.mark.parametrize("command", ["release", "snooze"])
@pytest.mark.parametrize(
    ("then", "may_run"),
    [
        ("delete from orders", False),
        ("update orders set amount = 0", False),
        ("update orders set amount = 30 where id = 3", True),
    ],
)
def test_a_release_lapses_when_its_fault_gets_worse(project, command, then, may_run):
    project.corrupt(where="id in (3, 4)")
    project.incident()
    assert sentinel(project, command, "totals", "--reason", "two cells").exit_code == 0
    assert ask(project).may_run
    project.sql(then)
    assert ask(project).may_run is may_run


def test_a_build_is_tainted_by_an_incident_that_opens_and_resolves_while_it_runs(project):
    def break_and_repair():
        for change in (project.corrupt, project.refresh):
            change()
            project.app(None).scan("orders")

    assert build(guarded(project, reader("slow", break_and_repair)), "slow")
    assert to_rebuild(project) == {("slow", None, "tainted")}


@pytest.mark.parametrize("table", ["refunds", "refunds_v2"])
def test_a_mistyped_asset_blocks_only_what_may_depend_on_it_and_loading_says_so(project, caplog, table):
    project.sql(f"create table {table} as from orders")
    mistyped = {"source": "db.main.live_orders", "copy": f"db.main.{table}", "asset": f"refnuds_{table}"}
    project.configure(copies={"refunds": mistyped})
    models = MODELS | {"refunded": "select sum(amount) from refunds"}
    assert ask(project, "totals", models).may_run
    assert "copies.refunds can't be matched" in ask(project, "refunded", models).unknown[0]
    defs = guarded(project, reader("totals"), dg.asset(name="refunded", deps=["refunds"])(lambda: None))
    assert "copies.refunds can't be matched" in caplog.text
    assert (build(defs, "totals"), build(defs, "refunded")) == (True, False)


def test_six_gates_that_ask_at_once_share_one_scan(project):
    def gate(_):
        app = project.app()
        together.wait()
        return app.gate.decide(["totals"])["totals"]

    assert ask(project).may_run
    project.corrupt()
    together = Barrier(6)
    with mock.patch.object(Comparer, "compare", autospec=True, side_effect=Comparer.compare) as compare:
        with ThreadPoolExecutor(6) as pool:
            assert all(decision.holds for decision in pool.map(gate, range(6)))
        assert compare.call_count == 1


@pytest.mark.parametrize("how", ["cut", "deleted", "rows deleted"])
def test_an_emptied_ledger_blocks_until_it_is_restored_or_given_up(project, how):
    (running := project.app()).scan("orders")
    path = project.root / ".sentinel/ledger.db"
    if how == "rows deleted":
        with closing(sqlite3.connect(path)) as db, db:
            for (table,) in db.execute(
                "select name from sqlite_master where sql like 'CREATE TABLE%record%'"
            ).fetchall():
                db.execute(f"delete from {table}")
    else:
        path.write_bytes(b"") if how == "cut" else path.unlink()
    assert not running.gate.decide(["totals"])["totals"].may_run
    assert "is empty or gone" in ask(project).unknown[0]
    refused = sentinel(project, "holds")
    assert refused.exit_code == 2
    (project.root / refused.stderr.split("delete ")[1].strip().removesuffix(".")).unlink()
    assert ask(project).may_run
