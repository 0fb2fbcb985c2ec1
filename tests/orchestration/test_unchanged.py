"""An asset that is not held behaves as it did without Sentinel."""

import dagster as dg
import pytest

from sentinel_dagster import SentinelError
from tests.orchestration.assets import checks, held, reader, reads


class Factor(dg.Config):
    times: int = 3


class Greeter(dg.ConfigurableResource):
    word: str


def definitions(stored):
    attempts = []

    class Store(dg.IOManager):
        def handle_output(self, context, obj):
            stored[context.asset_key.path[-1]] = obj

        def load_input(self, context):
            return stored[context.asset_key.path[-1]]

    @dg.asset(
        **reads("amount"),
        io_manager_key="store",
        retry_policy=dg.RetryPolicy(max_retries=1),
        pool="warehouse",
        code_version="7",
        op_tags={"team": "finance"},
        check_specs=[dg.AssetCheckSpec("is_positive", asset="flaky")],
    )
    def flaky(context: dg.AssetExecutionContext, config: Factor, greeter: Greeter):
        attempts.append(context.retry_number)
        if len(attempts) == 1:
            raise ValueError("first try")
        context.add_output_metadata({"word": greeter.word}, "result")
        yield dg.Output(config.times * len(attempts), metadata={"unit": "EUR"})
        yield dg.AssetCheckResult(passed=True, metadata={"looked_at": 1})

    @dg.asset(io_manager_key="store")
    def doubled(context: dg.OpExecutionContext, flaky: int) -> int:
        assert type(context) is dg.OpExecutionContext
        return flaky * 2

    @dg.multi_asset(specs=[dg.AssetSpec("silent_a", deps=[doubled]), dg.AssetSpec("silent_b", deps=[doubled])])
    def returns_nothing():
        pass

    @dg.multi_asset(outs={"left": dg.AssetOut(io_manager_key="store"), "right": dg.AssetOut(io_manager_key="store")})
    async def pair(doubled):
        return doubled, -doubled

    @dg.asset(deps=[doubled], output_required=False)
    def declines():
        yield from ()

    @dg.asset(deps=[doubled])
    def mistyped() -> int:
        return "text"

    @dg.asset_check(asset=doubled)
    def is_even(doubled):
        return dg.AssetCheckResult(passed=doubled % 2 == 0)

    return dg.Definitions(
        assets=[
            flaky,
            doubled,
            returns_nothing,
            pair,
            declines,
            dg.asset(name="below", deps=[declines])(lambda: 1),
            mistyped,
        ],
        asset_checks=[is_even],
        resources={"store": Store(), "greeter": Greeter(word="hello")},
    )


def story(result):
    steps = {}
    for event in result.all_events:
        if event.step_key and not event.step_key.startswith("sentinel_") and "RESOURCE" not in event.event_type_value:
            data = event.event_specific_data
            subject = getattr(data, "materialization", data)
            steps.setdefault(event.step_key, []).append((event.event_type_value, getattr(subject, "metadata", None)))
    # Under Sentinel a check's result is recorded before its step's output, so that children find it.
    steps["doubled_is_even"].sort(key=lambda event: event[0])
    return steps


def test_a_guarded_run_has_the_same_events_and_outputs(project, launch):
    config = {"run_config": {"ops": {"flaky": {"config": {"times": 5}}}}}
    before, after = {}, {}
    unguarded = launch(definitions(before), **config)
    guarded = launch(project.guard(definitions(after)), **config)
    assert after == before == {"flaky": 10, "doubled": 20, "left": 20, "right": -20}
    assert story(guarded) == story(unguarded)


def test_guarded_assets_have_the_same_definitions(project):
    def shape(asset):
        op = asset.op
        outputs = [(o.name, o.is_required, o.io_manager_key, o.dagster_type.key) for o in op.output_defs]
        specs = [*asset.specs, *(spec.key for spec in asset.check_specs)]
        return (
            specs,
            outputs,
            op.pool,
            op.retry_policy,
            op.tags,
            op.required_resource_keys,
            op.config_schema.config_type,
        )

    original = definitions({}).assets
    guarded = project.guard(definitions({})).assets[: len(original)]
    assert list(map(shape, guarded)) == list(map(shape, original))


def test_a_guarded_asset_can_still_be_called_directly(project):
    @dg.asset(**reads("amount"))
    def total(config: Factor) -> int:
        return config.times

    project.guard(dg.Definitions(assets=[total]))
    project.corrupt()
    assert total(Factor(times=4)) == 4


def test_an_op_that_a_plain_job_shares_still_runs_there(project):
    @dg.op(ins={"after": dg.In(dg.Nothing)})
    def one():
        return 1

    @dg.graph_asset(ins={"orders": dg.AssetIn(dagster_type=dg.Nothing)})
    def derived(orders):
        return one(orders)

    @dg.job
    def plain():
        one()

    project.corrupt()
    project.app({"derived": "select amount from orders"}).scan("orders")
    defs = project.guard(dg.Definitions(assets=[derived], jobs=[plain]))
    dg.Definitions.validate_loadable(defs)
    assert defs.resolve_job_def("plain").execute_in_process().output_for_node("one") == 1


def test_guarding_opens_no_table_and_no_ledger(project):
    (project.root / "shop.duckdb").unlink()
    dg.Definitions.validate_loadable(project.guard(definitions({})))
    assert [path.name for path in project.root.iterdir()] == ["sentinel.yaml"]


def test_a_mistaken_schedule_stops_the_load(project):
    project.configure({"schedule": "hourly-ish"})
    with pytest.raises(SentinelError, match="not a cron line"):
        project.guard(definitions({}))


def test_a_mistyped_asset_is_reported_at_the_load_and_by_its_checks_and_stops_its_readers(project, launch, caplog):
    ran, hint = [], 'Did you mean "orders"'
    project.configure({"asset": "ordres"})
    loose = dg.asset(name="loose")(lambda: ran.append("loose"))
    defs = project.guard(dg.Definitions([reader("hurt", "amount", ran), loose]))
    assert hint in caplog.text
    assert (hint in held(launch(defs))["hurt"], ran) == (True, ["loose"])
    results = checks(defs.resolve_job_def("sentinel_scan").execute_in_process()).values()
    assert [(result.passed, hint in result.metadata["error"].value) for result in results] == [(False, True)] * 3
