import shlex

import dagster as dg
import pytest
from click.testing import CliRunner

from sentinel_dagster.cli import main
from sentinel_dagster.integrations.dagster.failures import failed_models
from sentinel_dagster.integrations.dagster.internals import latest_evaluations
from tests.orchestration.assets import asked_for, built, checks, reader, reads


@pytest.fixture
def ran():
    return []


@pytest.fixture
def make(project, ran):
    def make(*more, **options):
        assets = [reader("hurt", "amount", ran), reader("below", "value", ran, "hurt"), reader("fine", "discount", ran)]
        return project.guard(dg.Definitions(assets=[*assets, *more], **options))

    return make


@pytest.fixture
def scan(instance):
    return lambda defs: checks(defs.resolve_job_def("sentinel_scan").execute_in_process(instance=instance))


def test_a_scan_is_requested_once_for_each_change(project, make, tick, scan):
    defs = make()
    for change in (lambda: None, project.corrupt, project.refresh):
        change()
        (request,) = tick(defs, "sentinel_scan_on_change").run_requests
        assert asked_for(request) == ["orders"]
        assert not tick(defs, "sentinel_scan_on_change").run_requests
        scan(defs)
        assert not tick(defs, "sentinel_scan_on_change").run_requests


def test_a_scan_from_a_terminal_is_followed_by_one_that_the_checks_show(project, make, tick, scan):
    defs = make()
    scan(defs)
    project.corrupt()
    project.app(None).scan("orders")
    assert tick(defs, "sentinel_scan_on_change").run_requests


def test_a_copy_that_was_quick_to_scan_is_scanned_and_held_within_the_tick(project, make, tick, scan, instance):
    project.configure(scan_in_sensor="10s")
    defs, key = make(), dg.AssetCheckKey(dg.AssetKey("orders"), "sentinel_rows")
    assert tick(defs, "sentinel_scan_on_change").run_requests
    scan(defs)
    project.corrupt()
    assert not tick(defs, "sentinel_scan_on_change").run_requests
    assert (project.held(), latest_evaluations(instance, [key])[key].passed) == ({"hurt", "below"}, False)
    assert tick(defs, "sentinel_scan_on_change").skip_message == "No scan is due."


def test_a_copy_that_changes_again_does_not_wait_for_the_run_that_has_it(project, make, tick, scan, instance):
    scan(defs := make())
    project.sql("update live_orders set amount = 1; update orders set amount = 1")
    (request,) = tick(defs, "sentinel_scan_on_change").run_requests
    job = defs.resolve_job_def("sentinel_scan")
    instance.create_run_for_job(job, run_config=request.run_config, tags=request.tags)
    project.configure(scan_in_sensor="10s")
    defs = make()
    assert tick(defs, "sentinel_scan_on_change").skip_message == "No scan is due."
    project.corrupt()
    assert tick(defs, "sentinel_scan_on_change").skip_message == "Scanned orders."
    assert project.held() == {"hurt", "below"}


def test_the_red_check_and_the_copys_overview_get_the_diagnosis_and_a_held_asset_a_command(
    project, make, tick, scan, instance
):
    def overview(asset):
        [latest] = instance.fetch_observations(dg.AssetKey(asset), limit=1).records
        return {name: entry.value for name, entry in latest.asset_observation.metadata.items()}

    project.configure(serve={"url": "http://127.0.0.1:8765"})
    defs, key = make(), dg.AssetCheckKey(dg.AssetKey("orders"), "sentinel_rows")
    scan(defs)
    project.corrupt()
    assert "diagnosis is under way" in scan(defs)["orders", "sentinel_rows"].description
    for sensor in ("sentinel_incidents", "sentinel_holds"):
        tick(defs, sensor)
    [incident], shown = project.read("incidents"), latest_evaluations(instance, [key])[key]
    assert "outside any known load" in shown.description and f"/incidents/{incident.id}" in shown.description
    assert not shown.passed and "sample rows" in shown.metadata
    assert incident.diagnosis.summary in overview("orders")["cause"] and overview("orders")["held"] == "below and hurt"

    assert CliRunner().invoke(main, shlex.split(overview("hurt")["command"])[1:]).exit_code == 0
    assert project.held() == {"below"}
    project.refresh()
    scan(defs)
    tick(defs, "sentinel_holds")
    assert overview("orders")["cause"] == "None" and not overview("below")["sentinel/held"]


