from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from sentinel_dagster.config import TableName
from sentinel_dagster.engines import Connectors
from sentinel_dagster.engines.staging import staging_area
from tests.compare.engines import MASKER, counts
from tests.compare.pairs import SERVERS
from tests.dagster_dev import until
from tests.standins.postgres import PASSWORD, pgbouncer

pytestmark = SERVERS


def test_types_of_its_own(site):
    values = {
        "'ab'::char(4)": "'ab  '",
        "'00000000-0000-0000-0000-00000000000A'::uuid": "'00000000-0000-0000-0000-00000000000a'::uuid",
        "'10.0.0.1'::inet": "'10.0.0.1'",
        "1.500::numeric": "1.5",
        "'NaN'::numeric(5, 2)": "'nan'::double",
        "'12.5'::money": "12.5",
        "'infinity'::timestamptz": "'infinity'::date",
        "'0044-03-15 BC'::date": "'0044-03-15 (BC)'::date",
        "'01:00:00+02'::timetz": "time '23:00:00'",
        "'1 mon 2 days'::interval": "interval '1 month 2 days'",
        "array[0.1, null, 'NaN']::real[]": "[0.1::double, null, 'nan']",
        "array[timestamptz '2026-01-01 01:00:00+01']": "[timestamp '2026-01-01']",
        "array['\\xff'::bytea]": "['\\xFF'::blob]",
        """'{"b": 1.0, "a": "x y"}'::json""": "{a: 'x y', b: 1}",
    }
    name, (ours, theirs) = (
        site.name(),
        (", ".join(f"{v} c{n}" for n, v in enumerate(side)) for side in (values, values.values())),
    )
    site.postgres(f"create view {name} as select 1 id, {ours}, 1 n")
    site.duckdb(f"create table t as select 1 id, {theirs}, 2 n")
    found = site.compare(f"postgres.{name}", "duckdb.t")
    assert (found.error, found.schema, found.changed_columns) == (None, (), {"n": 1})


def test_only_zeros_that_mean_nothing_are_dropped_from_json(site):
    ours, theirs = site.name(), site.name()
    pairs = [("1.50", "1.5"), ("10.0", "1"), ("1.05", "15"), ("1.001", "11"), ('"1.0"', '"1"'), ('"a b"', '"ab"')]
    for side, name in enumerate((ours, theirs)):
        values = ", ".join(f"({n}, '[{pair[side]}]'::jsonb)" for n, pair in enumerate(pairs))
        site.postgres(f"create table {name} (id, j) as values {values}")
    assert counts(site.compare(f"postgres.{ours}", f"postgres.{theirs}")) == ("drifted", 0, 0, 5)


def test_a_write_during_a_scan_is_not_seen(site):
    source, copy = site.put("postgres", "select 1 id"), site.put("duckdb", "select 2 id")
    insert = f"insert into {source.split('.')[-1]} values (2)"
    found = site.declare(source, copy).compare(
        "orders", MASKER, progress=lambda step: "opening" in step or site.postgres(insert)
    )
    assert counts(found) == ("drifted", 1, 1, 0)


@pytest.fixture
def as_reader(site, postgres):
    def log_in(table):
        role = site.name()
        site.postgres(f"create role {role} login password '{PASSWORD}'")
        site.connections["postgres"]["url"] = postgres.replace("postgres:", f"{role}:", 1)
        assert "permission denied" in site.compare(table, table).error
        site.postgres(f"grant select on {table.split('.')[-1]} to {role}")

    return log_in


def test_a_row_policy_that_hides_rows_is_named(site, as_reader):
    select = "select i id from range(5) t(i)"
    source, copy = site.put("postgres", select), site.put("duckdb", select)
    name = source.split(".")[-1]
    as_reader(source)
    site.postgres(f"alter table {name} enable row level security; create policy few on {name} using (id < 3)")
    for other in (copy, source):
        assert "row-level security policy may hide rows" in site.compare(source, other).error
    site.postgres(f"alter policy few on {name} using (true)")
    assert counts(site.compare(source, copy)) == ("in_sync", 0, 0, 0)


def test_a_refused_login_or_a_bad_url_is_named_without_the_password(site, postgres):
    for url, cause in (
        (postgres.replace(PASSWORD, "a-wrong-password"), "password authentication failed"),
        (postgres.replace(PASSWORD, "a-wrong-password%zz"), "must look like"),
    ):
        site.connections["postgres"] = {"type": "postgres", "url": url}
        error = site.compare("postgres.a", "postgres.a").error
        assert cause in error
        assert "a-wrong-password" not in error


def test_a_query_can_neither_write_nor_outlast_its_timeout(site):
    table, numbers = site.put("postgres", "select 1 id"), site.name()
    site.postgres(f"create sequence {numbers}")
    assert "read-only transaction" in site.compare(table, table, where=f"nextval('{numbers}') > 0").error
    site.connections["postgres"]["query_timeout"] = "1s"
    assert "query_timeout" in site.compare(table, table, where="pg_sleep(60) is null").error


def test_tables_are_listed_with_their_keys_and_a_version_moves(site):
    name = site.name().upper()
    site.postgres(f'create table "{name}" (a text, id int, primary key (id, a))')
    comparer = site.declare(f'postgres.public."{name}"', f"postgres.{name}")
    [found] = [table for table in Connectors(site.settings()).list_tables("postgres") if table.name.parts[-1] == name]
    assert (str(found.name), found.key) == (f'postgres.public."{name}"', ("id", "a"))
    before = comparer.versions("orders")
    site.postgres(f"""insert into "{name}" values ('a', 1)""")
    assert any(comparer.versions("orders") != before for _ in range(200))
    tables = [comparer.reader.settings.copies["orders"].source, TableName.parse("postgres.public.gone")]
    known = comparer.reader.connectors["postgres"].versions(tables)
    assert {name: version.hint for name, version in known.items()} == {tables[0]: comparer.versions("orders").source}
    before = comparer.versions("orders")
    site.postgres(f'alter table "{name}" add note text')
    assert comparer.versions("orders") != before


