"""Whole queries: SELECT and its clauses, set operations and CTEs."""

from collections.abc import Mapping, Sequence
from functools import reduce

from sqlglot import exp

from sentinel_dagster.lineage import relation
from sentinel_dagster.lineage.nodes import Node, best_matches
from sentinel_dagster.lineage.relation import NOTHING, REST, UNNAMED, Projection, Relation, all_reads, in_clause
from sentinel_dagster.lineage.sql.parsing import UnreadableError, parse, returns_rows
from sentinel_dagster.lineage.sql.scope import POSITION, TOTALS, Prefer, Scope
from sentinel_dagster.lineage.sql.sources import pivot, read_from, renamed
from sentinel_dagster.lineage.sql.uniqueness import keys_of

_PLAIN_GROUPING = {"with_", "expressions", "from_", "joins", "where", "group"}
_FILTERS: dict[str, tuple[str, Prefer]] = {
    "where": ("WHERE", "column"),
    "having": ("HAVING", "alias"),
    "qualify": ("QUALIFY", "both"),
    "connect": ("CONNECT BY", "both"),
}
# DuckDB's, where sqlglot doesn't know them for aggregates.
_AGGREGATES = {"arbitrary", "count_star", "entropy", "favg", "fsum", "histogram", "mad", "mean", "product"}
_FOLLOWED = {
    *_FILTERS,
    *("with_", "expressions", "from_", "joins", "laterals", "windows", "group", "distinct", "match"),
    *("order", "limit", "offset", "sample", "hint", "locks"),
}


def trace(model: Node, parents: Mapping[str, relation.Parent]) -> tuple[Relation, relation.Reads, frozenset[str]]:
    """What a model's SQL makes, the columns without which it would not run, and the parents that it names."""
    tracer = QueryTracer(model, parents)
    result = reduce(_either, map(tracer.read, model.sql))
    for asked in map(tracer.read, model.queries):
        reads = in_clause("a query that its Jinja runs", all_reads(asked.columns) | asked.rows | asked.order)
        result = result._replace(rows=result.rows | reads)
    columns = tuple(column._replace(name=column.name.lower()) for column in relation.merge_rest(result.columns))
    return result._replace(columns=columns), frozenset(tracer.needs), frozenset(tracer.seen)


