import json

import dagster as dg
import pytest

from tests.orchestration.assets import built, checks, held, reader, reads


def plain(ran):
    return [reader("hurt", "amount", ran), reader("fine", "discount", ran)]


def asynchronous(ran):
    @dg.asset(**reads("amount"))
    async def hurt() -> int:
        ran.append("hurt")
        return 1

    @dg.asset(**reads("discount"))
    async def fine():
        ran.append("fine")
        yield dg.Output(2)

    return [hurt, fine]


def subsettable(ran):
    specs = [dg.AssetSpec("hurt", **reads("amount")), dg.AssetSpec("fine", **reads("discount"))]

    @dg.multi_asset(specs=specs, can_subset=True)
    def both(context: dg.AssetExecutionContext):
        assert context.op_execution_context.selected_output_names == {k.path[0] for k in context.selected_asset_keys}
        for key in dg.AssetExecutionContext.get().selected_asset_keys:
            ran.append(key.path[0])
            yield dg.MaterializeResult(asset_key=key)

    return [both]


def graph_backed(ran):
    @dg.op(config_schema={"name": str}, ins={"after": dg.In(dg.Nothing)}, out=dg.DynamicOut())
    def split(context):
        ran.append(context.op_config["name"])
        yield dg.DynamicOutput(1, "a")

    @dg.op
    def gather(parts):
        return parts

    def make(name, column):
        config = {"split": {"config": {"name": name}}}

        @dg.graph_asset(
            name=name,
            ins={"orders": dg.AssetIn(dagster_type=dg.Nothing)},
            metadata=reads(column)["metadata"],
            config=config,
        )
        def asset(orders):
            return gather(split(orders).collect())

        return asset

    return [make("hurt", "amount"), make("fine", "discount")]


@pytest.mark.parametrize("kind", [plain, asynchronous, subsettable, graph_backed])
def test_a_held_asset_does_not_run_and_its_sibling_does(project, launch, kind):
    ran = []
    defs = project.guard(dg.Definitions(assets=kind(ran)))
    project.corrupt()
    result = launch(defs)
    assert (result.success, ran, built(result)) == (True, ["fine"], {"fine"})
    assert "orders.amount" in held(result)["hurt"]
    assert checks(result)["hurt", "sentinel_hold"].severity == dg.AssetCheckSeverity.WARN

    project.refresh()
    assert built(launch(defs)) == {"hurt", "fine"}


def test_a_multi_asset_that_cannot_be_subset_is_held_whole(project, launch):
    @dg.multi_asset(specs=[dg.AssetSpec("hurt", **reads("amount")), dg.AssetSpec("fine", **reads("discount"))])
    def both():
        raise AssertionError("it ran")

    project.corrupt()
    result = launch(project.guard(dg.Definitions(assets=[both])))
    assert (result.success, built(result)) == (True, set())
    assert "in one step with hurt" in held(result)["fine"]


def test_an_asset_that_declares_no_columns_is_under_review(project, launch):
    @dg.asset(deps=["orders"])
    def opaque():
        raise AssertionError("it ran")

    project.corrupt("discount")
    assert launch(project.guard(dg.Definitions(assets=[opaque]))).success
    assert [(hold.asset, hold.decision) for hold in project.read("holds")] == [("opaque", "review")]


def test_a_held_asset_does_not_take_a_shared_step_down_with_it(project, launch):
    @dg.asset(**reads("amount"))
    def hurt() -> int:
        return 1

    @dg.multi_asset(
        specs=[dg.AssetSpec("below", deps=[hurt]), dg.AssetSpec("fine", **reads("discount"))], can_subset=True
    )
    def shared(context):
        yield from (dg.MaterializeResult(asset_key=key) for key in context.selected_asset_keys)

    project.corrupt()
    result = launch(project.guard(dg.Definitions(assets=[hurt, shared])))
    assert (result.success, built(result), set(held(result))) == (True, {"fine"}, {"hurt", "below"})


@pytest.mark.parametrize("one_step", [False, True])
def test_one_run_refreshes_the_copy_releases_and_builds(project, launch, one_step):
    @dg.multi_asset(specs=[dg.AssetSpec("orders"), dg.AssetSpec("hurt", **reads("amount"))], can_subset=True)
    def together(context):
        if dg.AssetKey("orders") in context.selected_asset_keys:
            project.refresh()
        yield from (dg.MaterializeResult(asset_key=key) for key in sorted(context.selected_asset_keys, reverse=True))

    apart = [dg.asset(name="orders")(lambda: project.refresh()), reader("hurt", "amount", [])]
    defs = project.guard(dg.Definitions(assets=[together] if one_step else apart))
    project.corrupt()
    assert held(launch(defs, "hurt"))
    result = launch(defs)
    assert (result.success, built(result), project.held()) == (True, {"orders", "hurt"}, set())


