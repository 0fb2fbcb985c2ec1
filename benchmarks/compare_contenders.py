"""Runs one contender on one folder of tables, and prints what it found and what that cost.

Each function imports what it needs and returns the work to time. The peers have no Iceberg reader, so they are
handed the table's files, which spares them the planning.
"""

import json
import os
import re
import resource
import sys
import time
from collections import Counter
from pathlib import Path

import psutil

VALUES = ["customer_id", "quantity", "amount", "rate", "status", "email", "ordered_at", "ship_day", "is_gift"]


def _attach(database, folder):
    database.execute("SET GLOBAL autoinstall_known_extensions = false; SET enable_progress_bar = false")
    database.execute(f"SET TimeZone = 'UTC'; ATTACH '{folder}/copy.duckdb' AS held (READ_ONLY)")
    database.execute(f"CREATE VIEW source AS FROM read_parquet({(folder / 'files.txt').read_text().split()})")
    database.execute("CREATE VIEW copy AS FROM held.orders")
    return database


def sentinel(folder, name="orders", scans="1"):
    from pyarrow import dataset  # noqa: F401
    from pyiceberg.catalog import sql  # noqa: F401

    import sentinel_dagster.engines.iceberg.engine
    import sentinel_dagster.engines.postgres.engine  # noqa: F401
    from sentinel_dagster.compare import Comparer
    from sentinel_dagster.config import load_settings
    from sentinel_dagster.masking import Masker

    def work():
        comparer = Comparer(load_settings(folder / "sentinel.yaml"))
        results = [comparer.compare(name, Masker(b"salt")) for _ in range(int(scans))]
        found = results[0]
        if found.error:
            sys.exit(found.error)
        answer = [found.missing, found.extra, found.changed]
        each = [result.stats.seconds for result in results]
        return {"answer": answer, "moved": found.stats.rows_fetched, "read": found.stats.rows_read, "each": each}

    return work


def floor(folder, *sides):
    """Each side is a table of `_attach`, a Delta table's folder, or a server's URL and a table after a #."""
    import duckdb
    import psycopg

    def work():
        database = _attach(duckdb.connect(), folder)
        is_text = database.sql("SELECT id FROM copy").types == ["VARCHAR"]
        # Sums, as a minimum or a count could be answered from the files' statistics.
        sums = ["strlen(id)" if is_text else "id", "customer_id", "quantity", "amount", "rate", "strlen(status)"]
        sums += ["strlen(email)", "epoch_us(ordered_at)", "ship_day - DATE '2026-01-01'", "is_gift::INTEGER"]
        selected = ", ".join(f"sum({value})" for value in sums)
        on_a_server = selected.replace("strlen", "octet_length").replace("sum(epoch_us(ordered_at))", "max(ordered_at)")
        for side in sides or ("source", "copy"):
            url, _, table = side.rpartition("#")
            if url.startswith("postgres"):
                with psycopg.connect(url, options="-c max_parallel_workers_per_gather=0") as server:
                    server.execute(f"SELECT {on_a_server} FROM {table}").fetchall()
            elif url:
                from tests.standins.mysql import connect

                in_mysql = on_a_server.replace("::INTEGER", "").replace(
                    "sum(ship_day - DATE '2026-01-01')", "max(ship_day)"
                )
                connect(url).cursor().execute(f"SELECT {in_mysql} FROM {table}")
            else:
                files = f"read_parquet('{table}/*.parquet')" if "/" in table else table
                database.execute(f"SELECT {selected} FROM {files}").fetchall()
        return {"moved": 2}

    return work


def counting_join(folder):
    """Against the copy in which every row differs."""
    import duckdb

    def work():
        changes = [f"s.{name} IS DISTINCT FROM c.{name}" for name in VALUES]
        counts = ["c.id IS NULL", "s.id IS NULL", f"s.id = c.id AND ({' OR '.join(changes)})", *changes]
        selected = ", ".join(f"count_if({test})" for test in counts)
        sql = f"SELECT {selected} FROM source s FULL JOIN held.repriced c ON s.id = c.id"
        return {"answer": list(_attach(duckdb.connect(), folder).execute(sql).fetchone()[:3]), "moved": 1}

    return work


