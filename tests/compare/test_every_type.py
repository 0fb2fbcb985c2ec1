"""Each type of Postgres and DuckDB at the ends of its range: alone, in an array, and in a domain."""

from itertools import pairwise

import pytest

from tests.compare.engines import counts
from tests.compare.pairs import SERVERS

DEEP = "[" * 3000 + "{}" + "]" * 3000
# Each type's values all differ.
POSTGRES = {
    "int2": ["-32768", "32767"],
    "int8": ["-9223372036854775808", "9223372036854775807"],
    "numeric": ["NaN", "Infinity", "-Infinity", "1e131071", "1e-16383", "0"],
    "numeric(1000, 0)": ["9" * 1000, "NaN"],
    "money": ["-92233720368547758.08", "92233720368547758.07", "0"],
    "float4": ["3.4028235e38", "1e-45", "NaN", "-Infinity"],
    "float8": ["1.7976931348623157e308", "5e-324", "NaN", "Infinity"],
    "date": ["4714-11-24 BC", "0001-01-01 BC", "0001-01-01", "5874897-12-31", "5874897-12-30", "infinity", "-infinity"],
    "timestamp": ["4714-11-24 BC", "294246-12-31 23:59:59.999999", "294246-12-31 23:59:59.999998", "infinity"],
    "timestamptz": ["4714-11-24 00:00+00 BC", "1800-01-01 00:00+00", "294246-12-31 00:00:00.000001+00", "-infinity"],
    "time": ["00:00", "23:59:59.999999", "24:00"],
    "timetz": ["00:00+15:59", "12:00-15:59:59", "23:59:59.999999+00"],
    "interval": [
        "178000000 years",
        "-178000000 years",
        "-1 days +22:00",
        "1 mon -2147483648 days",
        "2562047788:00",
        "0",
    ],
    "char(3)": ["a", "", "b"],
    "name": ["a", "A"],
    '"char"': ["a", "b"],
    "bytea": ["", "\\x00", "\\xff"],
    "bool": ["t", "f"],
    "uuid": ["00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff"],
    "json": ['"\\u0000"', '"\\ud800"', "1e999999", "1e99999999999999999999", '{"a": 1, "a": 2}', "null", DEEP, "{}"],
    "jsonb": ["1e131071", '{"a": "1.0 "}', '{"a": "1.0"}', "null", DEEP],
    "jsonpath": ["$.a", "$.b"],
    "xml": ["<a/>", "<b/>"],
    "inet": ["::1", "0.0.0.0/0"],
    "cidr": ["10.0.0.0/8", "::/0"],
    "macaddr8": ["00:00:00:00:00:00:00:00", "ff:ff:ff:ff:ff:ff:ff:ff"],
    "varbit": ["", "0", "00"],
    "oid": ["0", "4294967295"],
    "pg_lsn": ["0/0", "FFFFFFFF/FFFFFFFF"],
    "point": ["(0,1e308)", "(0,NaN)"],
    "polygon": ["((0,0),(1,1))", "((0,0),(1,2))"],
    "tsvector": ["a", "a:1"],
    "int4range": ["empty", "(,)"],
    "tstzmultirange": ["{}", "{[2020-01-01,infinity]}"],
}
DUCKDB = {
    "tinyint": ["-128", "127"],
    "ubigint": ["0", "18446744073709551615"],
    "hugeint": ["-170141183460469231731687303715884105728", "170141183460469231731687303715884105727"],
    "uhugeint": ["0", "340282366920938463463374607431768211455"],
    "bignum": ["9" * 500, "-" + "9" * 500],
    "decimal(38, 38)": ["0." + "9" * 38, "-0." + "0" * 37 + "1"],
    "float": ["3.4028235e38", "1e-45", "nan"],
    "double": ["1.7976931348623157e308", "5e-324", "-inf"],
    "date": ["5877642-06-25 (BC)", "5881580-07-10", "infinity"],
    "timestamp": ["290309-12-22 (BC) 00:00:00", "294247-01-10 04:00:54.775806", "-infinity"],
    "timestamptz": ["290309-12-22 (BC) 00:00:00+00", "294247-01-10 04:00:54.775806+00", "infinity"],
    "timestamp_s": ["290309-12-22 (BC) 00:00:00", "294247-01-10 04:00:54", "infinity"],
    "timestamp_ms": ["290309-12-22 (BC) 00:00:00", "294247-01-10 04:00:54.775"],
    "timestamp_ns": ["1677-09-22", "2262-04-11 23:47:16.854775806", "infinity"],
    "timestamptz_ns": ["1677-09-22 00:00:00+00", "2262-04-11 23:47:16.854775806+00", "-infinity"],
    "time": ["00:00:00", "24:00:00"],
    "time_ns": ["00:00:00", "23:59:59.999999999", "24:00:00"],
    "timetz": ["00:00:00+15:59:59", "24:00:00-15:59:59"],
    "interval": ["2147483647 months 2147483647 days", "-9223372036854775807 us", "1 day -1 us"],
    "bit": ["0", "00"],
    "blob": ["", "\\x00"],
    "varchar": ["", "a", "🙂"],
    "uuid": ["00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff"],
    "json": ["1e99999999999999999999", '"\\u0000"', "[-inf,]", DEEP],
    "variant": ["a", "b"],
    "union(a varchar)": ["a", "b"],
    "geometry": ["POINT (0 1)", "POINT EMPTY"],
}
# In Postgres, in DuckDB, and a value that both read alike.
SHARED = [
    ("money", "decimal(18, 2)", "-1234.5"),
    ("numeric(30, 0)", "double", "9007199254740992"),
    ("float4", "bigint", "123456792"),
    ("float8", "hugeint", "99999999999999991611392"),
    ("date", "date", "5874897-12-31"),
    ("date", "timestamptz", "12345-01-01"),
    ("timestamptz", "timestamp", "0001-01-01 00:00:00"),
    ("timestamp", "timestamptz", "infinity"),
    ("time", "time", "24:00:00"),
    ("timetz", "timetz", "01:00:00+02"),
    ("interval", "interval", "1 year 2 months -3 days 4 hours"),
    ("bytea", "blob", "ab"),
    ("uuid", "uuid", "00000000-0000-0000-0000-00000000000a"),
    ("json", "json", '{"b": "\\u0000", "a": 1e99999}'),
]


