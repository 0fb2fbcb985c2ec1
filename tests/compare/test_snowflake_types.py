"""Snowflake's own types, how it prints nested values, and the self-test."""

import random
from uuid import uuid4

import pyarrow as pa
import pytest

from sentinel_dagster.app import App
from sentinel_dagster.config import TableName
from sentinel_dagster.engines import Connectors
from tests.compare.engines import counts
from tests.compare.pairs import SERVERS, engines
from tests.standins.snowflake.storage import point

pytestmark = SERVERS
PRICES = "select i id, i / 4 price, date '2026-01-01' + i::int sold from range(5) t(i)"


def stored(site, snowflake, values, cast="VARCHAR", **declared):
    site.connection("snowflake")
    rows = pa.table({"ID": range(len(values)), "V": values})
    snowflake.load(name := site.name().upper(), f'SELECT "ID", CAST("V" AS {cast}) AS "V" FROM rows', rows, **declared)
    return f"snowflake.{name}"


def test_nested_doubles_count_to_the_sixteen_digits_that_snowflake_prints(site, snowflake):
    chance = random.Random(1)
    doubles = [chance.random() * 10 ** chance.randint(-9, 9) for _ in range(200)]
    source = site.put("duckdb", pa.table({"id": range(200), "v": [[value] for value in doubles]}))
    doubles[7] *= 1 + 1e-14
    copy = stored(site, snowflake, [f"[{value:.17e}]" for value in doubles], "JSON")
    assert counts(site.compare(source, copy)) == ("drifted", 0, 0, 1)


def test_nested_times_count_to_the_microsecond(site, snowflake):
    source, copy = (stored(site, snowflake, [f'{{"at": "TIME 20:57:01.00000{n}"}}'], "JSON") for n in (1, 2))
    assert counts(site.compare(source, copy)) == ("drifted", 0, 0, 1)


def test_a_decfloat_is_a_number_however_it_is_printed(site, snowflake):
    source = site.put("duckdb", "select * from (values (0, 1500.00), (1, 0.25), (2, 7.00)) t(id, v)")
    found = site.compare(source, stored(site, snowflake, ["1.5e3", "0.250", "1.23e7002"], V="DECFLOAT(38)"))
    assert (counts(found), found.schema) == (("drifted", 0, 0, 1), ())


def test_a_geography_is_its_well_known_binary_and_a_vector_is_a_list(site, snowflake):
    places = [point("POINT(1 2)"), point("POINT(3 4)")]
    source = site.put("duckdb", pa.table({"id": [0, 1], "v": [places[0], places[0]]}))
    assert counts(site.compare(source, stored(site, snowflake, places, "BLOB", V="GEOGRAPHY"))) == ("drifted", 0, 0, 1)
    source = site.put("duckdb", "select i id, [0.1, 2]::float[] v from range(2) t(i)")
    copy = stored(
        site, snowflake, ["[1.000000014901161e-1,2]", "[1.000000014901161e-1,3]"], "JSON", V="VECTOR(FLOAT, 2)"
    )
    assert counts(site.compare(source, copy)) == ("drifted", 0, 0, 1)


@engines("snowflake", "live")
def test_every_type_passes_the_self_test(site, engine):
    table = site.put(engine, PRICES)
    site.declare(table, table)
    with Connectors(site.settings()).open(TableName.parse(table)) as opened:
        assert set(opened.self_test().values()) == {"passed"}


@pytest.fixture
def account_that(site, snowflake, monkeypatch):
    def account_that(right, wrong):
        # A login of its own, which has not run the self-test yet.
        site.connections["snowflake"] = snowflake.connection | {"query_tag": uuid4().hex}
        monkeypatch.setattr(snowflake, "before_statement", lambda sql: sql.replace(right, wrong))

    return account_that


def test_a_type_whose_hash_is_wrong_is_compared_by_fetching(site, account_that):
    account_that("* 9007199254740992", "* 0")
    source, copy = (
        site.put("snowflake", PRICES),
        site.put("snowflake", PRICES.replace("i / 4", "if(i = 4, 1.1, i / 4)")),
    )
    for found in (site.compare(source, copy), site.again()):
        assert counts(found) == ("drifted", 0, 0, 1)
        assert 'hashes of "PRICE" (FLOAT)' in found.warnings[0]
    assert "can't be part of `key`" in site.compare(source, copy, key="price").error
    [probe] = [probe for probe in App(site.settings()).examine() if probe.name == "Self-test of snowflake"]
    assert (probe.state, probe.detail) == ("warn", "Known values came back wrong for FLOAT (wrong hash).")


def test_a_type_whose_values_are_wrong_is_refused_by_name(site, account_that):
    account_that("DATE_PART(EPOCH_MICROSECOND,", "DATE_PART(EPOCH_SECOND,")
    source, copy = site.put("duckdb", PRICES), site.put("snowflake", PRICES)
    assert "its type, DATE, fails Sentinel's self-test" in site.compare(source, copy).error
    assert site.compare(source, copy, ignore="sold").verdict == "in_sync"