class QueryTracer:
    def __init__(self, model: Node, parents: Mapping[str, relation.Parent]) -> None:
        self.name, self.dialect, self.parents = model.name, model.dialect or "duckdb", parents
        self.relations = [(name, relation) for name, parent in parents.items() for relation in parent.relations]
        self.needs: set[relation.Read] = set()
        self.seen: set[str] = set()

    def read(self, sql: str) -> Relation:
        tree = parse(sql, self.dialect)
        self.cte_names = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
        return self.query(tree, Scope(self))

    def table(self, parts: tuple[str, ...]) -> Relation:
        names = best_matches(parts, self.relations)
        names = [name for name in names if name != self.name] or names
        # A source may be declared on a seed or model, and then both name one table.
        if len(names) > 1 and not set.intersection(*(set(self.parents[name].relations) for name in names)):
            raise UnreadableError(f'reads "{".".join(parts)}", which could be {" or ".join(sorted(names))}')
        if not names and len(parts) == 1 and parts[0].lower() in self.cte_names:
            raise UnreadableError(f'reads the CTE "{parts[0]}" where Sentinel finds no such name')
        self.seen.update(names)
        if not names:
            return Relation((Projection(REST),))
        return reduce(_either, map(self._parent, names))

    def _parent(self, name: str) -> Relation:
        parent = self.parents[name]
        return relation.table_relation(name, parent.columns)._replace(unique=frozenset(map(frozenset, parent.unique)))

    def query(self, node: exp.Expr, outer: Scope) -> Relation:
        outer = self._with(node, outer)
        scope = outer.inner()
        if isinstance(node, exp.Select):
            result = self._select(node, scope)
        elif isinstance(node, exp.SetOperation):
            result = self._set_operations(node, outer)
        elif isinstance(node, exp.Subquery):
            result = self.query(node.this, outer)
        elif isinstance(node, exp.Values):
            rows = [row.expressions if isinstance(row, exp.Tuple) else [row] for row in node.expressions]
            cells = (NOTHING.union(*map(outer.reads, column)) for column in zip(*rows, strict=True))
            result = Relation(tuple(Projection(f"{UNNAMED}{n}", reads) for n, reads in enumerate(cells, 1)))
        elif isinstance(node, exp.Pivot):
            read_from(node.this, (), scope)
            result = pivot(node, scope)
        elif isinstance(node, exp.Table):
            read_from(node, (), scope)
            result = Relation(tuple(scope.columns), scope.rows, scope.order)
        else:
            raise UnreadableError(f"uses {node.key.upper()}, which Sentinel doesn't follow")
        scope.columns = scope.columns or list(result.columns)
        return self._sort_and_limit(node, result, scope)

    def _with(self, node: exp.Expr, outer: Scope) -> Scope:
        if not (clause := node.args.get("with_")):
            return outer
        scope = Scope(self, outer, dict(outer.ctes))
        names = [scope.spell(cte.args["alias"].this) for cte in clause.expressions]
        for index, (name, cte) in enumerate(zip(names, clause.expressions, strict=True)):
            before, self.needs = self.needs, set()
            # Snowflake doesn't ask for the word RECURSIVE.
            recursive = clause.args.get("recursive") or self.dialect == "snowflake"
            if clause.args.get("recursive") and _named(cte) & set(names[index + 1 :]):
                raise UnreadableError(f'has a CTE, "{name}", that reads a later one')
            body = cte.this.unnest()
            if recursive and isinstance(body, exp.SetOperation) and name in _named(body.expression):
                result = self._recursive(name, cte, scope)
            else:
                result = renamed(self.query(cte.this, scope), cte.args["alias"], scope)
            scope.ctes[name] = (result, frozenset(self.needs))
            # DuckDB doesn't look into a CTE that nothing reads.
            self.needs = before if self.dialect == "duckdb" else before | self.needs
        return scope

    def _recursive(self, name: str, cte: exp.Expr, scope: Scope) -> Relation:
        body = anchor = cte.this.unnest()
        while isinstance(anchor, exp.SetOperation) and name in _named(anchor.expression):
            anchor = anchor.this
        result = renamed(self.query(anchor, self._with(body, scope)), cte.args["alias"], scope)
        if not (cte.parent and cte.parent.args.get("recursive")) and name in _named(anchor):
            raise UnreadableError(f'has a CTE, "{name}", that may read either itself or a table of that name')
        for _ in range(100):
            scope.ctes[name] = (result, NOTHING)
            previous, result = result, renamed(self.query(body, scope), cte.args["alias"], scope)
            if cte.args.get("key_expressions") or (cte.parent and cte.parent.args.get("cycle")):
                result = result._replace(rows=result.rows | in_clause("a recursive CTE", all_reads(result.columns)))
            if result == previous:
                return result
        raise UnreadableError(f'has a recursive CTE, "{name}", that is too intricate to follow')

    def _select(self, node: exp.Select, scope: Scope) -> Relation:
        if unknown := [key for key, value in node.args.items() if value and key not in _FOLLOWED]:
            raise UnreadableError(f"uses {unknown[0].strip('_').upper()}, which Sentinel doesn't follow")
        aliases = [item for item in node.expressions if isinstance(item, exp.Alias) and self.dialect != "postgres"]
        scope.select_list = {scope.spell(item.args["alias"]): item.this for item in aliases}
        if source := node.args.get("from_"):
            joins = [*(node.args.get("joins") or ()), *(node.args.get("laterals") or ())]
            read_from(source.this, joins, scope)
        if node.args.get("match"):
            scope.rows |= in_clause("MATCH_RECOGNIZE", all_reads(scope.columns))
            scope.columns.append(Projection(REST))
        scope.windows = {window.name.lower(): window for window in node.args.get("windows") or ()}

        columns: list[Projection] = []
        rows, has_row_function = NOTHING, False
        for item in node.expressions:
            made = self._project(item, len(columns) + 1, scope)
            columns += made
            if isinstance(item, exp.Alias):
                scope.aliases += made
            for call in item.walk(prune=lambda part: isinstance(part, exp.Query)):
                if returns_rows(call):
                    rows |= in_clause("a function that returns rows", scope.reads(call))
                    has_row_function = True

        for key, (clause, prefer) in _FILTERS.items():
            if condition := node.args.get(key):
                parts = condition.iter_expressions()
                rows |= in_clause(clause, NOTHING.union(*(scope.reads(part, prefer) for part in parts)))
        groups = None
        if group := node.args.get("group"):
            groups = _grouping_items(node) if group.args.get("all") else list(group.iter_expressions())
            rows |= in_clause("GROUP BY", self._group(group, node, columns, scope))
        elif not node.args.get("having") and not node.args.get("qualify") and _is_total(node):
            # Always one row, so a filter changes its values and nothing else.
            totals = tuple(column._replace(reads=column.reads | rows | scope.rows) for column in columns)
            return Relation(totals, unique=frozenset([frozenset()]))
        if distinct := node.args.get("distinct"):
            on = distinct.args.get("on")
            keys = self._keys(on.expressions or [on], columns, scope) if on else all_reads(columns)
            rows |= NOTHING if _only_exists(node) else in_clause("DISTINCT", keys)
        unique = keys_of(node, columns, scope, groups)
        clauses = {key for key, value in node.args.items() if value}
        if group and scope.left_rows is not None and not has_row_function and clauses <= _PLAIN_GROUPING:
            # How often a row is repeated changes the totals, and not which groups there are.
            names = frozenset[str]().union(*unique)
            columns = [c if c.name in names else c._replace(reads=c.reads | scope.rows) for c in columns]
            rows |= scope.left_rows
        else:
            rows |= scope.rows
        return Relation(self._numbered(relation.merge_rest(columns)), rows, scope.order, unique)

    def _project(self, item: exp.Expr, position: int, scope: Scope) -> list[Projection]:
        """The columns that one item of a select list makes."""
        if (columns := scope.expand(item)) is not None:
            return columns
        value = item.unalias()
        parts = list(value.walk(prune=lambda part: isinstance(part, exp.Query | exp.Columns)))
        if many := [part for part in parts if isinstance(part, exp.Columns) and not part.args.get("unpack")]:
            shared = scope.reads(value, skip=lambda part: part is many[0])
            columns = [c._replace(reads=c.reads | shared) for c in scope.expand(many[0]) or ()]
            if not item.alias:
                return columns
            return [
                Projection(REST, all_reads([c])) if c.name == REST else c._replace(name=f"{UNNAMED}{n}")
                for n, c in enumerate(columns, position)
            ]
        reads = scope.reads(value)
        if isinstance(item, exp.Alias):
            return [Projection(scope.spell(item.args["alias"]), reads)]
        while isinstance(value, exp.Paren) or (isinstance(value, exp.Cast) and self.dialect == "postgres"):
            value = value.this
        if isinstance(value, exp.Column) and isinstance(value.this, exp.Identifier):
            return [Projection(scope.spell(value.this), reads)]
        several = any(returns_rows(part) or (part.is_star and not isinstance(part.parent, exp.Func)) for part in parts)
        return [Projection(REST if several else f"{UNNAMED}{position}", reads)]

    def _numbered(self, columns: Sequence[Projection]) -> tuple[Projection, ...]:
        """DuckDB tells columns of one name apart with a number. Other engines refuse to read either."""
        if self.dialect != "duckdb":
            return tuple(columns)
        result: dict[object, Projection] = {}
        for index, column in enumerate(columns):
            name, number, passes = column.name, 0, column.passes
            if name in result and not passes:
                # A macro's star may lack the first of them, and leave the name to this one.
                result[name] = result[name]._replace(reads=result[name].reads | column.reads)
            while name in result:
                # The number goes, and the name with it, when the first of them is dropped.
                number, passes = number + 1, passes | result[name].passes
                name = f"{column.name}_{number}"
            result[index if name == REST else name] = Projection(name, column.reads, passes)
        return tuple(result.values())

    def _group(self, group: exp.Expr, node: exp.Select, columns: Sequence[Projection], scope: Scope) -> relation.Reads:
        reads = NOTHING
        if group.args.get("all"):
            totals = _aliases_of_totals(node, scope)

            def is_no_key(part: exp.Expr) -> bool:
                return _is_aggregate(part) or (
                    isinstance(part, exp.Column) and not part.table and part.name.lower() in totals
                )

            # A table whose columns aren't known may have one of that name, which would then be meant.
            reads = all_reads(column for name in totals for column in relation.find(scope.columns, name)[0])
            return reads.union(*(scope.reads(item, skip=is_no_key) for item in node.expressions))
        keys = list(group.iter_expressions())
        while keys:
            key = keys.pop()
            if isinstance(key, exp.Rollup | exp.Cube | exp.GroupingSets | exp.Tuple | exp.Paren):
                keys += key.iter_expressions()
            else:
                reads |= scope.at(columns, int(key.name)) if key.is_int else scope.reads(key)
        return reads

    def _keys(self, keys: Sequence[exp.Expr], columns: Sequence[Projection], scope: Scope) -> relation.Reads:
        """What ORDER BY or DISTINCT ON reads. There, a bare name means the select list's column first."""
        reads = NOTHING
        for key in keys:
            key = (key.this if isinstance(key, exp.Ordered) else key).unnest()
            bare = isinstance(key, exp.Column) and not key.table and isinstance(key.this, exp.Identifier)
            found, sure = relation.find(columns, scope.spell(key.this)) if bare else ([], False)
            if sure:
                reads |= scope.need(found)
            elif key.is_int or isinstance(key, exp.PositionalColumn):
                reads |= scope.at(columns, int(key.name))
            elif (bare or isinstance(key, exp.Var)) and key.sql().upper() == "ALL":
                reads |= all_reads(columns)
            else:
                # Postgres names an unaliased column after its function.
                unnamed = [c for c in found if c.name.startswith(UNNAMED) and self.dialect == "postgres"]
                reads |= all_reads(unnamed)
                reads |= scope.named([scope.spell(key.this)], optional=True) if unnamed else scope.reads(key, "both")
        return reads

    def _sort_and_limit(self, node: exp.Expr, result: Relation, scope: Scope) -> Relation:
        rows, order = result.rows, result.order
        if clause := node.args.get("order"):
            order = in_clause("ORDER BY", self._keys(clause.expressions, result.columns, scope))
        distinct = node.args.get("distinct")
        cuts = [cut for key in ("limit", "offset", "sample") if (cut := node.args.get(key))]
        if cuts or (isinstance(distinct, exp.Distinct) and distinct.args.get("on")):
            rows |= in_clause("LIMIT", (NOTHING if _only_exists(node) else order).union(*map(scope.reads, cuts)))
        return result._replace(rows=rows, order=order)

    def _set_operations(self, node: exp.SetOperation, scope: Scope) -> Relation:
        # A loop, since generated SQL chains more unions than Python's stack is deep.
        chain = [node]
        clauses = _FOLLOWED - {"distinct"}
        while isinstance(left := chain[-1].this, exp.SetOperation) and not any(map(left.args.get, clauses)):
            chain.append(left)
        result = self.query(chain[-1].this, scope)
        for step in reversed(chain):
            right = self.query(step.expression, scope)
            if step.args.get("by_name"):
                columns = relation.by_name(result.columns, right.columns)
            else:
                columns = self._by_position(result.columns, right.columns)
            rows = result.rows | right.rows
            if not isinstance(step, exp.Union) or step.args.get("distinct"):
                rows |= in_clause(step.key.upper(), all_reads((*result.columns, *right.columns)))
            result = Relation(columns, rows, result.order | right.order)
        return result

    def _by_position(self, left: Sequence[Projection], right: Sequence[Projection]) -> tuple[Projection, ...]:
        pairs = list(zip(left, right, strict=False))
        # Stars over one table line up, and lose a dropped column together.
        if len(left) == len(right) and all(
            a.passes == b.passes and (len(a.passes) == 1 or REST not in (a.name, b.name)) for a, b in pairs
        ):
            return tuple(a._replace(reads=a.reads | b.reads) for a, b in pairs)
        if len(left) == len(right) and not relation.is_open((*left, *right)):
            self.needs |= relation.star_reads(column for a, b in pairs if a.passes != b.passes for column in (a, b))
            return tuple(Projection(a.name, a.reads | b.reads, a.passes & b.passes) for a, b in pairs)
        self.needs |= relation.star_reads((*left, *right))
        known = next((n for n, (a, b) in enumerate(pairs) if REST in (a.name, b.name)), len(pairs))
        anywhere = relation.uncertain(POSITION, all_reads(right[known:]))
        first = [Projection(a.name, a.reads | b.reads) for a, b in pairs[:known]]
        return (*first, *(column._replace(reads=column.reads | anywhere) for column in left[known:]))


