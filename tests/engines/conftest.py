from tests.compare.conftest import live, postgres, site, snowflake

__all__ = ["live", "postgres", "site", "snowflake"]
