"""The `Engine` interface, and a folder for each built-in engine. Importing this loads no driver."""

from sentinel_dagster.engines.datatypes import DataType, Family, Field, Form, Kind
from sentinel_dagster.engines.engine import Connectors, Engine
from sentinel_dagster.engines.table import Listing, Table, Version

__all__ = ["Connectors", "DataType", "Engine", "Family", "Field", "Form", "Kind", "Listing", "Table", "Version"]
