from tests.compare.conftest import live, mysql, postgres, site, snowflake

__all__ = ["live", "mysql", "postgres", "site", "snowflake"]
