"""How the assets read and write tables, on either warehouse."""

from assets.settings import ON_SNOWFLAKE

if ON_SNOWFLAKE:
    from assets.storage_snowflake import read, refresh, write_scores
else:
    from assets.storage_duckdb import read, refresh, write_scores

__all__ = ["read", "refresh", "write_scores"]
