"""MySQL's own types and habits, on a real server whose defaults are awkward."""

import pytest

from sentinel_dagster.config import TableName
from sentinel_dagster.engines import Connectors
from tests.compare.engines import counts
from tests.compare.pairs import SERVERS
from tests.standins.postgres import PASSWORD

pytestmark = SERVERS


def table(site, columns, values, options=""):
    name = site.name()
    site.mysql(f"create table {name} (id int primary key, {columns}) {options}", f"insert into {name} values {values}")
    return f"mysql.shop.{name}"


@pytest.mark.parametrize(
    ("kind", "stored", "equal", "other"),
    [
        ("bigint unsigned", "18446744073709551615", "18446744073709551615::ubigint", "18446744073709551614::ubigint"),
        ("int(6) zerofill", "42", "42", "420"),
        ("decimal(65,30)", "-100.50", "-100.5", "-100.05"),
        ("float", "0.1", "0.1::float", "0.100001::float"),
        ("tinyint(1)", "1", "true", "false"),
        ("tinyint(1)", "2", "2", "true"),
        ("bit(1)", "0", "false", "true"),
        ("bit(12)", "2049", "2049", "1"),
        ("year", "2026", "2026", "2025"),
        ("date", "'0000-00-00'", "null::date", "date '1970-01-01'"),
        ("datetime", "'0000-00-00 00:00:00'", "null::timestamp", "timestamp '0001-01-01'"),
        ("timestamp(6) null", "'2026-03-29 01:30:00.5'", "timestamptz '2026-03-29 03:30:00.5+02'", "now()"),
        ("time(3)", "'23:59:59.5'", "time '23:59:59.5'", "time '23:59:59'"),
        ("varchar(9) collate utf8mb4_general_ci", "'Résumé'", "'Résumé'", "'resume'"),
        ("varchar(9)", "'a '", "'a '", "'a'"),
        ("varchar(9) character set latin1", "'é€'", "'é€'", "'e€'"),
        ("enum('new', 'paid')", "'paid'", "'paid'", "'2'"),
        ("json", """'{"b": [1.0, "x y"], "a": null}'""", """'{"a":null,"b":[1,"x y"]}'::json""", "'{}'::json"),
        ("binary(3)", "x'ff00'", r"'\xFF\x00\x00'::blob", r"'\xFF\x00'::blob"),
    ],
)
def test_a_value_equals_what_a_loader_makes_of_it_and_nothing_else(site, kind, stored, equal, other):
    source = table(site, f"v {kind}", f"(1, {stored})")
    for value, expected in ((equal, ("in_sync", 0, 0, 0)), (other, ("drifted", 0, 0, 1))):
        site.duckdb(f"create or replace table loaded as select 1 id, {value} v")
        assert counts(site.compare(source, "duckdb.main.loaded")) == expected


def test_dates_that_no_calendar_has_equal_only_themselves(site):
    odd = ["'2020-00-15'", "'2020-00-16'", "'2020-02-31'", "'2020-03-02'", "'0000-00-00'", "null"]
    one, two = (", ".join(f"({n}, {v})" for n, v in enumerate(values)) for values in (odd, [*odd[1:], odd[0]]))
    source, same, shifted = (table(site, "v date", values) for values in (one, one, two))
    assert counts(site.compare(source, same)) == ("in_sync", 0, 0, 0)
    assert site.compare(source, shifted).changed == 5
    site.connections["mysql"]["zero_dates_are_null"] = False
    assert site.compare(source, shifted).changed == 6


def test_keys_that_a_collation_or_a_sort_takes_for_one_are_distinct(site):
    values = "(1, 'a'), (2, 'A'), (3, 'a '), (4, concat(repeat('x', 2000), 1)), (5, concat(repeat('x', 2000), 2))"
    source = table(site, "v text collate utf8mb4_general_ci", values)
    assert site.compare(source, source, key="v").duplicate_keys == 0


def test_a_row_that_is_too_long_to_hash_is_never_in_sync(site):
    site.mysql("set global max_allowed_packet = 100000")
    try:
        one, two = (
            table(site, "a longtext, b longtext", f"(1, repeat('{c}', 60000), repeat('y', 60000))") for c in "xz"
        )
        assert "max_allowed_packet" in site.compare(one, two).error
    finally:
        site.mysql("set global max_allowed_packet = default")


@pytest.mark.parametrize(("engine", "rows", "has_moved"), [("InnoDB", "1", False), ("MyISAM", "2", True)])
def test_a_write_during_a_scan_is_not_seen_or_is_noticed(site, engine, rows, has_moved):
    site.declare(name := table(site, "v int", "(1, 1)", f"engine = {engine}"), name)
    connectors = Connectors(site.settings())
    with connectors.open(TableName.parse(name)) as opened:
        site.mysql(f"insert into {opened.sql} values (2, 2)")
        assert (opened.fetch(f"select count(*) from {opened.sql}"), opened.has_moved()) == ([(rows,)], has_moved)
    assert connectors["mysql"].versions([opened.name])[opened.name].hint != opened.version


def test_a_slow_query_and_a_wrong_login_say_what_to_do_and_quote_no_secret(site):
    name = table(site, "v int", "(1, 1)")
    site.connections["mysql"]["query_timeout"] = "1s"
    slow = "(select count(*) from {0} a, {0} b, {0} c) > id".format("information_schema.columns")
    assert "Raise the connection's query_timeout" in site.compare(name, name, where=slow).error
    site.connections["mysql"]["url"] = site.server("mysql").replace(PASSWORD, "not-the-password")
    error = site.compare(name, name).error
    assert "Access denied" in error and "not-the-password" not in error
