"""FROM: tables, subqueries and table functions, and the joins between them."""

from collections.abc import Callable, Sequence

from sqlglot import exp

from sentinel_dagster.lineage.relation import (
    NOTHING,
    REST,
    UNNAMED,
    Projection,
    Reads,
    Relation,
    all_reads,
    find,
    in_clause,
    is_open,
    uncertain,
    without,
)
from sentinel_dagster.lineage.sql.parsing import table_parts
from sentinel_dagster.lineage.sql.pivots import pivot
from sentinel_dagster.lineage.sql.scope import Scope

TableLookup = Callable[[tuple[str, ...]], Relation]


def read_from(node: exp.Expr, joins: Sequence[exp.Expr], scope: Scope, tables: TableLookup) -> None:
    """Fills an empty scope from the first item of FROM and those joined to it."""
    _join(scope, _item(node, scope, tables), None)
    for join in joins:
        if isinstance(join, exp.Join):
            _join(scope, _item(join.this, scope, tables), join)
            _pivots(join, scope)
        else:
            _join(scope, _item(join, scope, tables), None)


def renamed(columns: Sequence[Projection], alias: exp.Expr | None, scope: Scope) -> tuple[Projection, ...]:
    """Columns under the names that an alias such as `t(a, b)` gives them."""
    given = alias.args.get("columns") or () if alias else ()
    names = [scope.spell(name.this if isinstance(name, exp.ColumnDef) else name) for name in given]
    first = [Projection(name, scope.at(columns, position)) for position, name in enumerate(names, 1)]
    known = next((index for index, column in enumerate(columns) if column.name == REST), len(columns))
    return (*first, *columns[min(len(names), known) :])


def _item(node: exp.Expr, left: Scope, tables: TableLookup) -> Scope:
    """One item of FROM, as a scope that holds it alone."""
    item = left.inner()
    parts: tuple[str, ...] = ()
    if isinstance(node, exp.Subquery) and _is_join(node.this):
        read_from(node.this, (), item, tables)
        relation = Relation(tuple(item.columns), item.rows, item.order)
    elif isinstance(node, exp.Subquery | exp.Values) or isinstance(node.this, exp.Query):
        # DuckDB lets any subquery see the tables to its left.
        lateral = isinstance(node, exp.Lateral) or left.tracer.dialect == "duckdb"
        sees = left if lateral else Scope(left.tracer, left.outer, left.ctes)
        relation = left.tracer.query(node if isinstance(node, exp.Values) else node.this, sees)
    elif parts := table_parts(node, left.tracer.dialect):
        if len(parts) == 1 and parts[0] in left.ctes:
            relation, needs = left.ctes[parts[0]]
            left.tracer.needs |= needs
        else:
            relation = tables(parts)
    else:
        calls = [call for call in node.iter_expressions() if call.arg_key not in ("alias", "joins", "pivots")]
        reads = NOTHING.union(*(left.reads(c.this if isinstance(c, exp.Table) else c) for c in calls))
        relation = Relation((Projection(REST, reads),), in_clause("a table function", reads))

    alias = node.args.get("alias")
    if not alias and isinstance(node, exp.Lateral):
        alias = node.this.args.get("alias")
    if alias or not item.sources:
        name = alias.name if alias else parts[-1] if parts else ""
        _replace_sources(item, name, relation._replace(columns=renamed(relation.columns, alias, left)))
    if node.args.get("sample"):
        item.rows |= in_clause("a sample", item.order)
    _pivots(node, item)
    for join in node.args.get("joins") or ():
        _join(item, _item(join.this, item, tables), join)
    return item


def _is_join(node: exp.Expr) -> bool:
    """Whether parentheses hold tables rather than a query."""
    while isinstance(node, exp.Subquery) and not (node.alias or node.args.get("joins") or node.args.get("pivots")):
        node = node.this
    return isinstance(node, exp.Table | exp.Subquery)


def _replace_sources(scope: Scope, name: str, relation: Relation) -> None:
    scope.sources, scope.columns = [(name, relation.columns)], list(relation.columns)
    scope.rows, scope.order = relation.rows, relation.order


def _pivots(node: exp.Expr, scope: Scope) -> None:
    for each in node.args.get("pivots") or ():
        relation = pivot(each, scope)
        columns = renamed(relation.columns, each.args.get("alias"), scope)
        _replace_sources(scope, each.alias or scope.sources[0][0], relation._replace(columns=columns))


def _join(scope: Scope, right: Scope, join: exp.Join | None) -> None:
    left, sources = scope.columns, scope.sources
    scope.sources, scope.columns = sources + right.sources, left + right.columns
    scope.rows |= right.rows
    scope.order |= right.order
    if not join:
        return
    reads = NOTHING.union(*(scope.reads(on) for key in ("on", "match_condition") if (on := join.args.get(key))))
    shared = [scope.spell(n.this if isinstance(n, exp.Column) else n) for n in join.args.get("using") or ()]
    for name in shared:
        scope.need(find(scope.columns, name)[0])
    if join.method == "NATURAL":
        shared, reads = _natural(left, right.columns)
    elif join.method == "POSITIONAL":
        reads = scope.order
    if shared:
        keys = [Projection(name, all_reads(find(left, name)[0] + find(right.columns, name)[0])) for name in shared]
        reads |= all_reads(keys)
        if scope.tracer.dialect == "duckdb":
            scope.columns = left + without(right.columns, shared)
        else:
            scope.columns = [*dict.fromkeys(keys), *without(left, shared), *without(right.columns, shared)]
    scope.rows |= in_clause("JOIN", reads)
    if join.kind in ("SEMI", "ANTI"):
        scope.sources, scope.columns = sources, left


def _natural(left: Sequence[Projection], right: Sequence[Projection]) -> tuple[list[str], Reads]:
    """The names that both sides surely have, and whatever else they may turn out to share."""
    theirs = {column.name.lower() for column in right}
    shared = [c.name for c in left if c.name.lower() in theirs and not c.name.startswith((REST, UNNAMED))]
    reads = NOTHING
    for one, other in ((left, right), (right, left)):
        if is_open(other):
            reads |= uncertain("it makes a NATURAL join with a table whose columns aren't known", all_reads(one))
            reads = reads.union(*(all_reads(find(other, column.name)[0]) for column in one if column.name != REST))
    return shared, reads
