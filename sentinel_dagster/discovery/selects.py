"""Tells whether a query only picks rows and columns of one table, and which."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sqlglot
from sqlglot import exp

_CHANGES_ROWS = (exp.AggFunc, exp.Explode, exp.UDTF, exp.GenerateSeries, exp.Columns)
_PLAIN_CLAUSES = ("expressions", "from_", "where", "with_", "order")


class SelectedColumns(NamedTuple):
    columns: tuple[tuple[str, str | None], ...]
    """Each result column, and the table's column that it is. None where it is computed."""
    filters: tuple[exp.Expr, ...] = ()
    """Conditions on the table's own columns."""


class _NotACopyError(Exception):
    pass


def selection(sql: str, dialect: str | None, table: Sequence[str], columns: Sequence[str]) -> SelectedColumns | None:
    """Follows CTEs and subqueries. None for a query that joins, groups or limits, or that can't be read."""
    try:
        tree = sqlglot.parse_one(sql, dialect=dialect)
    except Exception:  # sqlglot's function builders raise what they like on odd arguments.
        return None
    base = {tuple(part.lower() for part in table): SelectedColumns(tuple((name, name) for name in columns))}
    try:
        return _read(tree, base)
    except (_NotACopyError, RecursionError):
        return None


def _read(node: exp.Expr, tables: Mapping[tuple[str, ...], SelectedColumns]) -> SelectedColumns:
    match node:
        case exp.Table() if _has_only(node, "this", "db", "catalog", "alias") and not node.alias_column_names:
            if found := tables.get(tuple(part.name.lower() for part in node.parts)):
                return found
        case exp.Subquery() if _has_only(node, "this", "alias") and not node.alias_column_names:
            return _read(node.this, tables)
        case exp.Select() if node.args.get("from_") and _has_only(node, *_PLAIN_CLAUSES):
            return _select(node, tables)
    raise _NotACopyError


def _has_only(node: exp.Expr, *clauses: str) -> bool:
    return all(clause in clauses for clause, given in node.args.items() if given)


def _select(query: exp.Select, tables: Mapping[tuple[str, ...], SelectedColumns]) -> SelectedColumns:
    for cte in query.ctes:
        if cte.alias_column_names:
            raise _NotACopyError
        tables = {**tables, (cte.alias.lower(),): _read(cte.this, tables)}
    relation = query.args["from_"].this
    given = _read(relation, tables)
    known = {name.lower(): origin for name, origin in given.columns}
    if len(known) < len(given.columns):
        raise _NotACopyError

    def origin(node: exp.Expr) -> str | None:
        # Another qualifier makes it a field of a struct.
        is_own = isinstance(node, exp.Column) and node.table.lower() in ("", relation.alias_or_name.lower())
        return known.get(node.name.lower()) if is_own else None

    def in_table_terms(node: exp.Expr) -> exp.Expr:
        if isinstance(node, exp.Query) or (isinstance(node, exp.Column) and not origin(node)):
            raise _NotACopyError
        return exp.column(name, quoted=True) if (name := origin(node)) else node

    columns: list[tuple[str, str | None]] = []
    for item in query.expressions:
        if item.is_star:
            columns += _starred(item, given, relation.alias_or_name)
        elif any(not call.find_ancestor(exp.Window) for call in item.find_all(*_CHANGES_ROWS)):
            raise _NotACopyError
        else:
            columns.append((item.alias_or_name, origin(item.unalias().unnest())))
    where = query.args.get("where")
    return SelectedColumns(tuple(columns), (*given.filters, *([where.this.transform(in_table_terms)] if where else [])))


def _starred(item: exp.Expr, given: SelectedColumns, relation: str) -> list[tuple[str, str | None]]:
    star = item.this if isinstance(item, exp.Column) and item.table.lower() == relation.lower() else item
    if not isinstance(star, exp.Star) or not _has_only(star, "except_", "replace", "rename"):
        raise _NotACopyError
    excluded = {column.name.lower() for column in star.args.get("except_") or ()}
    replaced = {alias.alias.lower() for alias in star.args.get("replace") or ()}
    renamed = {alias.this.name.lower(): alias.alias for alias in star.args.get("rename") or ()}
    return [
        (renamed.get(name.lower(), name), None if name.lower() in replaced else origin)
        for name, origin in given.columns
        if name.lower() not in excluded
    ]
