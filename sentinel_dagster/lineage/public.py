"""Impact for plain SQL, with no project around it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from sentinel_dagster.errors import SentinelError
from sentinel_dagster.lineage.graph import Graph
from sentinel_dagster.lineage.impact import Impact
from sentinel_dagster.lineage.links import TableIndex
from sentinel_dagster.lineage.nodes import Node, unique
from sentinel_dagster.lineage.questions import what_if


class Lineage:
    """Tells which models a fault in a table can reach.

    >>> lineage = Lineage.from_sql({"orders": ["id", "amount"]}, {"big": "select id from orders where amount > 100"})
    >>> lineage.impact("orders", ["amount"]).to_dict()["assets"][0]["decision"]
    'hold'
    """

    def __init__(self, _graph: Graph) -> None:
        self._graph = _graph

    @classmethod
    def from_sql(cls, tables: Mapping[str, Sequence[str]], models: Mapping[str, str], dialect: str = "duckdb") -> Self:
        """`tables` gives each base table's columns in order, or none where they aren't known.

        A model whose SQL can't be read may read anything, so it gets `review` for every fault.
        """
        from sentinel_dagster.lineage.sql import UnreadableError, check_dialect, parse, tables_in

        dialect = check_dialect(dialect)
        _check(tables, models)
        relations = {name: tuple(part.strip('"') for part in name.split(".")) for name in (*tables, *models)}
        known = TableIndex(Node(name, relation=relation) for name, relation in relations.items())
        nodes = [Node(name, "external", (), relations[name], tuple(tables[name] or ())) for name in tables]
        for name, sql in models.items():
            try:
                named, stray = tables_in(parse(sql, dialect), dialect), False
            except (UnreadableError, RecursionError):
                named, stray = [(word,) for word in re.findall(r"\w+", sql)], True
            others = unique(parent for parts in named for parent in known.find(parts) if parent != name)
            nodes.append(Node(name, "table", others, relations[name], sql=(sql,), dialect=dialect, stray=stray))
        return cls(Graph(nodes))

    def impact(self, table: str, columns: Iterable[str] = (), change: str | None = None) -> Impact:
        """What would be held if `columns` of `table` had wrong `values` or were `dropped`, or it had wrong `rows`."""
        names = [columns] if isinstance(columns, str) else list(columns or ())
        if not all(isinstance(name, str) for name in (table, *names)):
            raise SentinelError('Name the table and its columns as text, such as impact("orders", ["amount"]).')
        asset = table if table in self._graph.nodes else self._graph.find_table(tuple(table.split(".")))
        return what_if(self._graph, asset or self._graph.resolve(table), names, change)


def _check(tables: object, models: object) -> None:
    if not isinstance(tables, Mapping) or not isinstance(models, Mapping):
        raise SentinelError("tables must map names to lists of columns, and models must map names to SQL.")
    for name, columns in tables.items():
        listed = isinstance(columns or (), Iterable) and not isinstance(columns, str)
        if not listed or not all(isinstance(text, str) for text in (name, *(columns or ()))):
            raise SentinelError(f'The columns of table "{name}" must be a list of names, such as ["id", "amount"].')
    for name, sql in models.items():
        if not isinstance(name, str) or not isinstance(sql, str):
            raise SentinelError(f'Model "{name}" must be given as SQL text.')
        if name in tables:
            raise SentinelError(f'"{name}" is both a table and a model. Give one of them another name.')