def test_a_refresh_that_writes_bad_data_is_caught_in_the_same_run(project, launch):
    ran = []
    defs = project.guard(dg.Definitions(assets=[dg.asset(name="orders")(lambda: project.corrupt()), *plain(ran)]))
    result = launch(defs)
    rows = checks(result)["orders", "sentinel_rows"]
    assert (result.success, ran, rows.passed, rows.severity) == (True, ["fine"], False, dg.AssetCheckSeverity.ERROR)


def test_an_asset_that_only_a_schedule_names_is_held_too(project):
    ran = []
    schedule = dg.ScheduleDefinition(name="nightly", cron_schedule="0 2 * * *", target=plain(ran))
    project.corrupt()
    defs = project.guard(dg.Definitions(schedules=[schedule]))
    assert defs.resolve_job_def(schedule.job_name).execute_in_process().success
    assert ran == ["fine"]


def test_without_a_ledger_the_step_fails_and_says_why(project, launch, monkeypatch):
    ran = []
    defs = project.guard(dg.Definitions(assets=[dg.asset(name="orders")(lambda: ran.append("orders")), *plain(ran)]))
    (project.root / ".sentinel").mkdir()
    (project.root / ".sentinel/ledger.db").write_text("not a database" * 20)
    result = launch(defs)
    assert (result.success, ran) == (False, ["orders"])
    assert "ledger" in held(result)["fine"]
    assert not checks(result)["orders", "sentinel_rows"].passed

    monkeypatch.setenv("SENTINEL_BYPASS", "the ledger is down")
    assert built(launch(defs)) == {"orders", "hurt", "fine"}


def test_a_hold_crosses_into_another_code_location(project, launch, tick):
    ran = []
    first = project.guard(dg.Definitions(assets=plain(ran)))
    project.corrupt()
    launch(first, "fine")
    project.config.write_text("connections: {}\ncopies: {}")
    second = project.guard(
        dg.Definitions(assets=[reader("far", "value", ran, "hurt"), reader("safe", "value", ran, "fine")])
    )
    assert built(launch(second)) == {"safe"}
    tick(first, "sentinel_holds")
    assert project.held() == {"hurt", "far"}


def test_a_bad_row_from_march_holds_only_what_depends_on_march(project, launch):
    months = dg.MonthlyPartitionsDefinition("2026-01-01", end_date="2026-06-01")
    ran = []

    @dg.asset(
        partitions_def=months,
        deps=[
            dg.AssetDep(
                "monthly",
                partition_mapping=dg.TimeWindowPartitionMapping(
                    start_offset=-1, allow_nonexistent_upstream_partitions=True
                ),
            )
        ],
    )
    def two_months():
        pass

    project.configure({"partition_by": "day"})
    assets = [dg.AssetSpec("orders", partitions_def=months), reader("monthly", "amount", ran, partitions_def=months)]
    defs = project.guard(dg.Definitions(assets=[*assets, two_months, reader("overall", "amount", ran)]))
    project.corrupt(where="month(day) = 3")
    for asset, expected in {"monthly": ["03"], "two_months": ["03", "04"]}.items():
        stopped = [m for m in ("02", "03", "04", "05") if held(launch(defs, asset, partition_key=f"2026-{m}-01"))]
        assert stopped == expected
    assert held(launch(defs, "overall"))


def test_a_components_project_is_guarded_around_its_loader(project, launch, monkeypatch):
    package = project.root / "src/components_shop"
    (package / "defs").mkdir(parents=True)
    (project.root / "pyproject.toml").write_text(
        '[tool.dg]\ndirectory_type = "project"\n[tool.dg.project]\nroot_module = "components_shop"'
    )
    for name in ("__init__.py", "defs/__init__.py"):
        (package / name).touch()
    (package / "defs/readers.py").write_text(
        "from tests.orchestration.assets import reader\n"
        "hurt, fine = reader('hurt', 'amount', []), reader('fine', 'discount', [])"
    )
    monkeypatch.syspath_prepend(project.root / "src")
    project.corrupt()
    result = launch(project.guard(dg.load_from_defs_folder(path_within_project=package)))
    assert (built(result), set(held(result))) == ({"fine"}, {"hurt"})


def test_a_dbt_model_that_names_the_copy_without_ref_or_source_is_held(project, launch):
    model = {"resource_type": "model", "name": "direct", "package_name": "shop", "config": {"materialized": "table"}}
    model |= {"schema": "main", "raw_code": "select amount from main.orders"}
    manifest = {"metadata": {"adapter_type": "duckdb"}, "nodes": {"model.shop.direct": model}}
    (project.root / "dbt/target").mkdir(parents=True)
    (project.root / "dbt/target/manifest.json").write_text(json.dumps(manifest))
    project.configure(dbt={"project": "dbt"})
    defs = project.guard(dg.Definitions([dg.asset(name="direct")(lambda: None)]))
    project.corrupt()
    defs.resolve_job_def("sentinel_scan").execute_in_process()
    assert project.held() == {"direct"}
    assert built(launch(defs)) == set()
