"""A version for a DuckDB table, which has none of its own."""

from hashlib import sha256

from sentinel_dagster.compare.cache import VERSION, Cache
from sentinel_dagster.compare.side import Side
from sentinel_dagster.compare.sums import MODULUS
from sentinel_dagster.engines import Form, Table, common
from sentinel_dagster.engines.dialects.dialect import Term
from sentinel_dagster.engines.dialects.duckdb import DUCKDB


def version_of(table: Table, cache: Cache, side: Side | None = None) -> str | None:
    """Given the `side` that has just summed the table, this often needs no pass of its own."""
    if table.is_versioned:
        return table.version and cache.text(lambda: str(table.version), VERSION, table.name, table.stamp)
    fields = sorted(table.fields, key=lambda field: field.name.lower())
    hashed = DUCKDB.native_hash([Term(field.sql, field.type, Form(common(field.type, field.type))) for field in fields])

    def fingerprint() -> str:
        if side and side.h == hashed and not (side.selection.where or side.selection.query):
            rows, total = side.sums.rows, side.sums.total
        else:
            sql = f"SELECT count(*), CAST(COALESCE(sum({hashed}), 0) % {MODULUS} AS BIGINT) FROM {table.relation()}"
            [batch] = table.run(sql)
            rows, total = (column[0].as_py() for column in batch.columns)
            if side:
                side.meter.read += rows
        schema = [(field.name, field.type.name) for field in table.fields]
        return sha256(repr((schema, rows, total)).encode()).hexdigest()[:24]

    return cache.text(fingerprint, VERSION, table.name, table.stamp)
