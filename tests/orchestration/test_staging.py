import dagster as dg
import pytest

from tests.orchestration.assets import built, held, reader, reads


def lineage(parent, **made_from):
    deps = {name: [dg.TableColumnDep(dg.AssetKey(parent), column)] for name, column in made_from.items()}
    return {"dagster/column_lineage": dg.TableColumnLineage(deps)}


def test_a_carrier_is_marked_and_rebuilt_on_release(project, launch, tick, instance):
    ran = []
    project.configure(intermediate=["group:staging"])
    assets = [reader("staged", "amount", ran, group_name="staging"), reader("report", "value", ran, "staged")]
    defs = project.guard(dg.Definitions(assets))
    project.corrupt()
    result = launch(defs)
    assert (built(result), set(held(result))) == ({"staged"}, {"report"})
    shown = tick(defs, "sentinel_holds")
    [check] = [
        e for e in shown.asset_events if isinstance(e, dg.AssetCheckEvaluation) and e.asset_key.path == ["staged"]
    ]
    assert (check.passed, "carries the fault" in check.description, shown.run_requests) == (False, True, [])

    project.refresh()
    assert built(launch(defs, "report")) == set()
    [request] = tick(defs, "sentinel_holds").run_requests
    assert defs.resolve_job_def("sentinel_rebuild").execute_in_process(instance=instance, tags=request.tags).success
    assert ran == ["staged", "staged"]
    assert built(launch(defs, "report")) == {"report"}


def test_an_asset_that_waits_is_left_out_of_a_step_that_it_shares(project, launch):
    specs = [dg.AssetSpec("below", deps=["hurt"]), dg.AssetSpec("fine", **reads("discount"))]

    @dg.multi_asset(specs=specs, can_subset=True)
    def shared(context):
        yield from (dg.MaterializeResult(asset_key=key) for key in context.selected_asset_keys)

    defs = project.guard(dg.Definitions([reader("hurt", "amount", []), shared]))
    assert built(launch(defs)) == {"hurt", "below", "fine"}
    project.corrupt()
    assert built(launch(defs)) == {"fine"}


def test_lineage_that_the_last_run_emitted_counts(project, launch):
    emitted = lineage("orders", value="discount")

    @dg.asset(deps=["orders"])
    def opaque():
        return dg.MaterializeResult(metadata=emitted)

    defs = project.guard(dg.Definitions([opaque]))
    launch(defs)
    project.corrupt()
    emitted.clear()
    assert built(launch(defs)) == {"opaque"}
    assert built(launch(defs)) == set()
    assert [hold.decision for hold in project.read("holds")] == ["review"]


@pytest.mark.parametrize(
    ("option", "is_blocking", "holds"),
    [("all", False, True), ("blocking", False, False), ("blocking", True, True), ("none", True, False)],
)
@pytest.mark.parametrize("child", ["a_child", "z_child"])
def test_a_child_waits_for_the_checks_that_could_hold_it(project, launch, option, is_blocking, holds, child):
    @dg.asset_check(asset="middle", blocking=is_blocking)
    def fails():
        return dg.AssetCheckResult(passed=False)

    project.configure(failed_checks_hold=option)
    assets = [reader("middle", "amount", []), reader(child, "value", [], "middle")]
    result = launch(defs := project.guard(dg.Definitions(assets, asset_checks=[fails])))
    assert (child in built(result), result.success) == (not holds and not is_blocking, not is_blocking)
    assert (child in built(launch(defs, child))) == (not holds)


def test_loading_says_how_many_checks_hold_by_default(project, caplog):
    own = [dg.asset_check(asset="middle", name=f"c{n}")(lambda: dg.AssetCheckResult(passed=True)) for n in range(7)]
    project.guard(dg.Definitions([reader("middle", "amount", [])], asset_checks=own))
    assert "7 non-blocking checks hold" in caplog.text


def test_a_partition_column_that_matches_no_partition_says_so(project, launch, instance):
    months = dg.MonthlyPartitionsDefinition("2026-01-01", end_date="2026-06-01")
    project.configure({"partition_by": "discount"})
    assets = [dg.AssetSpec("orders", partitions_def=months), reader("monthly", "amount", [], partitions_def=months)]
    project.corrupt()
    result = launch(project.guard(dg.Definitions(assets)), "monthly", partition_key="2026-02-01")
    assert held(result)
    assert any("can't be matched to the partitions" in log.user_message for log in instance.all_logs(result.run_id))
