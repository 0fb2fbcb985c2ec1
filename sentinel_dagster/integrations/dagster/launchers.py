"""Refuses a ledger in a file where runs start on other machines, each of which would see an empty one."""

import dagster as dg

from sentinel_dagster.config import Settings
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.dagster.internals import launches_here


def require_shared_ledger(settings: Settings, instance: dg.DagsterInstance) -> None:
    if not settings.is_shared and not launches_here(instance):
        raise SentinelError(
            f"{type(instance.run_launcher).__name__} starts runs on other machines, which can't see a ledger in a "
            "folder. Set `state` in sentinel.yaml to a Postgres URL."
        )
