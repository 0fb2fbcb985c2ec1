"""A dlt pipeline from Postgres to DuckDB that Dagster runs every minute, and a report on its tables."""

import os
from pathlib import Path

import dagster as dg
import dlt
from dagster_dlt import DagsterDltResource, DagsterDltTranslator, dlt_assets
from dlt.sources.sql_database import sql_database

from sentinel_dagster import Sentinel

HERE = Path(__file__).parent

source = sql_database(os.environ["SHOP_URL"].replace("postgresql:", "postgresql+psycopg:"))
source.orders.apply_hints(write_disposition="merge", incremental=dlt.sources.incremental("updated_at"))
source.stock.apply_hints(write_disposition="replace")
destination = dlt.destinations.duckdb(str(HERE / "warehouse.duckdb"))
pipeline = dlt.pipeline("shop", str(HERE / "pipelines"), destination=destination, dataset_name="raw")


class ByTable(DagsterDltTranslator):
    def get_asset_spec(self, data):
        return super().get_asset_spec(data).replace_attributes(key=dg.AssetKey(data.resource.name), deps=[])


@dlt_assets(dlt_source=source, dlt_pipeline=pipeline, dagster_dlt_translator=ByTable())
def load(context: dg.AssetExecutionContext, loader: DagsterDltResource):
    yield from loader.run(context=context)


@dg.asset(deps=["orders", "stock"])
def report():
    pass


job = dg.define_asset_job("refresh", executor_def=dg.in_process_executor)


@dg.schedule(cron_schedule="* * * * *", job=job, default_status=dg.DefaultScheduleStatus.RUNNING)
def every_minute():
    return dg.SkipReason("The pipeline is stopped.") if (HERE / "stopped").exists() else dg.RunRequest()


defs = dg.Definitions([load, report], [every_minute], jobs=[job], resources={"loader": DagsterDltResource()})
defs = Sentinel.from_file(HERE / "sentinel.yaml").guard(defs)
