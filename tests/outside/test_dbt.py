import json
import sys
from dataclasses import replace

import pytest
from dbt.task.build import BuildTask

from sentinel_dagster.app import App
from sentinel_dagster.config import load_settings
from sentinel_dagster.containment.failures import failed_run
from sentinel_dagster.lineage import dbt_nodes

pytestmark = pytest.mark.slow
EVERYTHING = {"totals", "total_ids", "regions", "calendar"}


def debts(store):
    with App(load_settings(store.config)).ledger.read() as tx:
        return {debt.asset: debt.why for debt in tx.rebuilds.all()}


def test_held_model_and_its_tests_are_left_out_until_the_copy_is_repaired(store, dbt):
    assert dbt("build").success
    store.corrupt()
    store.write({"models/added.sql": "select sum(amount) as total from {{ source('raw', 'orders_copy') }}"})

    held = dbt("build", "--no-write-json")
    assert held.success
    assert held.statuses.keys() == {"regions", "calendar", "unique_regions_id"}
    assert "totals may not run. Held by inc-" in held.log
    assert store.sql("select min(amount) from totals") == [(0,)]
    assert "added" not in store.tables
    assert debts(store).keys() >= {"totals", "added"}

    store.repair()
    assert dbt("build").success
    assert store.tables == EVERYTHING | {"added"}
    assert debts(store) == {}


def test_model_below_a_held_table_that_was_never_built_waits(store, dbt):
    store.corrupt()
    done = dbt("run", "--warn-error")
    assert done.success
    assert store.tables == {"regions", "calendar"}
    assert "It waits for totals" in done.log
    assert debts(store) == {"totals": "skipped", "total_ids": "skipped"}


def test_an_intermediate_model_carries_the_fault_and_is_built_again_with_its_readers(store, dbt):
    store.configure("intermediate: [totals]")
    store.write({"models/revenue.sql": "select min(amount) as least from {{ ref('totals') }}"})
    store.corrupt()
    assert dbt("run").statuses.keys() == EVERYTHING
    store.repair()
    assert "still carries the fault" in dbt("run", "--select", "revenue").log
    assert "revenue" not in store.tables
    assert dbt("run").success
    assert (store.sql("from revenue"), debts(store)) == ([(0,)], {})


def test_snapshots_ephemeral_models_and_unit_tests_obey(store, dbt):
    store.write(
        {
            "snapshots/history.sql": "{% snapshot history %}"
            "{{ config(unique_key='id', strategy='check', check_cols='all') }}"
            "select * from {{ source('raw', 'orders_copy') }}{% endsnapshot %}",
            "models/inlined.sql": "{{ config(materialized='ephemeral') }}"
            "select id, amount from {{ source('raw', 'orders_copy') }}",
            "models/spared.sql": "select id from {{ ref('inlined') }}",
            "tests/positive.sql": "select * from {{ ref('inlined') }} where amount < 0",
            "models/unit.yml": """\
unit_tests:
  - name: keeps_amount
    model: totals
    given: [{input: "source('raw', 'orders_copy')", rows: [{id: 1, amount: 2}]}]
    expect: {rows: [{id: 1, amount: 2}]}
""",
        }
    )
    store.corrupt()
    built = dbt("build", "--select", "totals", "+spared")
    assert (built.success, built.statuses) == (True, {"spared": "success"})
    assert "1 of 1 OK" in built.log
    snapshot = dbt("snapshot")
    assert snapshot.success
    assert "history may not run" in snapshot.log
    assert store.tables == {"spared"}


def test_gate_that_cannot_tell_fails_and_retry_obeys_holds(store, dbt):
    store.sql("alter table orders_live rename to elsewhere")
    failed = dbt("build")
    assert not failed.success
    assert "orders could not be checked" in failed.log
    assert store.tables == {"calendar", "elsewhere"}

    store.sql("alter table elsewhere rename to orders_live")
    store.corrupt()
    retried = dbt("retry")
    assert (retried.success, retried.statuses) == (True, {"regions": "success", "unique_regions_id": "pass"})


