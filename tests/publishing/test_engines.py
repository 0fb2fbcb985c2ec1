"""One story of publishing, on every engine that can hold a published table."""

from threading import Thread

import psycopg
import pytest
import yaml

from sentinel_dagster.app import App
from sentinel_dagster.config import TableName
from sentinel_dagster.engines import Connectors
from tests.compare.pairs import SERVERS, pairs

pytestmark = pytest.mark.slow


def orders(count, amount="i * 2"):
    return f"select i id, {amount} amount from range({count}) t(i)"


def declare(site, copies, **top):
    document = {"connections": dict(site.connections), "copies": copies, "find_phantoms": False, **top}
    if account := site.connections.get("snowflake"):
        document["connections"]["writer"] = account | {"user": "REPAIRER"}
        document["repair"] = {"write_with": {"snowflake": "writer"}}
    (site.root / "sentinel.yaml").write_text(yaml.safe_dump(document))
    return App(site.settings())


def entry(site, engine, published_in=None, **options):
    source, copy = site.put("duckdb", orders(5)), site.put(engine, orders(5))
    beside = site.put(published_in, orders(1)) if published_in not in (None, engine) else copy
    return {"source": source, "copy": copy, "key": "id", "publish": f"{beside}_out"} | options


def served(app, name="orders"):
    with Connectors(app.settings).open(app.settings.copies[name].publish) as table:
        [(count, total)] = table.fetch(f"select count(*), sum(amount) from {table.relation()} as t")
    return int(count), int(total)


def scan(app, name="orders"):
    scanned = app.scan(name)
    assert not scanned.result.error, scanned.result.error
    return scanned


def load(site, copy, count, amount="i * 2"):
    site.put("duckdb", orders(count), copy["source"])
    site.put(copy["copy"].partition(".")[0], orders(count, amount), copy["copy"])


@pairs(
    *((e, e) for e in ("duckdb", "postgres", "iceberg", "snowflake")),
    ("iceberg", "duckdb"),
    ("postgres", "iceberg"),
    ("duckdb", "postgres"),
)
def test_readers_get_only_what_passed_and_the_previous_state_can_be_put_back(site, pair):
    app = declare(site, {"orders": (copy := entry(site, *pair, max_lag="1h"))})
    assert (scan(app).findings, served(app)) == ((), (5, 20))
    assert scan(app).result.published == ()

    load(site, copy, 6, "-i")
    found = scan(app)
    assert ([each.kind for each in found.findings], served(app)) == (["rows"], (5, 20))
    assert "is serving checked data from" in found.incident.notes[0]

    load(site, copy, 7)
    assert (scan(app).findings, served(app)) == ((), (7, 42))

    app.publisher.roll_back("orders", "owner", "a bad day")
    assert ([each.severity for each in scan(app).findings], served(app)) == (["warn"], (5, 20))
    load(site, copy, 8)
    assert (scan(app).findings, served(app)) == ((), (8, 56))


@pairs(*((e, e) for e in ("duckdb", "postgres", "iceberg", "snowflake")))
def test_a_table_that_another_wrote_is_left_alone_until_it_is_adopted(site, pair):
    copy = entry(site, pair[0]) | {"publish": site.put(pair[0], orders(2))}
    app = declare(site, {"orders": copy})
    [finding] = scan(app).findings
    assert ("`sentinel adopt orders`" in finding.clears_when, served(app)) == (True, (2, 2))
    app.publisher.adopt("orders", "owner")
    assert (scan(app).findings, served(app)) == ((), (5, 20))
    app.publisher.roll_back("orders", "owner", "too soon")
    assert served(app) == (2, 2)
    app.publisher.adopt("orders", "owner")
    assert (scan(app).findings, served(app)) == ((), (5, 20))
    site.put(pair[0], orders(3), copy["publish"])
    assert (scan(app).findings[0].kind, served(app)) == ("unpublished", (3, 6))


@pairs(*((e, e) for e in ("duckdb", "postgres", "iceberg", "snowflake")))
def test_a_group_is_published_all_or_none(site, pair):
    copies = {name: entry(site, pair[0], publish_group="shop", max_lag="1h") for name in ("orders", "lines")}
    app = declare(site, copies)
    assert len(scan(app).result.published) == 2
    load(site, copies["orders"], 6)
    load(site, copies["lines"], 6, "-i")
    assert "It waits for lines" in scan(app).findings[0].summary
    assert (served(app), served(app, "lines")) == ((5, 20), (5, 20))
    load(site, copies["lines"], 6)
    scan(app, "lines")
    assert (served(app), served(app, "lines"), scan(app).findings) == ((6, 30), (6, 30), ())
    app.publisher.roll_back("lines", "owner", "both")
    assert (served(app), served(app, "lines")) == ((5, 20), (5, 20))


