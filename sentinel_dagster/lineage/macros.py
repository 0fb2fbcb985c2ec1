"""SQL that reads the same columns as common macros which would ask the warehouse."""

from collections.abc import Callable, Sequence
from typing import Any


def _star(*args: Any, **kwargs: Any) -> str:
    options = dict(zip(("from", "relation_alias", "except", "prefix", "suffix"), args, strict=False)) | kwargs
    if options.get("prefix") or options.get("suffix"):
        raise NotImplementedError
    alias = options.get("relation_alias")
    return f"{alias}.*{_excluding(options.get('except'))}" if alias else f"*{_excluding(options.get('except'))}"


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
}
