"""Iceberg, DuckDB, Snowflake and Postgres tables behind one protocol. A driver is loaded when it is first used."""

from sentinel_dagster.engines.connectors import Connectors, iceberg_catalog, list_tables
from sentinel_dagster.engines.datatypes import DataType, Family, Form, Kind, common
from sentinel_dagster.engines.duckdb_files import connect_duckdb
from sentinel_dagster.engines.table import Commit, Field, Listing, Part, Past, Table, Version

__all__ = [
    "Commit",
    "Connectors",
    "DataType",
    "Family",
    "Field",
    "Form",
    "Kind",
    "Listing",
    "Part",
    "Past",
    "Table",
    "Version",
    "common",
    "connect_duckdb",
    "iceberg_catalog",
    "list_tables",
]
