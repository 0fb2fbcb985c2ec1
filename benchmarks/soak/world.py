"""The soak's tables, the writer that keeps them moving, and the faults. Sentinel is told none of it."""

import threading
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import psycopg
import pyarrow as pa
from pyiceberg.catalog.sql import SqlCatalog

ROWS = 500
MAX_LAG_SECONDS = 60
LONG_AGO = datetime(2026, 1, 1, tzinfo=UTC)
COLUMNS = "id bigint, amount bigint, region text, at timestamptz"
SCHEMA = pa.schema({"id": pa.int64(), "amount": pa.int64(), "region": pa.string(), "at": pa.timestamp("us", "UTC")})
HOLDS = {"changed": ["amount"], "missing": ["amount", "region"], "dropped": ["region"], "stale": ["amount", "region"]}
"""For each fault, which of a copy's two readers it must hold."""


class World:
    """Each copy is in Postgres. The source of an even one is too, and that of an odd one is in Iceberg."""

    def __init__(self, root: Path, url: str, copies: int) -> None:
        self.names = [f"t{number:03}" for number in range(copies)]
        self.writes = 0
        self._url, self._db = url, psycopg.connect(url, autocommit=True)
        self._lake = SqlCatalog("default", uri=f"sqlite:///{root}/catalog.db", warehouse=str(root / "lake"))
        self._lock = threading.RLock()
        self._rows = {name: [(n, n * 10, f"r{n % 7}", LONG_AGO) for n in range(ROWS)] for name in self.names}
        self._faults: dict[str, str] = {}
        self._lake.create_namespace("live")
        self._db.execute("create schema live; create schema copy")
        for name in self.names:
            if self._is_iceberg(name):
                self._lake.create_table(f"live.{name}", SCHEMA)
            else:
                self._db.execute(f"create table live.{name} ({COLUMNS})")
            self._to_source(name, self._rows[name])
            self._db.execute(f"create table copy.{name} ({COLUMNS})")
            self.replicate(name)

    def pausing(self, outage: Callable[[], None]) -> None:
        with self._lock:
            outage()
            self._db = psycopg.connect(self._url, autocommit=True)

    def entries(self) -> dict:
        return {
            name: {"copy": f"shop.copy.{name}", "key": "id", "max_lag": f"{MAX_LAG_SECONDS}s"}
            | {"source": f"lake.live.{name}"}
            | ({} if self._is_iceberg(name) else {"source": f"shop.live.{name}", "watermark": "at"})
            for name in self.names
        }

    def write(self, name: str) -> None:
        with self._lock:
            if self._faults.get(name) != "dropped":
                self._rows[name].append(row := (len(self._rows[name]), 5, "r0", datetime.now(UTC)))
                self._to_source(name, [row])
                self.writes += 1

    def replicate(self, name: str) -> None:
        """Only new rows, so that a fault stays."""
        with self._lock:
            if self._faults.get(name) != "stale":
                [(last,)] = self._db.execute(f"select coalesce(max(id), -1) from copy.{name}")
                self._insert(f"copy.{name}", self._rows[name][last + 1 :])

    def spoil(self, name: str, fault: str) -> None:
        with self._lock:
            self.replicate(name)
            self._faults[name] = fault
            if fault == "stale":
                self.write(name)
            else:
                statement = {
                    "changed": "update {} set amount = -amount where id = 7",
                    "missing": "delete from {} where id = 7",
                    "dropped": "alter table {} drop column region",
                }
                self._db.execute(statement[fault].format(f"copy.{name}"))

    def repair(self, name: str) -> None:
        with self._lock, self._db.transaction():
            del self._faults[name]
            self._db.execute(f"drop table copy.{name}; create table copy.{name} ({COLUMNS})")
            self._insert(f"copy.{name}", self._rows[name])

    def _is_iceberg(self, name: str) -> bool:
        return int(name[1:]) % 2 == 1

    def _to_source(self, name: str, rows: list) -> None:
        if self._is_iceberg(name):
            batch = pa.Table.from_arrays([list(column) for column in zip(*rows, strict=True)], schema=SCHEMA)
            self._lake.load_table(f"live.{name}").append(batch)
        else:
            self._insert(f"live.{name}", rows)

    def _insert(self, table: str, rows: list) -> None:
        if rows:
            with self._db.cursor().copy(f"copy {table} from stdin") as stream:
                for row in rows:
                    stream.write_row(row)
