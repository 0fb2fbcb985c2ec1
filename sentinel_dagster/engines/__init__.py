"""The `Engine` interface, and a folder for each built-in engine. Importing this loads no driver."""

from sentinel_dagster.engines.connectors import Connectors
from sentinel_dagster.engines.datatypes import DataType, Family, Field, Form, Kind
from sentinel_dagster.engines.engine import Engine
from sentinel_dagster.engines.table import Listing, Table, Version

__all__ = ["Connectors", "DataType", "Engine", "Family", "Field", "Form", "Kind", "Listing", "Table", "Version"]