def literal(text):
    return "'" + text.replace("'", "''") + "'"


def create(run, name, kind, values, others=0):
    """Each value alone, and in an array. In the first row, `n` is `others`."""
    rows = (
        f"select {number} id, {0 if number else others} n, cast({literal(value)} as {kind}) alone, "
        f"array[cast({literal(value)} as {kind})] listed"
        for number, value in enumerate(values)
    )
    run(f"create table {name} as {' union all '.join(rows)}")


def walk(site, engine, kind, values):
    run, (ours, theirs) = getattr(site, engine), (site.name(), site.name())
    create(run, ours, kind, [*values, *values])
    # Equal values in the first half, and in the second each against its neighbour.
    create(run, theirs, kind, [*values, *(later for _, later in pairwise([*values, values[0]]))])
    run(f"update {theirs} set n = 1")
    found = site.compare(f"{engine}.{ours}", f"{engine}.{theirs}")
    assert counts(found) == ("drifted", 0, 0, 2 * len(values))
    assert found.changed_columns == {"n": 2 * len(values), "alone": len(values), "listed": len(values)}


@SERVERS
@pytest.mark.parametrize("kind", POSTGRES)
def test_postgres(site, kind):
    site.postgres(f"create domain {(domain := site.name())} as {kind}")
    walk(site, "postgres", domain, POSTGRES[kind])


@pytest.mark.parametrize("kind", DUCKDB)
def test_duckdb(site, kind):
    walk(site, "duckdb", kind, DUCKDB[kind])


@SERVERS
@pytest.mark.parametrize(("ours", "theirs", "value"), SHARED)
def test_a_value_means_the_same_in_both_engines(site, ours, theirs, value):
    source, copy = site.name(), site.name()
    create(lambda sql: site.postgres(f"set timezone = 'UTC'; {sql}"), source, ours, [value])
    create(site.duckdb, copy, theirs, [value], others=1)
    found = site.compare(f"postgres.{source}", f"duckdb.{copy}")
    assert (counts(found), found.changed_columns) == (("drifted", 0, 0, 1), {"n": 1})


@SERVERS
def test_a_time_beyond_the_workspaces_range_is_summed_exactly_and_never_passes_when_it_differs(site):
    ours, theirs = site.name(), site.name()
    for name in (ours, theirs):
        site.postgres(f"create table {name} as select 1 id, timestamp '294276-12-31 23:59:59.999999' ends")
    assert site.compare(f"postgres.{ours}", f"postgres.{theirs}").verdict == "in_sync"
    site.postgres(f"update {theirs} set ends = ends - interval '1 microsecond'")
    assert "after the year 294246" in site.again().error
