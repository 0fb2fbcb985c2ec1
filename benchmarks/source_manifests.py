"""Checks an append-only Iceberg source of 100 million rows whose data files are gone, so that none can be read."""

import json
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import yaml
from pyiceberg.catalog.sql import SqlCatalog

APPENDS, ROWS = 50, 2_000_000


def main() -> None:
    with TemporaryDirectory() as folder:
        lake = {"uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"file://{folder}/lake"}
        catalog, now = SqlCatalog("default", **lake), pa.scalar(datetime.now(UTC), pa.timestamp("us", "UTC"))
        catalog.create_namespace("sales")
        rows = pa.table({"amount": np.arange(ROWS) % 1000, "loaded_at": pa.repeat(now, ROWS)})
        table = catalog.create_table("sales.orders", rows.schema)
        for _ in range(APPENDS):
            table.append(rows)
        for file in Path(folder).rglob("*.parquet"):
            file.unlink()
        source = {"table": "lake.sales.orders", "fresh_within": "1h", "watermark": "loaded_at", "max_row_drop": "1%"}
        source["rules"] = {"amount": {"min": 0, "max": 999, "not_null": True}}
        settings = {"connections": {"lake": {"type": "iceberg", **lake}}, "sources": {"orders": source}}
        Path(folder, "sentinel.yaml").write_text(yaml.safe_dump(settings))
        started, command = time.perf_counter(), [Path(sys.executable).with_name("sentinel"), "scan", "--json"]
        [found] = json.loads(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)["sources"]
        print(found["verdict"], found["stats"], f"and the whole command took {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    main()
