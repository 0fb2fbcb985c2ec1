"""The benchmark's tables: ten mixed columns in Iceberg, and a DuckDB copy in which 100 rows differ."""

import shutil
from pathlib import Path
from typing import Any

import duckdb
import psycopg
import yaml
from pyiceberg.catalog.sql import SqlCatalog

ANSWER = [10, 10, 80]
"""Missing, extra and changed."""
FILE_ROWS = 1_000_000


def orders(numbers: str, layout: str = "dense", faults_among: int = 0) -> str:
    """`numbers` is a table of `i`. Faults are scattered evenly over the first `faults_among` rows."""
    step = faults_among // 100
    fault = f"if(i < {faults_among} AND i % {step} = {step // 2}, i // {step}, NULL)" if step else "NULL::BIGINT"
    return f"""
        SELECT {"md5(i::VARCHAR)" if layout == "text" else "i"} AS id,
            (hash(i, 1) % 1000000)::BIGINT AS customer_id,
            (hash(i, 2) % 20)::INTEGER AS quantity,
            ((hash(i, 3) % 100000 + if({fault} % 10 > 1, 1, 0)) * 0.01)::DECIMAL(12, 2) AS amount,
            (hash(i, 4) % 1000003) / 1000003 AS rate,
            ['new', 'paid', 'shipped', 'returned'][(hash(i, 5) % 4)::INTEGER + 1] AS status,
            if(i % 50 = 0, NULL, 'customer' || hash(i, 6) % 10000000 || '@shop.example') AS email,
            to_timestamp(1767225600 + i / 7) AS ordered_at,
            DATE '2026-01-01' + (hash(i, 7) % 365)::INTEGER AS ship_day,
            hash(i, 8) % 10 = 0 AS is_gift
        FROM {numbers} WHERE {fault} % 10 IS DISTINCT FROM 0"""


def connect(path: Path | str = ":memory:") -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(path, config={"autoinstall_known_extensions": False})
    database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return database


def lake(folder: Path) -> SqlCatalog:
    return SqlCatalog("default", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}/lake")


def append(folder: Path, table: str, first: int, count: int, layout: str = "dense") -> None:
    catalog = lake(folder)
    catalog.create_namespace_if_not_exists("shop")
    for start in range(first, first + count, FILE_ROWS):
        numbers = f"range({start}, {min(start + FILE_ROWS, first + count)}) AS t(i)"
        rows = connect().sql(orders(numbers, layout)).to_arrow_table()
        catalog.create_table_if_not_exists(f"shop.{table}", rows.schema).append(rows)


def declare(folder: Path, connections: dict | None = None, **pairs: tuple[str, str]) -> None:
    known = {
        "lake": {"type": "iceberg", "uri": "sqlite:///catalog.db", "warehouse": "lake"},
        "local": {"type": "duckdb", "path": "copy.duckdb"},
    }
    pairs = {"orders": ("lake.shop.orders", "local.main.orders"), **pairs}
    copies = {name: {"source": source, "copy": copy, "key": "id"} for name, (source, copy) in pairs.items()}
    (folder / "sentinel.yaml").write_text(
        yaml.safe_dump({"connections": known | (connections or {}), "copies": copies})
    )


_COLUMNS = """id bigint, customer_id bigint, quantity integer, amount decimal(12, 2), rate double precision,
    status text, email text, ordered_at timestamptz, ship_day date, is_gift boolean"""


def load_postgres(folder: Path, url: str) -> None:
    """The folder's two tables as `source` and `copy`, with primary keys. Those that are there already stay."""
    with psycopg.connect(url, autocommit=True) as server:
        for table in ("source", "copy"):
            if server.execute("SELECT to_regclass(%s)", [table]).fetchone() == (None,):
                with server.transaction(), as_csv(folder, table).open("rb") as rows:
                    server.execute(f"CREATE UNLOGGED TABLE {table} ({_COLUMNS})")
                    with server.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv, FREEZE)") as stream:
                        shutil.copyfileobj(rows, stream)
                server.execute(f"ALTER TABLE {table} ADD PRIMARY KEY (id); ANALYZE {table}")


def load_mysql(folder: Path, server: Any) -> None:
    """The source, as `source`."""
    columns = _COLUMNS.replace("timestamptz", "datetime(6)")
    rows = as_csv(folder, "source", "ordered_at::TIMESTAMP AS ordered_at, is_gift::INTEGER AS is_gift", "\\N")
    server.cursor().execute(f"CREATE TABLE source ({columns}, PRIMARY KEY (id))")
    server.cursor().execute("LOAD DATA INFILE %s INTO TABLE source FIELDS TERMINATED BY ','", [str(rows)])


def rows_of(folder: Path, table: str) -> duckdb.DuckDBPyRelation:
    database = connect().execute(f"ATTACH '{folder}/copy.duckdb' AS held (READ_ONLY)")
    return (
        database.table("held.orders")
        if table == "copy"
        else database.read_parquet((folder / "files.txt").read_text().split())
    )


def as_csv(folder: Path, table: str, replaced: str = "id AS id", null: str = "") -> Path:
    rows_of(folder, table).select(f"* REPLACE ({replaced})").to_csv(
        str(path := folder / "rows.csv"), header=False, na_rep=null
    )
    return path


def build(folder: Path, rows: int, layout: str) -> None:
    """`layout` is dense (both in key order), text (keys of 32 characters) or shuffled (the copy, at random)."""
    folder.mkdir(parents=True)
    append(folder, "orders", 0, rows, layout)
    order = "ORDER BY hash(i, 9)" if layout == "shuffled" else ""
    with connect(folder / "copy.duckdb") as database:
        database.execute(f"CREATE TABLE orders AS {orders(f'(FROM range({rows + 10}) AS t(i) {order})', layout, rows)}")
        database.execute(
            "CREATE VIEW repriced AS SELECT * REPLACE ((amount + 5)::DECIMAL(12, 2) AS amount) FROM orders"
        )
    files = [
        task.file.file_path.removeprefix("file://")
        for task in lake(folder).load_table("shop.orders").scan().plan_files()
    ]
    (folder / "files.txt").write_text("\n".join(reversed(files)))
    declare(folder, repriced=("lake.shop.orders", "local.main.repriced"))
