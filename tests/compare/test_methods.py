"""Each way of hashing and summing is exact, and costs what it should."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from threading import Lock
from time import sleep

import duckdb
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sentinel_dagster.checks.copy import CopyCheck
from sentinel_dagster.compare import comparer, fetching, key_index, workspace
from tests.compare.engines import counts
from tests.compare.pairs import SERVERS, pairs

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=40)
COLUMNS = {
    "whole": (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    "double": (pa.float64(), st.floats()),
    "decimal": (pa.decimal128(20, 3), st.decimals(-(10**16), 10**16, places=3)),
    "text": (pa.string(), TEXT | TEXT.map(lambda text: text * 30)),
    "day": (pa.date32(), st.dates()),
    "moment": (pa.timestamp("us", "UTC"), st.datetimes(timezones=st.just(UTC))),
    "flag": (pa.bool_(), st.booleans()),
    "bytes": (pa.binary(), st.binary(max_size=9)),
}
ROW = st.fixed_dictionaries({name: st.none() | values for name, (_, values) in COLUMNS.items()})
SCHEMA = pa.schema({"id": pa.int64()} | {name: kind for name, (kind, _) in COLUMNS.items()})
BESIDE_POSTGRES = pairs(("postgres", "postgres"), ("postgres", "duckdb"))


def table(rows):
    return pa.Table.from_pylist([{"id": number} | row for number, row in enumerate(rows)], SCHEMA)


@SERVERS
@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(st.lists(ROW, min_size=10, max_size=30))
def test_the_local_hash_is_the_one_that_postgres_gives(site, rows):
    found = site.diff(table(rows), table(rows), ("postgres", "duckdb"))
    assert "computed locally" in found.method and found.contents[0] == found.contents[1]


def instant(microseconds):
    return pa.scalar(946_684_800_000_000 + microseconds, pa.timestamp("us", "UTC")).as_py()


@BESIDE_POSTGRES
def test_values_that_postgres_hashes_alike_differ(site, pair):
    """One at a time, so that no other difference has the tables fetched."""
    for ours, theirs in [
        ([{"whole": 0}], [{"whole": 2**32 + 1}]),
        ([{"whole": 0}], [{}]),
        ([{"double": 0.0}], [{}]),
        ([{"decimal": Decimal(5)}], [{"decimal": Decimal(-5)}]),
        ([{"moment": instant(0)}], [{"moment": instant(2**32 + 1)}]),
        ([{"moment": datetime(9000, 1, 1, tzinfo=UTC)}], [{"moment": datetime(9000, 1, 1, 0, 0, 0, 1, UTC)}]),
        ([{"day": date(1, 1, 1)}], [{}]),
        ([{"text": ""}], [{}]),
        ([{"text": "x" * 600}], [{"text": "x" * 599 + "y"}]),
        (
            [{"id": 1, "whole": 1, "flag": True}, {"id": 1, "whole": 2}],
            [{"id": 1, "whole": 2, "flag": True}, {"id": 1, "whole": 1}],
        ),
    ]:
        assert site.diff(table(ours), table(theirs), pair).verdict == "drifted", (ours, theirs)


@pairs(("postgres", "postgres"), ("postgres", "duckdb"), ("duckdb", "mysql"), ("duckdb", "duckdb"))
@pytest.mark.parametrize("key", ["id", "name"])
def test_large_tables_get_the_same_counts_from_one_scan_to_the_next(site, pair, key, monkeypatch):
    """Some keys share a cell. A later scan hashes only the cells that changed."""
    monkeypatch.setattr(comparer, "_LARGE", 0)
    rows = "select i * 16381 // 3 id, 'n' || i as name, if({}, -1, i) n from range(600) t(i) where {}"
    source, copy = site.put(pair[0], rows.format("false", "true")), None
    for changed, kept, expected in [
        ("i < 9", "i < 590", (10, 0, 9)),
        ("i % 2 = 0", "true", (0, 0, 300)),
        ("false", "true", (0, 0, 0)),
    ]:
        copy = site.put(pair[1], rows.format(changed, kept), copy)
        assert counts(site.compare(source, copy, key=key, max_lag="1h"))[1:] == expected


@SERVERS
def test_a_primary_key_spares_the_count_of_duplicates_unless_another_table_inherits(site):
    name = site.name()
    site.postgres(f"create table {name} (id int primary key); insert into {name} values (1), (2)")
    assert site.compare(f"postgres.{name}", f"postgres.{name}").stats.rows_read <= 4
    site.postgres(f"create table {name}_part () inherits ({name}); insert into {name}_part values (1)")
    assert site.again().duplicate_keys == 1


def test_a_write_to_one_duckdb_table_rehashes_no_other_and_any_write_to_it_is_seen(site):
    site.duckdb("create table a as select i id, i n, 7 fixed from range(130000) t(i); create table b as from a")
    assert site.compare("duckdb.a", "duckdb.b").stats.rows_read >= 260_000
    site.duckdb("create table other as select 1")
    assert site.again().stats.rows_read == 0
    for write, expected in [
        ("update b set n = n + 1 where id = 5", (0, 0, 1)),
        ("delete from b where id = 9", (1, 0, 1)),
    ]:
        site.duckdb(write)
        assert counts(site.again())[1:] == expected
    site.duckdb("drop table b; checkpoint; create table b as select id, n, 8 fixed from a")
    assert site.again().changed == 130_000


@pairs(("iceberg", "duckdb"), ("duckdb", "delta"), ("postgres", "duckdb"))
@pytest.mark.parametrize("limit", [None, "_MOST_BYTES", "_MOST_LOCATED"])
def test_rows_with_a_text_key_are_found_without_a_second_pass_or_past_a_limit_with_one(site, pair, limit, monkeypatch):
    if limit:
        monkeypatch.setattr(key_index, limit, 0)
    rows = "select 'k' || i id, if({}, -1, i) n from range(3000) t(i) where {}"
    source = site.put(pair[0], rows.format("false", "i <> 5"))
    found = site.compare(source, site.put(pair[1], rows.format("i % 1000 = 7", "i not in (1, 2999)")))
    assert (counts(found), found.duplicate_keys) == (("drifted", 2, 1, 3), 0)
    # Beside Postgres, which is read twice, the DuckDB table's version takes a pass of its own.
    assert (found.stats.rows_read // 2990 == (4 if "postgres" in pair else 2)) == (limit is None)


@pytest.mark.parametrize("most_parts", [0, 1, 64])
def test_a_text_key_is_found_in_files_that_were_summed_now_and_earlier(site, most_parts, monkeypatch):
    monkeypatch.setattr(fetching, "_MOST_LOCATED_PARTS", most_parts)
    rows = "select 'k' || i id, if(i % 50 = {}, -1, i) n from range({}, {}) t(i)"
    source = site.put("iceberg", rows.format(-1, 0, 100))
    copy = site.put("duckdb", f"{rows.format(7, 0, 300)} union all select 'k250', 250")
    assert counts(site.compare(source, copy, where="id <> 'k7'", copy_where="id <> 'k7'")) == ("drifted", 0, 201, 1)
    for start in (100, 200):
        site.iceberg(source).append(duckdb.sql(rows.format(-1, start, start + 100)).to_arrow_table())
    found = site.again()
    assert (counts(found), found.duplicate_keys) == (("drifted", 0, 1, 5), 1)


def test_large_cells_are_joined_in_slices(site, monkeypatch):
    monkeypatch.setattr(workspace, "_SLICE_BYTES", 100_000)
    rows, steps = "select i id, repeat('{}', 10000) v from range(40) t(i)", []
    site.declare(site.put("duckdb", rows.format("x")), site.put("duckdb", rows.format("y")))
    assert site.again(progress=steps.append).changed == 40
    assert sum("joining slice" in step for step in steps) >= 8


def test_no_more_rows_leave_a_connection_than_it_allows(site):
    site.connection("duckdb")["most_rows_fetched"] = 5
    site.duckdb("create table a as select i id, 0 n from range(50) t(i); create table b as from a")
    site.duckdb("update b set n = 1 where id < 5")
    assert site.compare("duckdb.a", "duckdb.b").changed == 5
    site.duckdb("update b set n = 1")
    assert "raise the connection's `most_rows_fetched`" in site.again().error


def test_scans_of_a_connection_take_turns(project, monkeypatch):
    entry, alone, run = {"source": "db.main.live_orders", "copy": "db.main.orders"}, Lock(), CopyCheck.run
    connections = {"db": {"type": "duckdb", "path": "shop.duckdb", "scans_at_once": 1}}
    project.configure(copies={"second": entry, "third": entry}, connections=connections)

    def run_alone(*arguments, **options):
        assert alone.acquire(blocking=False)
        sleep(0.1)
        alone.release()
        return run(*arguments, **options)

    monkeypatch.setattr(CopyCheck, "run", run_alone)
    with ThreadPoolExecutor(3) as pool:
        scanned = pool.map(project.app().scan, ["orders", "second", "third"])
    assert [each.result.verdict for each in scanned] == ["in_sync"] * 3


@SERVERS
def test_postgres_compiles_the_hash_of_a_large_table_and_gets_the_same_sums(site, monkeypatch):
    from sentinel_dagster.engines.postgres import engine

    rows = table([{"whole": -1, "double": 0.1, "text": "é" * 300, "day": date(1, 1, 1), "moment": instant(1)}, {}])
    source, copy = site.put("postgres", rows), site.put("duckdb", rows)
    is_compiled = {"where": "current_setting('jit') = 'on'"}
    assert site.compare(source, copy, **is_compiled).source_rows == 0
    monkeypatch.setattr(engine, "_FEWEST_COMPILED_ROWS", 0)
    monkeypatch.setenv("PGOPTIONS", "-c jit_above_cost=0 -c jit_inline_above_cost=0 -c jit_optimize_above_cost=0")
    found = site.compare(source, copy, **is_compiled)
    assert found.source_rows == 2 and found.contents[0] == found.contents[1]