def test_min_interval_delays_a_scan(project, make, tick, scan):
    project.configure({"min_interval": "1h"})
    defs = make()
    scan(defs)
    project.corrupt()
    assert not tick(defs, "sentinel_scan_on_change").run_requests


def test_a_missing_table_turns_every_check_red_and_is_not_rescanned_each_tick(project, make, tick, scan):
    defs = make()
    scan(defs)
    project.sql("drop table orders")
    assert tick(defs, "sentinel_scan_on_change").run_requests
    results = scan(defs).values()
    assert [result.passed for result in results] == [False] * 3
    assert all("db.main.orders" in result.metadata["error"].value for result in results)
    assert not tick(defs, "sentinel_scan_on_change").run_requests


def test_the_schedule_asks_for_each_copy_on_its_own_cron(project, make, instance):
    project.configure({"schedule": "5 4 * * *"})
    defs = make()
    (schedule,) = defs.schedules
    (request,) = schedule.evaluate_tick(
        dg.build_schedule_context(instance, repository_def=defs.get_repository_def())
    ).run_requests
    assert (schedule.cron_schedule, asked_for(request)) == ("5 4 * * *", ["orders"])


def test_a_failed_check_shows_what_differs_what_is_held_and_no_protected_value(project, make, scan):
    project.configure({"protected": ["email"]})
    project.sql("update orders set amount = 7, email = 'planted@shop.example' where id = 3")
    results = scan(make())
    rows = results["orders", "sentinel_rows"]
    assert results["orders", "sentinel_schema"].passed
    assert (rows.passed, rows.metadata["verdict"].value, rows.metadata["rows changed"].value) == (False, "drifted", 1)
    assert [record.data["asset"] for record in rows.metadata["held"].records] == ["below", "hurt"]
    assert "amount = 7, email = sha256:" in rows.metadata["sample rows"].records[0].data["copy"]
    assert "**Next:** Refresh the copy" in rows.description
    assert "shop.example" not in repr(results)


def test_a_passed_check_shows_what_was_compared(make, scan):
    rows = scan(make())["orders", "sentinel_rows"]
    assert rows.description == "All 20 rows are equal in 5 columns."
    assert rows.metadata["compared"].value == "db.main.live_orders with db.main.orders"


def test_a_fault_starts_one_incident_job(project, make, tick, scan, instance):
    defs = make()
    project.corrupt()
    scan(defs)
    (request,) = tick(defs, "sentinel_incidents").run_requests
    result = defs.resolve_job_def("sentinel_incident").execute_in_process(
        request.run_config, instance, tags=request.tags
    )
    assert [event.step_key for event in result.get_step_success_events()] == ["diagnose", "write_back", "contain"]
    project.corrupt(where="id = 4")
    scan(defs)
    assert not tick(defs, "sentinel_incidents").run_requests
    assert len(project.read("incidents")) == 1


def test_a_hold_and_its_release_show_on_the_asset(project, make, tick, scan, instance):
    defs, key = make(), dg.AssetCheckKey(dg.AssetKey("hurt"), "sentinel_hold")
    for change, is_held in ((project.corrupt, True), (project.refresh, False)):
        change()
        scan(defs)
        tick(defs, "sentinel_holds")
        assert latest_evaluations(instance, [key])[key].passed is not is_held
        (latest,) = instance.fetch_observations(key.asset_key, limit=1).records
        assert latest.asset_observation.metadata["sentinel/held"].value is is_held
        assert not tick(defs, "sentinel_holds").asset_events


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"on_value", "on_other"}),
        ({"metadata": {"column": "value"}}, {"on_value"}),
        ({"severity": dg.AssetCheckSeverity.WARN}, set()),
    ],
)
def test_any_failed_check_holds_what_it_reaches_until_it_passes(project, launch, ran, options, expected):
    passed = [False]
    columns = {name: [dg.TableColumnDep(dg.AssetKey("orders"), "amount")] for name in ("value", "other")}

    @dg.asset(deps=["orders"], metadata={"dagster/column_lineage": dg.TableColumnLineage(columns)})
    def checked():
        pass

    @dg.asset_check(asset=checked)
    def looks_right():
        return dg.AssetCheckResult(passed=passed[0], **options)

    below = [reader(f"on_{column}", column, ran, "checked") for column in columns]
    defs = project.guard(dg.Definitions(assets=[checked, *below], asset_checks=[looks_right]))
    launch(defs, "checked")
    assert project.held() == expected
    passed[0] = True
    assert built(launch(defs, "checked")) == {"checked"}
    assert (project.held(), project.read("findings")) == (set(), [])


