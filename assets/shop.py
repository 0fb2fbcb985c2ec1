"""What `sentinel demo` drives: the shop's data and its faults, on either warehouse. Sentinel is told of none."""

import os

from assets.dbt_command import run_dbt
from assets.settings import ON_SNOWFLAKE
from assets.storage import refresh

if ON_SNOWFLAKE:
    from assets.shop_snowflake import CUSTOMERS, FAULTS, ORDERS, PLACE, fix, is_built, reset
else:
    from assets.shop_duckdb import CUSTOMERS, FAULTS, ORDERS, PLACE, fix, is_built, reset

__all__ = ["CUSTOMERS", "FAULTS", "ORDERS", "PLACE", "build_models", "fix", "is_built", "refresh", "reset"]


def build_models() -> None:
    run_dbt("build", os.environ | {"SENTINEL_BYPASS": "the demo is being reset"})
