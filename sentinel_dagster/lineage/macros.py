"""SQL that reads the same columns as common macros which would ask the warehouse."""

from collections.abc import Callable, Sequence
from typing import Any

_LITERAL = "'{}'"


STAR = "dbt_star"
"""A function that stands for the columns of a table, which are known only once the SQL above is traced."""


def _star(*args: Any, **kwargs: Any) -> str:
    options = dict(zip(("from", "relation_alias", "except", "prefix", "suffix"), args, strict=False)) | kwargs
    names = [options.get(name) or "" for name in ("relation_alias", "prefix", "suffix")]
    left_out = [name.lower() for name in options.get("except") or ()]
    texts = (str(text).replace("'", "''") for text in (*("", "", *options["from"].parts)[-3:], *names, *left_out))
    return f"{STAR}({', '.join(map(_LITERAL.format, texts))})"


def _union_relations(
    relations: Sequence[object],
    column_override: object = None,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    source_column_name: str | None = "_dbt_source_relation",
    where: str | None = None,
) -> str:
    columns = ", ".join(include) or f"*{_excluding(exclude)}"
    source = f"'' as {source_column_name}, " if source_column_name else ""
    selects = [f"(select {source}{columns} from {table}{f' where {where}' if where else ''})" for table in relations]
    return "\nunion all by name\n".join(selects)


def _date_spine(datepart: str, start_date: str, end_date: str) -> str:
    return f"select {start_date} as date_{datepart} where {start_date} <= {end_date}"


def _excluding(names: Sequence[str] | None) -> str:
    # Unlike EXCLUDE, the macros don't mind a name that isn't there. The qualifier tells the two apart.
    return f" exclude ({', '.join(f'if_present.{name}' for name in names)})" if names else ""


REPLACEMENTS: dict[tuple[str, str], Callable[..., str]] = {
    ("dbt_utils", "_is_relation"): lambda *_: "",
    ("dbt_utils", "_is_ephemeral"): lambda *_: "",
    ("dbt_utils", "star"): _star,
    ("dbt_utils", "union_relations"): _union_relations,
    ("dbt_utils", "date_spine"): _date_spine,
    ("dbt", "date_spine"): _date_spine,
    ("dbt_date", "date_spine"): _date_spine,
}
