"""Puts the same rows into any engine, and compares them as a user would."""

import json
import warnings
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from itertools import count
from uuid import uuid4

import duckdb
import pyarrow as pa
import yaml
from pyiceberg.catalog.sql import SqlCatalog

from sentinel_dagster.compare import Comparer
from sentinel_dagster.config import load_settings
from sentinel_dagster.masking import Masker
from tests.standins import mysql

MASKER = Masker(b"salt")
_TYPES = {
    # Postgres, Snowflake
    "bool": ("boolean", "BOOLEAN"),
    "int32": ("integer", "NUMBER(10,0)"),
    "int64": ("bigint", "NUMBER(38,0)"),
    "float": ("real", "FLOAT"),
    "double": ("double precision", "FLOAT"),
    "string": ("text", "VARCHAR"),
    "binary": ("bytea", "BINARY"),
    "int8": ("smallint", "NUMBER(3,0)"),
    "int16": ("smallint", "NUMBER(5,0)"),
    "date32[day]": ("date", "DATE"),
    "time64[us]": ("time", "TIME"),
    "timestamp[us]": ("timestamp", "TIMESTAMP_NTZ"),
    "timestamp[us, tz=UTC]": ("timestamptz", "TIMESTAMP_TZ"),
}
_MYSQL_TYPES = {
    "text": "longtext",
    "bytea": "longblob",
    "real": "float",
    "time": "time(6)",
    "timestamp": "datetime(6)",
    "timestamptz": "datetime(6)",
    "jsonb": "json",
}


def connect(path=":memory:"):
    database = duckdb.connect(path, config={"autoinstall_known_extensions": False})
    database.execute("SET TimeZone = 'UTC'")
    return database


_SCRATCH = connect()


def rows(select):
    return _SCRATCH.sql(select).to_arrow_table() if isinstance(select, str) else select


def counts(result):
    assert result.error is None, result.error
    return result.verdict.value, result.missing, result.extra, result.changed


def _quoted(name):
    return '"' + name.replace('"', '""') + '"'


def _type(field, engine):
    if pa.types.is_decimal(field.type):
        return f"DECIMAL({field.type.precision},{field.type.scale})"
    return _TYPES.get(str(field.type), ("jsonb", "VARIANT"))[engine == "snowflake"]


def _records(table):
    """With nested values as JSON."""
    nested = [pa.types.is_nested(field.type) for field in table.schema]
    for row in zip(*(column.to_pylist(maps_as_pydicts="strict") for column in table.columns), strict=True):
        yield [json.dumps(v) if is_nested and v is not None else v for v, is_nested in zip(row, nested, strict=True)]


def load_with_sql(execute, name, table):
    """Into Snowflake, by nothing but its own SQL."""

    def literal(value):
        if value is None:
            return "NULL"
        text = value.hex() if isinstance(value, bytes) else format(value, "f" if hasattr(value, "as_tuple") else "")
        return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"

    types = [_type(field, "snowflake") for field in table.schema]
    columns = ", ".join(f"{_quoted(n.upper())} {t}" for n, t in zip(table.column_names, types, strict=True))
    execute(f"CREATE OR REPLACE TABLE {name} ({columns})")
    special = {"VARIANT": "PARSE_JSON({})", "BINARY": "TO_BINARY({}, 'HEX')"}
    casts = ", ".join(special.get(t, f"CAST({{}} AS {t})").format(f"column{n}") for n, t in enumerate(types, 1))
    if values := ", ".join(f"({', '.join(map(literal, row))})" for row in _records(table)):
        execute(f"INSERT INTO {name} SELECT {casts} FROM VALUES {values}")