@pytest.fixture
def opened(site):
    """Opens one table through one engine, whose first login is behind it."""
    table = site.put("postgres", "select 1 id")
    connectors = site.declare(table, table).reader.connectors
    with connectors.open(name := TableName.parse(table)):
        pass
    return lambda: connectors.open(name)


def backend(opened):
    with opened() as table:
        return table.fetch("select pg_backend_pid()")[0][0]


def test_a_session_is_reused_and_keeps_no_lock_or_snapshot(site, postgres, opened):
    first = backend(opened)
    with psycopg.connect(postgres) as other:
        assert other.execute("select state from pg_stat_activity where pid = %s", [first]).fetchall() == [("idle",)]
    site.postgres(f"set lock_timeout = '5s'; truncate {site.copy['source'].split('.')[-1]}")
    with opened() as table:
        assert table.fetch(f"select pg_backend_pid(), count(*) from {table.sql}") == [(first, "0")]


def test_a_session_that_the_server_ended_is_replaced(site, opened):
    first = backend(opened)
    site.postgres(f"select pg_terminate_backend({first}, 5000)")
    assert backend(opened) != first


def test_a_session_that_failed_in_the_middle_of_a_result_is_not_reused(opened):
    first = backend(opened)
    with pytest.raises(KeyError), opened() as table:
        next(batches := table.run("select 1"))
        raise KeyError
    assert backend(opened) != first
    batches.close()


def test_a_login_that_is_refused_only_later_is_named_too(site, as_reader):
    as_reader(table := site.put("postgres", "select 1 id"))
    comparer, role = site.declare(table, table), site.connections["postgres"]["url"].split(":")[1].lstrip("/")
    assert comparer.compare("orders", MASKER).error is None
    site.postgres(f"alter role {role} password 'another'")
    site.postgres(f"select pg_terminate_backend(pid, 5000) from pg_stat_activity where usename = '{role}'")
    assert "password authentication failed" in comparer.compare("orders", MASKER).error


def test_no_setting_reaches_another_client_of_a_pooler(site, postgres, program):
    source, copy = site.put("postgres", "select 1 id, now() seen"), site.put("postgres", "select 2 id, now() seen")
    settings = "select pg_backend_pid(), name, setting from pg_settings"
    with (
        pgbouncer(program("pgbouncer", "/usr/sbin/pgbouncer"), postgres) as url,
        psycopg.connect(url, autocommit=True, prepare_threshold=None) as other,
    ):
        before = other.execute(settings).fetchall()
        site.connections["postgres"]["url"] = url
        assert counts(site.compare(source, copy)) == ("drifted", 1, 1, 0)
        assert site.comparer().versions("orders").source
        assert Connectors(site.settings()).list_tables("postgres")
        with staging_area(site.settings(), TableName.parse(copy)) as area:
            area.clone_table("rehearsed")
        assert other.execute(settings).fetchall() == before


def test_a_role_needs_select_on_the_compared_columns_only(site, postgres):
    source, role = site.put("postgres", "select 1 id, 'a' v, 's' secret"), site.name()
    copy = site.put("duckdb", "select 1 id, 'b' v, 's' secret")
    site.postgres(f"create role {role} login password '{PASSWORD}'")
    site.postgres(f"grant select (id, v) on {source.split('.')[-1]} to {role}")
    site.connections["postgres"]["url"] = postgres.replace("postgres:", f"{role}:", 1)
    for options in ({}, {"where": "id > 0"}, {"query": "select * from {source}"}):
        assert counts(site.compare(source, copy, ignore=["secret"], **options)) == ("drifted", 0, 0, 1)
    assert 'The column "secret" of the source can\'t be read' in site.compare(source, copy).error
    assert [str(each.name) for each in Connectors(site.settings()).list_tables("postgres")] == [source]


@pytest.mark.parametrize("granted", ["", "(id)"])
def test_a_reload_that_a_scan_had_to_wait_for_is_not_read_as_an_empty_table(site, postgres, granted):
    source, copy, role = site.put("postgres", "select 1 id"), site.put("duckdb", "select 1 id"), site.name()
    name = source.split(".")[-1]
    site.postgres(f"create role {role} login password '{PASSWORD}'; grant select {granted} on {name} to {role}")
    site.connections["postgres"]["url"] = postgres.replace("postgres:", f"{role}:", 1)
    with psycopg.connect(postgres) as loader, ThreadPoolExecutor(1) as pool:
        loader.execute(f"truncate {name}; insert into {name} values (1)")
        scan = pool.submit(site.compare, source, copy)
        until(lambda: scan.done() or loader.execute("select from pg_locks where not granted").fetchall())
        loader.commit()
        assert counts(scan.result()) == ("in_sync", 0, 0, 0)


def test_two_tables_of_one_database_are_read_in_one_snapshot(site, postgres):
    source, copy = (site.put("postgres", "select 1 id, 0 n") for _ in range(2))
    both = "; ".join(f"update {name.split('.')[-1]} set n = n + 1" for name in (source, copy))
    comparer, verdicts = site.declare(source, copy), set()
    with psycopg.connect(postgres, autocommit=True) as writer, ThreadPoolExecutor(1) as pool:
        scans = pool.submit(lambda: verdicts.update(comparer.compare("orders", MASKER).verdict for _ in range(10)))
        while not scans.done():
            writer.execute(both)
    assert verdicts == {"in_sync"}
