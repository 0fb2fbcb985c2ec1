"""Polls a view over a published table while loads go wrong and Sentinel is killed. Then times a publication."""

import argparse
import multiprocessing
import random
import sys
import time
import warnings
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread

import duckdb
import psycopg
import yaml
from pyiceberg.catalog.sql import SqlCatalog

from sentinel_dagster.app import App
from sentinel_dagster.config import load_settings
from tests.standins.postgres import postgres

ROWS = (
    "SELECT i AS id, (i * 7 + {load} * (i % 100 = 9)::int)::bigint AS amount FROM generate_series(1, {count}) AS t(i)"
)
ANSWER = "SELECT count(*), sum(amount), sum(amount * id) FROM {}"
FAULTS = [
    "SELECT id, CASE WHEN id % 100 = 7 THEN -amount ELSE amount END AS amount FROM ({0}) AS good",
    "{0} UNION ALL {0}",
    "SELECT * FROM ({0}) AS good WHERE id % 2 = 0",
    "SELECT * FROM ({0}) AS good WHERE false",
]


class Postgres:
    def __init__(self, _folder, url):
        self.connection, self._url = {"type": "postgres", "url": url}, url
        self.run("DROP SCHEMA IF EXISTS shop CASCADE; CREATE SCHEMA shop")
        self.run("CREATE TABLE shop.source (id bigint, amount bigint); CREATE TABLE shop.copy (LIKE shop.source)")

    def run(self, sql):
        with psycopg.connect(self._url) as session:
            cursor = session.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def write(self, table, select):
        """In two transactions, as a careless loader does."""
        self.run(f"TRUNCATE shop.{table}")
        self.run(f"INSERT INTO shop.{table} {select}")

    def make_view(self):
        self.run(f"CREATE VIEW shop.dashboard (a, b, c) AS {ANSWER.format('shop.published')}")

    def answer(self):
        return tuple(map(int, self.run("SELECT * FROM shop.dashboard")[0]))

    def copy_plainly(self):
        self.run("CREATE TABLE shop.plain AS SELECT * FROM shop.copy")


class DuckDB:
    def __init__(self, folder, _url):
        self.connection = {"type": "duckdb", "path": str(folder / "shop_file.duckdb")}

    def write(self, table, select):
        with duckdb.connect(self.connection["path"]) as database:
            database.execute(f"CREATE SCHEMA IF NOT EXISTS shop; CREATE OR REPLACE TABLE shop.{table} AS {select}")

    def copy_plainly(self):
        self.write("plain", "FROM shop.copy")


class Iceberg:
    def __init__(self, folder, _url):
        options = {"uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"file://{folder}/lake"}
        self.connection, self._catalog = {"type": "iceberg", **options}, SqlCatalog("default", **options)
        self._catalog.create_namespace("shop")

    def write(self, table, select):
        self._write(table, duckdb.connect().sql(select).to_arrow_table())

    def _write(self, name, rows):
        with warnings.catch_warnings(action="ignore"):
            (table := self._catalog.create_table_if_not_exists(f"shop.{name}", rows.schema)).overwrite(rows)
        if old := [snapshot.snapshot_id for snapshot in table.snapshots()[:-4]]:
            kept = {ref.snapshot_id for ref in table.refs().values()}
            table.maintenance.expire_snapshots().by_ids([number for number in old if number not in kept]).commit()

    def make_view(self):
        """pyiceberg's catalog has no views, so the view is DuckDB's, over what pyiceberg reads."""

    def answer(self):
        with duckdb.connect() as database:
            database.register("published", self._catalog.load_table("shop.published").scan().to_arrow())
            return database.execute(
                f"CREATE VIEW dashboard AS {ANSWER.format('published')}; FROM dashboard"
            ).fetchall()[0]

    def copy_plainly(self):
        self._write("plain", self._catalog.load_table("shop.copy").scan().to_arrow())


def configure(folder, engine, **options):
    copy = {"source": "db.shop.source", "copy": "db.shop.copy", "key": "id"} | options
    (folder / "sentinel.yaml").write_text(
        yaml.safe_dump({"connections": {"db": engine.connection}, "copies": {"c": copy}})
    )
    return folder / "sentinel.yaml"


def scanning(config, pipe):
    app = App(load_settings(config))
    while True:
        pipe.send("begun")
        app.checks.run(app.copies.check("c"), pipe.send)
        pipe.send("ended")


class Scanner:
    """A process that scans again and again, so that most loads meet a scan that is under way."""

    def __init__(self, config):
        context = multiprocessing.get_context("forkserver")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=scanning, args=(config, theirs))
        self._process.start()

    def wait_for(self, word):
        """In a scan that begins from now on."""
        while self._pipe.poll():
            self._pipe.recv()
        for wanted in ("begun", word):
            while wanted not in (said := self._pipe.recv()) and not (wanted == word and said == "ended"):
                pass
        return word in said

    def kill(self):
        self._process.kill()
        self._process.join()


