"""A connection to one Postgres database."""

from datetime import timedelta

from pydantic import Field, SecretStr

from sentinel_dagster.config import ConnectionConfig, Duration


class PostgresConnection(ConnectionConfig):
    url: SecretStr
    query_timeout: Duration = timedelta(minutes=30)
    parallel_workers: int = Field(default=0, ge=0)
    """How many processes beside its own a scan may keep busy on the server."""
    exempt_from_policies: bool = False

    quotes_capitals = True
    has_late_versions = True
    flow_rank = 0

    @property
    def only_database(self) -> str:
        return self.url.get_secret_value().partition("?")[0].rpartition("/")[2]

    @property
    def default_namespace(self) -> list[str]:
        return [self.only_database, "public"]
