"""The shop's data and faults with no account: Iceberg tables and a DuckDB file."""

import shutil
import warnings
from collections.abc import Callable
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
from pyiceberg.table import Table
from pyiceberg.types import DecimalType

from assets.storage_duckdb import DATA, SOURCES, lake, refresh, warehouse

ORDERS = 120_000
CUSTOMERS = 8_000
PLACE = "in Iceberg, copied to DuckDB"
LATE_ORDERS = 500
PHANTOM = "revenue_extract"


def _orders(first: int, count: int) -> pa.Table:
    """The same batch on every call. Each batch follows the one before it in time."""
    random = np.random.default_rng(first)
    ids = np.arange(first, first + count)
    cents = np.maximum(100, random.lognormal(9, 1, count)).astype(int)
    return pa.table(
        {
            "order_id": ids,
            "customer_id": random.integers(0, CUSTOMERS, count),
            "order_day": np.datetime64(date(2026, 1, 1)) + ids // 400,
            "region": random.choice(["AMER", "APAC", "EMEA", "LATAM"], count, p=[0.4, 0.2, 0.3, 0.1]),
            "amount": pa.array([Decimal(int(cent)) / 100 for cent in cents], pa.decimal128(10, 2)),
            "discount_pct": pa.array(
                map(Decimal, random.choice([0, 0, 0, 5, 10, 25], count).tolist()), pa.decimal128(5, 2)
            ),
        }
    )


def _customers() -> pa.Table:
    return pa.table(
        {
            "customer_id": np.arange(CUSTOMERS),
            "email": [f"customer{number}@shop.example" for number in range(CUSTOMERS)],
            "segment": np.random.default_rng(0).choice(["consumer", "business"], CUSTOMERS, p=[0.8, 0.2]),
        }
    )


def _revenue() -> Table:
    return lake().load_table(SOURCES["revenue_copy"])


def is_built() -> bool:
    return (DATA / "warehouse.duckdb").exists()


def reset() -> None:
    shutil.rmtree(DATA, ignore_errors=True)
    DATA.mkdir()
    catalog = lake()
    catalog.create_namespace("sales")
    for copy, rows in {"revenue_copy": _orders(0, ORDERS), "customers_copy": _customers()}.items():
        catalog.create_table(SOURCES[copy], rows.schema).append(rows)
        refresh(copy)


def _stale() -> str:
    source = _revenue()
    late = _orders(source.scan().count(), LATE_ORDERS)
    source.append(late.select(source.schema().column_names))
    return f"{LATE_ORDERS} new orders reached revenue_live, and nobody refreshed its copy."


def _dropped_column() -> str:
    source = _revenue()
    if "discount_pct" in source.schema().column_names:
        source.update_schema().delete_column("discount_pct").commit()
    return "discount_pct was dropped from revenue_live."


def _negative_amounts() -> str:
    with warehouse() as db:
        changed = db.execute("update revenue_copy set amount = -abs(amount) where order_id % 500 = 7").fetchall()[0][0]
    return f"{changed} amounts in revenue_copy were made negative."


def _phantom() -> str:
    with warehouse() as db:
        db.execute(f"create or replace table {PHANTOM} as from revenue_copy")
    return f"Someone copied the orders to {PHANTOM}, and told nobody."


FAULTS: dict[str, Callable[[], str]] = {
    "stale": _stale,
    "dropped-column": _dropped_column,
    "negative-amounts": _negative_amounts,
    "phantom": _phantom,
}


def fix() -> list[str]:
    """Undo whichever faults the data has, and say what was done."""
    done = []
    source = _revenue()
    count = source.scan().count()
    if "discount_pct" not in source.schema().column_names:
        batches = [_orders(0, ORDERS), *(_orders(first, LATE_ORDERS) for first in range(ORDERS, count, LATE_ORDERS))]
        with source.transaction() as change, warnings.catch_warnings(action="ignore"):
            change.update_schema().add_column("discount_pct", DecimalType(5, 2)).commit()
            change.overwrite(pa.concat_tables(batches))
        done.append("discount_pct is back in revenue_live, with its values.")
    with warehouse() as db:
        copied, lowest = db.execute("select count(*), min(amount) from revenue_copy").fetchall()[0]
        if (PHANTOM,) in db.execute("show tables").fetchall():
            db.execute(f"drop table {PHANTOM}")
            done.append(f"{PHANTOM} was dropped.")
    if copied != count or lowest < 0:
        refresh("revenue_copy")
        done.append("revenue_copy was refreshed from revenue_live.")
    return done
