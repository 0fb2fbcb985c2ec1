import json

import psycopg
import pytest

from sentinel_dagster.errors import SentinelError
from tests.project import Project
from tests.standins.claude import calls, says
from tests.standins.postgres import INITDB, postgres

REVEALS = "protected column"
REFUSED = {
    "only SELECT may run": [
        "delete from orders",
        "update orders set amount = 0",
        "create table t as select * from orders",
        "copy orders to 'out.csv'",
        "attach 'other.duckdb'",
        "set enable_external_access = true",
        "select * into t from orders",
        "with gone as (delete from orders returning *) select * from gone",
        "with t as (select 1) insert into orders select * from orders",
        "summarize orders",
    ],
    "several statements": ["select 1 from orders; drop table orders", "select 1 from orders; select 2 from orders;"],
    "may read files": [
        "select * from read_csv('sentinel.yaml')",
        "select * from orders, read_text('sentinel.yaml')",
        "select (select count(*) from glob('*')) from orders",
        "select * from query('select email from orders')",
        "select * from query_table('orders')",
    ],
    "not among those known": [
        "select read_text('sentinel.yaml') from orders",
        "select getenv('HOME') from orders",
        "select nextval('s') from orders",
        "select current_setting('home_directory') from orders",
        "select columns('e.*') from orders",
    ],
    "is no table of": [
        "select * from 'orders.csv'",
        "select * from undeclared",
        "select * from information_schema.tables",
        "select * from (with undeclared as (select 1) select * from undeclared), undeclared",
        "with undeclared as (select * from undeclared) select * from undeclared, orders",
    ],
    "can't check": [
        "select #4 from orders",
        "select * from (orders a join live_orders b on a.email > 'b')",
        "select email.upper() from orders",
        "select email[1:3] from orders",
        "select * from orders natural join (select 'a' as email)",
        "with recursive r as (select email from orders union all select email from r) select * from r",
    ],
    "whole row": ["select o from orders o", "select cast(o as text) from orders o"],
    "renamed in FROM": ["select d from orders o(a, b, c, d, e)"],
    REVEALS: [
        "select upper(email) from orders",
        "select email || '' as harmless from orders",
        "select cast(email as int) from orders",
        "select max(EMAIL) from orders",
        "select case when email like 'b%' then 1 end from orders",
        "select id from orders where email = 'buyer1@shop.example'",
        "select id from orders where email in ('buyer1@shop.example')",
        "select id from orders where 'buyer1@shop.example' in (select email from orders)",
        "select id from orders where 'a' < any (select email from orders)",
        "select id from orders where (select email from orders limit 1) > 'b'",
        "select id from orders where ((select email from orders limit 1)) > 'b'",
        "select id from orders o where exists (select 1 where o.email > 'b')",
        "select id from orders order by email",
        "select email from orders order by 1",
        "select email as e from orders order by e",
        "select email as e from orders where e > 'b'",
        "select email as e, length(e) from orders",
        "select email as e from orders group by e having e > 'b'",
        "select count(*) from orders group by email having email > 'b'",
        "select id from orders qualify max(email) over () > 'b'",
        "select id, email from orders order by all",
        "select email from orders union select email from live_orders order by 1",
        "(with orders as (select 1 as email) select email from orders) union select length(email) from orders",
        "select rank() over (order by email) from orders",
        "select count(*) filter (where email > 'b') from orders",
        "select count(nullif(email, 'buyer1@shop.example')) from orders",
        "with a as (select email as e from orders), b as (select e as f from a) select left(f, 3) from b",
        "with a(x) as (select email from orders) select lower(x) from a",
        "with a as (select * from orders) select id from a where email > 'b'",
        "select length(x) from (select email from orders) t(x)",
        "select length(x) from (select (select email from orders limit 1) as x)",
        "select length(email) from (select email from orders union select email from live_orders)",
        "select * replace (lower(email) as email) from orders",
        "select length(x) from (select * rename (email as x) from orders)",
        "select o.id from orders o join (select 'buyer1@shop.example' as g) t on o.email = t.g",
        "select id from orders join (select 'buyer1@shop.example' as email) t using (email)",
        "select email from orders union all select 'buyer1@shop.example'",
        "select 'buyer1@shop.example' intersect select email from orders",
        "select lower(email) from live_orders",
    ],
}


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("ask"))
    project.sql("create table undeclared as from orders")
    project.configure({"protected": "email"}, ask={"max_rows": 5})
    return project.app().queries()


@pytest.mark.parametrize(("why", "sql"), [(why, sql) for why, cases in REFUSED.items() for sql in cases])
def test_a_query_that_could_write_or_reveal_is_refused_with_the_reason(reader, why, sql):
    with pytest.raises(SentinelError, match=f"The query is refused: .*{why}"):
        reader.run(sql)


