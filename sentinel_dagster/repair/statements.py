"""Checks a repair that is given as SQL."""

from collections.abc import Sequence

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from sentinel_dagster.errors import SentinelError
from sentinel_dagster.masking import Masker


def retargeted(sql: str, dialect: str, table: str, masker: Masker | None = None, columns: Sequence[str] = ()) -> str:
    """A person's or a model's statement, checked to touch nothing but `{copy}`, with `table` in that place."""
    try:
        statements = [each for each in sqlglot.parse(sql.replace("{copy}", "sentinel_copy"), dialect) if each]
    except (SqlglotError, RecursionError):
        raise SentinelError(f"This is not valid SQL for {dialect}. Check its quotes and keywords.") from None
    if len(statements) != 1 or not isinstance(tree := statements[0], exp.Update | exp.Delete | exp.Insert):
        raise SentinelError("A repair in SQL is one UPDATE, DELETE or INSERT, such as: update {copy} set ...")
    tables = list(tree.find_all(exp.Table))
    if not tables or any(each.name != "sentinel_copy" or each.db for each in tables):
        raise SentinelError("A repair in SQL may read and write only the copy. Write its name as {copy}.")
    if strange := tree.find(exp.Anonymous, exp.Command, exp.Returning, exp.NextValueFor):
        raise SentinelError(f"A repair in SQL may not use {strange.name or strange.key}, whose effect isn't known.")
    if masker and any(map(masker.protects, columns)):
        # A statement is stored and shown, and the totals that it leads to could spell out a value.
        plain = {name.lower() for name in columns if not masker.protects(name)}
        names_others = any(column.name.lower() not in plain for column in tree.find_all(exp.Column))
        reads_more = tree.find(exp.Insert, exp.Select, exp.Star, exp.Columns, exp.PositionalColumn)
        if names_others or reads_more or tables[1:] or tables[0].alias:
            raise SentinelError(
                "The copy has protected columns, so a statement may only update or delete by its other columns, "
                "with no subquery or alias. Use refresh or patch."
            )
    for each in tables:
        each.replace(exp.to_table(table, dialect=dialect, alias=each.args.get("alias")))
    return tree.sql(dialect, comments=False)
