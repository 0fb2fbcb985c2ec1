"""A folder of Delta tables. The table `sales.orders` is its folder `sales/orders`."""

from pathlib import Path

from pydantic import Field, SecretStr

from sentinel_dagster.config import ConnectionConfig


class DeltaConnection(ConnectionConfig):
    path: str
    storage_options: dict[str, SecretStr] = Field(default_factory=dict)
    """As the library deltalake takes them."""

    has_databases = False
    flow_rank = 1

    @property
    def dialect_name(self) -> str:
        return "duckdb"

    def location(self, root: Path, *parts: str) -> str:
        if "://" in self.path:
            return "/".join([self.path.rstrip("/"), *parts])
        return str((root / Path(self.path).expanduser()).joinpath(*parts).resolve())
