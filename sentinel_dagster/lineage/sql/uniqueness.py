"""Columns that are unique by construction, whatever the data holds. A fault can break a key that is only declared."""

from collections.abc import Iterable, Iterator, Sequence

from sqlglot import exp

from sentinel_dagster.lineage.relation import NO_KEYS, Keys, Projection, find
from sentinel_dagster.lineage.sql.parsing import returns_rows
from sentinel_dagster.lineage.sql.scope import Scope


def matches_once(join: exp.Join, left: Scope, right: Scope) -> bool:
    """Whether the join can find at most one row of the right side for each row of the left."""
    if len(right.sources) != 1 or join.method:
        return False
    alias = right.sources[0][0]

    def is_on_the_left(part: exp.Expr) -> bool:
        if not isinstance(part, exp.Column):
            return not isinstance(part, exp.Query | exp.Star | exp.Rand)
        if part.table:
            return part.table.lower() in {name.lower() for name, _ in left.sources} - {alias.lower()}
        name = left.spell(part.this)
        is_elsewhere = find(right.columns, name)[0] or name in (left.select_list or ())
        return find(left.columns, name)[1] or not is_elsewhere

    fixed = {name.name.lower() for name in join.args.get("using") or ()}
    for column, value in _equalities(join.args.get("on")):
        if _is_column_of(column, alias) and all(map(is_on_the_left, value.walk())):
            fixed.add(column.name.lower())
    return any(key <= fixed for key in right.unique)


def keys_of(select: exp.Select, columns: Sequence[Projection], scope: Scope, groups: Iterable[exp.Expr] | None) -> Keys:
    """The sets of its output columns in which no two rows agree. `groups` are the expressions that it groups by."""
    group = select.args.get("group")
    has_subtotals = group and (group.args.get("totals") or group.find(exp.Rollup, exp.Cube, exp.GroupingSets))
    adds_rows = any(returns_rows(part) for item in select.expressions for part in item.walk())
    if has_subtotals or adds_rows or select.args.get("connect") or select.args.get("match"):
        return NO_KEYS
    outputs = _Outputs(select, columns, scope)
    keys = [outputs.names(groups)] if groups is not None else []
    if distinct := select.args.get("distinct"):
        on = distinct.args.get("on")
        keys.append(outputs.names((on.expressions or [on]) if on else [item.unalias() for item in select.expressions]))
    ranked = [value for value, other in _equalities(select.args.get("qualify")) if isinstance(other, exp.Literal)]
    for value in filter(_is_row_number, ranked):
        keys.append(outputs.names(value.args.get("partition_by") or ()))
    for item in (item for item in select.expressions if _is_row_number(item.unalias())):
        window = item.unalias()
        is_filtered = any(_is_column_of(value, "") and outputs.aliased(value) is item for value in ranked)
        keys.append(outputs.names([*(window.args.get("partition_by") or ()), *([] if is_filtered else [window])]))
    if scope.unique:
        first = scope.sources[0][0]
        filters = _equalities(select.args.get("where"))
        fixed = {c.name.lower() for c, value in filters if _is_column_of(c, first) and isinstance(value, exp.Literal)}
        keys += [outputs.names(exp.column(name, table=first or None) for name in key - fixed) for key in scope.unique]
    return frozenset(key for key in keys if key is not None)


class _Outputs:
    """Finds the output column that holds an expression's value unchanged."""

    def __init__(self, select: exp.Select, columns: Sequence[Projection], scope: Scope) -> None:
        self._items, self._scope = select.expressions, scope
        self._names = [column.name.lower() for column in columns]
        self._is_positional = len(columns) == len(self._items) and not any(item.is_star for item in self._items)

    def names(self, expressions: Iterable[exp.Expr]) -> frozenset[str] | None:
        found = [self._name(expression.unnest()) for expression in expressions]
        is_clear = all(name and self._names.count(name) <= 1 for name in found)
        return frozenset(found) if is_clear else None

    def aliased(self, column: exp.Expr) -> exp.Expr | None:
        """The item that a bare name means, where no table can have a column of that name."""
        name = column.name.lower()
        is_alias = not column.text("table") and not find(self._scope.columns, name)[0]
        return next((item for item in self._items if is_alias and item.alias.lower() == name), None)

    def _name(self, expression: exp.Expr) -> str:
        if expression.is_int:
            position = int(expression.name)
            return _name_of(self._items[position - 1]) if self._is_positional and position <= len(self._items) else ""
        same = next((item for item in self._items if _is_same(item.unalias().unnest(), expression)), None)
        if not isinstance(expression, exp.Column) or expression.is_star:
            return _name_of(same) if same else ""
        if item := self.aliased(expression):
            return _name_of(item)
        namesake = next((item for item in self._items if _name_of(item) == expression.name.lower()), None)
        if namesake and not _is_same(namesake.unalias().unnest(), expression):
            return _name_of(same) if same and expression.table else ""
        return _name_of(same) if same else self._through_star(expression)

    def _through_star(self, column: exp.Column) -> str:
        item, sources = next((item for item in self._items if item.is_star), None), self._scope.sources
        if not (item and sources and _is_column_of(column, sources[0][0]) and (column.table or len(sources) == 1)):
            return ""
        star = item.this if isinstance(item, exp.Column) and item.table.lower() == sources[0][0].lower() else item
        if not isinstance(star, exp.Star) or star.args.get("ilike") or star.args.get("rename"):
            return ""
        changed = {each.alias_or_name.lower() for key in ("except_", "replace") for each in star.args.get(key) or ()}
        return "" if column.name.lower() in changed else column.name.lower()


def _equalities(condition: exp.Expr | None) -> Iterator[tuple[exp.Expr, exp.Expr]]:
    """Both sides of each `=` that must hold for the condition to, in both orders."""
    pending = [condition] if condition else []
    while pending:
        part = pending.pop()
        if isinstance(part, exp.Where | exp.Qualify | exp.Paren | exp.And):
            pending += part.iter_expressions()
        elif isinstance(part, exp.EQ) and not isinstance(part.expression, exp.Any):
            yield part.this.unnest(), part.expression.unnest()
            yield part.expression.unnest(), part.this.unnest()


def _is_column_of(node: exp.Expr, table: str) -> bool:
    return isinstance(node, exp.Column) and not node.db and node.table.lower() in ("", table.lower())


def _is_row_number(node: exp.Expr) -> bool:
    return isinstance(node, exp.Window) and isinstance(node.this, exp.RowNumber) and not node.args.get("alias")


def _is_same(one: exp.Expr, other: exp.Expr) -> bool:
    if isinstance(one, exp.Column) and isinstance(other, exp.Column) and not (one.db or other.db):
        tables = {one.table.lower(), other.table.lower()} - {""}
        return one.name.lower() == other.name.lower() and len(tables) < 2
    return bool(one == other)


def _name_of(item: exp.Expr) -> str:
    return item.alias_or_name.lower() if isinstance(item, exp.Alias | exp.Column) and not item.is_star else ""
