"""A tick of each sensor over unchanged copies, at two sizes. Each copy has two tables of its own, and is scanned.

Usage: tick.py [iceberg] [duckdb] [postgres], the engine of the sources. The copies are in DuckDB, or in Postgres too.
"""

import json
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import dagster as dg
import duckdb
import psycopg
import pyarrow as pa
import yaml
from pyiceberg.catalog.sql import SqlCatalog

from sentinel_dagster import Sentinel
from tests.standins.postgres import postgres

SIZES, TICKS = (100, 1_000), 5
SENSORS = ("sentinel_scan_on_change", "sentinel_holds", "sentinel_incidents", "sentinel_watch")
QUIET = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}


def build(root: Path, engine: str, size: int, stack: ExitStack) -> None:
    names = [f"t{number}" for number in range(size)]
    if engine == "postgres":
        url = stack.enter_context(postgres())
        connections, db = {"db": {"type": "postgres", "url": url}}, psycopg.connect(url, autocommit=True)
    else:
        connections = {"db": {"type": "duckdb", "path": "shop.duckdb"}}
        db = duckdb.connect(root / "shop.duckdb", config={"autoinstall_known_extensions": False})
    with db:
        db.execute("create schema live; create schema copies")
        for table in (
            f"{schema}.{name}" for name in names for schema in ["copies", "live"][: 2 - (engine == "iceberg")]
        ):
            db.execute(f"create table {table} as select i as id, i * 2 as amount from generate_series(1, 100) t(i)")
    if engine == "iceberg":
        connections["lake"] = {"type": "iceberg", "uri": "sqlite:///catalog.db", "warehouse": "lake"}
        lake = SqlCatalog("default", uri=f"sqlite:///{root}/catalog.db", warehouse=str(root / "lake"))
        lake.create_namespace("live")
        rows = pa.table({"id": range(1, 101), "amount": range(2, 201, 2)})
        for name in names:
            lake.create_table(f"live.{name}", rows.schema).append(rows)
    source = "lake" if engine == "iceberg" else "db"
    copies = {name: {"source": f"{source}.live.{name}", "copy": f"db.copies.{name}", "key": "id"} for name in names}
    (root / "sentinel.yaml").write_text(yaml.safe_dump({"connections": connections, "copies": copies}))


def load(root: Path, size: int) -> dg.RepositoryDefinition:
    """With one asset below each copy."""
    specs = [dg.AssetSpec(f"below_{number}", deps=[f"t{number}"]) for number in range(size)]
    defs = dg.Definitions([dg.multi_asset(name="below", specs=specs, can_subset=True)(lambda: None)])
    return Sentinel.from_file(root / "sentinel.yaml").guard(defs).get_repository_def()


def ticks(repository: dg.RepositoryDefinition, instance: dg.DagsterInstance, name: str) -> list[float]:
    cursor, seconds = None, []
    for _ in range(TICKS):
        context = dg.build_sensor_context(instance, cursor=cursor, repository_def=repository)
        started = time.perf_counter()
        result = repository.get_sensor_def(name).evaluate_tick(context)
        seconds.append(time.perf_counter() - started)
        # A cursor that names no copy says that every copy answered, and was as last scanned.
        cursor = result.cursor
        assert not result.run_requests and (name != SENSORS[0] or not any(json.loads(cursor))), result
        for event in result.asset_events:
            instance.report_runless_asset_event(event)
    return seconds


def measure(engine: str, size: int) -> dict[str, float]:
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        build(root, engine, size, stack)
        instance = stack.enter_context(dg.DagsterInstance.local_temp(str(root), {"telemetry": {"enabled": False}}))
        started = time.perf_counter()
        result = load(root, size).get_job("sentinel_scan").execute_in_process(QUIET, instance)
        assert [check.passed for check in result.get_asset_check_evaluations()] == [True] * 3 * size
        figures = {"load, and scan all": time.perf_counter() - started}
        repository = load(root, size)
        scanning, *others = (ticks(repository, instance, name) for name in SENSORS)
        figures |= {"first tick": scanning[0], "later ticks": statistics.median(scanning[1:])}
        figures |= {name: statistics.median(seconds) for name, seconds in zip(SENSORS[1:], others, strict=True)}
        if engine != "postgres":
            with duckdb.connect(root / "shop.duckdb") as db:
                db.execute("create table unrelated as select 1")
            time.sleep(0.1)
            figures["a tick after a write to the DuckDB file"] = ticks(repository, instance, SENSORS[0])[0]
    return figures


if __name__ == "__main__":
    print(f"| Sources | | {SIZES[0]} copies, s | {SIZES[1]:,} copies, s | Ratio |\n|---|---|---|---|---|")
    for engine in sys.argv[1:] or ("iceberg", "duckdb", "postgres"):
        few, many = (measure(engine, size) for size in SIZES)
        for name in few:
            print(
                f"| {engine} | {name} | {few[name]:.3f} | {many[name]:.3f} | {many[name] / few[name]:.1f} |", flush=True
            )
