"""One suite of repairs, on every engine that can hold a copy."""

from concurrent.futures import ThreadPoolExecutor, wait

import psycopg
import pytest
import yaml

from sentinel_dagster.app import App
from sentinel_dagster.engines import Connectors
from tests.compare.engines import counts, rows
from tests.repair.conftest import carry_out, rehearse

ROWS = """select i as id, (i * 2.5)::decimal(10, 2) as amount, 'it''s \\ ' || i as note, i / 7 as rate,
    timestamptz '2026-01-01 00:00:00.123456+00' + interval (i) hour as placed, i % 2 = 0 as gift from range(40) t(i)"""
BROKEN = f"select * replace (if(id % 10 = 7, -amount, amount) as amount) from ({ROWS}) where id <> 3"
pytestmark = pytest.mark.slow


def declared(site, source, copy, **options):
    site.declare(source, copy, **options)
    settings = yaml.safe_load((site.root / "sentinel.yaml").read_text()) | {"policy": {"owners": "owner"}}
    if account := settings["connections"].get("snowflake"):
        settings["connections"]["writer"] = account | {"user": "REPAIRER"}
        settings["repair"] = {"write_with": {"snowflake": "writer"}}
    (site.root / "sentinel.yaml").write_text(yaml.safe_dump(settings))
    return App(site.settings())


def leftovers(site, engine):
    listed = Connectors(site.settings())[engine].list_tables()
    return [str(each.name) for each in listed if "rehearsal" in str(each.name).lower()] + [
        *(site.root / ".sentinel").glob("rehearsals/*")
    ]


@pytest.mark.parametrize(
    ("source", "engine"),
    [
        ("iceberg", "duckdb"),
        ("postgres", "iceberg"),
        ("postgres", "postgres"),
        ("duckdb", "snowflake"),
    ],
)
def test_a_repair_is_rehearsed_applied_and_undone(site, source, engine):
    app = declared(site, site.put(source, ROWS), site.put(engine, BROKEN))
    found = rehearse(app, app.scan("orders").incident, "update {copy} set amount = 0 where amount < 0")
    assert found["sql"].state == "uncertified"
    assert found["sql"].reason.startswith("Totals reconcile: no")
    assert found["refresh"].state == "waiting", found["refresh"].reason
    assert counts(site.again()) == ("drifted", 1, 0, 4)

    done = carry_out(app, found["refresh" if engine == "iceberg" else "patch"])
    assert (done.state, counts(site.again())) == ("applied", ("in_sync", 0, 0, 0))
    assert carry_out(app, app.executor.undo(done.id, "owner")).state == "applied"
    assert counts(site.again()) == ("drifted", 1, 0, 4)
    assert leftovers(site, engine) == []


@pytest.mark.parametrize("engine", ["duckdb", "iceberg", "postgres", "snowflake"])
def test_a_refresh_gives_the_copy_its_sources_columns(site, engine):
    old = f"select * exclude (note), 1 as legacy from ({ROWS})"
    app = declared(site, source := site.put("duckdb", old), site.put(engine, old))
    app.scan("orders")
    site.put("duckdb", ROWS, source)
    action = rehearse(app, app.scan("orders").incident)["refresh"]
    assert action.summary.lower().endswith("it drops legacy and adds note.")
    done = carry_out(app, action)
    assert done.state == "applied", done.reason
    assert (done.state, site.again().schema, counts(site.again())[0]) == ("applied", (), "in_sync")
    assert carry_out(app, app.executor.undo(done.id, "owner")).state == "applied"
    assert {change.column.lower() for change in site.again().schema} == {"note", "legacy"}


def test_a_copy_with_history_is_restored_from_the_version_that_passed(site):
    app = declared(site, site.put("duckdb", ROWS), copy := site.put("iceberg", ROWS))
    app.scan("orders")
    site.put("iceberg", BROKEN, copy)
    assert carry_out(app, rehearse(app, app.scan("orders").incident)["restore"]).state == "applied"
    assert counts(site.again())[0] == "in_sync"


