"""A table's state: a digest of its columns and rows, which a write checks before it changes anything."""

from collections.abc import Callable, Sequence
from typing import Any

from sentinel_dagster.engines.abilities import DataFiles
from sentinel_dagster.engines.datatypes import Field
from sentinel_dagster.engines.dialect import Dialect
from sentinel_dagster.engines.table import Table, short_hash
from sentinel_dagster.errors import SentinelError

Run = Callable[[str], list[Any]]


def state_of(table: Table, scope: str | None = None) -> str:
    """`scope` is a condition on its rows. A table of files goes by its files, without it, and no row is read."""
    if isinstance(table, DataFiles):
        return short_hash(([field.name for field in table.fields], sorted(part.token for part in table.parts())))
    require_verified(table)
    return state_of_rows(table.fetch, table.dialect, table.fields, f"{table.relation()} {alias_of(table)}", scope)


def require_verified(table: Table) -> None:
    if wrong := table.unverified([field for field in table.fields if not field.unreadable]):
        about = f'The hashes of the column "{wrong[0].name}" of {table.name} fail Sentinel\'s self-test'
        raise SentinelError(f"{about}, so the table can't be repaired or published. See `sentinel doctor`.")


def state_of_rows(run: Run, dialect: Dialect, fields: Sequence[Field], relation: str, scope: str | None = None) -> str:
    readable = [field for field in fields if not field.unreadable]
    total = dialect.cast(f"COALESCE({dialect.total('h')}, 0) % {2**62}", "BIGINT")
    hashed = f"SELECT {dialect.row_hash(readable)} AS h FROM {relation} WHERE {scope or '1 = 1'}"
    [(rows, checksum)] = run(f"SELECT COUNT(*) AS n, {total} AS s FROM ({hashed}) AS hashed")
    return short_hash((sorted(field.name for field in fields), int(rows), int(checksum)))


def alias_of(table: Table) -> str:
    """The name by which a user's condition may qualify its columns."""
    name = table.name.parts[-1]
    return table.dialect.quote(name if table.name.quoted[-1] else table.dialect.folded(name))