def _either(one: Relation, other: Relation) -> Relation:
    if [column.name for column in one.columns] == [column.name for column in other.columns]:
        pairs = zip(one.columns, other.columns, strict=True)
        columns = tuple(Projection(a.name, a.reads | b.reads, a.passes | b.passes) for a, b in pairs)
    else:
        both = (*one.columns, *other.columns)
        merged = relation.by_name(one.columns, other.columns)
        # Either query may be the one that runs. The leading REST says that no column's position is known.
        columns = (
            Projection(REST),
            *(c._replace(passes=c.passes | relation.star_reads(b for b in both if b.name == c.name)) for c in merged),
        )
    return Relation(columns, one.rows | other.rows, one.order | other.order, one.unique & other.unique)


def _named(node: exp.Expr) -> set[str]:
    """The unqualified table names in a query, under both spellings that they may have."""
    names = [table.name for table in node.find_all(exp.Table) if not table.db]
    return {spelling for name in names for spelling in (name, name.lower(), name.swapcase())}


def _only_exists(node: exp.Expr) -> bool:
    """Whether all that counts is that a query has a row, and not which."""
    return isinstance(node.parent, exp.Exists) and not node.args.get("offset") and not node.args.get("sample")


def _is_aggregate(node: exp.Expr) -> bool:
    call = node.this if isinstance(node, exp.Filter | exp.WithinGroup) else node
    call = call.this if isinstance(call, exp.IgnoreNulls) else call
    if not isinstance(call, exp.AggFunc) and not (isinstance(call, exp.Anonymous) and call.name.lower() in _AGGREGATES):
        return False
    while isinstance(node.parent, exp.Filter | exp.WithinGroup | exp.IgnoreNulls | exp.RespectNulls):
        node = node.parent
    return not (isinstance(node.parent, exp.Window) and node.arg_key == "this")


