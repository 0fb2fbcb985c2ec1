"""A connection to an Iceberg catalog, and what a catalog in a local file tells."""

import re
import sqlite3
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from sentinel_dagster.config import ConnectionConfig, TableName

_SQLITE = re.compile(r"(sqlite[+\w]*:///)(?!:memory:|file:)([^?]+)(.*)")
# The table that Iceberg's SQL catalogs share, in any language. Asking pyiceberg instead takes seconds to import it.
_METADATA = (
    "SELECT metadata_location FROM iceberg_tables WHERE catalog_name = ? AND table_namespace = ? AND table_name = ?"
)


class IcebergConnection(ConnectionConfig):
    """Other options go to pyiceberg's `load_catalog`."""

    model_config = ConfigDict(extra="allow")

    catalog: str = "default"
    catalog_type: str | None = None
    spark: dict[str, Any] = Field(default_factory=dict)
    """Spark's own settings, for copies with `engine: spark`."""

    driver_options = ("uri", "warehouse")
    has_databases = False
    early_imports = ("sqlalchemy.orm",)
    key_term = "Iceberg identifier fields"
    flow_rank = 1

    @property
    def dialect_name(self) -> str:
        return "duckdb"

    def stamps(self, root: Path, names: Iterable[TableName]) -> dict[TableName, str]:
        """A wrong answer only costs time: it counts only if pyiceberg once gave the same location."""
        if not (catalog := self.sqlite_catalog(root)):
            return {}
        found, uri = {}, f"{catalog[0].as_uri()}?mode=ro"
        with suppress(OSError, sqlite3.Error), closing(sqlite3.connect(uri, uri=True, timeout=1)) as database:
            for name in names:
                key = (self.catalog, ".".join(name.parts[:-1]), name.parts[-1])
                for (location,) in database.execute(_METADATA, key).fetchall():
                    if location and ("://" in (path := location.removeprefix("file://")) or Path(path).exists()):
                        found[name] = location
        return found

    def sqlite_catalog(self, root: Path) -> tuple[Path, str] | None:
        """Its file, and its URI with that file's whole path."""
        if not (found := _SQLITE.fullmatch(str((self.model_extra or {}).get("uri", "")))):
            return None
        path = root / Path(found[2]).expanduser()
        return path, f"{found[1]}{path}{found[3]}"
