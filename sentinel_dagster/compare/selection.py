"""The rows of a table that a comparison covers."""

from collections.abc import Sequence
from dataclasses import dataclass

from sentinel_dagster.compare.clauses import called_names, enclosed, is_stable, with_source
from sentinel_dagster.engines import Field, Table
from sentinel_dagster.engines.abilities import DataFiles, Part, RowNumbers
from sentinel_dagster.engines.caching import cached
from sentinel_dagster.engines.states import alias_of
from sentinel_dagster.errors import SentinelError


@dataclass(frozen=True)
class Selection:
    """A table, narrowed by `where` and shaped by `query`."""

    table: Table
    where: str | None = None
    query: str | None = None

    @classmethod
    def of(cls, table: Table, option: str, where: str | None, query: str | None = None) -> "Selection":
        if query and "{source}" not in query:
            raise SentinelError("`query` must read from {source}, which stands for the source table.")
        dialect = table.dialect.name
        return cls(table, where and enclosed(option, where, dialect), query and enclosed("query", query, dialect))

    @cached
    def is_stable(self) -> bool:
        """Whether what is selected depends on the table's rows alone."""
        clauses = [sql for sql in (self.where, self.query) if sql]
        if not all(is_stable(sql, self.table.dialect.name) for sql in clauses):
            return False
        called = called_names(" ".join(clauses))
        return not (called and self.table.defines(called))

    @cached
    def fields(self) -> tuple[Field, ...]:
        return self.table.describe(f"SELECT * FROM {self.sql([])}") if self.query else self.table.fields

    @property
    def files(self) -> DataFiles | None:
        """The table, if its parts can be read one by one."""
        return self.table if isinstance(self.table, DataFiles) and not self.query else None

    @property
    def parts(self) -> Sequence[Part] | None:
        """None unless what is selected from the whole is the sum of what is selected from each part."""
        return self.files.parts() if self.files and self.is_stable else None

    def sql(self, parts: Sequence[Part] | None = None) -> str:
        """What goes after FROM."""
        table = self.table
        return self.over(
            table.relation_of(parts) if parts is not None and isinstance(table, DataFiles) else table.relation()
        )

    def numbered(self, parts: Sequence[Part]) -> str | None:
        """The same with each row's part and number, where the next query will select the same rows."""
        is_possible = self.is_stable and not self.query
        rows = self.table.numbered(parts) if is_possible and isinstance(self.table, RowNumbers) else None
        return rows and self.over(rows)

    def over(self, relation: str) -> str:
        """The same, of other rows that have the table's columns."""
        alias = alias_of(self.table)
        sql = f"{relation} AS {alias}"
        if self.where:
            sql = f"(SELECT * FROM {sql} WHERE {self.where}) AS {alias}"
        if self.query:
            columns = ", ".join(field.sql for field in self.table.fields if not field.unreadable)
            sql = f"{with_source(self.query, f'SELECT {columns} FROM {sql}', self.table.dialect.name)} AS result"
        return sql
