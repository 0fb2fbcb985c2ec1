import os
from types import SimpleNamespace
from uuid import uuid4

import pytest

from tests.compare.engines import Site
from tests.standins import mysql as mysql_server
from tests.standins import postgres as postgres_server


@pytest.fixture(scope="session")
def postgres(program):
    with postgres_server.postgres(program(*postgres_server.INITDB)) as url:
        yield url


@pytest.fixture(scope="session")
def mysql(program):
    with mysql_server.mysql(program(*mysql_server.SERVER)) as url:
        yield url


@pytest.fixture(scope="session")
def snowflake():
    from tests.standins.snowflake import snowflake

    with snowflake() as account:
        yield account


@pytest.fixture(scope="session")
def live():
    """A schema of its own in your Snowflake account, dropped afterwards."""
    from dagster_snowflake import SnowflakeResource

    needed = {"account": "ACCOUNT", "user": "USER", "private_key_path": "KEY_PATH", "warehouse": "WAREHOUSE"}
    options = {
        option: os.environ.get(f"SNOWFLAKE_{name}") for option, name in (needed | {"database": "DATABASE"}).items()
    }
    if not all(options.values()):
        pytest.skip("set SNOWFLAKE_ACCOUNT, _USER, _KEY_PATH, _WAREHOUSE and _DATABASE")
    options |= {"role": role} if (role := os.environ.get("SNOWFLAKE_ROLE")) else {}
    schema = f"SENTINEL_TEST_{uuid4().hex[:8].upper()}"
    with SnowflakeResource(**options).get_connection() as session:
        session.cursor().execute(f"CREATE SCHEMA {schema}")
        try:
            connection = {"type": "snowflake", "schema": schema, **options}
            yield SimpleNamespace(connection=connection, execute=lambda sql: session.cursor().execute(sql).fetchall())
        finally:
            session.cursor().execute(f"DROP SCHEMA {schema}")


@pytest.fixture
def site(tmp_path, request, monkeypatch):
    monkeypatch.setenv("SENTINEL_DEBUG", "1")
    return Site(tmp_path, request.getfixturevalue)
