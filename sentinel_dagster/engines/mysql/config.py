"""A connection to one MySQL or MariaDB server."""

from datetime import timedelta

from pydantic import SecretStr

from sentinel_dagster.config import ConnectionConfig, Duration


class MySQLConnection(ConnectionConfig):
    url: SecretStr
    query_timeout: Duration = timedelta(minutes=30)
    zero_dates_are_null: bool = True
    """As loaders copy 0000-00-00."""

    has_databases = False
    has_late_versions = True
    flow_rank = 0
