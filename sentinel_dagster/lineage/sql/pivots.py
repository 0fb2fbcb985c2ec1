"""PIVOT and UNPIVOT, both as a clause and as DuckDB's statements."""

from collections.abc import Iterable

from sqlglot import exp

from sentinel_dagster.lineage.relation import NOTHING, REST, Projection, Reads, Relation, all_reads, in_clause, without
from sentinel_dagster.lineage.sql.scope import Scope


def pivot(node: exp.Expr, scope: Scope) -> Relation:
    return _unpivot(node, scope) if node.args.get("unpivot") else _pivot(node, scope)


def _pivot(node: exp.Expr, scope: Scope) -> Relation:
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