def join(folder):
    import duckdb

    def work():
        differs = " OR ".join(f"s.{name} IS DISTINCT FROM c.{name}" for name in VALUES)
        rows = (
            _attach(duckdb.connect(), folder)
            .execute(
                f"SELECT s.id, c.id FROM source s FULL JOIN copy c ON s.id = c.id "
                f"WHERE s.id IS NULL OR c.id IS NULL OR {differs}"
            )
            .fetchall()
        )
        missing, extra = (sum(row[side] is None for row in rows) for side in (1, 0))
        return {"answer": [missing, extra, len(rows) - missing - extra], "moved": len(rows)}

    return work


def reladiff(folder, algorithm):
    import duckdb  # noqa: F401
    from reladiff import connect, connect_to_table, diff_tables

    def work():
        database = connect({"driver": "duckdb", "filepath": ":memory:"})
        _attach(database._conn, folder)
        options = {"validate_unique_key": False}
        if algorithm == "hashdiff":
            # It reads each segment several times, which is far slower from Parquet.
            database._conn.execute("CREATE TABLE loaded AS FROM source; CREATE OR REPLACE VIEW source AS FROM loaded")
            options = {"bisection_factor": 256, "bisection_threshold": 1_000_000}
        tables = [connect_to_table(database, table, "id", extra_columns=tuple(VALUES)) for table in ("source", "copy")]
        return _counted(diff_tables(*tables, algorithm=algorithm, threaded=False, **options))

    return work


def reladiff_on_postgres(folder, url, copy, algorithm, factor="32", threshold="1000"):
    """`copy` is in postgres or duckdb."""
    from reladiff import connect, connect_to_table, diff_tables

    def work():
        server = other = connect(url, thread_count=2)
        if copy == "duckdb":
            other = connect({"driver": "duckdb", "filepath": str(folder / "copy.duckdb")})
        names = (server, "source"), (other, "orders" if copy == "duckdb" else "copy")
        # It can't compare a date of DuckDB's with another engine's, so it is spared that column.
        values = tuple(name for name in VALUES if copy != "duckdb" or name != "ship_day")
        tables = [connect_to_table(*name, "id", extra_columns=values) for name in names]
        options = {"bisection_factor": int(factor), "bisection_threshold": int(threshold)}
        options = {"validate_unique_key": False} if algorithm == "joindiff" else options
        return _counted(diff_tables(*tables, algorithm=algorithm, threaded=False, **options))

    return work


def _counted(result):
    signs = {}
    for sign, row in result:
        signs[row[0]] = signs.get(row[0], "") + sign
    kinds = Counter(map("".join, map(sorted, signs.values())))
    moved = result.stats.get("rows_downloaded", sum(map(len, signs.values())))
    return {"answer": [kinds["-"], kinds["+"], kinds["+-"]], "moved": moved}


def datacompy(folder, library):
    import duckdb
    from datacompy import PandasCompare, PolarsCompare

    def work():
        database = _attach(duckdb.connect(), folder)
        frames = [
            getattr(database.table(table), "pl" if library == "polars" else "df")() for table in ("source", "copy")
        ]
        database.close()
        found = (PolarsCompare if library == "polars" else PandasCompare)(*frames, join_columns="id")
        changed = len(found.intersect_rows) - found.count_matching_rows()
        return {
            "answer": [len(found.df1_unq_rows), len(found.df2_unq_rows), int(changed)],
            "moved": sum(map(len, frames)),
        }

    return work


def peak_bytes():
    # On Linux, ru_maxrss starts at the parent's size.
    if sys.platform == "linux":
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def cpu_seconds():
    """Of this process, its children, and the database server whose process id is in SERVER_PID."""
    total = sum(os.times()[:4])
    if pid := os.environ.get("SERVER_PID"):
        time.sleep(0.3)  # for sessions that are ending
        server = psutil.Process(int(pid))
        total += sum(sum(each.cpu_times()[:4]) for each in (server, *server.children()))
    return total


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1]))
    place, contender, *arguments = sys.argv[1:]
    timed = globals()[contender](Path(place), *arguments)
    cpu, wall = cpu_seconds(), time.perf_counter()
    result = timed()
    cost = {"wall": time.perf_counter() - wall, "cpu": cpu_seconds() - cpu, "peak": peak_bytes()}
    print(json.dumps(result | cost))
