"""sentinel.yaml as typed settings."""

from sentinel_dagster.config.connections import ConnectionConfig
from sentinel_dagster.config.sections import CopySettings
from sentinel_dagster.config.settings import Settings, load_settings
from sentinel_dagster.config.values import Allowance, Duration, LocalPath, TableName, parse_duration

__all__ = [
    "Allowance",
    "ConnectionConfig",
    "CopySettings",
    "Duration",
    "LocalPath",
    "Settings",
    "TableName",
    "load_settings",
    "parse_duration",
]
