"""A tiny real project for tests: DuckDB tables, a sentinel.yaml, and models given as SQL."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import yaml

from sentinel_dagster import Sentinel
from sentinel_dagster.app import App
from sentinel_dagster.config import load_settings
from sentinel_dagster.lineage import Node

ORDERS = """select i as id, i * 10 as amount, i % 3 as discount, 'buyer' || i || '@shop.example' as email,
    date '2026-01-15' + interval (i % 4) month as day from range(20) t(i)"""
MODELS = {
    "totals": "select sum(amount) as total from orders",
    "discounts": "select avg(discount) as average from orders",
    "large": "select id from orders where amount > 100",
}


def nodes(models):
    known = ["orders", "refunds", *models]
    return [
        Node(name, parents=tuple(p for p in known if p != name and p in sql.split()), sql=(sql,), dialect="duckdb")
        for name, sql in models.items()
    ]


@dataclass
class Project:
    """`orders` is a copy of `live_orders`. Both start equal."""

    root: Path
    skew: timedelta = field(default_factory=timedelta)

    def __post_init__(self):
        self.sql(f"create table live_orders as {ORDERS}")
        self.refresh()
        self.configure()

    @property
    def config(self):
        return self.root / "sentinel.yaml"

    def configure(self, copy=None, copies=None, **top):
        orders = {"source": "db.main.live_orders", "copy": "db.main.orders", "key": "id"} | (copy or {})
        connections = {"db": {"type": "duckdb", "path": "shop.duckdb", "lock_timeout": "1s"}}
        settings = {"connections": connections, "copies": {"orders": orders} | (copies or {})}
        self.config.write_text(yaml.safe_dump(settings | top))

    def sql(self, statement):
        with duckdb.connect(self.root / "shop.duckdb", config={"autoinstall_known_extensions": False}) as db:
            return db.execute(statement).fetchall()

    def refresh(self):
        self.sql("create or replace table orders as from live_orders")

    def corrupt(self, column="amount", where="id = 3"):
        self.sql(f"update orders set {column} = {column} + 1 where {where}")

    def app(self, models=MODELS, config=None):
        """As a new process would make it. Without models, it knows only the graphs in the ledger."""
        app = App(load_settings(config or self.config), lambda: datetime.now(UTC) + self.skew)
        if models:
            app.graphs.describe("dagster", nodes(models))
        return app

    def guard(self, defs, **options):
        return Sentinel.from_file(self.config).guard(defs, **options)

    def report(self, finding, app=None):
        with (app or self.app()).recorder.recording() as recording:
            recording.report_failure(finding)

    def incident(self):
        return self.app().scan("orders").incident

    def read(self, repository, **which):
        with self.app(None).ledger.read() as tx:
            return getattr(tx, repository).all(**which)

    def held(self):
        with self.app(None).ledger.read() as tx:
            return {hold.asset for hold in tx.active_holds()}
