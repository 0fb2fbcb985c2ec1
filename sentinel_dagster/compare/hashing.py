"""Chooses the cheapest exact way to hash a pair's rows."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from sentinel_dagster.engines import Table
from sentinel_dagster.engines.abilities import Mirror, MirroredHash
from sentinel_dagster.engines.dialect import Dialect, Term
from sentinel_dagster.engines.workspace.dialect import WORKSPACE

Hash = Literal["native", "md5", "sha256"]


class Hashing(NamedTuple):
    rows: Hash
    keys: Hash
    mirror: Callable[[Sequence[Term]], Mirror] | None = None
    """How the side that the workspace reads gets the other side's native hash."""

    def __str__(self) -> str:
        if self.mirror:
            return "the server's own hash, computed locally for the other table"
        return "the engine's own hash" if self.rows == "native" else f"{self.rows.upper()} of each row's text"


def choose_hashing(source: Table, copy: Table, *, has_key: bool, on_a_cluster: bool) -> Hashing:
    """An engine's own hash is several times faster than one that all engines have."""
    servers = [table for table in (source, copy) if table.dialect is not WORKSPACE]
    if not servers or (source.hash_family and source.hash_family == copy.hash_family):
        return Hashing("native", "native")
    portable: Hash = "md5" if source.dialect.has_md5 and copy.dialect.has_md5 else "sha256"
    # Rows are found by their key's hash, which SQL must compute on both sides. With no key, that is the whole row's.
    if has_key and not on_a_cluster and len(servers) == 1 and isinstance(servers[0], MirroredHash):
        mirror = servers[0].mirror()
        return Hashing("native" if mirror else portable, portable, mirror)
    return Hashing(portable, portable)


def hash_sql(dialect: Dialect, terms: Sequence[Term], kind: Hash) -> str:
    if kind == "native":
        return dialect.native_hash(terms)
    return (dialect.md5 if kind == "md5" else dialect.sha256)(dialect.row_text(terms))
