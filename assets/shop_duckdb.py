"""The shop's data and faults with no account: Iceberg tables and a DuckDB file."""

import shutil
import warnings
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.table import Table
from pyiceberg.types import DecimalType

from assets.storage_duckdb import DATA, SOURCES, lake, refresh, warehouse

ORDERS = 120_000
CUSTOMERS = 8_000
PLACE = "in Iceberg, copied to DuckDB"
LATE_ORDERS = 500
PHANTOM = "revenue_extract"
_A_DAY = 400
_STALLED_DAYS = 45


def _orders(first: int, count: int, opened: date) -> pa.Table:
    """The same batch on every call. Each batch follows the one before it in time, from the day that the shop opened."""
    random = np.random.default_rng(first)
    ids = np.arange(first, first + count)
    cents = np.maximum(100, random.lognormal(9, 1, count)).astype(int)
    return pa.table(
        {
            "order_id": ids,
            "customer_id": random.integers(0, CUSTOMERS, count),
            "order_day": np.datetime64(opened) + ids // _A_DAY,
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


def _seeded(count: int) -> pa.Table:
    """The first so many orders, as they were before any fault."""
    opened = min(_revenue().scan(selected_fields=("order_day",)).to_arrow()["order_day"].to_pylist())
    late = (_orders(first, LATE_ORDERS, opened) for first in range(ORDERS, count, LATE_ORDERS))
    return pa.concat_tables([_orders(0, ORDERS, opened), *late]).slice(0, count)


def _rewrite_source(rows: pa.Table) -> None:
    source = _revenue()
    with warnings.catch_warnings(action="ignore"):
        source.overwrite(rows.select(source.schema().column_names))


def is_built() -> bool:
    return (DATA / "warehouse.duckdb").exists()


def reset() -> None:
    shutil.rmtree(DATA, ignore_errors=True)
    DATA.mkdir()
    catalog = lake()
    catalog.create_namespace("sales")
    opened = datetime.now(UTC).date() - timedelta(days=ORDERS // _A_DAY)
    for copy, rows in {"revenue_copy": _orders(0, ORDERS, opened), "customers_copy": _customers()}.items():
        catalog.create_table(SOURCES[copy], rows.schema).append(rows)
        refresh(copy)


def _stale() -> str:
    source = _revenue()
    count = source.scan().count()
    late = _seeded(count + LATE_ORDERS).slice(count)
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


def _bad_source() -> str:
    rows = _revenue().scan().to_arrow()
    is_bad = rows["order_id"].to_numpy() % 500 == 7
    amounts = pc.if_else(is_bad, pc.negate(pc.abs(rows["amount"])), rows["amount"])
    _rewrite_source(rows.set_column(rows.column_names.index("amount"), "amount", amounts))
    refresh("revenue_copy")
    return f"{is_bad.sum()} amounts in revenue_live were made negative, and revenue_copy was refreshed with them."


def _stalled_source() -> str:
    _rewrite_source(_seeded(ORDERS - _STALLED_DAYS * _A_DAY))
    refresh("revenue_copy")
    return f"revenue_live is now as if no order had reached it for {_STALLED_DAYS} days, and revenue_copy equals it."


def _phantom() -> str:
    with warehouse() as db:
        db.execute(f"create or replace table {PHANTOM} as from revenue_copy")
    return f"Someone copied the orders to {PHANTOM}, and told nobody."


FAULTS: dict[str, Callable[[], str]] = {
    "stale": _stale,
    "dropped-column": _dropped_column,
    "negative-amounts": _negative_amounts,
    "phantom": _phantom,
    "bad-source": _bad_source,
    "stalled-source": _stalled_source,
}


def fix() -> list[str]:
    """Undo whichever faults the data has, and say what was done."""
    done = []
    source = _revenue()
    amounts = source.scan(selected_fields=("amount",)).to_arrow()["amount"]
    count = max(len(amounts), ORDERS)
    if "discount_pct" not in source.schema().column_names:
        rows = _seeded(count)
        with source.transaction() as change, warnings.catch_warnings(action="ignore"):
            change.update_schema().add_column("discount_pct", DecimalType(5, 2)).commit()
            change.overwrite(rows)
        done.append("discount_pct is back in revenue_live, with its values.")
    elif len(amounts) < ORDERS or pc.min(amounts).as_py() < 0:
        _rewrite_source(_seeded(count))
        done.append("revenue_live has all its orders again, with their amounts.")
    with warehouse() as db:
        copied, lowest = db.execute("select count(*), min(amount) from revenue_copy").fetchall()[0]
        if (PHANTOM,) in db.execute("show tables").fetchall():
            db.execute(f"drop table {PHANTOM}")
            done.append(f"{PHANTOM} was dropped.")
    if copied != count or lowest < 0:
        refresh("revenue_copy")
        done.append("revenue_copy was refreshed from revenue_live.")
    return done
