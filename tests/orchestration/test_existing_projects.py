"""What a project did without Sentinel it still does, and Sentinel's own jobs cope with the project."""

import dagster as dg
import pytest

from sentinel_dagster.lineage import Node
from tests.orchestration.assets import built, reader


def asset(name, *deps, **options):
    return dg.asset(name=name, deps=deps, **options)(lambda: None)


def passing(*assets, **options):
    """One step with a check on each."""

    @dg.multi_asset_check(specs=[dg.AssetCheckSpec("fine", asset=each, **options) for each in assets])
    def checks():
        for each in assets:
            yield dg.AssetCheckResult(asset_key=each, check_name="fine", passed=True)

    return checks


def run(defs, job, instance, **options):
    return defs.resolve_job_def(job).execute_in_process(instance=instance, raise_on_error=False, **options)


@pytest.fixture
def with_dashboard(monkeypatch):
    shown = Node("board", "dashboard", parents=("left", "right"))
    monkeypatch.setattr("sentinel_dagster.integrations.dagster.project._dbt_nodes", lambda *_: [shown])
    return [asset("orders"), asset("left", "orders"), asset("right", "orders")]


@pytest.mark.parametrize(
    ("selection", "expected"), [('key:"*"', {"orders", "left", "right"}), ('sinks(key:"*")', {"left", "right"})]
)
def test_a_job_builds_the_same_assets_beside_those_that_sentinel_adds(
    project, with_dashboard, instance, selection, expected
):
    project.configure(sources={"live": {"table": "db.main.live_orders", "max_row_drop": 1}})
    defs = project.guard(dg.Definitions(with_dashboard, jobs=[dg.define_asset_job("job", selection)]))
    assert built(run(defs, "job", instance)) == expected


def test_a_dashboard_makes_no_automation_sensors_overlap(project, with_dashboard):
    targets = {name: dg.AssetSelection.assets(name).downstream() for name in ("left", "right")}
    sensors = [dg.AutomationConditionSensorDefinition(name, target=target) for name, target in targets.items()]
    defs = project.guard(dg.Definitions(with_dashboard, sensors=sensors))
    assert defs.get_repository_def().has_sensor_def("left")
    dg.Definitions.validate_loadable(defs)


def test_a_dashboard_never_needs_a_rebuild(project, with_dashboard, instance):
    defs = project.guard(dg.Definitions(with_dashboard, jobs=[dg.define_asset_job("job", 'key:"orders"+')]))
    project.corrupt()
    assert built(run(defs, "job", instance)) == {"orders"}
    assert {each.asset for each in project.read("rebuilds")} == {"left", "right"}


@pytest.mark.parametrize("checks", [lambda: passing("a", "c"), lambda: passing("a", additional_deps=["c"])])
def test_a_check_that_reads_a_later_part_of_its_assets_step_makes_no_cycle(project, launch, checks):
    specs = [dg.AssetSpec("a", deps=["orders"], skippable=True), dg.AssetSpec("c", deps=["b"], skippable=True)]

    @dg.multi_asset(specs=specs, can_subset=True)
    def both(context: dg.AssetExecutionContext):
        yield from (dg.MaterializeResult(asset_key=key) for key in context.selected_asset_keys)

    defs = project.guard(dg.Definitions([both, asset("b", "a")], asset_checks=[checks()]))
    assert built(launch(defs)) == {"a", "b", "c"}


@pytest.mark.parametrize(
    "partitions",
    [
        dg.StaticPartitionsDefinition(["2026-01-02", "2026-01-03"]),
        dg.DailyPartitionsDefinition("2026-01-01", hour_offset=6),
    ],
)
def test_a_partitioned_check_holds_the_partitions_that_fail_it_until_each_passes(project, launch, partitions):
    good, bad = "2026-01-02", "2026-01-03"
    wide, failing = asset("wide", "orders", partitions_def=partitions), {bad}

    @dg.asset_check(asset=wide, partitions_def=partitions)
    def sane(context: dg.AssetCheckExecutionContext):
        return dg.AssetCheckResult(passed=context.partition_key not in failing)

    defs = project.guard(dg.Definitions([wide, asset("below", "wide", partitions_def=partitions)], asset_checks=[sane]))
    assert built(launch(defs, partition_key=bad)) == {"wide"}
    assert built(launch(defs, partition_key=good)) == {"wide", "below"}
    assert built(launch(defs, "below", partition_key=bad)) == set()
    failing.clear()
    assert built(launch(defs, partition_key=bad)) == {"wide", "below"}


def test_the_incident_job_does_without_the_projects_io_manager(project, instance, tick):
    @dg.io_manager(config_schema={"bucket": str})
    def frames():
        raise AssertionError("it was used")

    defs = project.guard(dg.Definitions([reader("hurt", "amount", [])], resources={"io_manager": frames}))
    project.corrupt()
    run(defs, "sentinel_scan", instance)
    [request] = tick(defs, "sentinel_incidents").run_requests
    assert run(defs, "sentinel_incident", instance, run_config=request.run_config).success


def test_a_rebuild_takes_whole_steps_and_goes_on_past_an_asset_that_needs_config(project, launch, instance):
    pair = dg.multi_asset(name="pair", specs=[dg.AssetSpec("a", deps=["orders"]), dg.AssetSpec("b")])(lambda: None)
    others = [asset("c", "orders"), asset("d"), asset("e", "orders", config_schema={"n": int}), asset("z", "orders")]
    defs = project.guard(dg.Definitions([pair, *others], asset_checks=[passing("c", "d")]))
    assert launch(defs, run_config={"ops": {"e": {"config": {"n": 1}}}}).success
    for change in (project.corrupt, project.refresh):
        change()
        run(defs, "sentinel_scan", instance)
    assert not run(defs, "sentinel_rebuild", instance).success
    assert [each.asset for each in project.read("rebuilds")] == ["e"]


def test_a_table_that_another_code_location_may_build_is_not_observable(project):
    defs = project.guard(dg.Definitions([asset("weather")], jobs=[dg.define_asset_job("job", "*")]))
    assert not defs.resolve_asset_graph().get(dg.AssetKey("orders")).is_observable


def test_no_automatic_rebuild_runs_a_step_that_also_builds_an_asset_that_opts_out(project, instance, tick):
    project.configure(rebuild="auto")
    specs = [dg.AssetSpec("a", deps=["orders"]), dg.AssetSpec("b", tags={"sentinel/rebuild": "false"})]
    defs = project.guard(dg.Definitions([dg.multi_asset(name="pair", specs=specs)(lambda: None)]))
    dg.materialize([each for each in defs.assets if getattr(each, "is_materializable", False)], instance=instance)
    for change in (project.corrupt, project.refresh):
        change()
        run(defs, "sentinel_scan", instance)
    assert [each.asset for each in project.read("rebuilds")] == ["a"]
    assert not tick(defs, "sentinel_holds").run_requests
