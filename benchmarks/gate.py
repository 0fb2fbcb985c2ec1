"""What a gate costs in a running process, on a graph of 5,000 models, beside Dagster's own cost of a step."""

import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import dagster as dg
import duckdb
from pyiceberg.catalog.sql import SqlCatalog

from sentinel_dagster import Sentinel
from sentinel_dagster.app import App
from sentinel_dagster.config import load_settings
from sentinel_dagster.lineage import Node

MODELS = 5_000
CALLS = 100
SETTINGS = """
connections:
  lake: {type: iceberg, uri: "sqlite:///catalog.db", warehouse: lake}
  db: {type: duckdb, path: shop.duckdb}
copies:
  orders: {source: lake.shop.orders, copy: db.main.orders, key: id}
"""


def build(root: Path) -> App:
    with duckdb.connect(root / "shop.duckdb", config={"autoinstall_known_extensions": False}) as db:
        db.execute("create table orders as select i as id, i * 2 as amount from range(1000000) t(i)")
        rows = db.sql("from orders").to_arrow_table()
    lake = SqlCatalog("default", uri=f"sqlite:///{root}/catalog.db", warehouse=str(root / "lake"))
    lake.create_namespace("shop")
    lake.create_table("shop.orders", rows.schema).append(rows)
    (root / "sentinel.yaml").write_text(SETTINGS)
    names, nodes, chooser = ["orders"], [], random.Random(0)
    for number in range(MODELS):
        parent = chooser.choice(names)
        nodes.append(Node(f"m{number}", parents=(parent,), sql=(f"select id, amount from {parent}",), dialect="duckdb"))
        names.append(f"m{number}")
    app = App(load_settings(root / "sentinel.yaml"))
    app.graphs.describe("dagster", nodes)
    return app


def milliseconds(call) -> list[float]:
    call()
    times = []
    for _ in range(CALLS):
        started = time.perf_counter()
        call()
        times.append((time.perf_counter() - started) * 1000)
    return times


def load_definitions(root: Path, app: App) -> str:
    """Python's audit hooks see sockets and SQLite. DuckDB is out of their sight, so its `connect` is watched."""
    opened = []
    sys.addaudithook(lambda event, _: opened.append(event) if event in ("socket.connect", "sqlite3.connect") else None)
    specs = [dg.AssetSpec(node.name, deps=node.parents) for node in app.project.graph().nodes.values() if node.parents]
    seconds = []
    for guard in (lambda defs: defs, Sentinel.from_file(root / "sentinel.yaml").guard):
        defs = dg.Definitions([dg.multi_asset(name="models", specs=specs, can_subset=True)(lambda: None)])
        opened.clear()
        started = time.perf_counter()
        with mock.patch("duckdb.connect", lambda *_, **__: opened.append("duckdb.connect")):
            dg.Definitions.validate_loadable(guard(defs))
        seconds.append(time.perf_counter() - started)
    return (
        f"Loading took {seconds[0]:.1f} s unguarded, {seconds[1]:.1f} s guarded, and opened {len(opened)} connections."
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, dg.DagsterInstance.ephemeral(tempdir=folder) as instance:
        root, asset = Path(folder), f"m{MODELS - 1}"
        app = build(root)
        job = dg.Definitions([dg.asset(name="empty")(lambda: None)]).resolve_implicit_global_asset_job_def()
        quiet = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
        results = {"Dagster runs one empty asset": milliseconds(lambda: job.execute_in_process(quiet, instance))}
        results["gate, nothing held"] = milliseconds(lambda: app.gate.decide([asset]))
        assert app.gate.decide([asset])[asset].may_run
        with duckdb.connect(root / "shop.duckdb") as db:
            db.execute("update orders set amount = 0 where id = 7")
        results["gate, all 5,000 held"] = milliseconds(lambda: app.gate.decide([asset]))
        assert app.gate.decide([asset])[asset].holds
        print(load_definitions(root, app), end="\n\n")
    peer = statistics.median(next(iter(results.values())))
    print("| | Median ms | 95th percentile | x Dagster |\n|---|---|---|---|")
    for name, times in results.items():
        median = statistics.median(times)
        print(f"| {name} | {median:.1f} | {statistics.quantiles(times, n=20)[-1]:.1f} | {median / peer:.2f} |")


if __name__ == "__main__":
    main()
