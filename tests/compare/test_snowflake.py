import re
from pathlib import Path

import pytest

from sentinel_dagster.engines import Connectors
from tests.compare.engines import MASKER, counts, load_with_sql, rows
from tests.compare.pairs import SERVERS, engines
from tests.compare.test_against_plain_python import COLUMNS, arrow
from tests.standins.snowflake.rules import FUNCTIONS

pytestmark = SERVERS
ORDERS = "select i id, 'user' || i email, i n from range(5) t(i)"


def bare(table):
    return table.split(".")[-1].upper()


def test_an_unchanged_pair_runs_no_query_over_its_rows(site, snowflake):
    source, copy = site.put("iceberg", ORDERS), site.put("snowflake", f"{ORDERS} where i > 0")
    site.connections["snowflake"] = snowflake.connection | {"query_timeout": "2m"}
    snowflake.log.clear()
    first = site.compare(source, copy)
    reads = [sql for sql in snowflake.sql if re.search(rf'FROM "\w+"\."\w+"\."{bare(copy)}"', sql)]
    assert len({re.search(r"AT\(TIMESTAMP => [^)]+\)", sql)[0] for sql in reads}) == 1
    [parameters] = [session.parameters for session in {statement.session for statement in snowflake.log}]
    assert (parameters["QUERY_TAG"], parameters["STATEMENT_TIMEOUT_IN_SECONDS"]) == ("sentinel", 120)

    snowflake.log.clear()
    assert counts(site.again()) == counts(first) == ("drifted", 1, 0, 0)
    assert not any(statement.tables for statement in snowflake.log)

    snowflake.execute(f"insert into {bare(copy)} values (0, 'user0', 0)")
    assert site.comparer().versions("orders").copy != first.versions.copy
    assert site.again().verdict == "in_sync"
    snowflake.log.clear()
    assert site.again().stats.statements == len(snowflake.log)
    assert not any(statement.needs_warehouse for statement in snowflake.log)


def test_one_login_serves_every_scan_until_snowflake_ends_it(site, snowflake):
    site.connections["snowflake"] = snowflake.connection | {"user": site.name()}
    source, copy = site.put("snowflake", ORDERS), site.put("snowflake", ORDERS)
    logins = len(snowflake.logins)
    assert site.compare(source, copy, where="nothing = 1").error
    assert (site.compare(source, copy).verdict, len(snowflake.logins)) == ("in_sync", logins + 1)
    snowflake.end_sessions()
    assert (site.again().verdict, len(snowflake.logins)) == ("in_sync", logins + 2)
    site.connections["snowflake"] |= {"password": "a-wrong-password"}
    assert site.compare(source, copy).error == site.again().error
    assert len(snowflake.logins) == logins + 3


@pytest.mark.parametrize("source_is", ["a share", "replaced", "written during the load"])
def test_a_copy_seconds_behind_is_lagging_where_time_travel_does_not_tell(site, snowflake, monkeypatch, source_is):
    source, copy = site.put("snowflake", ORDERS), site.put("snowflake", ORDERS)
    monkeypatch.setattr(snowflake, "shares", {bare(source)} if source_is == "a share" else set())
    site.compare(source, copy, max_lag="1h")
    for size in "678":
        if source_is == "replaced":
            site.put("snowflake", ORDERS.replace("5", size), source)
        else:
            snowflake.execute(
                f"insert into {bare(source)} values ({int(size) - 1}, 'user{int(size) - 1}', {int(size) - 1})"
            )
    site.put("snowflake", ORDERS.replace("5", "6"), copy)
    assert counts(site.again()) == ("lagging", 2, 0, 0)


def test_a_dynamic_table_is_its_source_as_of_its_data_timestamp(site, snowflake, monkeypatch):
    name = bare(source := site.put("snowflake", ORDERS))
    snowflake.execute(f"create dynamic table {name}_D target_lag = '1 hour' warehouse = w as select * from {name}")
    snowflake.execute(f"insert into {name} values (5, 'user5', 5)")
    writes = [f"insert into {name} values ({number}, 'late', 0)" for number in (6, 7)]
    with monkeypatch.context() as patch:
        patch.setattr(snowflake, "before_statement", lambda _: [*map(snowflake.execute, writes)])
        snowflake.execute(f"alter dynamic table {name}_D refresh")
    found = site.compare(source, f"{source}_d", max_lag="1h")
    assert (counts(found), found.movement.evidence) == (("lagging", 2, 0, 0), "history")