def _aliases_of_totals(node: exp.Select, scope: Scope) -> set[str]:
    """The names that a later item of the select list uses to mean an aggregate."""
    totals: set[str] = set()
    used: set[str] = set()
    for item in node.expressions:
        parts = list(item.walk(prune=lambda part: isinstance(part, exp.Query) or _is_aggregate(part)))
        names = {part.name.lower() for part in parts if isinstance(part, exp.Column) and not part.table} & totals
        used |= names
        if (names or any(map(_is_aggregate, parts))) and not relation.find(scope.columns, item.alias.lower())[1]:
            totals.add(item.alias.lower())
    return used


def _grouping_items(node: exp.Select) -> list[exp.Expr]:
    """What GROUP BY ALL may group by. Too many do no harm, as more columns are unique if fewer are."""
    return [item.unalias() for item in node.expressions if not _is_only_totals(item)]


def _is_only_totals(item: exp.Expr) -> bool:
    parts = item.walk(prune=_is_aggregate)
    return not any(
        isinstance(part, exp.Column | exp.Star | exp.Columns | exp.Rand | exp.Anonymous) and not _is_aggregate(part)
        for part in parts
    )


def _is_total(node: exp.Select) -> bool:
    """Whether a select with no GROUP BY surely reduces its input to one row."""
    parts = [part for item in node.expressions for part in item.walk(prune=lambda part: isinstance(part, exp.Query))]
    totals = (part for part in parts if isinstance(part, TOTALS))
    # In a subquery, an aggregate over the outer query's columns belongs to the outer query.
    nested = node.find_ancestor(exp.Select, exp.CTE, exp.From, exp.Join)
    return any(map(_is_aggregate, totals)) and not any(map(returns_rows, parts)) and not isinstance(nested, exp.Select)
