"""Runs a checked query, within bounds, over tables whose protected columns are already digests."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from sentinel_dagster.config import CopySettings
from sentinel_dagster.deadline import within
from sentinel_dagster.engines import Connectors, Table
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.masking import Masker, scrub
from sentinel_dagster.query.classification import Classification
from sentinel_dagster.query.resolver import TableResolver

_LONGEST_CELL = 500


@dataclass(frozen=True)
class Answer:
    sql: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str | None, ...], ...]
    masked: tuple[str, ...]
    has_more: bool
    warnings: tuple[str, ...]


class Queries:
    def __init__(
        self,
        resolver: TableResolver,
        classification: Classification,
        doubts: Mapping[str, str],
        descriptions: Callable[[str], dict[str, str]],
    ) -> None:
        """`doubts` says why an asset is held or wrong. `descriptions` gives the catalog's, by column."""
        self.descriptions = descriptions
        self.resolver, self.classification, self.doubts = resolver, classification, doubts
        # So that a server stops the query too.
        bounded = resolver.settings.with_connection_option("query_timeout", resolver.settings.ask.timeout)
        self.connectors = Connectors(bounded)
        classification.columns_of = self._columns_of

    def _columns_of(self, copy: CopySettings) -> set[str]:
        with self.connectors.open_together(copy.target, copy.source) as tables:
            return {field.name for table in tables for field in table.fields}

    @contextmanager
    def open(self, asset: str) -> Iterator[Table]:
        """Unmasked: for code that lets no value out."""
        if (name := self.resolver.table(asset)) is None:
            raise SentinelError(f"{asset} is not a table in any connection of sentinel.yaml.")
        try:
            with self.connectors.open(name) as table:
                yield table
        except SentinelError as error:
            raise SentinelError(scrub(str(error), self.resolver.settings.secrets)) from None

    def dialect(self, connection: str) -> str:
        return self.resolver.settings.connections[connection].dialect_name

    def run(self, sql: str) -> Answer:
        limit, opened = self.resolver.settings.ask.timeout.total_seconds(), list[Table]()
        try:
            return within(limit, lambda: self._run(sql, opened))
        except TimeoutError:
            for table in opened[:1]:
                with suppress(Exception):  # Only the workspace's tables have this, and the query may have just ended.
                    table.database.interrupt()  # type: ignore[attr-defined]
            raise SentinelError(
                f"The query ran past {limit:g}s, and was stopped. Narrow it, or raise `ask.timeout`."
            ) from None

    def _run(self, sql: str, opened: list[Table]) -> Answer:
        from sentinel_dagster.query import guard

        dialect, assets = self._place(sql)
        maskers = {asset: self.classification.masker(asset) for asset in assets.values()}
        with ExitStack() as stack:
            tables = {asset: stack.enter_context(self.open(asset)) for asset in maskers}
            opened += tables.values()
            readable = {name: guard.Readable(asset, tables[asset], maskers[asset]) for name, asset in assets.items()}
            most = self.resolver.settings.ask.max_rows
            statement, marks = guard.check(sql, dialect, readable, most + 1)
            rows = opened[0].fetch(statement)
        columns, masked = zip(*marks, strict=True)
        strictest = min(maskers.values(), key=lambda masker: len(masker.salt))
        return Answer(
            sql,
            columns,
            tuple(tuple(map(partial(_shown, strictest), row, masked)) for row in rows[:most]),
            tuple(name for name, is_masked in marks if is_masked),
            len(rows) > most,
            tuple(self.doubts[asset] for asset in tables if asset in self.doubts),
        )

    def _place(self, sql: str) -> tuple[str, dict[str, str]]:
        """The query's dialect, and the asset that each of its table names means. Each follows from the other."""
        from sentinel_dagster.query import guard

        errors = []
        for dialect in dict.fromkeys(map(self.dialect, self.resolver.settings.connections)):
            try:
                names = [guard.name_of(table) for table in guard.table_nodes(guard.parse(sql, dialect))]
            except SentinelError as error:
                errors.append(error)
                continue
            try:
                assets = {name: self.resolver.resolve(name) for name in names}
            except SentinelError as error:
                raise guard.refusal(str(error)) from None
            connections = sorted({table.connection for a in assets.values() if (table := self.resolver.table(a))})
            if not connections:
                raise guard.refusal("it reads no known table.")
            if len(connections) > 1:
                raise guard.refusal(f"it reads tables in {' and '.join(connections)}. Query one connection at a time.")
            return self.dialect(connections[0]), assets
        raise next(iter(errors), guard.refusal("sentinel.yaml has no connections."))


def _shown(masker: Masker, value: object, masked: bool) -> str | None:
    text = None if value is None else str(value)
    if masked:
        return masker.salted(text)
    return text if text is None or len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + "..."
