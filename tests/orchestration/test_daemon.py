"""A hold binds however the run is launched. Manual launches are in test_holding.py."""

import sys

import dagster as dg
import pytest

from tests.dagster_dev import graphql, serving, until
from tests.standins.postgres import free_port

DEFINITIONS = """
from pathlib import Path
import dagster as dg
from sentinel_dagster import Sentinel

def pair(way, **options):
    def make(name, column):
        lineage = dg.TableColumnLineage({"value": [dg.TableColumnDep(dg.AssetKey("orders"), column)]})

        @dg.asset(name=name, deps=["orders"], metadata={"dagster/column_lineage": lineage}, **options)
        def asset():
            Path(f"ran/{name}").touch()

        return asset

    return [make(f"hurt_{way}", "amount"), make(f"fine_{way}", "discount")]

@dg.sensor(target=pair("sensor"), default_status=dg.DefaultSensorStatus.RUNNING)
def once():
    return dg.RunRequest(run_key="once")

often = dict(name="often", cron_schedule="* * * * *", default_status=dg.DefaultScheduleStatus.RUNNING)
defs = dg.Definitions(
    assets=[
        *pair("backfill", partitions_def=dg.StaticPartitionsDefinition(["a"])),
        *pair("automation", automation_condition=dg.AutomationCondition.missing().newly_true()),
    ],
    schedules=[dg.ScheduleDefinition(target=pair("schedule"), **often)],
    sensors=[
        once,
        dg.AutomationConditionSensorDefinition("automatic", target="*", default_status=dg.DefaultSensorStatus.RUNNING),
    ],
    executor=dg.in_process_executor,
)
defs = Sentinel.from_file("sentinel.yaml").guard(defs)
"""
BACKFILL = """mutation {
  launchPartitionBackfill(backfillParams: {
    assetSelection: [{path: ["hurt_backfill"]}, {path: ["fine_backfill"]}], partitionNames: ["a"]
  }) { __typename }
}"""
AGAIN = """mutation($run: String!) {
  launchRunReexecution(reexecutionParams: {parentRunId: $run, strategy: ALL_STEPS}) {
    ... on LaunchRunSuccess { run { runId } }
  }
}"""
WAYS = ("sensor", "backfill", "automation", "schedule")


@pytest.mark.slow
def test_no_way_of_launching_runs_a_held_asset(project, warm_python):
    ran, port = project.root / "ran", free_port()
    ran.mkdir()
    (project.root / "definitions.py").write_text(DEFINITIONS)
    (project.root / "dagster.yaml").write_text("telemetry: {enabled: false}")
    project.corrupt()
    instance = dg.DagsterInstance.from_config(str(project.root))

    def runs_that_held(way):
        observations = instance.fetch_observations(dg.AssetKey(f"hurt_{way}"), limit=50).records
        return [record.run_id for record in observations if record.run_id]

    command = [sys.executable, "-m", "dagster", "dev", "-f", "definitions.py", "-p", str(port)]
    with instance, serving(command, project.root, port, DAGSTER_HOME=str(project.root)) as url:
        assert graphql(url, BACKFILL)["launchPartitionBackfill"]["__typename"] == "LaunchBackfillSuccess"
        (first,) = until(lambda: runs_that_held("sensor"))
        until(lambda: instance.get_run_by_id(first).is_success)
        (ran / "fine_sensor").unlink()
        again = graphql(url, AGAIN, run=first)["launchRunReexecution"]["run"]["runId"]
        until(lambda: again in runs_that_held("sensor"))
        until(lambda: all(runs_that_held(way) and (ran / f"fine_{way}").exists() for way in WAYS))
    assert {path.name for path in ran.iterdir()} == {f"fine_{way}" for way in WAYS}
