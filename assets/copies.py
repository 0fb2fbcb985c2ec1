"""The two sources, and the copy of each that the shop reads for speed."""

import dagster as dg

from assets.settings import ON_SNOWFLAKE
from assets.storage import refresh

WAREHOUSE = "snowflake" if ON_SNOWFLAKE else "duckdb"
sources = [
    dg.AssetSpec("revenue_live", group_name="shop", kinds={"iceberg"}, owners=["team:checkout"]),
    dg.AssetSpec(
        "customers", group_name="shop", kinds={"snowflake" if ON_SNOWFLAKE else "iceberg"}, owners=["team:accounts"]
    ),
]
if ON_SNOWFLAKE:
    # There, the customers reach the shop through a share.
    sources.append(
        dg.AssetSpec(
            "customers_share", deps=["customers"], group_name="shop", kinds={"snowflake"}, owners=["team:accounts"]
        )
    )


@dg.asset(deps=["revenue_live"], group_name="shop", kinds={WAREHOUSE}, owners=["team:data-platform"])
def revenue_copy() -> dg.MaterializeResult[None]:
    """Every order."""
    return dg.MaterializeResult(metadata={"dagster/row_count": refresh("revenue_copy")})


@dg.asset(deps=[sources[-1]], group_name="shop", kinds={WAREHOUSE}, owners=["team:data-platform"])
def customers_copy() -> dg.MaterializeResult[None]:
    """Every customer."""
    return dg.MaterializeResult(metadata={"dagster/row_count": refresh("customers_copy")})
