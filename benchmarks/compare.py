"""Sentinel beside its peers, on the same tables in one run. Every contender's answer is checked.

Usage: compare.py [--rows N] [--runs N]
    [peers] [layouts] [shuffled] [cache] [servers] [others] [different] [scale]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import psutil
import psycopg
from compare_tables import ANSWER, append, build, declare, load_mysql, load_postgres, rows_of

ROOT = Path(__file__).absolute().parent.parent
PEERS = ROOT / ".venv-peers/bin/python"
CONTENDERS = {
    "Floor: read each column once": ["floor"],
    "Sentinel": ["sentinel"],
    "Hand-written full outer join": ["join"],
    "reladiff, joindiff": ["reladiff", "joindiff"],
    "reladiff, hashdiff": ["reladiff", "hashdiff"],
    "datacompy, polars": ["datacompy", "polars"],
    "datacompy, pandas": ["datacompy", "pandas"],
}
LONGEST_SECONDS = int(os.environ.get("SENTINEL_BENCH_SECONDS", "1800"))


def run(folder, contender, *arguments, cached=False, answer=ANSWER):
    if not cached:
        shutil.rmtree(folder / ".sentinel", ignore_errors=True)
    python = PEERS if contender.startswith(("reladiff", "datacompy")) else sys.executable
    command = [python, ROOT / "benchmarks/compare_contenders.py", folder, contender, *arguments]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=LONGEST_SECONDS, cwd=folder)
    except subprocess.TimeoutExpired:
        return {"failed": f"not done in {LONGEST_SECONDS} s"}
    if done.returncode:
        return {"failed": (done.stderr.strip().splitlines() or ["killed"])[-1][:100]}
    result = json.loads(done.stdout.splitlines()[-1])
    if result.get("answer", answer) != answer:
        return {"failed": f"WRONG: missing, extra and changed were {result['answer']}, not {answer}"}
    return result


def report(title, results):
    if "failed" in (floor := next(iter(results.values()))):
        sys.exit(floor["failed"])
    print(f"\n{title}\n\n| | Wall s | CPU s | Wall / first | CPU / first | Peak GB | Rows moved | Rows read |")
    print("|---" * 8 + "|")
    for name, r in results.items():
        if "failed" in r:
            print(f"| {name} | {r['failed']} | | | | | | |")
            continue
        ratios = f"{r['wall'] / floor['wall']:.2f} | {r['cpu'] / floor['cpu']:.2f}"
        times = f"{r['wall']:.2f} | {r['cpu']:.2f}"
        read = f"{r['read']:,}" if "read" in r else ""
        print(f"| {name} | {times} | {ratios} | {r['peak'] / 1e9:.2f} | {r['moved']:,} | {read} |")
    sys.stdout.flush()
    if any("failed" in r for name, r in results.items() if not name.startswith(("reladiff", "datacompy", "Hand"))):
        sys.exit("Sentinel failed.")


def race(folder, names, runs):
    """The best of several interleaved runs. A contender that takes ten times as long as the floor runs once."""
    best = {}
    for _ in range(runs):
        for name in names:
            known = best.get(name)
            if not known or ("wall" in known and known["wall"] < 10 * best[names[0]]["wall"]):
                best[name] = min(filter(None, (known, run(folder, *CONTENDERS[name]))), key=lambda r: r.get("wall", 0))
    return best


def best_of(runs, one_round):
    """`one_round` runs each contender once, and gives the results by name."""
    rounds = [one_round() for _ in range(runs)]
    return {name: min((each[name] for each in rounds), key=lambda r: r.get("cpu", 0)) for name in rounds[0]}


def tables(work, rows, layout="dense"):
    folder = work / f"{layout}-{rows}"
    if not folder.exists():
        print(f"Building {rows:,} rows ({layout})...", file=sys.stderr)
        build(folder, rows, layout)
    return folder


def peers(work, rows, runs):
    results = race(tables(work, rows), list(CONTENDERS), runs)
    report(f"{rows:,} rows, dense integer key", results)
    if failed := [name for name, result in results.items() if "failed" in result]:
        smaller = race(tables(work, rows // 10), [*list(CONTENDERS)[:2], *failed], runs)
        report(f"{rows // 10:,} rows, for those that could not finish", smaller)


def layouts(work, rows, runs):
    for layout, title in (("dense", "integer key"), ("text", "text key")):
        report(f"{rows:,} rows, {title}", race(tables(work, rows, layout), list(CONTENDERS)[:4], runs))


def shuffled(work, rows, runs):
    report(f"{rows:,} rows, the copy's shuffled", race(tables(work, rows, "shuffled"), list(CONTENDERS)[:3], runs))


def cache(work, rows, _runs):
    folder = work / "cache"
    folder.mkdir()
    for table in ("orders", "mirror"):
        append(folder, table, 0, rows)
    declare(folder, orders=("lake.shop.orders", "lake.shop.mirror"))
    results = {"First scan": run(folder, "sentinel", "orders", "6", answer=[0, 0, 0])}
    first, *later = results["First scan"]["each"]
    results["Unchanged, in a new process"] = run(folder, "sentinel", cached=True, answer=[0, 0, 0])
    append(folder, "orders", rows, rows // 100)
    results["After a 1% append to the source"] = run(folder, "sentinel", cached=True, answer=[rows // 100, 0, 0])
    append(folder, "mirror", rows, rows // 100)
    results["After the same append to the copy"] = run(folder, "sentinel", cached=True, answer=[0, 0, 0])
    report(f"{rows:,} rows, Iceberg against Iceberg", results)
    again = sorted(later)[len(later) // 2]
    print(f"\nUnchanged, in the same process: {again:.3f} s, {again / first:.1%} of its first scan (median of five).")
    shutil.rmtree(folder)


def servers(work, rows, runs):
    """SENTINEL_BENCH_POSTGRES names a Postgres on this machine that keeps the tables from one run to the next."""
    from tests.standins.postgres import postgres

    folder, kept = tables(work, rows), os.environ.get("SENTINEL_BENCH_POSTGRES")
    with nullcontext(kept) if kept else postgres() as url, psycopg.connect(url, autocommit=True) as server:
        load_postgres(folder, url)
        for setting in ("DateStyle = ISO", "TimeZone = UTC", "extra_float_digits = 1"):
            server.execute(f"ALTER ROLE CURRENT_USER SET {setting}")
        os.environ["SERVER_PID"] = str(psutil.Process(server.info.backend_pid).ppid())
        connections = {"db": {"type": "postgres", "url": url}}
        pairs = {"alike": ("db.source", "db.copy")}
        declare(folder, connections, **pairs, sums=("db.source", "local.orders"))

        def reladiff(*settings):
            return (
                {f"reladiff, {settings[1]}": run(folder, "reladiff_on_postgres", url, *settings)}
                if PEERS.exists()
                else {}
            )

        def both_in_postgres():
            floor = run(folder, "floor", f"{url}#source", f"{url}#copy")
            return {"Floor": floor, "Sentinel": run(folder, "sentinel", "alike")}

        def beside_duckdb():
            results = {"Floor": run(folder, "floor", f"{url}#source", "copy")}
            results["Sentinel"] = run(folder, "sentinel", "sums")
            change = f"UPDATE source SET quantity = quantity {{}} 1 WHERE id % {rows // 100} = 7"
            server.execute(change.format("+"))
            results["The same, after 100 changes"] = run(folder, "sentinel", "sums", cached=True, answer=[10, 10, 180])
            server.execute(change.format("-"))
            return results

        report(f"{rows:,} rows, both in Postgres", best_of(runs, both_in_postgres) | reladiff("postgres", "joindiff"))
        results = best_of(runs, beside_duckdb) | reladiff("duckdb", "hashdiff", "2048", "10000")
        report(f"{rows:,} rows, Postgres and DuckDB", results)
    del os.environ["SERVER_PID"]


def others(work, rows, _runs):
    from deltalake import write_deltalake

    from tests.standins import mysql

    folder = tables(work, rows)
    write_deltalake(folder / "delta/orders", rows_of(folder, "source").to_arrow_reader(), mode="ignore")
    declare(folder, {"delta": {"type": "delta", "path": "delta"}}, delta=("delta.orders", "local.orders"))
    results = {"Floor": run(folder, "floor", str(folder / "delta/orders"), "copy")}
    report(f"{rows:,} rows, Delta and DuckDB", results | {"Sentinel": run(folder, "sentinel", "delta")})
    folder = tables(work, rows := rows // 10)
    with mysql.mysql(next(filter(None, map(shutil.which, mysql.SERVER)))) as url:
        load_mysql(folder, mysql.connect(url))
        os.environ["SERVER_PID"] = str(psutil.Process().children()[-1].pid)
        declare(folder, {"db": {"type": "mysql", "url": url}}, mysql=("db.source", "local.orders"))
        results = {"Floor": run(folder, "floor", f"{url}#source", "copy"), "Sentinel": run(folder, "sentinel", "mysql")}
    del os.environ["SERVER_PID"]
    report(f"{rows:,} rows, MySQL and DuckDB", results)


def different(work, rows, _runs):
    folder, every = tables(work, rows), [10, 10, rows - 10]
    declare(folder, repriced=("lake.shop.orders", "local.main.repriced"))
    results = {"Hand-written full outer join": run(folder, "counting_join", answer=every)}
    report(f"{rows:,} rows, all different", results | {"Sentinel": run(folder, "sentinel", "repriced", answer=every)})


def scale(work, rows, _runs):
    results = {f"{size:,} rows": run(tables(work, size), "sentinel") for size in (rows, rows * 10)}
    every = [10, 10, rows * 10 - 10]
    results[f"{rows * 10:,} rows, all different"] = run(tables(work, rows * 10), "sentinel", "repriced", answer=every)
    report("Ten times the rows", results)


if __name__ == "__main__":
    sys.path.append(str(ROOT))
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["peers", "layouts", "shuffled", "cache", "servers", "others", "different"]
    )
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="build the tables here, and keep them for the next run")
    given = parser.parse_args()
    parts = {part.__name__: part for part in (peers, layouts, shuffled, cache, servers, others, different, scale)}
    if unknown := set(given.parts) - set(parts):
        parser.error(f"unknown part {unknown.pop()}")
    with tempfile.TemporaryDirectory(prefix="sentinel-bench-") as scratch:
        for part in given.parts:
            parts[part]((given.keep or Path(scratch)).absolute(), given.rows, given.runs)
