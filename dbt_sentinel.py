"""dbt loads every top-level module named `dbt_*`. This one makes it obey holds in a project that Sentinel watches.

Everywhere else it does nothing, and imports nothing that dbt has not.
"""

import os
from pathlib import Path

from dbt.flags import get_flags
from dbt.plugins.manager import dbtPlugin
from dbt_common.events.functions import fire_event
from dbt_common.events.types import Note


def find_configs(project: Path) -> list[Path]:
    """The settings files that may be about this project, nearest first."""
    if named := os.environ.get("SENTINEL_CONFIG"):
        return [Path(named).expanduser().absolute()]
    beside = (folder / "sentinel.yaml" for folder in (project, *project.parents))
    return [config for config in beside if os.path.lexists(config)]


class Holds(dbtPlugin):
    def initialize(self) -> None:
        flags = get_flags()  # type: ignore[no-untyped-call]
        if flags.WHICH not in ("build", "run", "snapshot", "seed", "test", "retry"):
            return
        if os.environ.get("DAGSTER_DBT_CLI"):
            # There `guard` has decided already, partition by partition.
            has_work = bool(os.environ.get("SENTINEL_LEAVE_OUT"))
        else:
            has_work = bool(find_configs(Path(flags.PROJECT_DIR).resolve()))
        if not has_work:
            return
        try:
            from sentinel_dagster.integrations.dbt import install

            install(find_configs)
        except Exception as error:
            problem = f"Sentinel can't guard dbt: {error}"
            if not os.environ.get("SENTINEL_BYPASS", "").strip():
                raise RuntimeError(f"{problem}\nTo run dbt unguarded, set SENTINEL_BYPASS to a reason.") from None
            fire_event(Note(msg=f"{problem}\nRunning unguarded under SENTINEL_BYPASS."))


plugins = [Holds]
