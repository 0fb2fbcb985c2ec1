"""The shop's tables in Snowflake, through dagster-snowflake. It logs in as you, as dbt does."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from dagster_snowflake import SnowflakeResource
from snowflake.connector import errors

if TYPE_CHECKING:
    from pandas import DataFrame

SOURCES = {
    "revenue_copy": "sentinel_shop.sales.revenue_live",
    "customers_copy": "sentinel_shop_share.sales.customers_share",
}


@contextmanager
def warehouse() -> Iterator[Any]:
    """Gives a cursor."""
    address = {
        "host": os.environ.get("SNOWFLAKE_HOST"),
        "port": int(os.environ.get("SNOWFLAKE_PORT", "443")),
        "protocol": os.environ.get("SNOWFLAKE_PROTOCOL", "https"),
    }
    resource = SnowflakeResource(
        account=os.environ["SNOWFLAKE_ACCOUNT"],
        user=os.environ["SNOWFLAKE_USER"],
        private_key_path=os.environ["SNOWFLAKE_KEY_PATH"],
        role=os.environ.get("SNOWFLAKE_ROLE", "ACCOUNTADMIN"),
        warehouse=os.environ.get("SNOWFLAKE_WAREHOUSE", "SENTINEL"),
        database="SENTINEL_SHOP",
        additional_snowflake_connection_args={option: value for option, value in address.items() if value},
    )
    try:
        with resource.get_connection() as connection, connection.cursor() as cursor:
            yield cursor
    except (errors.Error, OSError) as error:
        raise RuntimeError(f"Snowflake could not be used: {error}") from None


def _table(name: str) -> str:
    # While Sentinel rehearses a repair, it names a throwaway schema that has the tables to read and write.
    return f"{os.environ.get('SENTINEL_REHEARSAL') or 'sentinel_shop.main'}.{name}"


def refresh(copy: str) -> int:
    """Copy a source afresh, with whatever columns it has today. Returns the number of rows."""
    with warehouse() as cursor:
        cursor.execute(f"create or replace table {_table(copy)} copy grants as select * from {SOURCES[copy]}")
        return int(cursor.execute(f"select count(*) from {_table(copy)}").fetchone()[0])


def read(tables: dict[str, list[str]]) -> list["DataFrame"]:
    """These columns of each."""
    from pandas import DataFrame

    with warehouse() as cursor:
        return [
            DataFrame(cursor.execute(f"select {', '.join(columns)} from {_table(name)}").fetchall(), columns=columns)
            for name, columns in tables.items()
        ]


def write_scores(scores: "DataFrame") -> None:
    columns = "value[0]::int as customer_id, value[1]::varchar as segment, value[2]::float as churn_risk"
    rows = f"select {columns} from table(flatten(input => parse_json(%s)))"
    with warehouse() as cursor:
        cursor.execute(f"create or replace table {_table('churn_model')} as {rows}", [scores.to_json(orient="values")])
