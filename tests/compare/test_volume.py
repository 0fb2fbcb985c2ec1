"""Each way of finding the differing rows, from a few to all."""

import numpy as np
import pyarrow as pa
import pytest

from sentinel_dagster.compare import repeats, rows, workspace
from sentinel_dagster.compare.side import Side
from sentinel_dagster.compare.sums import KEYS, SHAPES, Sums, Suspects
from tests.compare.engines import counts
from tests.compare.pairs import engines, pairs

TABLE = "select i id, i * 3 + if(hash(i) % {size} < {changed}, 1, 0) n from range({size}) t(i)"


def changed_rows(site, size, changed):
    return site.duckdb(f"select count(*) from range({size}) t(i) where hash(i) % {size} < {changed}")[0][0]


@pytest.mark.slow
@engines("postgres", "snowflake", "live")
def test_a_hundred_differences_in_a_million_rows_bring_back_a_sliver(site, engine):
    select = "select i id, case when i % 10000 = 7 then {} else 0 end n from {} t(i)"
    ours, name = "range(1000000)", site.name()
    site.put(engine, select.format(1, ours if engine == "snowflake" else "range(0)"), name)
    if engine == "postgres":
        site.postgres(f"insert into {name} {select.format(1, 'generate_series(0, 999999)')}")
    elif engine == "live":
        numbers = "(select row_number() over (order by 1) - 1 from table(generator(rowcount => 1000000)))"
        site.server(engine).execute(f"insert into {name} {select.format(1, numbers)}")
    found = site.compare(site.put("duckdb", select.format(0, ours)), f"{engine}.{name}")
    assert counts(found) == ("drifted", 0, 0, 100)
    assert found.stats.rows_fetched < 5000


@pairs(
    ("iceberg", "duckdb"),
    ("duckdb", "postgres"),
    ("postgres", "postgres"),
    ("snowflake", "snowflake"),
    ("live", "live"),
)
def test_more_differences_than_the_first_sums_can_name_still_fetch_few_rows(site, pair, monkeypatch):
    monkeypatch.setattr(rows, "_FEW_ROWS", 0)
    monkeypatch.setattr(rows, "SHAPES", SHAPES[:2])
    size = 15_000 if "live" in pair else 60_000
    found = site.diff(TABLE.format(size=size, changed=0), TABLE.format(size=size, changed=2000), pair)
    assert counts(found) == ("drifted", 0, 0, changed_rows(site, size, 2000))
    assert found.stats.rows_fetched < 32_000


@pytest.mark.parametrize("changed", [300, 650, 900, 20_000])
def test_counts_are_exact_around_the_limit_of_the_sums(site, changed):
    found = site.diff(TABLE.format(size=20_000, changed=0), TABLE.format(size=20_000, changed=changed))
    assert counts(found) == ("drifted", 0, 0, changed_rows(site, 20_000, changed))


@pytest.mark.parametrize(("key", "expected"), [("id", (100, 150, 4850)), (None, (4950, 5000, 0))])
def test_a_join_in_slices_gives_the_same_counts(site, monkeypatch, key, expected):
    monkeypatch.setattr(workspace, "CELLS_IN_A_SLICE", 5000)
    source = "select i id, i n from range(5000) t(i)"
    copy = "select i id, -i n from range(100, 5100) t(i) union all select i, i from range(200, 250) t(i)"
    found = site.diff(source, copy, ("iceberg", "duckdb"), key=key)
    assert (counts(found)[1:], found.duplicate_keys) == (expected, 50 if key else 0)


