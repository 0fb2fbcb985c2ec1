"""Which tables may be read, which of their columns are protected, and the one way to run someone's SQL on them."""

from sentinel_dagster.query.classification import Classification
from sentinel_dagster.query.resolver import Link, TableResolver
from sentinel_dagster.query.running import Answer, Queries

__all__ = ["Answer", "Classification", "Link", "Queries", "TableResolver"]
