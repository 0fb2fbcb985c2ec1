"""What ten times the rows, columns, cell size or differing rows costs, in CPU time, between two DuckDB tables."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from sentinel_dagster import Sentinel

SETTINGS = """
connections: {db: {type: duckdb, path: shop.duckdb}}
copies: {pair: {source: db.source, copy: db.copy, key: id}}
"""
USUAL = {"rows": 100_000, "columns": 10, "size": 1, "differing": 100}
GROWING = {
    "Rows": ("rows", USUAL | {"rows": 200_000, "columns": 4}),
    "Columns": ("columns", USUAL | {"rows": 20_000, "columns": 30}),
    "Cell size": ("size", {"rows": 200, "columns": 1, "size": 3_000, "differing": 200}),
    "Differing rows": ("differing", USUAL | {"rows": 500_000, "columns": 4, "differing": 25_000}),
}


def cpu_seconds(rows: int, columns: int, size: int, differing: int) -> float:
    """`size` is in units of 32 bytes."""
    with TemporaryDirectory() as folder:
        values = ", ".join(f"repeat(md5((i + {n})::text), {size}) AS c{n}" for n in range(columns))
        with duckdb.connect(Path(folder, "shop.duckdb")) as database:
            database.execute(f"CREATE TABLE source AS SELECT i AS id, {values} FROM range({rows}) AS t(i)")
            changed = f"if(id % {rows // differing} = 0, c0 || 'x', c0) AS c0"
            database.execute(f"CREATE TABLE copy AS SELECT * REPLACE ({changed}) FROM source")
        Path(folder, "sentinel.yaml").write_text(SETTINGS)
        started = sum(os.times()[:4])
        found = Sentinel.from_file(Path(folder, "sentinel.yaml")).diff("pair")
        assert found.changed == differing, found
        return sum(os.times()[:4]) - started


def main() -> None:
    cpu_seconds(100, 1, 1, 1)  # for the imports
    print("| Ten times the | From | CPU s | Then | Ratio |\n|---|---|---|---|---|")
    for title, (name, shape) in GROWING.items():
        small, large = cpu_seconds(**shape), cpu_seconds(**shape | {name: shape[name] * 10})
        print(f"| {title} | {shape[name]:,} | {small:.2f} | {large:.2f} | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    main()
