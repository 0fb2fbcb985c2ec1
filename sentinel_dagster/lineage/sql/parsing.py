"""Text to a syntax tree, and the names in it."""

import re
from itertools import pairwise

from sqlglot import Dialect, TokenType, exp
from sqlglot.dialects import DIALECT_MODULE_NAMES
from sqlglot.errors import ParseError

from sentinel_dagster.errors import SentinelError, suggest

# Table functions that read nothing but their arguments, or files. Any other may be a macro that reads a table.
_PURE = re.compile(
    r"jsonb?_(each|array_elements|object_keys|tree|to_record|populate_record|path_query)\w*|"
    r"(regexp_split|string|split|strtok_split)_to_table|regexp_matches|generate_(series|subscripts)|"
    r"generator|range|repeat|glob|unnest|flatten|read_\w+|(parquet|iceberg|delta)_scan",
    re.IGNORECASE,
)
# sqlglot drops an argument of these, or takes it for a keyword. In DuckDB and Postgres it can be a column.
_LOSSY = re.compile(r"date_?(trunc|diff|part|bin|add|sub)|time_bucket|regexp_(extract\w*|replace)", re.IGNORECASE)

MAYBE = "maybe"
"""Marks a column that may be the name of a schema instead."""


class UnreadableError(Exception):
    """The SQL can't be followed. The message ends the sentence "Its SQL ..."."""


def check_dialect(dialect: str) -> str:
    name = {"postgresql": "postgres"}.get(str(dialect).lower(), str(dialect).lower())
    if name not in DIALECT_MODULE_NAMES:
        hint = suggest(name, ["duckdb", "snowflake", "postgres"])
        raise SentinelError(f'There is no SQL dialect named "{dialect}". {hint}')
    return name


def parse(sql: str, dialect: str) -> exp.Expr:
    try:
        grammar = Dialect.get_or_raise(dialect)
        sql = sql.removeprefix("\ufeff")
        tokens = grammar.tokenize(sql)
        for token, following in pairwise(tokens):
            # Several dialects would take {{ name }} for a struct.
            if token.token_type == TokenType.L_BRACE and following.token_type in (TokenType.L_BRACE, TokenType.MOD):
                raise UnreadableError(f"has Jinja in line {token.line}")
            called = following.token_type == TokenType.L_PAREN
            if called and dialect in ("duckdb", "postgres") and _LOSSY.fullmatch(token.text):
                token.text += "_"
        statements = [s for s in grammar.parser().parse(tokens, sql) if s and not isinstance(s, exp.Semicolon)]
    except (UnreadableError, RecursionError):
        raise
    except Exception as error:  # sqlglot's function builders raise what they like on odd arguments.
        line = error.errors[0].get("line") if isinstance(error, ParseError) and error.errors else None
        raise UnreadableError(f"can't be parsed as {dialect}" + (f", near line {line}" if line else "")) from error
    if len(statements) != 1 or not isinstance(statements[0], exp.Query | exp.Pivot | exp.Values | exp.Table):
        raise UnreadableError("is not one query" if statements else "is empty")
    if dialect == "duckdb":
        for call in [dot for dot in statements[0].find_all(exp.Dot) if isinstance(dot.expression, exp.Func)]:
            _restore_columns(call.this)
    return statements[0]


def _restore_columns(receiver: exp.Expr) -> None:
    """In DuckDB's `o.name.lower()`, sqlglot strips all before the call of its columns, as if it were a schema."""
    if receiver.parent and isinstance(receiver.parent.parent, exp.Table):
        return
    for name in list(receiver.find_all(exp.Identifier)):
        label = isinstance(name.parent, exp.PropertyEQ) and name.arg_key == "this"
        field = isinstance(name.parent, exp.Dot) and name.arg_key == "expression"
        declared = isinstance(name.parent, exp.Column | exp.Table | exp.TableAlias | exp.Lambda | exp.Join)
        if label or field or declared or name.arg_key == "alias":
            continue
        chain: exp.Expr = name
        parts = [name.copy()]
        while (
            isinstance(dot := chain.parent, exp.Dot) and isinstance(dot.expression, exp.Identifier) and len(parts) < 4
        ):
            chain, parts = dot, [*parts, dot.expression.copy()]
        column = exp.Column(**dict(zip(("this", "table", "db", "catalog"), reversed(parts), strict=False)))
        column.meta[MAYBE] = True
        chain.replace(column)


def spell(name: exp.Expr, dialect: str) -> str:
    """An identifier, spelt so that equal ones are equal text, and unquoted ones are in lower case."""
    if not name.args.get("quoted") or dialect not in ("snowflake", "postgres"):
        return name.name.lower()
    return name.name.swapcase() if dialect == "snowflake" else name.name


def table_parts(source: exp.Expr, dialect: str) -> tuple[str, ...]:
    """The name of the table that an item of FROM reads. Empty for a function that reads none."""
    this = source.this
    if isinstance(source, exp.Table) and isinstance(this, exp.Identifier | exp.Dot):
        return tuple(spell(part, dialect) for part in source.parts)
    if isinstance(this, exp.Dot):
        this = this.expression
    if isinstance(this, exp.DynamicIdentifier):
        this = this.this
    elif isinstance(this, exp.Anonymous) and this.name.lower() == "query_table" and len(this.expressions) == 1:
        this = this.expressions[0]
    elif isinstance(this, exp.Anonymous) and not _PURE.fullmatch(this.name):
        raise UnreadableError(f"calls {this.name}(), which may read any table")
    elif isinstance(this, exp.Func | exp.Query) or this is None:
        return ()
    if isinstance(this, exp.Literal) and re.fullmatch(r'[\w$."]+', this.name):
        return tuple(spell(part, dialect) for part in exp.to_table(this.name, dialect=dialect).parts)
    raise UnreadableError("chooses a table as it runs")


def returns_rows(node: exp.Expr) -> bool:
    """Whether a function in a select list can turn one row into several, or into none."""
    if isinstance(node, exp.Anonymous):
        return bool(_PURE.fullmatch(node.name)) or node.name.lower() == "unlist"
    return isinstance(node, exp.Explode | exp.Unnest | exp.ExplodingGenerateSeries | exp.Inline)


def tables_in(tree: exp.Expr, dialect: str) -> list[tuple[str, ...]]:
    """The tables that a query names, other than its own CTEs."""
    sources = tree.find_all(exp.Table, exp.TableFromRows, exp.Lateral)
    named = [(source, table_parts(source, dialect)) for source in sources]
    return [parts for source, parts in named if parts and not (len(parts) == 1 and _is_cte(source, parts[0], dialect))]


def _is_cte(node: exp.Expr, name: str, dialect: str) -> bool:
    while parent := node.parent:
        visible = []
        if isinstance(parent, exp.With):
            position = node.index or 0
            visible = parent.expressions[: position + 1 if parent.args.get("recursive") else position]
        elif (ctes := parent.args.get("with_")) and ctes is not node:
            visible = ctes.expressions
        if any(spell(cte.args["alias"].this, dialect) == name for cte in visible):
            return True
        node = parent
    return False