def test_unreachable_ledger_blocks_unless_allowed_or_bypassed(store, dbt, monkeypatch):
    (store.root / ".sentinel").mkdir()
    (store.root / ".sentinel" / "ledger.db").write_text("not a database, " * 100)
    failed = dbt("run")
    assert not failed.success
    assert "ledger.db can't be used" in failed.log
    assert store.tables == {"calendar"}

    store.configure("on_unknown: allow")
    assert "may run under `on_unknown: allow`" in dbt("run", "--select", "regions").log
    assert store.tables == {"calendar", "regions"}

    store.configure("")
    monkeypatch.setenv("SENTINEL_BYPASS", "the ledger is down")
    bypassed = dbt("run")
    assert bypassed.success
    assert "SENTINEL_BYPASS (the ledger is down)" in bypassed.log
    assert store.tables == EVERYTHING


def test_observe_builds_and_an_incremental_model_stays_tainted_until_a_full_refresh(store, dbt):
    store.configure("mode: observe")
    store.write(
        {"models/totals.sql": "{{ config(materialized='incremental') }} from {{ source('raw', 'orders_copy') }}"}
    )
    store.corrupt()
    assert "totals may run under `mode: observe`. Held by" in dbt("run", "--select", "totals").log
    assert store.tables == {"totals"}
    store.repair()
    for flags in ([], ["--full-refresh", "--empty"]):
        assert dbt("run", "--select", "totals", *flags).success
        assert debts(store) == {"totals": "tainted"}
    assert dbt("run", "--select", "totals", "--full-refresh").success
    assert debts(store) == {}


@pytest.mark.parametrize("target", ["prod", "tuned"])
def test_copy_that_dbt_builds_is_scanned_before_its_dependants(store, dbt, target):
    store.config.write_text(store.config.read_text().replace("orders_copy", "mirror"))
    hook = "on-run-start: ['create table if not exists starts (n int)', 'insert into starts values (1)']\n"
    store.write(
        {
            "dbt_project.yml": (store.project / "dbt_project.yml").read_text() + hook,
            "models/mirror.sql": "select id, -amount as amount, region from {{ source('raw', 'orders_live') }}",
            "models/sums.sql": "select sum(amount) as total from {{ ref('mirror') }}",
            "models/ids.sql": "select id from {{ ref('mirror') }}",
        }
    )
    assert dbt("build", "--select", "mirror+", "--target", target).success
    assert store.tables == {"starts", "mirror", "ids"}

    store.write({"models/mirror.sql": "select * from {{ source('raw', 'orders_live') }}"})
    assert dbt("build", "--select", "mirror+", "--target", target).success
    assert store.sql("select total, (select count(*) from starts) from sums") == [(100, 2)]
    assert debts(store) == {}


def test_copy_that_fails_to_build_skips_its_dependants_as_dbt_does(store, dbt):
    store.config.write_text(store.config.read_text().replace("orders_copy", "mirror"))
    store.write(
        {
            "models/mirror.sql": "select absent from {{ source('raw', 'orders_live') }}",
            "models/ids.sql": "select id from {{ ref('mirror') }}",
        }
    )
    for flags in ([], ["--fail-fast"]):
        assert dbt("run", "--select", "mirror+", *flags).statuses == {"mirror": "error", "ids": "skipped"}


def test_model_that_builds_again_releases_what_its_failure_held(store, dbt):
    dbt("parse")
    app = App(load_settings(store.config))
    app.project.read_dbt_project()
    with app.recorder.recording() as recording:
        recording.report_failure(failed_run("totals", None))
    assert "total_ids may not run" in dbt("run", "--select", "total_ids").log
    assert dbt("run").success
    assert store.tables == EVERYTHING


