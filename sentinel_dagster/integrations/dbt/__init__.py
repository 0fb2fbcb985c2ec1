"""Makes dbt's own commands obey holds. dbt reaches this through the top-level module `dbt_sentinel`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.dbt import internals


def install(find_configs: Callable[[Path], Sequence[Path]]) -> None:
    """One process may run dbt many times, on several projects, so each invocation is judged afresh."""
    internals.intercept(lambda invocation: _guard(invocation, find_configs(invocation.project)))


def _guard(invocation: internals.Invocation, configs: Sequence[Path]) -> Any:
    if os.environ.get("DAGSTER_DBT_CLI"):
        invocation.leave_out(_held_by_dagster())
    elif invocation.models:
        for config in filter(_may_name_a_project, configs):
            from sentinel_dagster.integrations.dbt.holding import open_guard

            if guard := open_guard(config, invocation):
                return guard.run()
    return invocation.run(lambda: invocation.build(invocation.pending))


def _held_by_dagster() -> list[str]:
    try:
        return TypeAdapter(list[str]).validate_json(os.environ.get("SENTINEL_LEAVE_OUT") or "[]")
    except ValidationError:
        message = "SENTINEL_LEAVE_OUT must be a JSON list of dbt unique ids. Only `guard` should set it."
        raise SentinelError(message) from None


def _may_name_a_project(config: Path) -> bool:
    """A file with no `dbt` section is none of this project's business, whatever else is wrong with it."""
    try:
        document = yaml.safe_load(config.read_bytes())
    except (OSError, ValueError, RecursionError, yaml.YAMLError):
        return True
    return not isinstance(document, dict) or "dbt" in document or bool(os.environ.get("SENTINEL_CONFIG"))
