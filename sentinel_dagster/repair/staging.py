"""Makes, in the throwaway schema, the table as a repair would leave it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from sentinel_dagster.compare import Column, Comparer, Comparison
from sentinel_dagster.compare.clauses import enclosed
from sentinel_dagster.compare.side import Selection
from sentinel_dagster.config import CopySettings, Settings, TableName
from sentinel_dagster.engines import Connectors
from sentinel_dagster.engines.abilities import TimeTravel
from sentinel_dagster.engines.staging import StagingArea
from sentinel_dagster.engines.workspace.dialect import WORKSPACE
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.masking import NO_VALUES, Masker, load_salt
from sentinel_dagster.model import now
from sentinel_dagster.signing import digest

_FRESH = "sentinel_fresh"


@dataclass(frozen=True)
class Stage:
    """One copy, and its stand-in."""

    area: StagingArea
    name: str
    before: Comparison
    """Of the copy in production."""
    masker: Masker

    @property
    def options(self) -> CopySettings:
        return self.area.settings.copies[self.name]

    @property
    def table(self) -> str:
        """As in production, since SQL may qualify a column by its table's name."""
        last, is_quoted = self.options.target.parts[-1], self.options.target.quoted[-1]
        return last if is_quoted else self.area.folded(last)

    def make(self, kind: str, details: Mapping[str, Any]) -> None:
        area, is_refresh = self.area, kind in ("refresh", "dbt_change")
        dropped = [c.copy for c in self.before.columns if is_refresh and c.copy and not (c.compared or c.ignored)]
        if hazard := area.hazard(dropped):
            raise SentinelError(f"Sentinel won't write to {self.options.target}: {hazard}. Repair it yourself.")
        if kind == "undo":
            area.recall(details["of"], self.table)
            return
        area.clone(self.table)
        if kind == "sql":
            area.run(retargeted(details["sql"], area.dialect.name, area.place(self.table)))
        elif kind == "restore":
            self._restore(details["version"], datetime.fromisoformat(details["at"]))
        else:
            self._from_source(dropped, is_refresh=is_refresh)

    def install(self, kind: str) -> None:
        """Put the stand-in's rows into production."""
        if kind == "patch":
            compared, others = self._taken(compared=True), self._taken(compared=False)
            self.area.patch(self.table, self.key, [*compared.values()], [*(compared | others).values()])
        else:
            self.area.replace(self.table)

    def _taken(self, *, compared: bool) -> dict[str, str]:
        """The source's columns that the copy has too. One that is protected and not compared may be masked there."""
        both = [(c, c.source, c.copy) for c in self.before.columns if c.source and c.copy]
        return {
            source: self.area.dialect.quote(copy)
            for column, source, copy in both
            if (column.compared if compared else column.ignored and not any(map(self.masker.protects, (source, copy))))
        }

    @property
    def key(self) -> list[str]:
        quote = self.area.dialect.quote
        return [quote(c.copy) for name in self.options.key for c in self.before.columns if c.copy and _is(c, name)]

    def compare(self, **changes: Any) -> Comparison:
        """The stand-in against the source, with these changes to the copy's options."""
        own = {"target": self.area.named(self.table), "max_lag": timedelta(0), "watermark": None, "engine": "local"}
        return compared(self.area.settings, self.name, **own | changes)

    @contextmanager
    def source(self) -> Iterator[Selection]:
        with Connectors(self.area.settings).open(self.options.source) as table:
            yield Selection.of(table, "where", self.options.where, self.options.query)

    def _restore(self, version: str, moment: datetime) -> None:
        with Connectors(self.area.settings).open(self.options.target) as table:
            earlier = table.earlier(timedelta(0), now(), moment) if isinstance(table, TimeTravel) else ()
            if (past := next((past for past in earlier if past.label == version), None)) is None:
                raise SentinelError(f"{self.options.target} no longer has the version {version}.")
            rows = Selection(past.table)
            self.area.run(f"DELETE FROM {self.area.place(self.table)}")
            self._fill(self.table, rows, {field.name: field.sql for field in rows.fields})

    def _from_source(self, dropped: Sequence[str], *, is_refresh: bool) -> None:
        """With a key, a row that is there already keeps its values in the columns that aren't compared."""
        area, staged, options = self.area, self.area.place(self.table), self.options
        quote = area.dialect.quote
        updated, others = self._taken(compared=True), self._taken(compared=False)
        has_own = any(c.copy and c.ignored for c in self.before.columns)
        by_key = not is_refresh or (has_own and can_patch(options, self.before))
        if not by_key:
            own = enclosed("copy_where", options.copy_where, area.dialect.name) if options.copy_where else "1 = 1"
            area.run(f"DELETE FROM {staged} WHERE {own}")
        for name in dropped:
            area.run(f"ALTER TABLE {staged} DROP COLUMN {quote(name)}")
        with self.source() as source:
            fields = {field.name: field for field in source.fields}
        renamed = {old.lower(): new for old, new in options.rename.items()}
        for column in self.before.columns if is_refresh else ():
            if column.source and not (column.compared or column.ignored):
                added = quote(column.copy or area.folded(renamed.get(column.source.lower(), column.source)))
                area.run(f"ALTER TABLE {staged} ADD COLUMN {added} {area.type_name(fields[column.source].type)}")
                updated[column.source] = added
        if by_key:
            area.build(_FRESH, f"SELECT * FROM {staged} WHERE 1 = 0")
        with self.source() as source:
            self._fill(_FRESH if by_key else self.table, source, updated | others)
        if by_key:
            area.patch(_FRESH, self.key, [*updated.values()], [*(updated | others).values()], into=self.table)

    def _fill(self, table: str, rows: Selection, targets: Mapping[str, str]) -> None:
        columns = {field.name: field.sql for field in rows.fields}
        select = f"SELECT {', '.join(columns[name] for name in targets)} FROM {rows.sql()}"
        if rows.table.name.connection == self.options.target.connection and rows.table.dialect is not WORKSPACE:
            self.area.run(f"INSERT INTO {self.area.place(table)} ({', '.join(targets.values())}) {select}")
        else:
            self.area.load(table, list(targets.values()), rows.table.run(select))


