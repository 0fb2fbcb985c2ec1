"""The version of an open table. For one that has none of its own, that is a hash of its rows."""

from sentinel_dagster.compare.cache import Cache
from sentinel_dagster.compare.side import Side
from sentinel_dagster.compare.sums import MODULUS
from sentinel_dagster.engines import Form, Table, Version
from sentinel_dagster.engines.datatypes import common
from sentinel_dagster.engines.dialect import Term
from sentinel_dagster.engines.table import NO_PROOF, short_hash
from sentinel_dagster.engines.workspace.dialect import WORKSPACE
from sentinel_dagster.engines.workspace.table import WorkspaceTable


def version_of(table: Table, cache: Cache, side: Side | None = None) -> Version:
    """Given the `side` that has just summed the table, this often needs no pass of its own."""
    if known := cache.version(table.name, table.stamp):
        return known
    found = Version(table.version, table.proof)
    if isinstance(table, WorkspaceTable) and not table.is_versioned:
        hashed = cache.text(lambda: _hash_of_rows(table, side), "hash of rows", table.name, table.stored_as())
        found = Version(hashed, hashed if table.proof is NO_PROOF else table.proof)
    cache.put_version(found, table.name, table.stamp)
    return found


def _hash_of_rows(table: Table, side: Side | None) -> str:
    fields = sorted((field for field in table.fields if not field.unreadable), key=lambda field: field.name.lower())
    terms = [Term(field.sql, field.type, Form(common(field.type, field.type))) for field in fields]
    hashed = WORKSPACE.native_hash(terms)
    side = side and (side.with_native_hash or side)
    if side and side.h == hashed and not (side.selection.where or side.selection.query):
        rows, total = side.sums.rows, side.sums.total
    else:
        sql = f"SELECT count(*), CAST(COALESCE(sum({hashed}), 0) % {MODULUS} AS BIGINT) FROM {table.relation()}"
        [(rows, total)] = table.fetch(sql)
        if side:
            side.meter.read += rows
    schema = [(field.name, field.type.name) for field in table.fields]
    return short_hash((schema, rows, total))