def test_snowflake_rehearses_on_a_clone_and_names_the_setting_that_a_reader_lacks(site, snowflake):
    source, copy = (site.put("snowflake", f"select range as id from range({rows})") for rows in (3, 2))
    site.declare(source, copy, key=None)
    app = App(site.settings())
    assert "repair.write_with" in rehearse(app, incident := app.scan("orders").incident)["refresh"].reason
    assert rehearse(declared(site, source, copy, key=None), incident)["refresh"].state == "waiting"
    assert any("SENTINEL_REHEARSAL" in sql and " CLONE " in sql for sql in snowflake.sql)


@pytest.mark.parametrize("kind", ["refresh", "patch"])
def test_columns_that_are_not_compared_stay_and_a_new_row_takes_only_unprotected_ones(site, kind):
    copy = site.put("duckdb", f"select * replace ('masked' as note), 'monday' as loaded from ({BROKEN})")
    app = declared(site, site.put("duckdb", ROWS), copy, ignore=["loaded", "note", "rate"], protected="note")
    carry_out(app, rehearse(app, app.scan("orders").incident)[kind])
    found = site.duckdb(f"select count(loaded), count(rate), max(note) from {copy.removeprefix('duckdb.')}")
    assert found == [(39, 40, "masked")]


def test_with_no_key_a_refresh_that_would_blank_the_copys_own_column_is_rejected(site):
    copy = site.put("duckdb", f"select *, 1 as loaded from ({BROKEN})")
    app = declared(site, site.put("duckdb", ROWS), copy, ignore=["loaded"], key=None)
    assert "4 rows' values in loaded" in rehearse(app, app.scan("orders").incident)["refresh"].reason


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ("alter table T rename to T_base; create view T as select * from T_base", "it is a view"),
        (
            "alter table T add primary key (id); create unlogged table T2 (id int references T on delete cascade)",
            "foreign",
        ),
    ],
)
def test_a_table_whose_writes_would_reach_another_is_not_repaired(site, change, why):
    copy = site.put("postgres", BROKEN)
    site.postgres(change.replace("T", copy.rpartition(".")[2]))
    app = declared(site, site.put("duckdb", ROWS), copy)
    assert all(why in action.reason for action in rehearse(app, app.scan("orders").incident).values())


def test_a_repair_keeps_to_the_copys_filters_and_names(site):
    ours = f"select id, amount as usd, 'shop' as origin from ({BROKEN}) where id < 20 union all select 99, 1, 'other'"
    options = {"where": "id < 20", "copy_where": "origin is distinct from 'other'", "rename": {"amount": "usd"}}
    copy = site.put("duckdb", ours)
    source = site.put("iceberg", f"select id, amount, 'shop' as origin from ({ROWS})")
    app = declared(site, source, copy, **options)
    found = rehearse(app, app.scan("orders").incident, "update {copy} set usd = abs(usd) + (id = 99)::int")
    assert "outside `copy_where` are unchanged: no, 1 of 1" in found["sql"].reason
    carry_out(app, found["refresh"])
    assert site.duckdb(f"select count(*), min(usd), max(id) from {copy.removeprefix('duckdb.')}") == [(21, 0, 99)]


@pytest.mark.parametrize("side", [0, 1])
def test_on_snowflake_a_tag_that_may_mask_a_column_stops_a_repair_before_approval(site, snowflake, side):
    tables = site.put("snowflake", ROWS), site.put("snowflake", BROKEN)
    snowflake.tags[tables[side].rpartition(".")[2].upper(), "NOTE"] = "PII"
    app = declared(site, *tables, ignore="note")
    for action in rehearse(app, app.scan("orders").incident).values():
        assert (action.state, "tag PII on NOTE" in action.reason) == ("uncertified", True)


