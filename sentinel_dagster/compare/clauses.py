"""The SQL that users write in `where`, `copy_where` and `query`."""

import re
from collections.abc import Iterator
from functools import lru_cache

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.errors import SqlglotError

from sentinel_dagster.errors import SentinelError

SOURCE = "sentinel_source"
_DEEPEST = 200

# sqlglot's keys for the functions whose result depends on their arguments alone.
_PURE = re.compile(
    r"and|or|xor|(try)?cast|case|if|exists|coalesce|nullif|greatest|least|collate|struct|map|bracket"
    r"|abs|sign|ceil|floor|round|trunc|pow|sqrt|exp|ln|log|isnan|isinf|(md5|sha2?)(digest)?|hex|unhex"
    r"|lower|upper|initcap|length|trim|pad|left|right|substring|strposition|replace|translate|reverse|concat(ws)?"
    r"|split(part)?|contains|startswith|endswith|regexp\w+|jsonb?(extract\w*|contains\w*)|parsejson"
    r"|array(size|contains\w*|overlaps)?|to(char|number|double|boolean)|extract|year|quarter|month|week|day(of\w+)?"
    r"|hour|minute|second|lastday|(date|time|timestamp|datetime|tsords)(add|sub|diff|trunc|todate|totimestamp)?"
    r"|(str|time|unix)to(str|time|date|unix)|count(if)?|sum|min|max|avg|median|stddev\w*|variance\w*|logical(and|or)"
    r"|(dense)?rank|rownumber|lag|lead"
)
# What reads the clock or the session without being written as a call.
_MOMENT = re.compile(r"\s*(now|today|tomorrow|yesterday)\b.*", re.IGNORECASE)
_KEYWORD = re.compile(
    r"current_(date|time|timestamp|user|role|schema|catalog)|local(time|timestamp)|sys(date|timestamp)"
    r"|((session|system)_)?user|nextval",
    re.IGNORECASE,
)
_UNSTABLE = (exp.Limit, exp.Fetch, exp.TableSample, exp.Parameter, exp.SessionParameter, exp.Placeholder)


@lru_cache(maxsize=4096)
def enclosed(option: str, sql: str, dialect: str) -> str:
    """The user's own text in parentheses, checked so that it can't reach outside them."""
    sql = sql.replace("{source}", SOURCE).strip().rstrip("; \n")
    try:
        tokens = [token.token_type for token in sqlglot.tokenize(sql, dialect)]
    except SqlglotError:
        raise SentinelError(f"`{option}` is not valid SQL: a quote or a comment is left open.") from None
    depth = 0
    for token in tokens:
        depth += {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}.get(token, 0)
        if depth < 0:
            break
        if depth > _DEEPEST:
            raise SentinelError(f"`{option}` has more than {_DEEPEST} parentheses inside each other. Flatten it.")
    if depth or not tokens or TokenType.SEMICOLON in tokens:
        what = "SELECT" if option == "query" else "condition"
        raise SentinelError(f"`{option}` must be one {what}, with balanced parentheses and no semicolon.")
    return f"({sql}\n)"


def with_source(query: str, rows: str, dialect: str) -> str:
    """An `enclosed` query, in which {source} has those rows. MariaDB hides one WITH from another inside it."""
    _, first, second, *_ = sqlglot.tokenize(query, dialect)
    if first.token_type is not TokenType.WITH:
        return f"(WITH {SOURCE} AS ({rows}) SELECT * FROM {query} AS result)"
    end = (second if second.token_type is TokenType.RECURSIVE else first).end + 1
    return f"{query[:end]} {SOURCE} AS ({rows}),{query[end:]}"


@lru_cache(maxsize=4096)
def is_stable(sql: str, dialect: str) -> bool:
    """Whether the same table always gives the same result, if no function is redefined. When in doubt, no."""
    try:
        tree = sqlglot.parse_one(sql, dialect=dialect)
    except (SqlglotError, RecursionError):
        return False
    return all(map(_is_stable, tree.walk()))


def _is_stable(node: exp.Expr) -> bool:
    match node:
        case exp.Table():
            return not node.db and node.name.lower() in _own_tables(node)
        case exp.Func():
            return bool(_PURE.fullmatch(node.key))
        case exp.Column():
            return not _KEYWORD.fullmatch(node.name)
        case exp.Literal():
            return not _MOMENT.fullmatch(node.name)
    return not isinstance(node, _UNSTABLE)


def _own_tables(node: exp.Expr) -> Iterator[str]:
    """The names that are no table of the database there. A CTE's name counts only after it, and in its own query."""
    yield SOURCE
    while parent := node.parent:
        if isinstance(parent, exp.With):
            yield from (cte.alias.lower() for cte in parent.expressions[: node.index or 0])
        elif isinstance(parent, exp.Query) and not isinstance(node, exp.With):
            yield from (cte.alias.lower() for cte in parent.ctes)
        node = parent


def called_names(sql: str) -> set[str]:
    """Every word that may name a function. Some engines let `f(t)` be written `t.f`."""
    return {name for found in re.findall(r'(\w+)"?\s*\(|\.\s*"?([^\W\d]\w*)', sql.lower()) for name in found if name}
