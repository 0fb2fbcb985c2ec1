"""All that knows Dagster's runtime."""

from sentinel_dagster.integrations.dagster.guard import guard
from sentinel_dagster.integrations.dagster.project import describe, load_definitions

__all__ = ["describe", "guard", "load_definitions"]