@pytest.mark.parametrize(("kind", "said"), [("dynamic", "ALTER DYNAMIC TABLE ... REFRESH"), ("iceberg", "an Iceberg")])
def test_on_snowflake_a_table_that_refuses_the_repair_is_named_before_approval(site, snowflake, kind, said):
    source, broken = site.put("snowflake", ROWS), site.put("snowflake", BROKEN).rpartition(".")[2]
    snowflake.execute(f"create {kind} table {broken}_k as select * from {broken}")
    app = declared(site, source, f"snowflake.{broken}_k")
    assert {(a.state, said in a.reason) for a in rehearse(app, app.scan("orders").incident).values()} == {
        ("uncertified", True)
    }


def test_on_snowflake_an_ignored_column_of_a_changed_row_is_not_written(site, snowflake):
    copy = site.put("snowflake", f"select * replace (if(id = 7, 0, amount) as amount) from ({ROWS})")
    app = declared(site, site.put("duckdb", ROWS), copy, ignore="note")
    action = rehearse(app, app.scan("orders").incident)["refresh"]
    snowflake.log.clear()
    assert carry_out(app, action).state == "applied"
    [update] = [sql for sql in snowflake.sql if sql.startswith('UPDATE "SHOP"."PUBLIC"')]
    assert "NOTE" not in update


def test_on_iceberg_a_commit_after_the_check_fails_the_repair_and_stays(site):
    app = declared(site, site.put("duckdb", ROWS), copy := site.put("iceberg", BROKEN))
    action = app.approvals.approve(rehearse(app, app.scan("orders").incident)["refresh"].id, "owner")

    def load(step):
        if step == "Writing":
            site.iceberg(copy).append(rows(f"select * replace (99::bigint as id) from ({ROWS}) limit 1"))

    assert app.executor.apply(action.id, execute=True, progress=load).state == "rolled_back"
    assert counts(site.again()) == ("drifted", 1, 1, 4)


def test_a_refresh_adds_no_column_that_the_copy_never_had_and_drops_none_that_may_be_the_loaders(site):
    source = site.put("duckdb", ROWS)
    app = declared(site, source, site.put("duckdb", f"select * exclude (note) from ({BROKEN})"), protected="note")
    carry_out(app, rehearse(app, app.scan("orders").incident)["refresh"])
    assert [(change.kind, change.column) for change in site.again().schema] == [("added_in_source", "note")]
    app = declared(site, source, site.put("duckdb", f"select *, 1 as batch from ({BROKEN})"))
    assert "ever had batch" in rehearse(app, app.scan("orders").incident)["refresh"].reason


def test_on_duckdb_constraints_and_defaults_stay_and_are_rehearsed(site):
    site.duckdb("create table ours (id int, n int); insert into ours values (1, 1), (2, 2), (3, 3)")
    site.duckdb("create table theirs (id int primary key, n int unique check (n < 5), batch text default 'new')")
    site.duckdb("insert into theirs values (1, 2, 'old'), (2, 1, 'old')")
    app = declared(site, "duckdb.ours", "duckdb.theirs", ignore="batch")
    assert carry_out(app, rehearse(app, app.scan("orders").incident)["refresh"]).state == "applied"
    assert site.duckdb("from theirs order by id") == [(1, 1, "old"), (2, 2, "old"), (3, 3, "new")]
    site.duckdb("update ours set n = 9 where id = 1")
    assert "constraint" in rehearse(app, app.scan("orders").incident)["refresh"].reason


def test_a_repair_is_rehearsed_and_applied_beside_a_writer_of_the_source(site, postgres):
    source, copy = site.put("postgres", ROWS), site.put("postgres", BROKEN)
    app, name = declared(site, source, copy), source.rpartition(".")[2]
    with psycopg.connect(postgres, autocommit=True) as writer, ThreadPoolExecutor(1) as pool:
        repair = pool.submit(lambda: carry_out(app, rehearse(app, app.scan("orders").incident)["refresh"]))
        while not wait([repair], 0.01).done:
            writer.execute(f"update {name} set amount = amount + 1 where id = 1")
    assert repair.result().state == "applied"
    assert counts(site.again()) == ("drifted", 0, 0, 1)
