"""A small real deployment to break: a source, its copy, a copy of that, and Dagster assets that load them."""

import random
import warnings
from datetime import date, timedelta
from pathlib import Path

import dagster as dg
import duckdb
import pyarrow as pa
import yaml
from pyiceberg.catalog.sql import SqlCatalog

from sentinel_dagster.app import App
from sentinel_dagster.config import load_settings
from sentinel_dagster.integrations.dagster import guard
from sentinel_dagster.integrations.dagster.runs import runs_in

SOURCE, COPY, SECOND, SIBLING = "orders_live", "orders", "orders_eu", "orders_archive"


class World:
    """`lake=False` keeps the source in DuckDB, which has no history. `tracked=False` loads outside Dagster."""

    def __init__(self, root: Path, seed, *, lake=True, key="id", tracked=True, passed=True, also=(), **options):
        self.root, self.random, self.is_lake = root, random.Random(seed), lake
        self.size = self.random.randrange(3000, 6000)
        self.next_id, self.instance, self._load = 0, dg.DagsterInstance.ephemeral(tempdir=str(root)), None
        rows = self.batch(self.size)
        self.sql("select 1")
        if lake:
            self.catalog = SqlCatalog("default", uri=f"sqlite:///{root}/lake.db", warehouse=f"file://{root}/lake")
            self.catalog.create_namespace("sales")
            self.catalog.create_table(f"sales.{SOURCE}", rows.schema).append(rows)
        else:
            self.sql(f"create table {SOURCE} as from given", given=rows)
        source = f"{'lake.sales' if lake else 'db.main'}.{SOURCE}"
        self.sources = {COPY: SOURCE} | {name: COPY if name == SECOND else SOURCE for name in also}
        copies = {
            name: {"source": source if above == SOURCE else f"db.main.{above}", "copy": f"db.main.{name}", "key": key}
            for name, above in self.sources.items()
        }
        copies[COPY] |= options
        connections = {
            "lake": {"type": "iceberg", "uri": "sqlite:///lake.db", "warehouse": "lake"},
            "db": {"type": "duckdb", "path": "shop.duckdb"},
        }
        (root / "sentinel.yaml").write_text(yaml.safe_dump({"connections": connections, "copies": copies}))
        self.app = App(load_settings(root / "sentinel.yaml"))
        self._defs = guard(self.app, self._definitions(), checks=False)
        for name in self.sources:
            self.refresh(name) if tracked and name == COPY else self._copy(name)
        if passed:
            self.passes()

    def _definitions(self):
        @dg.asset(name=COPY, deps=[SOURCE], owners=["team:platform"])
        def copy():
            self._load()

        @dg.asset_check(asset=copy, metadata={"columns": ["amount"]})
        def amounts_are_positive():
            return dg.AssetCheckResult(passed=not self.sql(f"from {COPY} where amount < 0 limit 1"))

        @dg.asset(deps=[COPY])
        def report():
            raise TimeoutError("The report timed out.")

        others = [dg.AssetSpec(name, deps=[above]) for name, above in self.sources.items() if name != COPY]
        assets = [dg.AssetSpec(SOURCE, owners=["team:checkout"]), copy, report, *others]
        return dg.Definitions(assets=assets, asset_checks=[amounts_are_positive])

    def batch(self, count, *, days_ago=0):
        """New orders, later than all before them."""
        ids, self.next_id = range(self.next_id, self.next_id + count), self.next_id + count
        return pa.table(
            {
                "id": ids,
                "day": [date(2026, 1, 1) + timedelta(number // 50 - days_ago) for number in ids],
                "region": self.random.choices(["AMER", "APAC", "EMEA"], k=count),
                "amount": [self.random.randrange(100, 50_000) / 100 for _ in ids],
                "discount": self.random.choices([0, 5, 10, 25], k=count),
            }
        )

    def sql(self, statement, **tables):
        with duckdb.connect(self.root / "shop.duckdb", config={"autoinstall_known_extensions": False}) as database:
            for name, rows in tables.items():
                database.register(name, rows)
            result = database.sql(statement)
            return None if result is None else result.to_arrow_table()

    @property
    def source(self):
        return self.catalog.load_table(f"sales.{SOURCE}")

    def from_source(self, statement):
        """Run SQL in the warehouse, where `live` is the source."""
        return self.sql(statement, live=self.source.scan().to_arrow() if self.is_lake else self.sql(f"from {SOURCE}"))

    def append(self, rows=None):
        rows = self.batch(self.random.randrange(100, 400)) if rows is None else rows
        self.source.append(rows) if self.is_lake else self.sql(f"insert into {SOURCE} from given", given=rows)
        return rows

    def rewrite(self, select):
        with warnings.catch_warnings(action="ignore"):
            self.source.overwrite(self.from_source(select))

    def _copy(self, name):
        self.from_source(f"create or replace table {name} as from {'live' if self.sources[name] == SOURCE else COPY}")

    def run(self, asset=COPY, load=None, *, checks=False):
        """Materialize an asset in Dagster. The copy's function calls `load`."""
        self._load = load
        selection = dg.AssetSelection.assets(asset)
        job = dg.define_asset_job("load", selection if checks else selection.without_checks())
        job = dg.Definitions.merge(self._defs, dg.Definitions(jobs=[job])).resolve_job_def("load")
        quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
        job.execute_in_process(quiet, instance=self.instance, raise_on_error=False)

    def refresh(self, name=COPY, **options):
        self.run(name, lambda: self._copy(name), **options)

    def passes(self):
        for name in self.sources:
            assert self.app.scan(name).incident is None

    def incidents(self, copies=None):
        for name in copies or self.sources:
            self.app.scan(name)
        with self.app.ledger.read() as tx:
            return sorted(tx.incidents.all(state="open"), key=lambda incident: incident.opened_at)

    def diagnose(self, incident):
        drained = self.app.diagnoser.diagnose(incident.id, runs=runs_in(self.instance), again=True)
        assert not drained.waiting, drained.error
        with self.app.ledger.read() as tx:
            return tx.incident(incident.id).diagnosis