class Site:
    """A folder with a sentinel.yaml. `server` gives the fixture for an engine that needs one."""

    def __init__(self, root, server):
        self.root, self.server = root, server
        self.connections = {}
        self.copy = {}
        self.skipped = timedelta(0)
        self._numbers, self._suffix = count(), uuid4().hex[:8]
        self._lake = None

    @property
    def lake(self):
        if self._lake is None:
            options = {"uri": f"sqlite:///{self.root}/catalog.db", "warehouse": f"file://{self.root}/lake"}
            self.use_lake(SqlCatalog("default", **options), options)
        return self._lake

    def use_lake(self, catalog, options):
        self._lake, self.connections["iceberg"] = catalog, {"type": "iceberg", **options}
        catalog.create_namespace_if_not_exists("shop")

    def duckdb(self, sql):
        self.connection("duckdb")
        with connect(self.root / "shop.duckdb") as database:
            return database.execute(sql).fetchall()

    def postgres(self, sql):
        import psycopg

        self.connection("postgres")
        with psycopg.connect(self.server("postgres"), autocommit=True) as session:
            session.execute(sql)

    def mysql(self, *statements):
        self.connection("mysql")
        with mysql.connect(self.server("mysql")) as session, session.cursor() as cursor:
            for sql in statements:
                cursor.execute(sql)

    def connection(self, engine):
        """Its entry under `connections:`."""
        if engine == "iceberg":
            _ = self.lake
        elif engine == "duckdb":
            self.connections.setdefault("duckdb", {"type": "duckdb", "path": "shop.duckdb"})
        elif engine == "delta":
            self.connections.setdefault("delta", {"type": "delta", "path": "delta"})
        elif engine in ("postgres", "mysql"):
            self.connections.setdefault(engine, {"type": engine, "url": self.server(engine)})
        else:
            self.connections.setdefault(engine, self.server(engine).connection)
        return self.connections[engine]

    def iceberg(self, name):
        return self.lake.load_table(name.removeprefix("iceberg."))

    def name(self):
        return f"t{next(self._numbers)}_{self._suffix}"

    def put(self, engine, select, name=None):
        """Make or replace a table from DuckDB's SQL or Arrow, and give its name for sentinel.yaml."""
        table, name = rows(select), name.split(".")[-1] if name else self.name()
        self.connection(engine)
        if engine == "iceberg":
            with warnings.catch_warnings(action="ignore"):
                stored = self.lake.create_table_if_not_exists(f"shop.{name}", table.schema)
                for column in {*stored.schema().as_arrow().names} - {*table.column_names}:
                    stored.update_schema().delete_column(column).commit()
                stored.overwrite(table)
            return f"iceberg.shop.{name}"
        if engine == "duckdb":
            with connect(self.root / "shop.duckdb") as database:
                database.register("given", table)
                database.execute(f"CREATE OR REPLACE TABLE {name} AS FROM given")
            return f"duckdb.main.{name}"
        if engine == "postgres":
            return self._put_in_postgres(name, table)
        if engine == "mysql":
            return self._put_in_mysql(name, table)
        if engine == "delta":
            from deltalake import write_deltalake

            write_deltalake(self.root / "delta" / "shop" / name, table, mode="overwrite", schema_mode="overwrite")
            return f"delta.shop.{name}"
        account = self.server(engine)
        if engine == "live":
            load_with_sql(account.execute, name, table)
        else:
            casts = {"VARIANT": "to_json({})", "FLOAT": "CAST({} AS DOUBLE)"}
            columns = ", ".join(
                f"{casts.get(_type(field, engine), '{}').format(_quoted(field.name))} AS {_quoted(field.name.upper())}"
                for field in table.schema
            )
            account.load(name.upper(), f"SELECT {columns} FROM rows", table)
        return f"{engine}.{name}"

    def _put_in_mysql(self, name, table):
        types = {field.name.replace("`", "``"): _type(field, "postgres") for field in table.schema}
        columns = ", ".join(f"`{column}` {_MYSQL_TYPES.get(kind, kind)}" for column, kind in types.items())
        self.mysql(f"DROP TABLE IF EXISTS {name}", f"CREATE TABLE {name} ({columns})")
        with mysql.connect(self.server("mysql")) as session, session.cursor() as cursor:
            cursor.executemany(f"INSERT INTO {name} VALUES ({', '.join(['%s'] * len(types))})", list(_records(table)))
        return f"mysql.shop.{name}"

    def _put_in_postgres(self, name, table):
        import psycopg

        columns = ", ".join(f"{_quoted(field.name)} {_type(field, 'postgres')}" for field in table.schema)
        self.postgres(f"DROP TABLE IF EXISTS {name}; CREATE UNLOGGED TABLE {name} ({columns})")
        with (
            psycopg.connect(self.server("postgres")) as session,
            session.cursor().copy(f"COPY {name} FROM STDIN") as to,
        ):
            for row in _records(table):
                to.write_row(row)
        return f"postgres.public.{name}"

    def declare(self, source, copy, **options):
        """Write sentinel.yaml with one copy, named `orders`."""
        given = {"source": source, "copy": copy, "key": "id"} | options
        self.copy = {option: value for option, value in given.items() if value is not None}
        document = {"connections": self.connections, "copies": {"orders": self.copy}}
        (self.root / "sentinel.yaml").write_text(yaml.safe_dump(document))
        return self.comparer()

    def settings(self):
        return load_settings(self.root / "sentinel.yaml")

    def comparer(self):
        """A new one, which shares nothing with the last but files. Its clock is `skipped` ahead."""
        return Comparer(self.settings(), lambda: datetime.now(UTC) + self.skipped)

    def compare(self, source, copy, masker=MASKER, **options):
        return self.declare(source, copy, **options).compare("orders", masker)

    def again(self, **arguments):
        return self.comparer().compare("orders", MASKER, **arguments)

    def diff(self, source, copy, engines=("duckdb", "duckdb"), masker=MASKER, **options):
        """Of two queries' results."""
        with ExitStack() as stack:
            if engines == ("duckdb", "duckdb"):
                # Starting the database takes longer than writing both tables.
                stack.enter_context(connect(self.root / "shop.duckdb"))
            names = self.put(engines[0], source), self.put(engines[1], copy)
        return self.compare(*names, masker, **options)