def test_a_check_reported_with_no_run_is_a_finding_too(project, make, tick, instance):
    defs = make(asset_checks=[dg.asset_check(asset="hurt", name="outside")(lambda: dg.AssetCheckResult(passed=True))])
    instance.report_runless_asset_event(dg.AssetCheckEvaluation(dg.AssetKey("hurt"), "outside", passed=False))
    tick(defs, "sentinel_holds")
    assert project.held() == {"below"}


def test_the_rebuild_job_builds_what_was_skipped_or_tainted_parents_first(project, make, launch, scan, ran, instance):
    defs = make()
    launch(defs, "hurt", "below")
    project.corrupt()
    scan(defs)
    rebuild = defs.resolve_job_def("sentinel_rebuild")
    ran.clear()
    assert rebuild.execute_in_process(instance=instance).success
    assert ran == []

    project.refresh()
    scan(defs)
    launch(defs, "below")
    assert {debt.asset for debt in project.read("rebuilds")} == {"hurt", "below"}
    ran.clear()
    assert rebuild.execute_in_process(instance=instance).success
    assert (ran, project.read("rebuilds")) == (["hurt", "below"], [])


@pytest.mark.parametrize(("setting", "expected"), [("manual", []), ("auto", ["hurt", "below"])])
def test_only_auto_rebuilds_unasked_and_never_an_asset_that_opts_out(
    project, make, launch, scan, tick, ran, instance, setting, expected
):
    project.configure(rebuild=setting)
    defs = make(
        dg.asset(name="costly", tags={"sentinel/rebuild": "false"}, **reads("amount"))(lambda: ran.append("costly"))
    )
    project.corrupt()
    launch(defs, "hurt", "below", "costly")
    project.refresh()
    scan(defs)
    for request in tick(defs, "sentinel_holds").run_requests:
        defs.resolve_job_def("sentinel_rebuild").execute_in_process(instance=instance, tags=request.tags)
    assert ran == expected


def test_a_ledger_in_a_folder_is_refused_where_runs_start_on_other_machines(make, launch, scan, ran, monkeypatch):
    monkeypatch.setattr(dg.DagsterInstance, "run_launcher", type("PodLauncher", (), {"dispose": lambda _: None})())
    result = launch(make(), "fine")
    assert (result.success, ran) == (False, [])
    assert (
        "PodLauncher starts runs on other machines"
        in result.get_step_failure_events()[0].step_failure_data.error.message
    )


def test_the_repair_job_rehearses_and_applies_only_what_an_owner_approved(project, make, scan, instance, monkeypatch):
    def step(verb, **given):
        config = {"ops": {"repair": {"config": {verb: given}}}}
        return (
            defs.resolve_job_def("sentinel_repair").execute_in_process(config, instance, raise_on_error=False).success
        )

    project.configure(policy={"owners": "owner"})
    project.corrupt()
    scan(defs := make())
    assert step("rehearse", incident=project.read("incidents")[0].id)
    action = project.read("actions")[0].id
    assert (step("approve", action=action), step("apply", action=action, execute=True)) == (False, False)
    monkeypatch.setenv("SENTINEL_USER", "owner")
    assert (step("approve", action=action), step("apply", action=action), project.held()) == (
        True,
        True,
        {"hurt", "below"},
    )
    assert (step("apply", action=action, execute=True), project.held()) == (True, set())


@pytest.mark.parametrize(("model", "asset"), [("totals", "marts/totals"), ("ids", "ids_v2"), ("ids_v2", "ids_v2")])
def test_a_failed_dbt_model_is_filed_under_its_asset_with_the_column_that_it_lacks(model, asset):
    ids = {"marts/totals": "model.shop.totals", "ids_v2": "model.shop.ids.v2", "seeded": "seed.shop.totals"}
    error = RuntimeError(f'Runtime Error in model {model} (models/x.sql)\n  Referenced column "Amount" not found')
    reports = failed_models({dg.AssetKey.from_user_string(name): each for name, each in ids.items()}, error)
    assert {key: each.evidence for key, each in reports.items()} == {(asset, "run"): {"missing_column": "amount"}}
