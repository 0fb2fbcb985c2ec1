import pytest

from tests.compare.engines import counts
from tests.compare.pairs import a_ring, every_engine

ORDERS = "select i id, i * 2 amount, if(i % 2 = 0, 'EU', 'US') region from range(10) t(i)"


@a_ring
def test_columns_ignore_and_rename(site, pair):
    source = site.put(pair[0], "from (values (1, 5, 'a', 1), (2, 6, 'b', 1)) t(id, amount, note, other)")
    copy = site.put(pair[1], "from (values (1, 5, 'x', 2), (2, 7, 'y', 2)) t(id, amount_usd, note, _loaded)")
    for options in ({"ignore": ["NOTE", "other", "_loaded"]}, {"columns": ["amount"]}):
        found = site.compare(source, copy, rename={"amount": "amount_usd"}, **options)
        assert (counts(found), found.schema) == (("drifted", 0, 0, 1), ())
        assert [name.lower() for name in found.changed_columns] == ["amount"]
        assert [(c.compared, c.ignored) for c in found.columns] == [(True, False)] * 2 + [(False, True)] * 3


@a_ring
def test_tolerance_is_inclusive_and_exact(site, pair):
    select = "select id, a::decimal(38, 10) a, b::double b, c::double c from (values {}) t(id, a, b, c)"
    source = "(1, '1e27', '1', '1000'), (2, '1e27', '1', '1000'), (3, null, 'nan', 'inf'), (4, '0', 'nan', '0')"
    big = "1" + "0" * 27
    copy = f"(1, '{big}.01', '1.01', '999'), (2, '{big}.0100000001', '1.011', '1001.0005'), (3, null, 'nan', 'inf')"
    copy += ", (4, null, '1', '1e-9')"
    found = site.diff(select.format(source), select.format(copy), pair, tolerance={"a": 0.01, "b": 0.01, "c": "0.1%"})
    assert (counts(found), list(found.changed_columns.values())) == (("drifted", 0, 0, 2), [2, 2, 2])


@pytest.mark.parametrize("key", [None, "id"])
def test_rows_that_share_a_key_or_have_none_are_paired_within_tolerance(site, key):
    source = "from (values (1, 1.0), (1, 1.1), (1, 5.0), (2, 3.0), (2, null)) t(id, n)"
    copy = "from (values (1, 1.1), (1, 1.2), (1, 0.5), (2, 3.1), (2, null)) t(id, n)"
    assert counts(site.diff(source, copy, key=key, tolerance={"n": 0.1})) == ("drifted", 1, 1, 0)


@every_engine
def test_an_error_that_may_quote_a_value_says_that_it_is_left_out(site, engine):
    table = site.put(engine, "select 1 id, 'top-secret' note")
    error = site.compare(table, table, where="cast(note as integer) = 1").error
    assert "may quote a value" in error
    assert "top-secret" not in error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "order_id"}, '`key` names the column "order_id", which neither table has.'),
        ({"columns": ["amont"]}, 'Did you mean "amount"?'),
        ({"rename": {"a": "b"}}, "which neither table has"),
        ({"rename": {"id": "amount", "region": "amount"}}, "gives two columns the name"),
        ({"tolerance": {"region": 1}}, '`tolerance` is for numbers, and "region" is text.'),
        ({"ignore": ["id"]}, "can't be under `ignore`"),
        ({"key": None, "ignore": ["id", "amount", "region"]}, "leaves no column"),
        ({"watermark": "amount"}, "needs a date or a timestamp"),
        ({"where": "true) or (true"}, "balanced parentheses"),
        ({"copy_where": "true; drop table x"}, "no semicolon"),
        ({"where": "region = 'EU"}, "left open"),
        ({"where": "(" * 5000 + "true" + ")" * 5000}, "`where` has more than 200 parentheses"),
        ({"query": "select 1 id"}, "must read from {source}"),
        ({"query": "delete from {source}"}, "can't be read"),
        ({"engine": "spark"}, "needs an Iceberg table"),
    ],
)
def test_a_mistaken_option_is_an_error_that_says_so(site, options, message):
    found = site.diff(ORDERS, ORDERS, **options)
    assert found.verdict == "error"
    assert message in found.error


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"ignore": ["regoin"]}, '`ignore` names the column "regoin", which neither table has. Did you mean "region"?'),
        ({"protected": ["regoin"]}, '`protected` names the column "regoin"'),
        ({"ignore": ["amount"], "tolerance": {"amount": 1}}, '`tolerance` has no effect on "amount"'),
        ({"ignore": ["amount"], "columns": ["amount"]}, '`columns` has no effect on "amount"'),
        ({"ignore": ["region"], "trim": True}, "`trim` has no effect"),
        ({"time_precision": "s"}, "`time_precision` has no effect"),
        ({"watermark": "day"}, "`watermark` excuses nothing without `max_lag`"),
        ({"severity": "warn", "warn_up_to": 5}, "`warn_up_to` has no effect"),
        ({"ignore": ["AMOUNT"], "protected": ["Region"], "trim": True, "watermark": "day", "max_lag": "1h"}, None),
    ],
)
def test_an_option_that_can_have_no_effect_is_named(site, options, warning):
    table = f"select *, date '2026-01-01' as day from ({ORDERS})"
    found = site.diff(table, table, **options)
    assert found.verdict == "in_sync"
    assert [each.startswith(warning) for each in found.to_dict()["warnings"]] == ([True] if warning else [])


