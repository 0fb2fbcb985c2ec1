"""One table of a comparison: its SQL, and its sums."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from hashlib import sha256
from typing import Literal

import numpy as np
import pyarrow as pa

from sentinel_dagster.compare.cache import Cache
from sentinel_dagster.compare.hashing import Hashing, hash_sql
from sentinel_dagster.compare.key_index import ADDRESS, WHOLE, KeyIndex
from sentinel_dagster.compare.plan import Match, Plan
from sentinel_dagster.compare.selection import Selection
from sentinel_dagster.compare.sums import KEYS, SHAPES, WIDE, Shape, Sums, sums_sql
from sentinel_dagster.engines import DataType, Family, Field, Form, Kind, Table
from sentinel_dagster.engines.abilities import DELETED, PART, ChangeFeed, Cluster, Mirror, Part, Position
from sentinel_dagster.engines.caching import cached
from sentinel_dagster.engines.datatypes import common
from sentinel_dagster.engines.dialect import Term
from sentinel_dagster.engines.table import Policies
from sentinel_dagster.engines.workspace.dialect import WORKSPACE
from sentinel_dagster.engines.workspace.table import WORKSPACE_VERSION
from sentinel_dagster.errors import SentinelError

Role = Literal["source", "copy"]
SAMPLED = 241
"""Keys whose `k` is a multiple of this are the sample."""
_PARTS_AT_ONCE = 256


@dataclass
class Meter:
    read: int = 0
    fetched: int = 0


@dataclass(frozen=True)
class Side:
    role: Role
    selection: Selection
    plan: Plan
    hashing: Hashing
    cache: Cache
    meter: Meter
    cluster: Cluster | None = None
    shape: Shape = SHAPES[0]
    is_sampled: bool = False
    most_fetched: int | None = None
    is_as_stored: bool = False
    """Its values are hashed in their own types, to tell that they changed and not to compare them."""

    @property
    def table(self) -> Table:
        return self.selection.table

    @property
    def native(self) -> bool:
        """Whether the workspace reads both sides."""
        return self.is_local and self.hashing.keys == "native"

    @cached
    def mirror(self) -> Mirror | None:
        """Where its rows' hashes are computed outside SQL, as the other side's server would."""
        return self.hashing.mirror(self._hashed_terms) if self.hashing.mirror and self.is_local else None

    @property
    def is_local(self) -> bool:
        """Whether fetching all its rows is only a matter of reading files."""
        return self.table.dialect is WORKSPACE

    def run_all(self, statements: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The results of queries that have the same columns, in any order."""
        if self.cluster and statements:
            return self.cluster.run(statements)
        return (batch for sql in statements for batch in self.table.run(sql))

    def _split(self, parts: Sequence[Part]) -> list[Sequence[Part]]:
        return self.cluster.split(parts) if self.cluster else [parts]

    def at(self, table: Table) -> "Side":
        return replace(self, selection=replace(self.selection, table=table))

    @cached
    def terms(self) -> list[Term]:
        return [Term(f.sql, f.type, pair.form) for f, pair in zip(self._fields, self.plan.pairs, strict=True)]

    @cached
    def _fields(self) -> list[Field]:
        return [pair.source if self.role == "source" else pair.copy for pair in self.plan.pairs]

    @cached
    def carried(self) -> dict[str, Term]:
        """Columns that are fetched beside the compared ones, where this table has them."""
        found = {}
        if (mark := self._own(self.plan.watermark)) and mark.type.family is Family.TIME:
            found["mark"] = Term(mark.sql, mark.type, Form(DataType(Kind.TIMESTAMP)))
        if place := self._own(self.plan.partition):
            wanted = DataType(Kind.TIMESTAMP) if place.type.family is Family.TIME else common(place.type, place.type)
            found["place"] = Term(place.sql, place.type, Form(wanted))
        return found

    def _own(self, match: Match | None) -> Field | None:
        return (match.source if self.role == "source" else match.copy) if match else None

    def _in_order(self, positions: Iterable[int]) -> list[Term]:
        return [self.terms[n] for n in sorted(positions, key=lambda n: self.plan.pairs[n].name.lower())]

    @cached
    def _hashed_terms(self) -> list[Term]:
        terms = self._in_order(range(len(self.terms)))
        return [replace(t, form=Form(common(t.type, t.type))) for t in terms] if self.is_as_stored else terms

    @cached
    def h(self) -> str:
        """With a `mirror`, the columns that it is computed from."""
        if self.mirror:
            return ", ".join(f"{sql} AS h{n}" for n, sql in enumerate(self.mirror.inputs))
        return hash_sql(self.table.dialect, self._hashed_terms, self.hashing.rows)

    def with_hashes(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """With the column that the `mirror` computes from its last ones in their place."""
        assert self.mirror
        kept = batch.num_columns - len(self.mirror.inputs)
        hashes = self.mirror.hashes(batch.columns[kept:], batch.num_rows)
        return batch.select(range(kept)).append_column("h", pa.array(hashes))

    @cached
    def whole_key(self) -> str | None:
        """The key, if it is one column of whole numbers. Such a key needs no hash, and engines find it fast."""
        keys = [self.terms[position] for position in self.plan.key]
        is_whole = all(key.form.type.kind in (Kind.INTEGER, Kind.DECIMAL) and not key.form.type.scale for key in keys)
        return keys[0].sql if is_whole and len(keys) == 1 else None

    @cached
    def _key_hash(self) -> str:
        return hash_sql(self.table.dialect, self._in_order(self.plan.identity), self.hashing.keys)

    @cached
    def index(self) -> KeyIndex | None:
        """It has the rows that this side has summed, and not those whose sums were cached."""
        is_needed = not (self.whole_key or self.cluster or self.is_as_stored)
        return KeyIndex() if is_needed and self.selection.numbered([]) else None

    @cached
    def k(self) -> str:
        cast = self.table.dialect.cast
        if not (key := self.whole_key):
            return cast(f"{self._key_hash} % {KEYS}", "BIGINT")
        folded = cast(f"COALESCE(({key} % {KEYS} + {KEYS}) % {KEYS}, 0)", "BIGINT")
        return f"CASE WHEN {key} BETWEEN 0 AND {KEYS - 1} THEN {cast(key, 'BIGINT')} ELSE {folded} END"

    @cached
    def method(self) -> str:
        """All that the sums depend on, apart from the rows."""
        said = (self.h, self.k, self.selection.where, self.selection.query, WORKSPACE_VERSION, self.table.name.parts)
        return sha256(repr(said).encode()).hexdigest()

    @cached
    def _proof(self) -> str | None:
        if not self.selection.is_stable:
            return None
        return self.table.proof if isinstance(self.table.proof, str) else self.table.stored_as()

    @cached
    def _plain_sums(self) -> bytes | None:
        """Cached only where there were no `policies` and nothing was `unverified`, and so an answer to both.

        Asking the engine may wake a warehouse.
        """
        return self.cache.get(*self._sums_key(self._proof))

    def _sums_key(self, token: str | None) -> tuple[object, ...]:
        return "sums", self.method, self.shape, self._strata_count, token

    @cached
    def policies(self) -> Policies:
        """What may have hidden something from its sums."""
        return Policies({}) if self._plain_sums else self.table.policies()

    @cached
    def unverified(self) -> list[int]:
        """The positions of the columns whose hashes prove nothing."""
        wrong = [] if self._plain_sums else self.table.unverified(self._fields)
        return [position for position, field in enumerate(self._fields) if field in wrong]

    def _qualified(self, token: str | None) -> str | None:
        if not token or self.unverified:
            return None
        return f"{token}:{sorted(self.policies.masks.items())}" if self.policies.masks else token

    @cached
    def token(self) -> str | None:
        """What results are cached under. None where they may not be."""
        return self._qualified(self._proof)

    @cached
    def position(self) -> Position | None:
        """None unless its sums can follow the table's changes."""
        is_additive = self.selection.is_stable and not self.selection.query
        found = self.table.position() if is_additive and isinstance(self.table, ChangeFeed) else None
        table = self._qualified(found and found.table)
        return found._replace(table=table) if found and table else None

    def changes_from(self, other: datetime) -> str | None:
        """What goes after FROM for the selected rows that changed between its position and that one."""
        assert self.position and isinstance(self.table, ChangeFeed)
        changes = self.table.changes(*sorted((other, self.position.at)))
        return changes and self.selection.over(changes)

    @cached
    def strata(self) -> list[Sums]:
        """Sums that add up to the table's. A second one is of a sample of its keys."""
        key = self._sums_key(self.token)
        if known := self._plain_sums or self.cache.get(*key):
            return self._strata_from(known)
        if parts := self.selection.parts:
            strata = [self._sum_of_parts(parts, self.shape)]
        else:
            # With no parts, one query still runs, so that a mistake in `where` shows.
            strata = (
                self._sum_from_changes() or self._sum_changed_cells() or self._sum_whole(self.shape, self._strata_count)
            )
        self.cache.put(content := b"".join(each.to_bytes() for each in strata), *key)
        if self.position and not (self._latest and self._latest[0] > self.position.at):
            self.cache.put(f"{self.position.at.isoformat()} ".encode() + content, *self._sums_key(self.position.table))
        return strata

    @property
    def _strata_count(self) -> int:
        return 2 if self.is_sampled else 1

    def _strata_from(self, content: bytes) -> list[Sums]:
        size = len(content) // self._strata_count
        return [Sums.from_bytes(content[start : start + size], self.shape) for start in range(0, len(content), size)]

    @cached
    def _latest(self) -> tuple[datetime, list[Sums]] | None:
        """The latest position at which the table was summed, with those sums."""
        if not (self.position and (known := self.cache.get(*self._sums_key(self.position.table)))):
            return None
        at, _, content = known.partition(b" ")
        return datetime.fromisoformat(at.decode()), self._strata_from(content)

    def _sum_from_changes(self) -> list[Sums] | None:
        """Forward or back in time. None where the changes are not to be had, or don't add up to its row count."""
        if not (self.position and self._latest and (changes := self.changes_from(self._latest[0]))):
            return None
        (at, before), count = self._latest, self._strata_count
        try:
            both = self._sum_strata(DELETED, [changes], self.shape, count, 2)
        except SentinelError as error:
            if error.transient:
                raise
            return None
        added, removed = (both[:count], both[count:]) if at <= self.position.at else (both[count:], both[:count])
        strata = [old + plus - minus for old, plus, minus in zip(before, added, removed, strict=True)]
        expected = self.table.row_count if self._proof and not self.selection.where else None
        return strata if expected in (None, sum(each.rows for each in strata)) else None

    @cached
    def with_native_hash(self) -> "Side | None":
        """The same side under its engine's own hash, where that tells which of its cells have changed."""
        is_slow = (self.hashing.rows != "native" or self.mirror) and self.shape == WIDE
        if not (is_slow and self.table.hash_family and self.table.pinned and self.selection.is_stable):
            return None
        return replace(
            self, hashing=self.hashing._replace(rows="native", mirror=None), is_sampled=False, is_as_stored=True
        )

    def _sum_changed_cells(self) -> list[Sums] | None:
        """A hash that other engines have too is slow. So it is taken again only in the cells that have changed."""
        if not (native := self.with_native_hash):
            return None
        key, size = (*self._sums_key(self._qualified("by cell")), native.method), len(native.sums.to_bytes())
        known = self.cache.get(*key)
        moved = np.flatnonzero((native.sums - Sums.from_bytes(known[:size], WIDE)).cells.any(axis=1)) if known else None
        if known and moved is not None and len(moved) < WIDE[0] // 2:
            strata = self._strata_from(known[size:])
            if len(moved):
                test = self.table.dialect.among(f"({self.k}) % {WIDE[0]}", moved)
                rows = f"(SELECT * FROM {self.selection.sql()} WHERE {test}) AS moved"
                fresh = self._sum_strata("0", [rows], WIDE, self._strata_count, 1)
                strata = [old.without(moved) + new for old, new in zip(strata, fresh, strict=True)]
        else:
            strata = self._sum_whole(WIDE, self._strata_count)
        self.cache.put(b"".join(each.to_bytes() for each in (native.sums, *strata)), *key)
        return strata

    @cached
    def sums(self) -> Sums:
        return sum(self.strata[1:], self.strata[0])

    def finer_sums(self, shape: Shape) -> Sums:
        return self._sum_whole(shape, 1)[0]

    def _sum_whole(self, shape: Shape, count: int) -> list[Sums]:
        if self.index and not (self.selection.files or self.index.tokens) and (rows := self.selection.numbered([])):
            return self._sum_strata("0", [rows], shape, count, 1, indexed=[WHOLE])
        return self._sum_strata("0", self.shares(), shape, count, 1)

    def _sum_strata(
        self, part: str, relations: Sequence[str], shape: Shape, count: int, parts: int, indexed: Sequence[Part] = ()
    ) -> list[Sums]:
        """So many strata of each part."""
        if count > 1:
            part = f"{part} * 2 + CASE WHEN ({self.k}) % {SAMPLED} = 0 THEN 1 ELSE 0 END"
        strata = self._summed([(part, relation) for relation in relations], shape, count * parts, indexed)
        self.meter.read += sum(each.rows for each in strata)
        self.meter.fetched += sum(each.filled for each in strata)
        return strata

    def _sum_of_parts(self, parts: Sequence[Part], shape: Shape) -> Sums:
        known, fresh, unread = Sums.zero(shape), Sums.zero(shape), []
        for part in parts:
            if content := self.cache.get("part", self.method, part.token):
                known += Sums.from_bytes(content, shape)
            else:
                unread.append(part)
        for start in range(0, len(unread), _PARTS_AT_ONCE):
            batch, statements, first = unread[start : start + _PARTS_AT_ONCE], [], 0
            for share in self._split(batch):
                rows = (self.index and self.selection.numbered(share)) or self.selection.sql(share)
                statements.append((f"{PART} + {first}", rows))
                first += len(share)
            each = self._summed(statements, shape, len(batch), batch)
            for part, sums in zip(batch, each, strict=True):
                self.cache.put(sums.to_bytes(), "part", self.method, part.token)
            fresh = sum(each, fresh)
        self.meter.read += sum(part.rows for part in unread)
        self.meter.fetched += fresh.filled
        return known + fresh

    def _summed(
        self, reads: Sequence[tuple[str, str]], shape: Shape, parts: int, indexed: Sequence[Part]
    ) -> list[Sums]:
        """Each read is the SQL of a row's part, and what goes after FROM. `indexed` has the parts that they read."""
        if self.cluster or not self.is_local:
            dialect = self.table.dialect
            sums = [sums_sql(self.hashed(*read), shape, dialect, is_one_part=parts == 1) for read in reads]
            return Sums.of_parts(self.run_all(sums), shape, parts)
        if self.index and indexed:
            selects = [f"SELECT {ADDRESS}, {part}, {self._key_hash}, {self.h} FROM {sql}" for part, sql in reads]
            batches = self.index.noting(self.run_all(selects), indexed)
        else:
            batches = self.run_all([f"SELECT {part} AS p, {self.k} AS k, {self.h} FROM {sql}" for part, sql in reads])
        return Sums.of_rows(map(self.with_hashes, batches) if self.mirror else batches, shape, parts)

    def hashed(self, part: str, sql: str) -> str:
        return f"SELECT {part} AS p, {self.k} AS k, {self.h} AS h FROM {sql}{self.table.dialect.fence}"

    def shares(self, parts: Sequence[Part] | None = None) -> list[str]:
        """What to put after FROM in each of the queries that together read the table, or those parts of it."""
        if parts is None and self.selection.files:
            parts = self.selection.files.parts()
        if parts is None:
            return [self.selection.sql()]
        return [self.selection.sql(share) for share in self._split(parts)]

    def number(self, sql: str) -> int | None:
        """The one value of a query."""
        self.meter.fetched += 1
        [(found,)] = self.table.fetch(sql)
        return None if found is None else int(found)