@pytest.mark.parametrize("order", ["i", "hash(i)"])
def test_unique_keys_in_any_order_are_counted_and_sampled_across_slices(site, monkeypatch, order):
    monkeypatch.setattr(workspace, "CELLS_IN_A_SLICE", 5000)
    monkeypatch.setattr(workspace, "_LONG_RUN", 10)
    source = "select i id, i n, 0 same from range(5000) t(i)"
    copy = f"select i id, -i n, 0 same from range(5002) t(i) where i % 1000 <> 500 order by {order}"
    found = site.diff(source, copy, ("iceberg", "duckdb"))
    assert (counts(found), found.changed_columns) == (("drifted", 5, 2, 4994), {"n": 4994})
    sampled = {(sample.kind, int(sample.key["id"])) for sample in found.samples if sample.kind != "changed"}
    assert sampled == {("missing", n) for n in range(500, 5000, 1000)} | {("extra", 5000), ("extra", 5001)}


def test_tables_are_not_summed_again_where_finer_sums_could_not_name_the_keys(site, monkeypatch):
    monkeypatch.setattr(rows, "_FEW_ROWS", 0)
    monkeypatch.setattr(rows, "SHAPES", SHAPES[:2])
    monkeypatch.setattr(Side, "finer_sums", lambda *_: pytest.fail("summed again"))
    found = site.diff(TABLE.format(size=60_000, changed=0), TABLE.format(size=60_000, changed=20_000))
    assert counts(found) == ("drifted", 0, 0, changed_rows(site, 60_000, 20_000))


@pytest.mark.parametrize(("surplus", "repeats"), [(5_000, 0), (500_000, 0), (5_000, 100_000)])
def test_the_sums_estimate_how_many_distinct_rows_differ(surplus, repeats):
    hashes = np.random.default_rng(1).integers(2**62, size=surplus)
    keys = np.concatenate([np.arange(surplus), np.zeros(repeats, np.int64)])
    batch = pa.record_batch({"p": np.zeros_like(keys), "k": keys, "h": hashes[keys]})
    [sums] = Sums.of_rows([batch], SHAPES[0], 1)
    assert (Sums.zero(SHAPES[0]) - sums).estimated_surplus == pytest.approx(surplus, rel=0.3)


def test_keys_repeated_alike_on_both_sides_are_counted_in_slices_too(site, monkeypatch):
    monkeypatch.setattr(repeats, "_SORTED_AT_ONCE", 1000)
    monkeypatch.setattr(repeats, "_GROUPED_AT_ONCE", 1000)
    select = "select nullif(i % 2900, 0)::varchar id from range(3000) t(i)"
    found = site.diff(select, select)
    assert (counts(found), found.duplicate_keys) == (("in_sync", 0, 0, 0), 100)


@pairs(("iceberg", "duckdb"), ("postgres", "snowflake"), ("live", "duckdb"))
def test_whole_keys_of_any_size_are_found_by_the_sums(site, pair):
    keys = f"unnest([null, 0, -1, {KEYS}, {KEYS + 5}, {2**63 - 1}, {-(2**63)}] || range(1, 3000)) t(id)"
    found = site.diff(f"select id, 0 n from {keys}", f"select id, if(id between 1 and 3000, 0, 1) n from {keys}", pair)
    assert counts(found) == ("drifted", 0, 0, 7)
    assert found.stats.rows_fetched < 2000


def test_a_row_repeated_a_hundred_thousand_times(site):
    found = site.diff("select i id from range(5) t(i)", "select least(i, 4) id from range(100005) t(i)")
    assert (counts(found), found.duplicate_keys) == (("drifted", 0, 100_000, 0), 1)


def test_rows_that_do_not_account_for_the_sums_are_not_trusted(site, monkeypatch):
    find = Sums.suspects
    monkeypatch.setattr(Sums, "suspects", lambda sums: Suspects(np.array(find(sums).keys[1:])))
    found = site.diff(TABLE.format(size=100, changed=0), TABLE.format(size=100, changed=10))
    assert counts(found) == ("drifted", 0, 0, changed_rows(site, 100, 10))


@pytest.mark.parametrize(("more", "repeats"), [("5, 5", 1), ("null, null, -1", 1), ("null, 600000", 0)])
def test_repeats_are_counted_among_many_dense_keys(site, more, repeats):
    rows = f"select i as id from range(600000) t(i) union all select unnest([{more}])"
    assert site.diff(rows, rows).duplicate_keys == repeats
