"""A verdict may be reused only while the proofs of its scan still hold."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import psycopg
import pytest

from sentinel_dagster.compare.clauses import enclosed, is_stable
from sentinel_dagster.compare.poller import VersionPoller
from sentinel_dagster.compare.side import Side
from sentinel_dagster.model import Unknown
from tests.compare.engines import MASKER, counts
from tests.compare.pairs import SERVERS
from tests.standins import postgres as postgres_server

ROWS = "select i id, i * 10 n from range(5) t(i)"


def scanned(site, source, copy, **options):
    """A function that tells whether a gate may reuse the verdict of a scan that is made now."""
    time.sleep(0.03)  # A file that was written a moment ago has no stamp.
    comparer = site.declare(source, copy, **options)
    found = comparer.compare("orders", MASKER)
    assert found.error is None
    proofs = found.versions.proofs
    return lambda: not isinstance(proofs, Unknown) and comparer.versions("orders").proofs == proofs


@pytest.mark.parametrize(
    "sql",
    [
        "region = 'EU' and age > 18 and current_flag",
        "lower(trim(note)) like 'a%' or coalesce(n, 0) between 1 and abs(id)",
        "date_trunc('day', at) >= date '2026-01-01' and extract(year from at) = 2026 and id::text in ('1')",
        "with a as (from {source}), b as (select n, count(*) c from a group by 1) select sum(c) from b",
    ],
)
def test_sql_that_reads_only_its_table_is_stable(sql):
    assert is_stable(enclosed("query", sql, "duckdb"), "duckdb")


@pytest.mark.parametrize(
    "sql",
    [
        "id in (select id from other)",
        "id in (from 'ids.csv')",
        "id in (select id from read_parquet('ids.parquet'))",
        "with other as (select * from other) select * from {source} join other using (id)",
        "select * from (with other as (select 1) from other), other, {source}",
        "select * from {source}, main.sentinel_source",
        "at > now()",
        "at > current_date",
        "at > 'yesterday'::date",
        "at > sysdate",
        "age(at) < interval 1 day",
        "owner = current_user",
        "random() < 2",
        "is_wanted(id)",
        "id > getvariable('least')",
        "id > $least",
        "select * from {source} limit 5",
        "select * from {source} using sample 5",
        "id in (table other)",
    ],
)
def test_sql_that_may_read_anything_else_is_not(sql):
    assert not is_stable(enclosed("query", sql, "duckdb"), "duckdb")


@pytest.mark.parametrize("option", ["where", "copy_where", "query"])
def test_a_clause_that_reads_another_table_has_no_proof_and_no_cached_sums(site, option):
    table = site.put("duckdb", ROWS)
    site.duckdb("create table wanted as from range(5) t(id)")
    sql = "id in (select id from wanted)"
    assert not scanned(site, table, table, **{option: f"from {{source}} where {sql}" if option == "query" else sql})()
    site.duckdb("delete from wanted where id = 1")
    assert site.again().verdict == "drifted"


def test_a_filter_that_reads_a_file_is_not_answered_from_the_cache(site):
    table, file = site.put("iceberg", ROWS), site.root / "wanted.csv"
    file.write_text("id\n0\n1\n2\n3\n4\n")
    assert not scanned(site, table, table, where=f"id in (from '{file}')")()
    file.write_text("id\n0\n")
    assert counts(site.again()) == ("drifted", 0, 4, 0)


def test_a_macro_with_the_name_of_a_built_in_function_has_no_proof(site):
    table = site.put("duckdb", ROWS)
    assert scanned(site, table, table, where="sign(id) >= 0")()
    site.duckdb("create macro sign(x) as epoch(now())")
    assert not scanned(site, table, table, where="sign(id) >= 0")()


@pytest.mark.parametrize("made", ["view t as select 1 id, now() > '2020-01-01' n", "table t (id int, n as (now()))"])
def test_what_duckdb_computes_on_reading_has_no_proof(site, made):
    site.duckdb(f"create {made}")
    assert not scanned(site, "duckdb.t", "duckdb.t")()


def test_an_unchanged_local_pair_is_proven_without_a_driver_or_a_parser(site):
    assert scanned(site, site.put("iceberg", ROWS), site.put("duckdb", ROWS), where="id >= 0")()
    code = """
