"""Makes, in the throwaway schema, the image of a copy as a repair would leave it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from sentinel_dagster.compare import Column, Comparer, Comparison
from sentinel_dagster.compare.clauses import enclosed
from sentinel_dagster.compare.selection import Selection
from sentinel_dagster.compare.versions import VersionReader
from sentinel_dagster.config import CopySettings, Settings
from sentinel_dagster.engines import Table
from sentinel_dagster.engines.abilities import TimeTravel
from sentinel_dagster.engines.staging import PreparedWrite, StagingArea
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.lineage.impact import listing
from sentinel_dagster.masking import NO_VALUES, Masker
from sentinel_dagster.model import now
from sentinel_dagster.repair.statements import retargeted

_FRESH, _STAYING = "sentinel_fresh", "sentinel_staying"
OUTSIDE = "sentinel_outside"
"""The rows outside `copy_where` as the image first had them. Another loader may be writing the copy's own."""
FROM_SOURCE = ("refresh", "patch", "dbt_change")
"""The kinds of repair that take their rows from the source."""


@dataclass(frozen=True)
class Stage:
    """One copy, and its image."""

    area: StagingArea
    name: str
    before: Comparison
    """Of the copy in production."""
    masker: Masker
    source: Selection
    """At one snapshot, so that a write to it can't come between making the image and checking it."""

    @property
    def options(self) -> CopySettings:
        return self.area.settings.copies[self.name]

    @property
    def scope(self) -> str | None:
        return scope_of(self.options, self.area.dialect.name)

    @property
    def outside(self) -> str:
        """The condition for the rows that the comparison does not cover."""
        return f"NOT COALESCE({self.scope}, FALSE)"

    @property
    def table(self) -> str:
        """As in production, since SQL may qualify a column by its table's name."""
        last, is_quoted = self.options.target.parts[-1], self.options.target.quoted[-1]
        return last if is_quoted else self.area.folded(last)

    @property
    def key(self) -> list[str]:
        quote = self.area.dialect.quote
        return [quote(c.copy) for name in self.options.key for c in self.before.columns if c.copy and _is(c, name)]

    def make(self, kind: str, details: Mapping[str, Any], *, is_approved: bool = False) -> str:
        """Returns the state of the copy that it was made from."""
        area, dropped = self.area, details.get("dropped", ())
        if unknown := details.get("unknown"):
            raise SentinelError(
                f"Nothing shows that the source ever had {listing(unknown)}, which may be the loader's own. "
                "Put that under `ignore`, or drop it yourself."
            )
        area.require_safe(dropped)
        state = area.clone_table(self.table, self.scope, is_approved=is_approved)
        if self.scope:
            area.build(OUTSIDE, f"SELECT * FROM {area.place(self.table)} {area.alias} WHERE {self.outside}")
        if kind == "sql":
            area.run(retargeted(details["sql"], area.dialect.name, area.place(self.table)))
        elif kind == "restore":
            self._restore(details["version"], datetime.fromisoformat(details["at"]))
        else:
            self._from_source(dropped, details.get("added", ()))
        return state

    def prepare(self, state: str, label: str) -> PreparedWrite:
        write = self.area.prepare(self.table, state, label, self.scope)
        if not self.key or self.before.duplicate_keys:
            return write
        left_out = {column.copy for column in self.before.columns if column.ignored}
        return replace(write, key=self.key, updated=[f.sql for f in write.fields if f.name not in left_out])

    def compare(self, **changes: Any) -> Comparison:
        """The image against the source, with these changes to the copy's options."""
        own = {"target": self.area.named(self.table), "max_lag": timedelta(0), "watermark": None, "engine": "local"}
        return compared(self.area.settings, self.name, self.source.table, **own | changes)

    def _restore(self, version: str, moment: datetime) -> None:
        with self.area.connectors.open(self.options.target) as table:
            earlier = table.earlier(timedelta(0), now(), moment) if isinstance(table, TimeTravel) else ()
            if (past := next((past for past in earlier if past.label == version), None)) is None:
                raise SentinelError(f"{self.options.target} no longer has the version {version}.")
            rows = Selection(past.table)
            self.area.run(f"DELETE FROM {self.area.place(self.table)}")
            self._fill(self.table, rows, {field.name: field.sql for field in rows.fields})

    def _from_source(self, dropped: Sequence[str], added: Sequence[str]) -> None:
        area, staged, quote = self.area, self.area.place(self.table), self.area.dialect.quote
        if self.options.loader:
            raise SentinelError(f"{self.options.loader} keeps its own columns and state. Have it load the table again.")
        if policy := self.source.table.possible_policy():
            raise SentinelError(
                f"{policy} may hide rows or values of {self.options.source}, and a repair would copy that."
            )
        fields = {field.name: field for field in self.source.fields}
        both = [(c, c.source, c.copy) for c in self.before.columns if c.source and c.copy]
        covered = {source: quote(copy) for column, source, copy in both if column.compared}
        # For new rows. One that is protected and not compared may be masked in the copy.
        others = {
            source: quote(copy)
            for column, source, copy in both
            if column.ignored and not (fields[source].unreadable or any(map(self.masker.protects, (source, copy))))
        }
        for name in dropped:
            area.run(f"ALTER TABLE {staged} DROP COLUMN {quote(name)}")
        names = {old.lower(): new for old, new in self.options.rename.items()} | {s.lower(): c for _, s, c in both}
        for name in added:
            covered[name] = quote(names.get(name.lower()) or area.folded(name))
            area.run(f"ALTER TABLE {staged} ADD COLUMN {covered[name]} {area.type_name(fields[name].type)}")
        taken = covered | others
        unfilled = [name for name in area.unrehearsable_defaults() if quote(name) not in taken.values()]
        if unfilled and self.before.missing:
            raise SentinelError(f"New rows would need the default of {listing(unfilled)}, which can't be rehearsed.")
        area.build(_FRESH, f"SELECT {', '.join(taken.values())} FROM {staged} WHERE 1 = 0")
        self._fill(_FRESH, self.source, taken)
        self._merge(list(covered.values()), list(taken.values()))

    def _merge(self, covered: Sequence[str], taken: Sequence[str]) -> None:
        """Make the image's covered columns equal the fresh rows. A row that stays keeps its other columns."""
        area, scope, key = self.area, self.scope or "1 = 1", self.key
        staged, fresh, staying = (area.place(name) for name in (self.table, _FRESH, _STAYING))
        fields = area.columns(self.table)
        area.build(_STAYING, f"SELECT * FROM {staged} {area.alias} WHERE {scope}")
        compared_fields = [field for field in fields if field.sql in covered]
        if key and len(key) < len(covered) and {*key} <= {*covered}:
            keys = ", ".join(key)
            counted = f"SELECT *, COUNT(*) OVER (PARTITION BY {keys}) AS sentinel_count FROM {fresh}"
            area.run(
                area.updating(
                    staying, f"(SELECT * FROM ({counted}) AS counted WHERE sentinel_count = 1)", key, compared_fields
                )
            )
        hashed = area.dialect.row_hash(compared_fields)

        def inserting(columns: Sequence[str], rows: str, other: str, test: str) -> str:
            number, listed = f"ROW_NUMBER() OVER (PARTITION BY {hashed} ORDER BY 1)", ", ".join(columns)
            numbered = f"SELECT *, {hashed} AS sentinel_hash, {number} AS sentinel_number FROM {rows}"
            counts = f"SELECT {hashed} AS sentinel_other, COUNT(*) AS sentinel_count FROM {other} GROUP BY 1"
            return (
                f"INSERT INTO {staged} ({listed}) SELECT {listed} FROM ({numbered}) AS numbered "
                f"LEFT JOIN ({counts}) AS counts ON sentinel_hash = sentinel_other "
                f"WHERE sentinel_number {test} COALESCE(sentinel_count, 0)"
            )

        area.run(f"DELETE FROM {staged} {area.alias} WHERE {scope}")
        area.run(
            inserting([field.sql for field in fields], staying, fresh, "<="), inserting(taken, fresh, staying, ">")
        )

    def _fill(self, table: str, rows: Selection, targets: Mapping[str, str]) -> None:
        columns = {field.name: field.sql for field in rows.fields}
        select = f"SELECT {', '.join(columns[name] for name in targets)} FROM {rows.sql()}"
        self.area.fill(table, list(targets.values()), rows.table, select)


@contextmanager
def stage_of(area: StagingArea, name: str, before: Comparison, masker: Masker) -> Iterator[Stage]:
    if before.error:
        raise SentinelError(before.error)
    options = area.settings.copies[name]
    with area.connectors.open(options.source) as table:
        yield Stage(area, name, before, masker, Selection.of(table, "where", options.where, options.query))


def scope_of(options: CopySettings, dialect: str) -> str | None:
    return options.copy_where and enclosed("copy_where", options.copy_where, dialect)


def can_patch(options: CopySettings, before: Comparison) -> bool:
    return bool(options.key) and not before.duplicate_keys


def compared(settings: Settings, name: str, *pinned: Table, **changes: Any) -> Comparison:
    settings = settings.model_copy(update={"copies": {name: settings.copies[name].model_copy(update=changes)}})
    found = Comparer(settings, reader=VersionReader(settings).pinning(*pinned)).compare(name, NO_VALUES)
    if found.error:
        raise SentinelError(found.error)
    return found


def _is(column: Column, name: str) -> bool:
    return name.lower() in ((column.source or "").lower(), (column.copy or "").lower())