def test_models_keep_dagsters_names_and_another_target_settles_nothing(store, dbt):
    dbt("parse")
    app = App(load_settings(store.config))
    nodes = dbt_nodes(app.project.dbt_manifest(), {"model.store.totals": "marts/totals"})
    app.graphs.describe("dagster", [replace(node, owners=("team:data",)) for node in nodes])
    app.recorder.deploy_graph()
    store.corrupt()
    assert "marts/totals may not run" in dbt("run", "--select", "totals").log
    store.repair()
    assert dbt("run", "--select", "totals", "--target", "dev").statuses == {"totals": "success"}
    assert debts(store) == {"marts/totals": "skipped"}


def test_under_dagster_only_the_named_nodes_are_left_out(store, dbt, monkeypatch):
    store.corrupt()
    monkeypatch.setenv("DAGSTER_DBT_CLI", "true")
    assert dbt("run", "--select", "totals").statuses == {"totals": "success"}
    monkeypatch.setenv("SENTINEL_LEAVE_OUT", json.dumps(["model.store.totals"]))
    assert dbt("build", "--select", "regions", "totals").statuses.keys() == {"regions", "unique_regions_id"}
    assert dbt("test", "--select", "regions").statuses.keys() == {"unique_regions_id"}
    assert not (store.root / ".sentinel").exists()
    monkeypatch.setenv("SENTINEL_LEAVE_OUT", "totals")
    assert "must be a JSON list" in dbt("run").log


def test_only_settings_that_name_this_project_apply(store, dbt, monkeypatch):
    store.corrupt()
    named = store.config.rename(store.root / "production.yaml")
    store.config.write_text("another: tool")
    assert dbt("run", "--select", "totals").statuses == {"totals": "success"}
    monkeypatch.setenv("SENTINEL_CONFIG", str(named))
    assert dbt("run", "--select", "totals").statuses == {}
    named.write_text(named.read_text().replace("project: project", "project: other"))
    assert "No hold applies" in dbt("run", "--select", "totals").log


def test_broken_settings_stop_dbt_with_their_line(store, dbt):
    store.configure("mod: observe")
    done = dbt("run")
    assert not done.success
    assert "sentinel.yaml:6" in done.log
    assert "Traceback" not in done.log
    assert store.tables == set()


def test_dbt_with_other_insides_fails_rather_than_run_unguarded(store, dbt, monkeypatch):
    monkeypatch.setattr(BuildTask, "execute_with_hooks", lambda task, selected: None, raising=False)
    done = dbt("build")
    assert not done.success
    assert "Sentinel can't guard dbt" in done.log


def test_hold_through_a_python_asset_is_obeyed_and_shown_under_quiet(store, dbt, capfd):
    store.configure("dagster: {definitions: definitions.py}")
    (store.root / "definitions.py").write_text(
        "import dagster as dg\n"
        "scores = dg.asset(name='scores', key_prefix='ml', deps=[['raw', 'orders_copy']])(lambda: None)\n"
        "defs = dg.Definitions(assets=[scores])\n"
    )
    store.write(
        {
            "models/ranking.sql": "select * from {{ source('ml', 'scores') }}",
            "models/ml.yml": "sources: [{name: ml, schema: main, tables: [{name: scores}]}]",
        }
    )
    store.corrupt()
    assert dbt("run", "--quiet", "--select", "ranking", "regions").success
    assert "ranking may not run. Held by" in capfd.readouterr().out
    assert store.tables == {"regions"}


def test_plugin_loads_nothing_of_sentinel_where_it_has_no_work(store, dbt, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("sentinel_dagster")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setenv("DAGSTER_DBT_CLI", "true")
    assert dbt("run", "--select", "calendar").success
    monkeypatch.delenv("DAGSTER_DBT_CLI")
    store.config.unlink()
    assert dbt("run", "--select", "calendar").success
    assert "dbt_sentinel" in sys.modules
    assert "sentinel_dagster" not in sys.modules
