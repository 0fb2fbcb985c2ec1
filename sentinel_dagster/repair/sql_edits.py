"""The least edit to a dbt model's text that follows a column's rename, or its removal."""

import re
from collections.abc import Callable, Iterator, Mapping

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.scope import Scope, traverse_scope

_JINJA = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}", re.DOTALL)
_MARK = "_T"
_Edit = tuple[int, int, str]


def edited(text: str, dialect: str, is_table: Callable[[str], bool], columns: Mapping[str, str | None]) -> str:
    """`columns` has each old name's new one, or None. `is_table` picks the Jinja that names their table.

    A renamed column keeps its old name in the model's result, so nothing below has to change.
    """
    plain = _JINJA.sub(lambda found: _placeholder(found[0], is_table), text)
    try:
        scopes = traverse_scope(sqlglot.parse_one(plain, dialect=dialect))
    except (SqlglotError, RecursionError):
        return text
    edits = {edit for scope in scopes for edit in _edits(scope, plain, dialect, columns)}
    end = len(text)
    for start, stop, new in sorted(edits, reverse=True):
        if stop <= end:
            text, end = text[:start] + new + text[stop:], start
    return text


def _placeholder(jinja: str, is_table: Callable[[str], bool]) -> str:
    """As long as the Jinja, so that positions carry over."""
    if not jinja.startswith("{{") or re.match(r"\{\{-?\s*config\b", jinja):
        return " " * len(jinja)
    return (_MARK if is_table(jinja) else "_").ljust(len(jinja), "_")


def _edits(scope: Scope, plain: str, dialect: str, columns: Mapping[str, str | None]) -> Iterator[_Edit]:
    select = scope.expression
    if not isinstance(select, exp.Select):
        return
    aliases = {item.alias.lower() for item in select.selects if item.alias}
    for old, new in columns.items():
        # Above a renamed column's `select *`, it has its old name again.
        ours = {
            name for name, (_, source) in scope.selected_sources.items() if _is_table(source, through_stars=not new)
        }
        if not ours:
            continue
        spelled = new and exp.to_identifier(new).sql(dialect)
        for column in select.find_all(exp.Column):
            is_ours = column.table in ours if column.table else column.parent_select is select
            is_alias = not column.table and old.lower() in aliases and isinstance(column.parent, exp.Ordered)
            if column.name.lower() != old.lower() or not is_ours or is_alias:
                continue
            start, stop = column.this.meta["start"], column.this.meta["end"] + 1
            if spelled:
                is_item = column.parent is select and column.arg_key == "expressions"
                yield start, stop, f"{spelled} as {plain[start:stop]}" if is_item else spelled
            elif len(select.selects) > 1 and any(column in item.find_all(exp.Column) for item in select.selects):
                yield *_item_around(plain, dialect, start), ""
        for item in select.selects if spelled else ():
            star = item.this if isinstance(item, exp.Column) and item.table in ours else item
            if isinstance(star, exp.Star) and not any(star.args.values()):
                after = star.meta["end"] + 1
                yield after, after, f", {spelled} as {exp.to_identifier(old).sql(dialect)}"


def _is_table(source: exp.Table | Scope, *, through_stars: bool) -> bool:
    if isinstance(source, exp.Table):
        return source.name.startswith(_MARK)
    passes_all = through_stars and isinstance(source.expression, exp.Select) and source.expression.is_star
    return passes_all and any(_is_table(inner, through_stars=True) for _, inner in source.selected_sources.values())


def _item_around(plain: str, dialect: str, position: int) -> tuple[int, int]:
    """The entry of a select list that has this position in it, with one of its commas."""
    tokens = sqlglot.tokenize(plain, dialect)
    # For each open bracket: where its current entry begins, or None if it holds no select list.
    begins: list[int | None] = [None]
    for number, token in enumerate(tokens):
        kind, begin = token.token_type, begins[-1]
        if kind is TokenType.L_PAREN:
            begins.append(None)
        elif kind is TokenType.SELECT or (kind is TokenType.DISTINCT and begin == number - 1):
            begins[-1] = number
        elif begin is not None and kind in (TokenType.COMMA, TokenType.FROM, TokenType.R_PAREN):
            if tokens[begin].end < position < token.start:
                if kind is TokenType.COMMA:
                    return tokens[begin + 1].start, tokens[number + 1].start
                return tokens[begin].start, tokens[number - 1].end + 1
            begins[-1] = number if kind is TokenType.COMMA else None
        if kind is TokenType.R_PAREN:
            begins.pop()
    return position, position
