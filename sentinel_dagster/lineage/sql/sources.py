"""FROM: tables, subqueries, table functions and pivots, and the joins between them."""

from collections.abc import Iterable, Sequence

from sqlglot import exp

from sentinel_dagster.lineage.relation import (
    NO_KEYS,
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
from sentinel_dagster.lineage.sql.scope import Scope
from sentinel_dagster.lineage.sql.uniqueness import matches_once


def read_from(node: exp.Expr, joins: Sequence[exp.Expr], scope: Scope) -> None:
    """Fills an empty scope from the first item of FROM and those joined to it."""
    for each in (node, *joins):
        if isinstance(each, exp.Join):
            _join(scope, _item(each.this, scope), each)
            _pivots(each, scope)
        else:
            _join(scope, _item(each, scope), None)


def renamed(relation: Relation, alias: exp.Expr | None, scope: Scope) -> Relation:
    """With its columns under the names that an alias such as `t(a, b)` gives them."""
    columns = relation.columns
    given = alias.args.get("columns") or () if alias else ()
    names = [scope.spell(name.this if isinstance(name, exp.ColumnDef) else name) for name in given]
    first = [Projection(name, scope.at(columns, position)) for position, name in enumerate(names, 1)]
    known = next((index for index, column in enumerate(columns) if column.name == REST), len(columns))
    unique = NO_KEYS if names else relation.unique
    return relation._replace(columns=(*first, *columns[min(len(names), known) :]), unique=unique)


def _item(node: exp.Expr, left: Scope) -> Scope:
    """One item of FROM, as a scope that holds it alone."""
    item = left.inner()
    parts: tuple[str, ...] = ()
    if isinstance(node, exp.Subquery) and _is_join(node.this):
        read_from(node.this, (), item)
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
            relation = left.tracer.table(parts)
    else:
        calls = [call for call in node.iter_expressions() if call.arg_key not in ("alias", "joins", "pivots")]
        reads = NOTHING.union(*(left.reads_in_from(c.this if isinstance(c, exp.Table) else c) for c in calls))
        relation = Relation((Projection(REST, reads),), in_clause("a table function", reads))

    alias = node.args.get("alias")
    if not alias and isinstance(node, exp.Lateral):
        alias = node.this.args.get("alias")
    if alias or not item.sources:
        name = alias.name if alias else parts[-1] if parts else ""
        _replace_sources(item, name, renamed(relation, alias, left))
    if node.args.get("sample"):
        item.rows |= in_clause("a sample", item.order)
    _pivots(node, item)
    for join in node.args.get("joins") or ():
        _join(item, _item(join.this, item), join)
    return item


def _is_join(node: exp.Expr) -> bool:
    """Whether parentheses hold tables rather than a query."""
    while isinstance(node, exp.Subquery) and not (node.alias or node.args.get("joins") or node.args.get("pivots")):
        node = node.this
    return isinstance(node, exp.Table | exp.Subquery)


def _replace_sources(scope: Scope, name: str, relation: Relation) -> None:
    scope.sources, scope.columns = [(name, relation.columns)], list(relation.columns)
    scope.rows, scope.order, scope.unique = relation.rows, relation.order, relation.unique
    scope.left_rows = None


def _pivots(node: exp.Expr, scope: Scope) -> None:
    for each in node.args.get("pivots") or ():
        relation = renamed(pivot(each, scope), each.args.get("alias"), scope)
        _replace_sources(scope, each.alias or scope.sources[0][0], relation)


def _join(scope: Scope, right: Scope, join: exp.Join | None) -> None:
    left, sources, rows, unique = scope.columns, scope.sources, scope.rows, scope.unique
    is_single = join is not None and (join.method == "ASOF" or matches_once(join, scope, right))
    scope.sources, scope.columns = sources + right.sources, left + right.columns
    left_rows, scope.left_rows = rows if scope.left_rows is None else scope.left_rows, None
    scope.rows |= right.rows
    scope.order |= right.order
    scope.unique = NO_KEYS if sources else right.unique
    if not join:
        return
    conditions = [on for key in ("on", "match_condition") if (on := join.args.get(key))]
    reads = NOTHING.union(*map(scope.reads_in_from, conditions))
    shared = [scope.spell(n.this if isinstance(n, exp.Column) else n) for n in join.args.get("using") or ()]
    for name in shared:
        scope.need(find(scope.columns, name)[0])
    if join.method == "NATURAL":
        shared, reads = _natural(left, right.columns)
    elif join.method == "POSITIONAL":
        reads = scope.order
    keys = [Projection(name, all_reads(find(left, name)[0] + find(right.columns, name)[0])) for name in shared]
    reads, added = in_clause("JOIN", reads | all_reads(keys)), right.columns
    is_outer = join.side == "LEFT" or (join.method == "ASOF" and scope.tracer.dialect == "snowflake")
    if is_outer and join.kind not in ("SEMI", "ANTI"):
        # The match decides the right side's columns, the order, and how often a left row comes out.
        def matched(columns: Sequence[Projection]) -> list[Projection]:
            return [column._replace(reads=column.reads | reads | right.rows) for column in columns]

        added, scope.left_rows = matched(added), left_rows
        scope.rows = rows if is_single else scope.rows | reads
        scope.sources = [*sources, *((name, matched(columns)) for name, columns in right.sources)]
        scope.order |= reads | right.rows
        keys = [Projection(name, all_reads(find(left, name)[0])) for name in shared]
    else:
        scope.rows |= reads
    if scope.tracer.dialect == "duckdb" or not shared:
        scope.columns = left + without(added, shared)
    else:
        scope.columns = [*dict.fromkeys(keys), *without(left, shared), *without(added, shared)]
    if join.kind in ("SEMI", "ANTI"):
        scope.sources, scope.columns = sources, left
    if is_single and join.side in ("", "LEFT"):
        scope.unique = unique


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


def pivot(node: exp.Expr, scope: Scope) -> Relation:
    """PIVOT and UNPIVOT, both as a clause and as DuckDB's statements."""
    if node.args.get("unpivot"):
        return _unpivot(node, scope)
    fields = node.args.get("fields") or node.expressions
    totals = (node.expressions if node.args.get("fields") else node.args.get("using")) or []
    spread = _reads(fields, scope)
    if group := node.args.get("group"):
        kept = [Projection(key.name.lower(), scope.reads(key)) for key in group.expressions]
    else:
        # Values in an IN list may be bare words, which name no column.
        used = [field.this if isinstance(field, exp.In) else field for field in fields] + totals
        kept = without(scope.columns, _names(used, scope))
    values = [spread | scope.reads(total) for total in totals] or [spread]
    names = [scope.spell(name) for name in node.args.get("columns") or ()] or _statement_names(fields, totals)
    named = [Projection(name, values[index % len(values)]) for index, name in enumerate(names)]
    columns = (*kept, *named, Projection(REST, NOTHING.union(*values)))
    return Relation(columns, scope.rows | in_clause("PIVOT", all_reads(kept)))


def _statement_names(fields: list[exp.Expr], totals: list[exp.Expr]) -> list[str]:
    """What DuckDB calls the columns of `PIVOT ... ON k IN (1, 2) USING sum(x) AS total`."""
    if len(fields) != 1 or not isinstance(fields[0], exp.In) or not all(total.alias for total in totals):
        return []
    return [f"{value.alias_or_name}_{total.alias}".lower() for value in fields[0].expressions for total in totals]


def _unpivot(node: exp.Expr, scope: Scope) -> Relation:
    if fields := node.args.get("fields"):
        listed = [item for field in fields for item in field.expressions]
        labels, values = [field.this for field in fields], node.expressions
    else:
        into = node.args.get("into")
        listed = node.expressions
        labels, values = ([into.this], into.expressions) if into else ([], [])
    reads = _reads(listed, scope)
    starred = [column.name for item in listed for column in scope.expand(item) or ()]
    kept = without(scope.columns, [*_names(listed, scope), *(name for name in starred if name != REST)])
    made = [Projection(name) for name in _identifiers(labels, scope) or ["name"]]
    made += [Projection(name, reads) for name in _identifiers(values, scope) or ["value"]]
    # A NULL makes no row, and nor does a column that a star no longer finds.
    decides = NOTHING if node.args.get("include_nulls") and not starred else reads
    return Relation((*kept, *made), scope.rows | in_clause("UNPIVOT", decides), scope.order)


def _reads(nodes: Iterable[exp.Expr], scope: Scope) -> Reads:
    def is_label(node: exp.Expr) -> bool:
        return isinstance(node, exp.Column) and isinstance(node.parent, exp.In) and node.arg_key == "expressions"

    return NOTHING.union(*(scope.reads(node, skip=is_label if isinstance(node, exp.In) else None) for node in nodes))


def _names(nodes: Iterable[exp.Expr], scope: Scope) -> list[str]:
    found = (part for node in nodes for part in node.walk(prune=lambda part: isinstance(part, exp.Columns | exp.Star)))
    return [scope.spell(part.this) for part in found if isinstance(part, exp.Column)]


def _identifiers(nodes: Iterable[exp.Expr], scope: Scope) -> list[str]:
    return [scope.spell(name) for node in nodes for name in node.find_all(exp.Identifier, exp.Literal)]