import sys
from sentinel_dagster.compare.versions import VersionReader
from sentinel_dagster.config import load_settings
settings = load_settings("sentinel.yaml")
print(VersionReader(settings).of(settings.copies["orders"]).proofs)
print({"duckdb", "pyiceberg", "sqlalchemy", "sqlglot", "pyarrow", "numpy"} & sys.modules.keys())
"""
    said = subprocess.run([sys.executable, "-c", code], cwd=site.root, capture_output=True, text=True, check=True)
    assert said.stdout.splitlines() == [str(site.again().versions.proofs), "set()"]


@SERVERS
@pytest.mark.parametrize(
    ("made", "change"),
    [
        ("create table t (id int)", "insert into t values (1)"),
        ("create table t as select 1 id", "truncate t"),
        ("create table t (id int, n int)", "alter table t rename n to m"),
        ("create table t (id int); create table child () inherits (t)", "insert into child values (1)"),
        (
            "create table t (id int) partition by list (id); create table part partition of t default",
            "alter table t detach partition part",
        ),
    ],
)
def test_any_commit_in_postgres_changes_the_proof_at_once(site, postgres, made, change):
    schema = site.name()
    site.postgres(f"create schema {schema}; set search_path = {schema}; {made}")
    # It stays connected and busy, as a pool's connection does, so its counters are not published.
    with psycopg.connect(postgres, autocommit=True, options=f"-c search_path={schema}") as loader:
        loader.execute(f"begin; {change}" if change.startswith("insert") else "select 1")
        holds = scanned(site, f"postgres.{schema}.t", f"postgres.{schema}.t")
        site.postgres(f"select from {schema}.t")
        assert holds()
        loader.execute("commit" if change.startswith("insert") else change)
        loader.execute("begin; select 1")
        assert not holds()


@SERVERS
def test_a_scan_s_proof_is_of_what_it_read(site):
    source, copy = site.put("postgres", ROWS), site.put("duckdb", ROWS)
    comparer, writes = site.declare(source, copy), [f"delete from {source.split('.')[-1]}"]
    found = comparer.compare(
        "orders", MASKER, progress=lambda step: "summing" in step and writes and site.postgres(writes.pop())
    )
    assert found.verdict == "in_sync"
    assert comparer.versions("orders").proofs != found.versions.proofs
    assert counts(site.again()) == ("drifted", 0, 5, 0)


FOREIGN = """create extension if not exists file_fdw; create server {s} foreign data wrapper file_fdw;
    create foreign table {} (id int) {} server {s} options (filename '/dev/null')"""


@SERVERS
@pytest.mark.parametrize(
    ("made", "where", "reason"),
    [
        ("create view t as select 1 id", None, "view"),
        (FOREIGN.format("t", "", s="{s}"), None, "foreign table"),
        (
            "create table t (id int); create table child () inherits (t); "
            + FOREIGN.format("far", "inherits (child)", s="{s}"),
            None,
            "foreign table as a part",
        ),
        (
            "create table t (id int); alter table t enable row level security; create policy p on t using (true)",
            None,
            "row security",
        ),
        (
            "create table t (id int); create function {s}.year(int) returns int return random()",
            "{s}.year(id) = 1",
            "`where`",
        ),
    ],
)
def test_what_postgres_may_read_beyond_its_snapshot_has_no_proof(site, postgres, made, where, reason):
    schema = site.name()
    site.postgres(
        f"create schema {schema}; set search_path = {schema}; {made.format(s=schema)}; "
        f"create role {schema} login password '{postgres_server.PASSWORD}' in role pg_read_all_data"
    )
    site.connections["postgres"] |= {
        "url": postgres.replace("postgres:", f"{schema}:", 1),
        "exempt_from_policies": True,
    }
    table = f"postgres.{schema}.t"
    assert reason in site.compare(table, table, where=where and where.format(s=schema)).versions.proofs.reason


@SERVERS
def test_a_standby_has_no_proof(site, postgres, program):
    site.postgres(f"create table {(name := site.name())} as select 1 id")
    with postgres_server.postgres(program(*postgres_server.INITDB), standby_of=postgres) as standby:
        site.connections["standby"] = {"type": "postgres", "url": standby}
        found = site.compare(f"postgres.{name}", f"standby.{name}")
        assert found.verdict == "in_sync"
        assert "standby" in found.versions.proofs.reason
        assert site.comparer().versions("orders").proofs == found.versions.proofs


@SERVERS
def test_only_a_plain_snowflake_table_has_a_proof(site, snowflake, monkeypatch):
    table = site.put("snowflake", ROWS)
    name = table.split(".")[-1].upper()
    holds = scanned(site, table, table)
    assert holds()
    with monkeypatch.context() as patch:
        patch.setattr(snowflake, "shares", {name})
        assert not scanned(site, table, table)()
    with monkeypatch.context() as patch:
        patch.setitem(snowflake.row_policies, name, "EU_ONLY")
        assert not scanned(site, site.put("duckdb", ROWS), table)()
    snowflake.execute(f"create view {name}_V as select * from {name}")
    assert not scanned(site, table, f"{table}_v")()


@SERVERS
def test_a_poll_gives_the_proofs_that_a_scan_does(site):
    for engines in (("iceberg", "duckdb"), ("postgres", "postgres")):
        found = site.diff(ROWS, ROWS, engines)
        copy = site.settings().copies["orders"]
        polled = VersionPoller(site.settings(), lambda: datetime.now(UTC)).look([copy.source, copy.target])
        assert (polled[copy.source].answer.proof, polled[copy.target].answer.proof) == found.versions.proofs


def test_one_comparer_scans_in_several_threads_at_once(site, monkeypatch):
    comparer = site.declare(site.put("iceberg", ROWS), site.put("duckdb", f"{ROWS} where i > 0"))
    together, summed = threading.Barrier(3, timeout=20), Side._summed

    def meeting(side, *arguments):
        if side.role == "copy":
            together.wait()
        return summed(side, *arguments)

    monkeypatch.setattr(Side, "_summed", meeting)
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda _: counts(comparer.compare("orders", MASKER)), range(3)))
    assert found == [("drifted", 1, 0, 0)] * 3