@pytest.mark.parametrize(("is_share", "expected"), [(False, ("drifted", 1, 0, 0)), (True, ("in_sync", 0, 0, 0))])
def test_a_write_during_a_scan_is_not_seen_or_else_starts_it_again(site, snowflake, monkeypatch, is_share, expected):
    source, copy = site.put("duckdb", ORDERS), site.put("snowflake", f"{ORDERS} where i > 0")
    monkeypatch.setattr(snowflake, "shares", {bare(copy)} if is_share else set())
    writes = [f"insert into {bare(copy)} values (0, 'user0', 0)"]
    monkeypatch.setattr(
        snowflake, "before_statement", lambda sql: " IN (0)" in sql and writes and snowflake.execute(writes.pop())
    )
    assert counts(site.compare(source, copy)) == expected
    assert not writes


def test_a_share_that_never_rests_is_an_error(site, snowflake, monkeypatch):
    source, copy = site.put("duckdb", ORDERS), site.put("snowflake", ORDERS)
    monkeypatch.setattr(snowflake, "shares", {bare(copy)})
    write = f"update {bare(copy)} set n = n + 1"
    monkeypatch.setattr(snowflake, "before_statement", lambda sql: "GROUPING" in sql and snowflake.execute(write))
    assert "changed during each of 3 scans" in site.compare(source, copy).error


@engines("snowflake", "live")
def test_a_view_counts_as_a_table_and_is_always_read(site, engine):
    table = site.put(engine, ORDERS)
    site.server(engine).execute(f"create view {bare(table)}_V as select * from {bare(table)} where id > 0")
    assert counts(site.compare(table, f"{table}_v")) == ("drifted", 1, 0, 0)
    assert site.again().stats.rows_read >= 4


@pytest.mark.live
def test_a_dynamic_table_counts_as_a_table(site, live):
    table = site.put("live", ORDERS)
    refresh = f"target_lag = '1 hour' warehouse = {live.connection['warehouse']}"
    live.execute(f"create dynamic table {bare(table)}_D {refresh} as select * from {bare(table)}")
    assert counts(site.compare(table, f"{table}_d")) == ("in_sync", 0, 0, 0)


def test_a_masking_policy_is_named_rather_than_reported_as_drift(site, snowflake):
    source, masked = site.put("duckdb", ORDERS), site.put("snowflake", ORDERS.replace("'user' || i", "'***'"))
    snowflake.masking_policies[bare(masked), "EMAIL"] = "HIDE_EMAIL"
    for other in (source, masked):
        assert 'masking policy HIDE_EMAIL may hide the column "EMAIL"' in site.compare(other, masked).error
    assert site.compare(source, masked, ignore=["email"]).verdict == "in_sync"
    site.connections["snowflake"] = snowflake.connection | {"exempt_from_policies": True}
    assert counts(site.compare(source, masked)) == ("drifted", 0, 0, 5)


def test_a_row_policy_is_named_only_where_it_could_explain_the_difference(site, snowflake):
    source = site.put("snowflake", ORDERS)
    snowflake.row_policies[bare(source)] = "EU_ONLY"
    more, fewer = (site.put("duckdb", ORDERS.replace("5", size)) for size in "64")
    assert "row access policy EU_ONLY may hide rows" in site.compare(source, more).error
    assert counts(site.compare(source, fewer)) == ("drifted", 1, 0, 0)


@pytest.mark.parametrize("assigned", ["by a tag", "behind a view", "within a share"])
def test_a_masking_policy_that_nothing_shows_is_no_drift_either(site, snowflake, monkeypatch, assigned):
    name = bare(source := site.put("snowflake", ORDERS.replace("'user' || i", "'u**' || i")))
    if assigned == "by a tag":
        snowflake.tags[name, "EMAIL"] = "PII"
    elif assigned == "behind a view":
        snowflake.execute(f"create secure view {name}_V as select * from {name}")
        source += "_v"
    else:
        monkeypatch.setattr(snowflake, "shares", {name})
    copy = site.put("duckdb", ORDERS.replace("i n", "i + 1 n"))
    error = site.compare(source, copy).error
    assert '"EMAIL"' in error and "can't be compared as this role" in error
    assert counts(site.compare(source, copy, ignore="email")) == ("drifted", 0, 0, 5)


