import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from datetime import timedelta

import duckdb
import pytest

from sentinel_dagster import SentinelError
from sentinel_dagster.config import TableName
from sentinel_dagster.engines import Connectors
from sentinel_dagster.engines.duckdb import engine, files
from sentinel_dagster.engines.duckdb.files import open_file
from tests.compare.engines import counts

HOLD = "import duckdb, sys; db = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"


@contextmanager
def locked(path):
    with subprocess.Popen([sys.executable, "-c", HOLD, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield holder


def test_a_lock_is_waited_for_and_then_named(site):
    table = site.put("duckdb", "select 1 id")
    with locked(site.root / "shop.duckdb") as holder:
        site.connections["duckdb"]["lock_timeout"] = "0.1s"
        error = site.compare(table, table).error
        assert "still locked after 0.1s" in error
        assert str(holder.pid) in error
        site.connections["duckdb"]["lock_timeout"] = "2m"
        threading.Timer(0.3, holder.stdin.close).start()
        assert site.compare(table, table).verdict == "in_sync"


@pytest.mark.parametrize("options", [{}, {"autoinstall_known_extensions": False}, {"custom_user_agent": "dagster"}])
def test_a_file_that_this_process_is_writing_is_read_and_left_as_it_was(site, options):
    source, copy = site.put("duckdb", "select 1 id"), site.put("duckdb", "select 1 id")
    with duckdb.connect(site.root / "shop.duckdb", config=options) as writer:
        settings = writer.execute("select name, value from duckdb_settings()").fetchall()
        writer.execute(f"insert into {copy.removeprefix('duckdb.')} values (2)")
        assert counts(site.compare(source, copy)) == ("drifted", 0, 1, 0)
        assert writer.execute("select name, value from duckdb_settings()").fetchall() == settings


def test_the_file_is_free_after_a_scan_and_after_an_error(site):
    table = site.put("duckdb", "select 1 id")
    for where in ("true", "nope"):
        comparer = site.declare(table, table, where=where)
        comparer.versions("orders")
        site.again()
        with open_file(site.root / "shop.duckdb", read_only=False, timeout=timedelta(0))[0] as database:
            assert database.execute("select current_setting('TimeZone')").fetchall() == [("UTC",)]


def test_a_view_that_needs_more_memory_than_a_scan_gets_it(site, monkeypatch):
    site.duckdb("create view v as select 1 id, length(string_agg(repeat('x', 1000) || i)) n from range(300000) t(i)")
    site.duckdb("create table t as select 1 id, 0 n")
    monkeypatch.setattr(
        "sentinel_dagster.engines.duckdb.files.limit_memory", lambda db, _: db.execute("set memory_limit = '50MB'")
    )
    monkeypatch.setenv("SENTINEL_MEMORY_LIMIT", "50MB")
    assert "ran out of memory" in site.compare("duckdb.v", "duckdb.t").error
    monkeypatch.delenv("SENTINEL_MEMORY_LIMIT")
    assert counts(site.again()) == ("drifted", 0, 0, 1)


def test_a_missing_or_foreign_file_is_named_and_not_created(site):
    site.connections["duckdb"] = {"type": "duckdb", "path": "other.duckdb"}
    assert "other.duckdb does not exist" in site.compare("duckdb.a", "duckdb.a").error
    assert not (site.root / "other.duckdb").exists()
    (site.root / "other.duckdb").write_text("not a database" * 1000)
    assert "can't be opened" in site.again().error


def test_views_and_keys_are_listed_and_compared(site):
    site.duckdb(
        "create table a (id int primary key, n text); insert into a values (1, 'x'); create view b as from shop.main.a"
    )
    assert counts(site.compare("duckdb.shop.main.A", "duckdb.b")) == ("in_sync", 0, 0, 0)
    found = [
        (str(t.name), t.key, [f.type.family for f in t.fields])
        for t in Connectors(site.settings()).list_tables("duckdb")
    ]
    assert found == [("duckdb.main.a", ("id",), ["number", "text"]), ("duckdb.main.b", (), ["number", "text"])]


def test_a_file_that_is_replaced_while_it_is_open_is_never_read_as_the_new_one(project, monkeypatch):
    monkeypatch.setattr(engine, "snapshot_of", lambda *_: None)
    app = project.app()
    copy = app.settings.copies["orders"]
    before = app.copies.versions.of(copy)
    shutil.copy(project.root / "shop.duckdb", project.root / "new.duckdb")
    with duckdb.connect(project.root / "new.duckdb") as db:
        db.execute("delete from orders")
    with app.copies.versions.connectors.open(copy.target):
        (project.root / "new.duckdb").replace(project.root / "shop.duckdb")
        with pytest.raises(SentinelError, match="was replaced"):
            app.copies.versions.of(copy)
    assert app.copies.versions.of(copy).copy != before.copy


def test_a_loader_may_write_while_a_table_is_read_and_the_reader_keeps_its_state(site):
    table = TableName.parse(site.put("duckdb", "select 1 id"))
    site.declare(str(table), str(table))
    connectors, insert = Connectors(site.settings()), f"insert into {table.parts[-1]} values (2)"
    loader = [sys.executable, "-c", "import duckdb, sys; duckdb.connect(sys.argv[1]).execute(sys.argv[2])"]
    with connectors.open(table) as before:
        subprocess.run([*loader, site.root / "shop.duckdb", insert], check=True)
        with connectors.open(table) as after:
            assert [each.fetch(f"select count(*) from {each.sql}") for each in (before, after)] == [[(1,)], [(2,)]]


def test_readers_of_a_large_file_that_overlap_still_let_go_of_it(site, monkeypatch):
    monkeypatch.setattr(files, "_LONGEST_BUSY", 0)
    table = TableName.parse(site.put("duckdb", "select 1 id"))
    site.connections["duckdb"]["snapshot_up_to"] = "1kB"
    site.declare(str(table), str(table))
    connectors, order = Connectors(site.settings()), []

    def read():
        with connectors.open(table):
            order.append("second opened")

    with ThreadPoolExecutor(1) as pool, connectors.open(table):
        waiting = pool.submit(read)
        wait([waiting], timeout=0.5)
        order.append("first closed")
    assert order == ["first closed", "second opened"]
