import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.compare.engines import MASKER, counts, rows
from tests.compare.pairs import a_ring, engines, every_engine

HOUR = timedelta(hours=1)


def batch(first, last, n="i"):
    return rows(f"select i id, {n} n from range({first}, {last}) t(i)")


@every_engine
def test_a_stale_copy_names_its_snapshot_and_turns_to_drift_by_the_clock(site, engine):
    source, copy = site.put("iceberg", batch(0, 100)), site.put(engine, batch(0, 100))
    table = site.iceberg(source)
    table.append(batch(100, 110))
    table.append(batch(99, 100))
    equals, *lacks = table.snapshots()

    found = site.compare(source, copy, max_lag="1h")
    assert (counts(found), found.duplicate_keys) == (("lagging", 11, 0, 0), 1)
    assert found.behind.snapshot == str(equals.snapshot_id)
    assert [(c.id, c.operation) for c in found.behind.commits] == [(str(s.snapshot_id), "append") for s in lacks]
    assert round(found.behind.since.timestamp() * 1000) == lacks[0].timestamp_ms
    assert found.behind.deadline == found.behind.since + HOUR

    site.skipped = HOUR
    late = site.again()
    assert (counts(late), late.behind) == (("drifted", 11, 0, 0), found.behind)


def test_with_no_max_lag_a_stale_copy_has_drifted_and_is_told_of_the_option(site):
    source, copy = site.put("iceberg", batch(0, 10)), site.put("duckdb", batch(0, 10))
    site.put("iceberg", batch(1, 11, "i % 10 + (i = 5)::int"), source)
    found = site.compare(source, copy)
    assert counts(found) == ("drifted", 1, 1, 1)
    assert [commit.operation for commit in found.behind.commits] == ["delete", "append"]
    assert "`max_lag`" in found.suggestions[0]


def test_one_corrupt_cell_in_a_lagging_copy_is_drift(site):
    source, copy = site.put("iceberg", batch(0, 100)), site.put("duckdb", batch(0, 100, "if(i = 5, -1, i)"))
    site.iceberg(source).append(batch(100, 110))
    found = site.compare(source, copy, max_lag="1h")
    assert (counts(found), found.behind) == (("drifted", 10, 0, 1), None)


def test_an_empty_copy_is_not_lagging_behind_an_overwrite(site):
    source = site.put("iceberg", batch(0, 10))
    site.put("iceberg", batch(0, 10), source)
    assert site.compare(source, site.put("duckdb", batch(0, 0)), max_lag="1h").verdict == "drifted"


@pytest.mark.parametrize(
    ("options", "copy"),
    [
        ({"where": "id > 2"}, batch(3, 10)),
        ({"tolerance": {"n": 0.5}}, batch(0, 10, "i + 0.25")),
        ({"query": "select 1 id, sum(n) n from {source}"}, "select 1 id, 45 n"),
    ],
)
def test_lag_is_told_through_any_option(site, options, copy):
    source = site.put("iceberg", batch(0, 10))
    site.iceberg(source).append(batch(10, 12))
    assert site.compare(source, site.put("duckdb", copy), max_lag="1h", **options).verdict == "lagging"


def test_a_hundred_scans_beside_a_writer_see_no_drift(site):
    source, copy = site.put("iceberg", batch(0, 50)), site.put("iceberg", batch(0, 50))
    ours, theirs, comparer = site.iceberg(source), site.iceberg(copy), site.declare(source, copy, max_lag="10m")

    def write(end):
        ours.append(batch(end - 10, end))
        if end % 40 == 10:
            theirs.append(batch(end - 40, end))

    verdicts = set()
    with ThreadPoolExecutor(1) as writer:
        for end in range(60, 260, 10):
            writing = writer.submit(write, end)
            verdicts |= {comparer.compare("orders", MASKER).verdict for _ in range(5)}
            writing.result()
    assert verdicts == {"in_sync", "lagging"}


STREAM = "select id, n, now() - to_minutes(age) updated_at from (values {}) t(id, n, age)"


@a_ring
def test_a_watermark_tells_young_differences_from_old_ones(site, pair):
    table = rows(STREAM.format("(1, 1, 500), (2, 2, 30), (3, 3, 10)"))
    source, behind = site.put(pair[0], table), site.put(pair[1], table.slice(0, 1))
    options = {"max_lag": "1h", "watermark": "updated_at"}
    found = site.compare(source, behind, **options)
    assert (counts(found), found.behind.snapshot) == (("lagging", 2, 0, 0), None)
    assert found.behind.since == table["updated_at"][1].as_py()

    site.skipped = HOUR / 2
    late = site.again()
    assert (late.verdict, late.behind) == ("drifted", found.behind)

    site.skipped = timedelta(0)
    holed = site.compare(source, site.put(pair[1], table.slice(1)), **options)
    assert (holed.verdict, holed.behind) == ("drifted", None)


def test_a_row_without_a_watermark_is_not_young(site):
    found = site.diff(
        STREAM.format("(1, 1, null::int)"), STREAM.format("(1, 2, null::int)"), max_lag="1h", watermark="updated_at"
    )
    assert found.verdict == "drifted"


def test_on_a_first_scan_an_extra_row_is_lag_only_if_it_was_written_lately(site):
    options, source = (
        {"max_lag": "1h", "watermark": "updated_at"},
        rows(STREAM.format("(1, 1, 500), (2, 2, 5), (3, 3, 500)")),
    )
    assert counts(site.diff(source.slice(0, 1), source.slice(0, 2), **options)) == ("lagging", 0, 1, 0)
    assert counts(site.diff(source.slice(0, 2), source, **options)) == ("drifted", 0, 1, 0)


@engines("snowflake", "live")
def test_a_snowflake_source_is_read_as_of_the_copys_last_write(site, engine):
    source = site.put(engine, batch(0, 10))
    time.sleep(2 if engine == "live" else 0)
    copy = site.put("iceberg", batch(0, 10))
    time.sleep(2 if engine == "live" else 0)
    for number in (10, 11):
        site.server(engine).execute(f"insert into {source.split('.')[-1]} values ({number}, 0)")
    found = site.compare(source, copy, max_lag="1h")
    assert counts(found) == ("lagging", 2, 0, 0)
    assert found.behind.snapshot.startswith("as of ")
    assert site.compare(source, copy).verdict == "drifted"