def test_tags_on_both_sides_stop_a_comparison_only_where_the_values_look_masked(site, snowflake):
    for email, is_masked in (("'***'", True), ("'user' || i", False)):
        tables = [site.put("snowflake", ORDERS.replace("'user' || i", email)) for _ in range(2)]
        snowflake.tags |= {(bare(table), "EMAIL"): "PII" for table in tables}
        assert site.compare(*tables).verdict == ("error" if is_masked else "in_sync")


def test_a_row_policy_behind_a_view_is_no_drift(site, snowflake):
    name = bare(table := site.put("snowflake", ORDERS))
    snowflake.execute(f"create view {name}_V as select * from {name}")
    snowflake.row_policies[name] = "EU_ONLY"
    error = site.compare(site.put("duckdb", ORDERS.replace("5", "6")), f"{table}_v").error
    assert "A row access policy may hide rows" in error and "can't be compared as this role" in error


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"password": "a-wrong-password"}, "Incorrect username or password"),
        ({"pasword": "a-wrong-password"}, 'Did you mean "password"?'),
        ({"password": None}, "needs one of password, private_key and private_key_path"),
        ({"password": None, "private_key_path": "lost.p8"}, "No such file"),
        ({"password": None, "private_key": "a-wrong-password"}, "it is no PEM key"),
        ({"login_timeout": "soon"}, "login_timeout is wrong"),
    ],
)
def test_a_bad_login_is_named_without_its_secret(site, snowflake, options, cause):
    site.connections["snowflake"] = snowflake.connection | options
    error = site.compare("snowflake.a", "snowflake.a").error
    assert cause in error
    assert "a-wrong-password" not in error


def test_plain_fakesnow_will_do_too(site):
    from tests.standins.postgres import free_port
    from tests.standins.snowflake import Snowflake, server, serving

    server.shared_fs.duck_conn.execute("SET GLOBAL autoinstall_known_extensions = false")
    server.shared_fs.connect("SHOP", "PUBLIC").cursor().execute(
        "create table orders as select 1 id, 'user1' email, 2 n"
    )
    with serving(server.routes, port := free_port()):
        site.connections["snowflake"] = Snowflake(port).connection
        assert counts(site.compare(site.put("duckdb", ORDERS), "snowflake.orders")) == ("drifted", 4, 0, 1)


def test_tables_are_listed_with_their_keys(site, snowflake):
    snowflake.execute(f"create table {(name := site.name().upper())} (id int primary key, note varchar)")
    site.connections["snowflake"] = snowflake.connection
    site.declare(f"snowflake.{name}", f"snowflake.{name}")
    [found] = [table for table in Connectors(site.settings()).list_tables("snowflake") if table.name.parts[-1] == name]
    assert (found.key, [field.type.family for field in found.fields]) == (("ID",), ["number", "text"])


def test_columns_that_one_show_would_cut_off_are_asked_for_in_parts(site, monkeypatch):
    from sentinel_dagster.engines.snowflake import metadata
    from tests.standins.snowflake import snowflake

    with snowflake() as account:
        monkeypatch.setattr(metadata, "MOST_SHOWN", 8)
        account.most_shown, site.connections["snowflake"] = 8, account.connection
        for name in "ABC":
            account.load(name, ORDERS)
        site.declare("snowflake.a", "snowflake.b")
        assert [len(table.fields) for table in Connectors(site.settings()).list_tables("snowflake")] == [3, 3, 3]


@pytest.mark.slow
def test_the_loader_of_the_live_tests_stores_what_it_is_given(site, snowflake):
    # fakesnow keeps NUMBER(38,0) in 64 bits.
    columns = [column for column in COLUMNS if "(38, 0)" not in str(column[0])]
    table = arrow([[values[n % len(values)] for _, _, values in columns] for n in range(4)], columns, 0)
    load_with_sql(snowflake.execute, name := site.name(), table)
    site.connections["snowflake"] = snowflake.connection
    found = site.declare(site.put("duckdb", rows(table)), f"snowflake.{name}", key=None).compare("orders", MASKER)
    assert counts(found) == ("in_sync", 0, 0, 0)


def test_the_manual_lists_every_function_that_the_stand_in_allows():
    manual = (Path(__file__).parents[2] / "docs/reference/engines/snowflake.md").read_text()
    assert {name for name in FUNCTIONS if f"`{name}`" not in manual} == set()
