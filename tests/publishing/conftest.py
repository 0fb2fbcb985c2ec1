from tests.compare.conftest import live, postgres, site, snowflake  # noqa: F401
