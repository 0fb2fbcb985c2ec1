"""Phantoms and `sentinel doctor` on the engines that have roles."""

import psycopg
import pytest

from tests.project import ORDERS
from tests.standins import postgres as postgres_server


def probes(project, connection, table):
    copies = {"orders": {"source": f"there.{table}", "copy": "db.main.orders", "key": "id"}}
    connections = {"there": connection, "db": {"type": "duckdb", "path": "shop.duckdb"}}
    project.configure(copies=copies, connections=connections)
    return {probe.name: probe for probe in project.app().examine()}


def phantoms(project):
    assert project.app().phantoms.run() == []
    return {f.asset: f.summary for f in project.read("findings", kind="phantom") if f.asset.startswith("there.")}


def test_postgres_roles_are_judged_and_its_views_are_no_phantoms(project, program):
    with postgres_server.postgres(program(*postgres_server.INITDB)) as url:
        with psycopg.connect(url, autocommit=True) as session:
            session.execute(
                """create table live as select i as id, i as a, i as b, i as c from generate_series(1, 9) i;
                create table extract_of_live as table live; create view seen as table live;
                create role reader login password 'another-long-one';
                grant select on all tables in schema public to reader"""
            )

        def found(login):
            given = url.replace(f"postgres:{postgres_server.PASSWORD}", login)
            return probes(project, {"type": "postgres", "url": given}, "public.live")

        assert "SUPERUSER, INSERT" in found(f"postgres:{postgres_server.PASSWORD}")["Table there.public.live"].detail
        refused = found("reader:a-wrong-password")["Connection there"]
        assert refused.state == "denied" and "a-wrong-password" not in refused.detail
        assert found("reader:another-long-one")["Table there.public.live"].state == "working"
        assert list(phantoms(project)) == ["there.public.extract_of_live"]


@pytest.mark.filterwarnings("ignore")
def test_snowflakes_query_history_leads_to_a_phantom_where_it_is_granted(project):
    from tests.standins.snowflake import snowflake

    with snowflake() as account:
        account.load(
            "LIVE", f'select id as "ID", amount as "AMOUNT", discount as "OFF", email as "EMAIL" from ({ORDERS})'
        )
        account.execute(made := "create table narrow as select id, email from live where email <> 'marker'")
        account.execute("create view seen as select * from live")
        found = probes(project, account.connection, "SHOP.PUBLIC.LIVE")
        assert (found["Connection there"].state, found["Query history of there"].state) == ("working", "absent")
        assert phantoms(project) == {}

        for statement in (
            "create table enabled_roles as select 'SENTINEL' as role_name union all select 'SYSADMIN'",
            """create table table_privileges as select * from (values ('SENTINEL', 'PUBLIC', 'LIVE', 'DELETE'),
            ('LOADER', 'PUBLIC', 'LIVE', 'INSERT')) as t(grantee, table_schema, table_name, privilege_type)""",
            "create database snowflake",
            "create schema snowflake.account_usage",
            """create table snowflake.account_usage.query_history (query_text text, database_name text,
            schema_name text, query_type text, execution_status text, start_time timestamp_tz)""",
            f"""insert into snowflake.account_usage.query_history values
            ($${made}$$, 'SHOP', 'PUBLIC', 'CREATE_TABLE_AS_SELECT', 'SUCCESS', current_timestamp()),
            ('insert live ((', null, null, 'INSERT', 'SUCCESS', current_timestamp())""",
        ):
            account.execute(statement)
        found = probes(project, account.connection, "SHOP.PUBLIC.LIVE")
        assert found["Query history of there"].state == "working"
        assert found["Table there.SHOP.PUBLIC.LIVE"].detail.endswith(": SYSADMIN, DELETE.")
        (summary,) = phantoms(project).values()
        assert "NARROW" in summary and "Snowflake's history" in summary and "marker" not in summary
        history = [sql for sql in account.sql if "query_text ILIKE" in sql]
        assert len(history) == 2 and "AND start_time > " in history[0]
        account.before_statement = lambda sql: "SHOW NOTHING" if sql.startswith("SHOW OBJECTS IN DATABASE") else None
        found = probes(project, account.connection, "SHOP.PUBLIC.LIVE")
        assert found["Connection there"].state != "working" and found["Self-test of there"].state == "working"
        wrong = account.connection | {"password": "a-wrong-password"}
        assert probes(project, wrong, "SHOP.PUBLIC.LIVE")["Connection there"].state == "denied"