def can_patch(options: CopySettings, before: Comparison) -> bool:
    """A patch matches rows by key, and deletes each that the source lacks: those outside `copy_where` too."""
    return bool(options.key) and not (before.duplicate_keys or options.copy_where)


def compared(settings: Settings, name: str, **changes: Any) -> Comparison:
    copies = {name: settings.copies[name].model_copy(update=changes)}
    found = Comparer(settings.model_copy(update={"copies": copies})).compare(name, NO_VALUES)
    if found.error:
        raise SentinelError(found.error)
    return found


def table_digest(settings: Settings, table: TableName, where: str | None = None) -> str:
    """A digest of all of a table's columns and rows, whatever its copy's options leave out."""
    copies = {"table": CopySettings.model_construct(source=table, target=table, where=where, copy_where=where)}
    found = compared(settings.model_copy(update={"copies": copies}), "table")
    columns = sorted(column.copy or "" for column in found.columns)
    return digest(load_salt(settings.folder).hex(), found.contents[1], columns)


def retargeted(sql: str, dialect: str, table: str, masker: Masker | None = None, columns: Sequence[str] = ()) -> str:
    """A person's or a model's statement, checked to touch nothing but `{copy}`, with `table` in that place."""
    try:
        statements = [each for each in sqlglot.parse(sql.replace("{copy}", "sentinel_copy"), dialect) if each]
    except (SqlglotError, RecursionError):
        raise SentinelError(f"This is not valid SQL for {dialect}. Check its quotes and keywords.") from None
    if len(statements) != 1 or not isinstance(tree := statements[0], exp.Update | exp.Delete | exp.Insert):
        raise SentinelError("A repair in SQL is one UPDATE, DELETE or INSERT, such as: update {copy} set ...")
    tables = list(tree.find_all(exp.Table))
    if not tables or any(each.name != "sentinel_copy" or each.db for each in tables):
        raise SentinelError("A repair in SQL may read and write only the copy. Write its name as {copy}.")
    if strange := tree.find(exp.Anonymous, exp.Command, exp.Returning, exp.NextValueFor):
        raise SentinelError(f"A repair in SQL may not use {strange.name or strange.key}, whose effect isn't known.")
    if masker and any(map(masker.protects, columns)):
        # A statement is stored and shown, and the totals that it leads to could spell out a value.
        plain = {name.lower() for name in columns if not masker.protects(name)}
        names_others = any(column.name.lower() not in plain for column in tree.find_all(exp.Column))
        reads_more = tree.find(exp.Insert, exp.Select, exp.Star, exp.Columns, exp.PositionalColumn)
        if names_others or reads_more or tables[1:] or tables[0].alias:
            raise SentinelError(
                "The copy has protected columns, so a statement may only update or delete by its other columns, "
                "with no subquery or alias. Use refresh or patch."
            )
    for each in tables:
        each.replace(exp.to_table(table, dialect=dialect, alias=each.args.get("alias")))
    return tree.sql(dialect, comments=False)


def _is(column: Column, name: str) -> bool:
    return name.lower() in ((column.source or "").lower(), (column.copy or "").lower())
