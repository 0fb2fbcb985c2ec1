"""A small shop's Dagster project. `guard` is all that Sentinel asks of it."""

from pathlib import Path

import dagster as dg

from assets import churn, copies, marts
from sensors import schedules
from sentinel_dagster import Sentinel

defs = Sentinel.from_file(Path(__file__).with_name("sentinel.yaml")).guard(
    dg.Definitions(
        assets=[*copies.sources, copies.revenue_copy, copies.customers_copy, marts.marts, churn.churn_model],
        jobs=[schedules.refresh_copies],
        schedules=[schedules.nightly],
        resources={"dbt": marts.dbt},
        # On DuckDB every step writes to one file, so processes of their own would only wait for each other.
        executor=dg.in_process_executor,
    )
)
