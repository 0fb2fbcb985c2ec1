"""Where the shop keeps its data: Iceberg tables for the sources, and a DuckDB file for all else."""

import os
from typing import TYPE_CHECKING

import duckdb
from tenacity import retry, retry_if_exception_message, stop_after_delay, wait_fixed

from assets.settings import ROOT

if TYPE_CHECKING:
    from pandas import DataFrame
    from pyiceberg.catalog import Catalog

DATA = ROOT / "data"
SOURCES = {"revenue_copy": "sales.revenue_live", "customers_copy": "sales.customers"}


def lake() -> "Catalog":
    from pyiceberg.catalog.sql import SqlCatalog

    return SqlCatalog("default", uri=f"sqlite:///{DATA / 'catalog.db'}", warehouse=str(DATA / "lake"))


# DuckDB lets one process write or several read, and refuses the others at once. A scan is such a reader.
@retry(retry=retry_if_exception_message(match=".*lock"), wait=wait_fixed(0.2), stop=stop_after_delay(120), reraise=True)
def warehouse() -> duckdb.DuckDBPyConnection:
    # While Sentinel rehearses a repair, it names a throwaway file that has the tables to read and write.
    path = os.environ.get("SENTINEL_REHEARSAL") or DATA / "warehouse.duckdb"
    return duckdb.connect(path, config={"autoinstall_known_extensions": False})


def refresh(copy: str) -> int:
    """Copy a source afresh, with whatever columns it has today. Returns the number of rows."""
    rows = lake().load_table(SOURCES[copy]).scan().to_arrow()
    with warehouse() as db:
        db.register("source_rows", rows)
        db.execute(f"create or replace table {copy} as from source_rows")
    return len(rows)


def read(tables: dict[str, list[str]]) -> list["DataFrame"]:
    """These columns of each."""
    with warehouse() as db:
        return [db.table(name).select(*columns).df() for name, columns in tables.items()]


def write_scores(scores: "DataFrame") -> None:
    with warehouse() as db:
        db.register("scores", scores)
        db.execute("create or replace table churn_model as from scores")
