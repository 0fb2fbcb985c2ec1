"""Puts the simulated rows into real tables."""

import warnings
from types import SimpleNamespace
from unittest import mock
from uuid import uuid4

import duckdb
import psycopg
import pyarrow as pa
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.expressions import In

from benchmarks.lag.world import MAX_LAG, Row

SCHEMA = pa.schema([("id", pa.int64()), ("amount", pa.int64()), ("updated_at", pa.timestamp("us", "UTC"))])


def arrow(rows):
    return pa.Table.from_pylist([Row._asdict(row) for row in rows], SCHEMA)


def replace_in_duckdb(path, rows):
    with duckdb.connect(path, config={"autoinstall_known_extensions": False}) as database:
        database.register("given", arrow(rows))
        database.execute("CREATE OR REPLACE TABLE orders AS FROM given; CREATE OR REPLACE VIEW shared AS FROM orders")


class Replaced:
    """No history and no version: a view over a table that is replaced whole."""

    def __init__(self, folder, source, _postgres):
        self._path, self._source = folder / "source.duckdb", source
        self.connection, self.name = {"type": "duckdb", "path": str(self._path)}, "main.shared"

    def write(self, _changes):
        replace_in_duckdb(self._path, self._source.rows.values())


class Postgres:
    def __init__(self, _folder, _source, url):
        self.connection, self.name = {"type": "postgres", "url": url}, f"orders_{uuid4().hex[:8]}"
        self._session = psycopg.connect(url)
        self._session.execute(f"CREATE TABLE {self.name} (id bigint, amount bigint, updated_at timestamptz)")

    def write(self, changes):
        self._session.execute(f"DELETE FROM {self.name} WHERE id = ANY(%s)", [list(changes)])
        with self._session.cursor().copy(f"COPY {self.name} FROM STDIN") as to:
            for row in filter(None, changes.values()):
                to.write_row(row)
        self._session.commit()

    def __del__(self):
        self._session.close()


class Iceberg:
    def __init__(self, folder, source, _postgres):
        options = {"uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"file://{folder}/lake"}
        catalog = SqlCatalog("default", **options)
        catalog.create_namespace("shop")
        self.connection, self.name = {"type": "iceberg", **options}, "shop.orders"
        self._table, self._source, self._writes = catalog.create_table(self.name, SCHEMA), source, 0

    def write(self, changes):
        """Copy on write, with a rewrite and an expiry now and then. Commits carry the simulated time."""
        clock, self._writes = SimpleNamespace(time=self._source.now.timestamp), self._writes + 1
        with mock.patch("pyiceberg.table.snapshots.time", clock), warnings.catch_warnings(action="ignore"):
            if self._writes % 4 == 1:
                self._table.overwrite(arrow(self._source.rows.values()))
                self._table.maintenance.expire_snapshots().older_than(self._source.now - 1.5 * MAX_LAG).commit()
            elif changes:
                self._table.overwrite(arrow(filter(None, changes.values())), In("id", list(changes)))


SOURCES = {"Iceberg": Iceberg, "Postgres": Postgres, "no history": Replaced}
