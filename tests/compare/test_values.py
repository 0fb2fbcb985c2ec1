"""Values that only DuckDB can hold, or that its hash() gets wrong."""

from unicodedata import normalize

import pytest

from sentinel_dagster.masking import cell
from tests.compare.engines import counts

SAME = [
    ("170141183460469231731687303715884105727::hugeint", "170141183460469231731687303715884105727::uhugeint"),
    ("18446744073709551615::ubigint", "18446744073709551615::decimal(30, 2)"),
    ("1e300::double", "'inf'::float"),
    ("16777217.0", "16777216::float"),
    ("9007199254740992", "9007199254740992::double"),
    ("99999999999999991611392", "1e23"),
    ("123456792::bigint", "123456789::float"),
    ("0::bigint", "-0.0::double"),
    ("'2020-12-31 23:59:59.9999996+00'::timestamptz_ns", "timestamp '2020-12-31 23:59:59.999999'"),
    ("['infinity'::timestamptz_ns]", "['infinity'::timestamp]"),
    ("[interval 1 month - interval 2 hour]", "[interval 718 hour]"),
    ("""'{"a": [1, 2]}'::json""", """'{ "a":[1.0,2] }'"""),
    ("'[1, nan,]'::json", "'[1, NaN]'::json"),
    ("0.1::decimal(38, 30)", "0.1::double"),
    ("'00000000-0000-0000-0000-00000000000a'::uuid", "'00000000-0000-0000-0000-00000000000a'"),
    ("'b'::enum('a', 'b')", "'b'"),
    ("'2020-12-31 23:59:59.9999996'::timestamp_ns", "timestamptz '2020-12-31 23:59:59.999999+00'"),
    ("'1969-12-31 23:59:59.9999996'::timestamp_ns", "timestamp '1969-12-31 23:59:59.999999'"),
    ("'infinity'::date", "'infinity'::timestamptz"),
    ("timetz '01:00:00+02'", "time '23:00:00'"),
    ("interval 1 day", "interval 24 hour"),
    ("""'{"b": [1.0, 1e2], "a": "\\u00e9"}'::json""", """'{"a":"é","b":[1,100]}'::json"""),
    ("{a: 0.1::float, t: timestamp '2026-01-01'}", """'{"t": "2026-01-01T01:00:00+01:00", "a": 0.1}'::json"""),
    ("{a: 1, b: 2}", "map {'b': 2.0, 'a': 1.0}"),
    ("map {1: 'x', 10: 'y'}", "map {10.0: 'y', 1.0: 'x'}"),
    ("[0.1::float, -0.0, 'nan']", "[0.1::double, 0.0, '-nan']::double[3]"),
    ("[date '2026-01-01']", "[timestamptz '2026-01-01 00:00:00+00']"),
]
DIFFERENT = [
    ("-0.01::decimal(38, 2)", "0::decimal(38, 2)"),
    ("1.0", "0.10"),
    ("16777217", "16777216::float"),
    ("9007199254740993", "9007199254740993::double"),
    ("123456790::bigint", "123456789::float"),
    ("9007199254740993::decimal(38, 0)", "9007199254740993::double"),
    ("[9007199254740993]", "[9007199254740993::double]"),
    ("[time '24:00:00']", "[time '00:00:00']"),
    ("time '24:00:00'", "time '00:00:00'"),
    ("'1'::json", "'one'"),
    ("repeat('a', 300) || 'b'", "repeat('a', 300) || 'c'"),
    ("repeat('a', 200)", "repeat('a', 201)"),
    ("'é'", "'e' || chr(769)"),
    ("'NULL'", "null::text"),
    ("-1::hugeint", "0::hugeint"),
    ("9007199254740993", "9007199254740992"),
    ("'a' collate nocase", "'A' collate nocase"),
    ("['a' collate nocase]", "['A' collate nocase]"),
    ("'infinity'::timestamptz", "null::timestamp"),
    ("'infinity'::timestamptz", "'-infinity'::timestamp"),
    ("null::int[]", "[]::int[]"),
    ("[0, 1]", "[1]"),
    ("{a: null::int}", "null::struct(a int)"),
    ("{a: 1}", "{a: 1, b: null::int}"),
    ("[1]", "['1']"),
    ("[1]", "{a: 1}"),
    ("'[12345678901234567890123.1]'::json", "'[12345678901234567890123.2]'::json"),
    ("'null'::json", "null::json"),
]


@pytest.mark.parametrize(("pairs", "changed"), [(SAME, False), (DIFFERENT, True)])
def test_values_are_compared_by_meaning(site, pairs, changed):
    # Each has a row to itself, so that no other difference gets it fetched.
    for side, table in enumerate(("ours", "theirs")):
        columns = ", ".join(f"{pair[side]} AS c{n}" for n, pair in enumerate(pairs))
        site.duckdb(f"create table one as select {columns}")
        spread = ", ".join(f"case when id = {n} then c{n} end c{n}" for n in range(len(pairs)))
        site.duckdb(f"create table {table} as select id, {spread} from one, range({len(pairs)}) t(id); drop table one")
    found = site.compare("duckdb.ours", "duckdb.theirs")
    assert (found.error, found.schema) == (None, ())
    assert found.changed_columns == {f"c{n}": 1 for n in range(len(pairs)) if changed}


@pytest.mark.parametrize(("ours", "theirs"), DIFFERENT)
def test_a_changed_row_never_shows_two_equal_values(site, ours, theirs):
    site.duckdb(f"create table ours as select 1 id, {ours} c; create table theirs as select 1 id, {theirs} c")
    [sample] = site.compare("duckdb.ours", "duckdb.theirs").samples
    assert len({normalize("NFC", cell(side["c"])) for side in (sample.source, sample.copy)}) == 2


def test_only_tolerance_excuses_an_integer_that_a_float_has_rounded(site):
    source, copy = "select 1 id, 9007199254740993 n", "select 1 id, 9007199254740993::double n"
    [sample] = site.diff(source, copy).samples
    assert (sample.source, sample.copy) == ({"n": "9007199254740993"}, {"n": "9007199254740992"})
    assert site.diff(source, copy, tolerance={"n": 1}).verdict == "in_sync"


def test_a_collation_makes_no_duplicate_keys(site):
    site.duckdb("create table t (id varchar collate nocase); insert into t values ('a'), ('A')")
    assert site.compare("duckdb.t", "duckdb.t").duplicate_keys == 0


def test_edits_to_the_last_bytes_of_two_words_do_not_cancel(site):
    [(one, other)] = site.duckdb(
        "select min(s), max(s) from (select 'abcdefg' || a || 'abcdefg' || b s from range(10) t(a), range(10) u(b)) "
        "group by hash(s) order by count(*) desc, 1 limit 1"
    )
    assert one != other, "DuckDB's hash() no longer needs its second, shifted input"
    assert counts(site.diff(f"select 1 id, '{one}' s", f"select 1 id, '{other}' s")) == ("drifted", 0, 0, 1)


def test_a_row_of_zeros_counts(site):
    assert counts(site.diff("select 0 id from range(3)", "select 0 id", key=None)) == ("drifted", 2, 0, 0)
