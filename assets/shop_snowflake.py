"""The shop's data and faults on Snowflake. They are the scripts in snowflake_sql/, which you can also run by hand."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from assets.settings import ROOT
from assets.storage_snowflake import SOURCES, refresh, warehouse

ORDERS = 120_000
CUSTOMERS = 8_000
PLACE = "in the Snowflake database SENTINEL_SHOP"
SCRIPTS = ROOT / "snowflake_sql"


def _run(script: Path) -> str:
    """Returns its first line, which says what it does."""
    text = script.read_text()
    with warehouse() as cursor:
        cursor.connection.execute_string(text, remove_comments=True)
    return text.splitlines()[0].removeprefix("-- ")


def _tables() -> set[str]:
    with warehouse() as cursor:
        return {row[1].lower() for row in cursor.execute("show terse objects in database sentinel_shop")}


def is_built() -> bool:
    with warehouse() as cursor:
        has_database = bool(cursor.execute("show databases like 'SENTINEL_SHOP'").fetchall())
    return has_database and "customers_copy" in _tables()


def reset() -> None:
    with warehouse() as cursor:
        # The other scripts need it, so this part of 2_role.sql comes first.
        cursor.execute("create warehouse if not exists sentinel warehouse_size = xsmall auto_suspend = 60")
    for name in ("1_shop.sql", "2_role.sql", "3_repair_role.sql"):
        _run(SCRIPTS / name)


FAULTS: dict[str, Callable[[], str]] = {path.stem: partial(_run, path) for path in SCRIPTS.glob("faults/*.sql")}


def fix() -> list[str]:
    """Undo whichever faults the data has, and say what was done."""
    tables = _tables()
    with warehouse() as cursor:
        columns = [row[0].lower() for row in cursor.execute(f"describe table {SOURCES['revenue_copy']}")]
        [(orders, lowest)] = cursor.execute(f"select count(*), min(amount) from {SOURCES['revenue_copy']}").fetchall()
    faults = {
        "dropped-column": "discount_pct" not in columns,
        "bad-source": lowest < 0,
        "stalled-source": orders < ORDERS,
        "phantom": "revenue_extract" in tables,
        "stopped-share": "customers_snapshot" in tables,
    }
    done = [_run(SCRIPTS / "fixes" / f"{fault}.sql") for fault, is_there in faults.items() if is_there]
    for copy, compared in {"revenue_copy": "order_id, amount", "customers_copy": "customer_id"}.items():
        lacking = f"select {compared} from {SOURCES[copy]} except select {compared} from sentinel_shop.main.{copy}"
        with warehouse() as cursor:
            is_wrong = bool(cursor.execute(f"select 1 from ({lacking}) limit 1").fetchall())
        if is_wrong:
            refresh(copy)
            done.append(f"{copy} was refreshed from its source.")
    return done