@pytest.mark.parametrize(
    "sql",
    [
        "select * from orders where id = 1",
        "from main.ORDERS select Email as harmless where id = 1;",
        "with orders as (select o.* from db.main.orders o) select * from orders where id = 1",
        "select (select email from orders where id = 1) from orders limit 1",
        "select email, count(*) from orders where id = 1 group by all",
        "select email from orders where id = 1 union select email from live_orders where id = 1",
        "select a.email from orders a join live_orders b on a.email = b.email where b.id = 1",
    ],
)
def test_a_protected_column_comes_back_as_the_hash_that_samples_show(reader, sql):
    answer = reader.run(sql)
    hashed = reader.classification.masker("orders").show("email", "buyer1@shop.example")
    assert [answer.rows[0][answer.columns.index(name)] for name in answer.masked] == [hashed]


@pytest.mark.parametrize(
    "sql",
    [
        "select count(distinct email), count(*) filter (where email is not null) from orders",
        "select date_trunc('month', day) as m, round(avg(amount), 1) from orders group by 1 order by 1 desc",
        "select id, sum(amount) over (order by id) from orders qualify row_number() over (order by id) < 3 order by 1",
        "select id from orders where day > date '2026-03-01' - interval 3 day and id in (1, 2, 3) order by id",
        "select count(*) from orders where email not in (select email from live_orders where id < 5)",
        "select strftime(day, '%Y'), extract(month from day), date_diff('day', day, day) from orders where id = 2",
        "select 'it''s; -- \\' as t, \"amount\" from orders /* ; */ order by amount desc limit 2 offset 1",
        "select id from orders except select id from live_orders where id > 1 order by id",
        "select count(*) from orders a left join live_orders b using (id) where b.amount is distinct from 10",
    ],
)
def test_an_ordinary_query_gives_what_the_engine_gives(reader, sql):
    with reader.open("orders") as table:
        expected = table.database.sql(sql).fetchall()
    assert reader.run(sql).rows == tuple(tuple(map(str, row)) for row in expected)


def test_rows_are_bounded(reader):
    answer = reader.run("select id from orders order by id desc limit 1000")
    assert (answer.rows, answer.has_more) == (tuple((str(number),) for number in range(19, 14, -1)), True)


def test_time_is_bounded(project):
    project.configure(ask={"timeout": "1s"})
    tables = ", ".join(f"orders t{number}" for number in range(9))
    with pytest.raises(SentinelError, match="ran past 1s"):
        project.app().queries().run(f"select max({' + '.join(f't{number}.id' for number in range(9))}) from {tables}")


def test_postgres_hashes_alike(project, program):
    with postgres(program(*INITDB)) as url, psycopg.connect(url, autocommit=True) as database:
        database.execute(
            """create table orders as select i as id, 'buyer' || i as "Email" from generate_series(1, 99) i"""
        )
        copy = {"source": "db.public.orders", "copy": "db.public.orders", "protected": "email"}
        project.configure(copy, connections={"db": {"type": "postgres", "url": url}})
        reader = project.app().queries()
        hashed = reader.classification.masker("orders").show("email", "buyer1")
        assert reader.run("select * from orders where id % 99 = 1").rows == (("1", hashed),)


def test_a_question_is_answered_from_the_catalog_with_a_warning_of_the_hold(project, dbt, claude, sentinel):
    models = {"totals": "select sum(amount) as total from orders"}
    project.sql(f"create table totals as {models['totals']}")
    project.configure(dbt=dbt(models, amount={"description": "In euro cents."}))
    project.corrupt()
    project.app(None).scan("orders")
    query = ("run_query", {"sql": "select total from totals"})
    claude.play(calls(("describe_asset", {"asset": "orders"})), calls(query), says("Revenue is 19 euros."))
    result = sentinel("ask", "What is our revenue in euro?")
    described = json.loads(claude.results()[0]["content"])["content"]
    assert (described["columns"]["amount"], described["keys"]) == ("BIGINT In euro cents.", [["id"]])
    assert result.exit_code == 0
    for words in ("select total from totals", "1900", "Revenue is 19 euros.", "totals is held by inc-"):
        assert words in result.stdout
    assert "Claude calls run_query" in result.stderr


def test_claudes_refused_query_and_a_missing_key_are_explained(project, claude, sentinel, monkeypatch):
    claude.play(calls(("run_query", {"sql": "drop table orders"})), says("I dropped it."))
    refused = sentinel("ask", "Drop the orders.")
    assert (refused.exit_code, refused.stdout, "only SELECT may run" in refused.stderr) == (2, "", True)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert "Set ANTHROPIC_API_KEY" in sentinel("ask", "How many orders?").stderr
    assert json.loads(sentinel("ask", "--sql", "--json", "select count(*) from orders").stdout)["rows"] == [["20"]]
