"""The syntax of a selector: a name, a glob, or dbt's methods and `+` operators."""

import re

_METHODS = (
    *("tag", "path", "file", "package", "fqn", "group", "access", "resource_type"),
    *("config.materialized", "config.schema", "config.meta."),
)
TERM = re.compile(r"(?:(?P<up>\d*)\+)?(?:(?P<method>[a-z_.][\w.]*):)?(?P<value>[^+]*)(?:\+(?P<down>\d*))?")


def problem_with(selector: str) -> str | None:
    for term in re.split(r"[\s,]+", selector.strip()):
        if not (match := TERM.fullmatch(term)) or not match["value"] or term.startswith("@"):
            return f'"{selector}" is not a name, a glob or a dbt selector such as "tag:internal" or "+fct_orders".'
        if (method := match["method"]) and not (method in _METHODS or method.startswith(_METHODS[-1])):
            return f'"{method}:" is not one of the selector methods that Sentinel knows: {", ".join(_METHODS)}KEY.'
    return None
