"""Runs a real dlt pipeline under Dagster beside a live writer, then stops the pipeline and waits for the incident."""

import argparse
import os
import random
import shutil
import sys
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread

import dagster as dg
import duckdb
import psycopg

from sentinel_dagster.app import App
from sentinel_dagster.config import load_settings
from tests.dagster_dev import serving, until
from tests.standins.postgres import free_port, postgres

MAX_LAG = timedelta(minutes=4)
SETTINGS = """
connections:
  shop: {type: postgres, url: "${SHOP_URL}"}
  warehouse: {type: duckdb, path: warehouse.duckdb}
copies:
  orders:
    {source: shop.public.orders, copy: warehouse.raw.orders, key: id, max_lag: 4m, ignore: [_dlt_id, _dlt_load_id],
     watermark: updated_at}
  stock:
    {source: shop.public.stock, copy: warehouse.raw.stock, key: id, max_lag: 4m, ignore: [_dlt_id, _dlt_load_id]}
"""
TABLES = """
CREATE TABLE orders (
    id bigserial PRIMARY KEY, amount numeric(12, 2), details jsonb, updated_at timestamptz DEFAULT clock_timestamp());
CREATE TABLE stock (id bigserial PRIMARY KEY, quantity int);
INSERT INTO orders (amount, details) SELECT i, jsonb_build_object('lines', i % 7) FROM generate_series(1, 5000) i;
INSERT INTO stock (quantity) SELECT i FROM generate_series(1, 5000) i
"""


def write(url, stop):
    chance = random.Random(1)
    with psycopg.connect(url, autocommit=True) as session:
        while not stop.wait(0.2):
            value, key, other = chance.randrange(10**6), chance.randrange(1, 5000), chance.randrange(1, 10_000)
            session.execute(
                f"INSERT INTO orders (amount) VALUES ({value}); INSERT INTO stock (quantity) VALUES ({value}); "
                f"UPDATE orders SET amount = {value}, updated_at = clock_timestamp() WHERE id IN (1, {key}); "
                f"UPDATE stock SET quantity = {value} WHERE id IN (1, {key}); DELETE FROM stock WHERE id = {other}"
            )


def measure(root, url, instance, minutes):
    ledger, stop, verdicts = App(load_settings(root / "sentinel.yaml")).ledger, Event(), {}

    def read(records):
        with ledger.read() as tx:
            return getattr(tx, records).all()

    def loads():
        return instance.get_runs(dg.RunsFilter(job_name="refresh"))

    until(lambda: any(run.is_success for run in loads()), 600)
    (writer := Thread(target=write, args=(url, stop))).start()
    try:
        end = time.monotonic() + 60 * minutes
        while time.monotonic() < end:
            time.sleep(5)
            verdicts |= {run.sequence: run.verdict.value for run in read("check_runs")}
        (root / "stopped").touch()
        time.sleep(5)
        until(lambda: all(run.is_finished for run in loads()), 600)
        false_alarms, outcomes = read("incidents"), Counter(run.status.value for run in loads())
        reports = len(instance.fetch_materializations(dg.AssetKey("report"), 1000).records)
        print(f"Loads: {dict(outcomes)}. Reports built: {reports}. Incidents: {len(false_alarms)}.")
        print(f"Scans: {dict(Counter(verdicts.values()))}")
        until(lambda: len(read("incidents")) >= 2, 2 * MAX_LAG.total_seconds())
    finally:
        stop.set()
        writer.join()
    with duckdb.connect(root / "warehouse.duckdb", read_only=True) as warehouse:
        [(newest,)] = warehouse.execute("SELECT epoch(max(updated_at)) FROM raw.orders").fetchall()
    due = datetime.fromtimestamp(newest, UTC) + MAX_LAG
    for incident in read("incidents"):
        late = (incident.opened_at - due).total_seconds()
        print(f"{incident.asset}: {incident.kind}, {late:.0f} s after the last extract plus max_lag")
        print(f"  {incident.findings[0].summary}")
    return int(bool(false_alarms) or set(outcomes) != {"SUCCESS"})


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.live", description=__doc__)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--keep", type=Path, help="a new folder to work in, which is left as it is")
    options, port = parser.parse_args(), free_port()
    with postgres() as url, TemporaryDirectory() as folder:
        (root := options.keep or Path(folder)).mkdir(exist_ok=True)
        os.environ |= {"SHOP_URL": url, "DAGSTER_HOME": str(root), "RUNTIME__DLTHUB_TELEMETRY": "false"}
        with psycopg.connect(url) as session:
            session.execute("ALTER DATABASE postgres SET DateStyle = ISO")
            session.execute(TABLES)
        shutil.copy(Path(__file__).with_name("project.py"), root)
        (root / "sentinel.yaml").write_text(SETTINGS)
        (root / "dagster.yaml").write_text("telemetry: {enabled: false}")
        command = [Path(sys.executable).with_name("dagster"), "dev", "-f", "project.py", "-p", str(port)]
        with dg.DagsterInstance.get() as instance, serving(command, root, port) as address:
            print(f"Dagster is at {address}", flush=True)
            return measure(root, url, instance, options.minutes)


if __name__ == "__main__":
    sys.exit(main())