@pairs(*((e, e) for e in ("postgres", "iceberg", "snowflake")))
def test_a_write_to_the_copy_after_its_check_is_not_published(site, pair):
    app = declare(site, {"orders": (copy := entry(site, pair[0]))})
    name = copy["copy"].rpartition(".")[2]

    def corrupt(step):
        if "staging" in step and pair[0] == "iceberg":
            site.put("iceberg", orders(5, "-i"), name)
        elif "staging" in step:
            (site.postgres if pair[0] == "postgres" else site.server("snowflake").execute)(
                f"update {name} set amount = -1"
            )

    assert (app.scan("orders", corrupt).findings, served(app)) == ((), (5, 20))


@SERVERS
def test_on_postgres_views_and_grants_survive_a_new_column_and_an_unchanged_copy_writes_nothing(site, postgres):
    app, role = declare(site, {"orders": (copy := entry(site, "postgres"))}), site.name()
    table = copy["publish"].rpartition(".")[2]
    scan(app)
    site.postgres(f"create view {table}_view as select sum(amount) from {table}; create role {role}")
    site.postgres(f"grant select on {table} to {role}")
    for engine, side in (("duckdb", "source"), ("postgres", "copy")):
        site.put(engine, f"select *, 'new' note from ({orders(6)})", copy[side])
    assert scan(app).findings == ()
    with psycopg.connect(postgres, autocommit=True) as session:
        granted = f"has_table_privilege('{role}', '{table}', 'select')"
        facts = f"select sum, {granted}, (select max(note) from {table}) from {table}_view"
        assert session.execute(facts).fetchall() == [(30, True, "new")]
        before = session.execute("select pg_current_snapshot()").fetchall()
        scan(app)
        assert session.execute("select pg_current_snapshot()").fetchall() == before


def test_within_an_iceberg_catalog_no_row_is_copied_and_the_copys_expiry_takes_no_file(site):
    app = declare(site, {"orders": (copy := entry(site, "iceberg"))})
    site.iceberg(copy["copy"]).update_spec().add_identity("amount").commit()
    for count in (5, 6, 7, 8):
        load(site, copy, count)
        files = {*site.root.rglob("*.parquet")}
        scan(app)
        assert {*site.root.rglob("*.parquet")} == files
    ours, theirs = site.iceberg(copy["copy"]), site.iceberg(copy["publish"])
    assert (theirs.scan().to_arrow().num_rows, theirs.properties["gc.enabled"]) == (8, "false")
    tagged = {ours.snapshot_by_name(ref).manifest_list for ref in ours.refs() if ref != "main"}
    assert tagged == {snapshot.manifest_list for snapshot in theirs.snapshots()}
    assert len(tagged) == 2
    scan(app)
    assert site.iceberg(copy["publish"]).metadata_location == theirs.metadata_location


@SERVERS
def test_on_snowflake_no_row_is_copied_and_a_tag_of_the_published_table_is_not_dropped(site, snowflake):
    app = declare(site, {"orders": (copy := entry(site, "snowflake"))})
    scan(app)
    load(site, copy, 6)
    snowflake.log.clear()
    scan(app)
    statements = snowflake.sql
    assert [sql for sql in statements if sql.startswith(("INSERT", "UPDATE", "DELETE")) or " AS SELECT" in sql] == []
    assert any(" CLONE " in sql and sql.endswith("COPY GRANTS") for sql in statements)
    snowflake.tags[TableName.parse(copy["publish"]).parts[-1].upper(), "AMOUNT"] = "PII"
    load(site, copy, 7)
    assert any("would lose the tag PII" in finding.summary for finding in scan(app).findings)
    assert served(app) == (6, 30)


def test_a_loader_that_asks_for_the_copy_while_it_is_staged_is_not_kept_waiting(site):
    app = declare(site, {"orders": (copy := entry(site, "postgres"))})
    url, table = site.connections["postgres"]["url"], copy["copy"].partition(".")[2]
    with psycopg.connect(url, autocommit=True) as loader, psycopg.connect(url, autocommit=True) as watcher:
        emptying = Thread(target=loader.execute, args=[f"set lock_timeout = '20s'; truncate {table}"])

        def start_loading(said):
            if "staging" in said:
                emptying.start()
                while not watcher.execute("select from pg_locks where not granted").fetchall():
                    pass

        app.checks.run(app.copies.check("orders"), start_loading)
        emptying.join()
        assert watcher.execute(f"select count(*) from {table}").fetchall() == [(0,)]
    assert served(app) == (5, 20)