def survive(folder, engine, loads, chance):
    good, answers, stop = set(), Counter(), Event()

    def load(number, fault="{0}"):
        select = ROWS.format(load=number, count=2_000 + number)
        answer = duckdb.connect().sql(ANSWER.format(f"({select})")).fetchall()[0]
        if fault == "{0}":
            good.add(answer)
        engine.write("source", select)
        engine.write("copy", fault.format(select))
        return answer

    def read():
        while not stop.wait(0.02):
            try:
                answers[engine.answer()] += 1
            except Exception as error:
                answers[repr(error)] += 1

    load(0)
    scanner, kills, while_publishing = Scanner(config := configure(folder, engine, publish="db.shop.published")), 0, 0
    scanner.wait_for("ended")
    engine.make_view()
    (reader := Thread(target=read)).start()
    plan = ["faulty", "killed", "good", "good"] * (loads // 4)
    plan[:-1] = chance.sample(plan[:-1], len(plan) - 1)
    for number, kind in enumerate(plan, 1):
        last = load(number, chance.choice(FAULTS) if kind == "faulty" else "{0}")
        if kind == "killed":
            while_publishing += scanner.wait_for(chance.choice(["staging", "publishing"]))
            time.sleep(chance.uniform(0, 0.15))
            scanner.kill()
            scanner, kills = Scanner(config), kills + 1
        else:
            scanner.wait_for("ended")
    scanner.kill()
    stop.set()
    reader.join()
    failed = sum(count for answer, count in answers.items() if isinstance(answer, str))
    wrong = sum(count for answer, count in answers.items() if answer not in good) - failed
    for answer in answers.keys() - good:
        print(f"{answers[answer]} times: {answer}", file=sys.stderr)
    is_last = engine.answer() == last
    figures = (len(plan), plan.count("faulty"), kills, while_publishing, answers.total(), len(answers), wrong, failed)
    print(f"| {type(engine).__name__} | {' | '.join(f'{n:,}' for n in figures)} | {'yes' if is_last else 'no'} |")
    return is_last and not (wrong or failed)


def cost(folder, engine, count):
    def seconds(work):
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    def scan(**options):
        app = App(load_settings(configure(folder, engine, **options)))
        return seconds(lambda: app.checks.run(app.copies.check("c")))

    times = []
    for number, options in enumerate([{"publish": "db.shop.published"}, {}, {"publish": "db.shop.published"}]):
        for table in ("source", "copy"):
            engine.write(table, ROWS.format(load=number, count=count))
        times.append(scan(**options))
    plain, unchanged = seconds(engine.copy_plainly), scan(publish="db.shop.published")
    figures = (plain, times[1], times[2], unchanged, (times[2] - times[1]) / plain)
    print(f"| {type(engine).__name__} | {' | '.join(f'{n:.2f}' for n in figures)} |")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publishing", description=__doc__)
    parser.add_argument("--loads", type=int, default=200)
    parser.add_argument("--rows", type=int, default=1_000_000, help="for the timings; 0 leaves them out")
    parser.add_argument("--seed", type=int, default=1)
    options, outcomes = parser.parse_args(), []
    engines = [f"sentinel_dagster.engines.{name}.engine" for name in ("postgres", "iceberg")]
    multiprocessing.set_forkserver_preload(["__main__", "sentinel_dagster.publishing.publisher", *engines])
    with postgres() as url:
        if options.loads:
            print("| Engine | Loads | Faulty | Kills | Mid-write | Answers | Distinct | Wrong | Failed | Last |")
        for engine in (Postgres, Iceberg) if options.loads else ():
            with TemporaryDirectory() as name:
                outcomes.append(
                    survive(Path(name), engine(Path(name), url), options.loads, random.Random(options.seed))
                )
        if options.rows:
            print("\n| Engine | Plain copy s | Scan s | Scan and publish s | Unchanged s | Publishing / plain copy |")
        for engine in (Postgres, DuckDB, Iceberg) if options.rows else ():
            with TemporaryDirectory() as name:
                cost(Path(name), engine(Path(name), url), options.rows)
    return int(not all(outcomes))


if __name__ == "__main__":
    sys.exit(main())
