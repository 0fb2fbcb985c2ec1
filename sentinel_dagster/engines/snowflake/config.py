"""A connection to a Snowflake account."""

from datetime import timedelta

from pydantic import ConfigDict

from sentinel_dagster.config import ConnectionConfig, Duration


class SnowflakeConnection(ConnectionConfig):
    """Other options are the fields of dagster-snowflake's `SnowflakeResource`."""

    model_config = ConfigDict(extra="allow")

    poll_interval: Duration = timedelta(minutes=3)
    query_tag: str = "sentinel"
    query_timeout: Duration = timedelta(minutes=30)
    exempt_from_policies: bool = False

    has_lowercase_urns = True

    @property
    def billed_to(self) -> str:
        options = self.model_extra or {}
        return "/".join(str(options.get(part) or "") for part in ("account", "user", "role")).upper()

    @property
    def default_namespace(self) -> list[str]:
        options = self.model_extra or {}
        return [part for part in (options.get("database"), options.get("schema") or options.get("schema_")) if part]