def test_a_long_chain_of_conditions_is_compared(site):
    assert site.diff(ORDERS, ORDERS, where="(" * 150 + " or ".join(["id >= 0"] * 500) + ")" * 150).verdict == "in_sync"


def test_each_kind_of_schema_change(site):
    site.diff("select 1 id, 1 added, 1 lost, '1' retyped, 1::int wider", "select 1 id, 1 gone, 1 retyped, 1.0 wider")
    found = site.again(seen_in_both=frozenset({"lost"}))
    assert {change.column: change.kind for change in found.schema} == {
        "added": "added_in_source",
        "lost": "dropped_in_copy",
        "retyped": "type_changed",
        "gone": "dropped_in_source",
    }
    assert counts(found) == ("drifted", 0, 0, 0)
    assert counts(site.diff("select 1 id, 1 added", "select 1 id")) == ("in_sync", 0, 0, 0)


def test_a_retyped_key_leaves_the_other_columns_compared_as_multisets(site):
    found = site.diff("from (values (1, 5), (2, 6)) t(id, n)", "from (values ('1', 5), ('2', 7)) t(id, n)")
    assert (counts(found), found.schema[0].kind) == (("drifted", 1, 1, 0), "type_changed")


def test_tables_with_no_column_in_common_are_still_counted(site):
    assert counts(site.diff("select 1 a from range(3)", "select 1 b", key=None)) == ("drifted", 2, 0, 0)


def test_letter_case_counts_where_two_names_differ_only_in_it(site):
    import pyarrow as pa

    source = pa.table({"id": [1], "a": [1], "A": [2]})
    found = site.diff(source, pa.table({"ID": [1], "A": [2], "a": [9]}), ("iceberg", "iceberg"))
    assert (found.changed_columns, found.schema) == ({"a": 1}, ())
    found = site.diff(source, 'select 1 id, 2 "A"', ("iceberg", "duckdb"))
    assert (found.changed, [change.column for change in found.schema]) == (0, ["a"])


@pytest.mark.parametrize(
    ("source", "copy", "advice"),
    [
        ("timestamp '2026-01-01 00:00:00.123456' x", "timestamp '2026-01-01 00:00:00.123' x", "`time_precision: ms`"),
        ("timestamp '2026-01-01 00:00:00.123456' x", "timestamp '2026-01-01 00:00:00' x", "`time_precision: s`"),
        ("'ab' x", "'ab  ' x", "`trim: true`"),
        ("date '2026-01-01' loaded_at", "date '2026-01-02' loaded_at", "`ignore: [loaded_at]`"),
        ("1 x", "1 x, now() _synced", "`ignore: [_synced]`"),
        ("'ab' x, 1 y", "'ab ' x, 2 y", None),
        ("date '2026-01-01' birthday", "date '2026-01-02' birthday", None),
    ],
)
def test_an_option_is_suggested_where_it_would_explain_everything(site, source, copy, advice):
    for key in ("id", None):
        found = site.diff(f"select 1 id, {source}", f"select 1 id, {copy}", key=key)
        assert [advice in suggestion for suggestion in found.suggestions] == ([True] if advice else [])
