"""One entry for many tables, and what loaders do to them."""

import json

import pytest
import yaml
from click.testing import CliRunner

from sentinel_dagster.cli import main
from tests.compare.engines import counts


def scan(project, entry=None, **top):
    connections = {"db": {"type": "duckdb", "path": "shop.duckdb"}}
    copies = {"erp": {"source": "db.app.*", "copy": "db.raw.*"} | (entry or {})}
    project.config.write_text(
        yaml.safe_dump({"connections": connections, "copies": copies, "find_phantoms": False, **top})
    )
    done = CliRunner().invoke(main, ["scan", "--json", "--config", str(project.config)])
    report = json.loads(done.stdout)
    return {each["name"]: (each["verdict"], each["changed"]) for each in report["copies"]}, report["warnings"]


def run(project, *arguments):
    return CliRunner().invoke(main, [*arguments, "--config", str(project.config)]).output


def add(project, name, copy="{0}"):
    project.sql(
        f"create schema if not exists app; create schema if not exists raw;"
        f"create table app.{name} (id int primary key, n double); insert into app.{name} values (1, 1), (2, 2);"
        + (f"create table raw.{copy.format(name)} as from app.{name}" if copy else "")
    )


def test_tables_are_paired_as_they_come_with_their_primary_keys(project):
    add(project, "a")
    add(project, "b", copy=None)
    verdicts, [warning] = scan(project)
    assert verdicts == {"erp.a": ("in_sync", 0)} and "db.app.b has no copy" in warning
    project.sql("create table raw.b as select id, n + 1 n from app.b")
    assert scan(project) == ({"erp.a": ("in_sync", 0), "erp.b": ("drifted", 2)}, [])


def test_a_dropped_copy_is_an_error_that_stops_no_other(project):
    for name in "ab":
        add(project, name)
    scan(project)
    project.sql("drop table raw.a")
    assert scan(project)[0] == {"erp.a": ("error", 0), "erp.b": ("in_sync", 0)}
    assert scan(project, {"exclude": "a*"})[0]["erp.b"] == ("in_sync", 0)


def test_a_tables_options_win_over_the_entrys_and_those_over_the_defaults(project):
    for name in "ab":
        add(project, name, "erp_{0}")
        project.sql(f"update raw.erp_{name} set n = n + 0.25")
    entry, loose = {"copy": "db.raw.erp_*"}, {"tolerance": {"n": 1}}
    assert {*scan(project, entry, defaults=loose)[0].values()} == {("in_sync", 0)}
    strict = {"tables": {"b": {"tolerance": {"n": 0.1}}}}
    assert scan(project, entry | strict, defaults=loose)[0] == {"erp.a": ("in_sync", 0), "erp.b": ("drifted", 2)}


def test_an_entry_that_matches_nothing_says_so(project):
    assert "matches no table" in scan(project)[1][0]
    for command in ("doctor", "plan"):
        assert "matches no table" in run(project, command)


def test_an_option_that_matches_no_table_says_so_and_a_protected_one_masks_every_value(project):
    add(project, "a")
    project.sql("update raw.a set n = 4242")
    _, warnings = scan(project, {"watermark": "updatd", "tables": {"b": {"trim": True}}, "protected": "m"})
    assert all(
        any(f'{option} names "{name}"' in each for each in warnings)
        for option, name in [("watermark", "updatd"), ("tables", "b")]
    )
    assert "every value is masked" in (shown := run(project, "diff")) and "4242" not in shown
    assert scan(project, defaults={"protected": "email", "ignore": "notes"})[1] == []
    assert "4242" in run(project, "diff")


def test_impact_takes_a_column_by_the_name_that_it_had_before_its_loader(project):
    project.sql('create schema app; create table app.orders as select id, amount "netAmount" from live_orders')
    project.sql("create schema raw; create table raw.orders as select id, amount net_amount from live_orders")
    scan(project, {"loader": "dlt"})
    project.app({"net": "select net_amount from orders", "ids": "select id from orders"}).scan("erp.orders")
    report = json.loads(run(project, "impact", "app.orders.netAmount", "--json"))
    assert {each["name"]: each["decision"] for each in report["assets"]} == {"net": "hold", "ids": "continue"}
    project.configure({"source": 'db.app."orders"', "copy": "db.raw.orders", "loader": "dlt"})
    project.app({"net": "select net_amount from orders"}).scan("orders")
    assert json.loads(run(project, "impact", "db.app.orders.netAmount", "--json"))["assets"][0]["decision"] == "hold"


SOURCE = """select 1 id, 5 "totalCents", timestamp '2026-01-02 03:04:05.678901' "createdAt", date '1969-12-31' due,
    '{"a": [1, 2]}'::json "extraData" """
LOADED = """select id, 5 total_cents, {}, '{{"a":[1,2]}}' extra_data, {} from (values (1), (2)) t(id)"""
TIMES = "timestamptz '2026-01-02 03:04:05.678901+00' created_at, date '1969-12-31' due"


@pytest.mark.parametrize(
    ("loader", "times", "own"),
    [
        ("dlt", TIMES, "'x' _dlt_id, if(id = 2, now(), null) _dlt_valid_to"),
        ("fivetran", TIMES, "now() _fivetran_synced, id = 2 _fivetran_deleted"),
        ("sling", TIMES, "1 _sling_loaded_at, if(id = 2, '2026-01-03', null) _sling_deleted_at"),
        ("airbyte", TIMES, "'x' _airbyte_raw_id, if(id = 2, '2026-01-03', null) _ab_cdc_deleted_at"),
        ("debezium", "1767323045678901 created_at, -1 due", "(id = 2)::varchar __deleted, 'u' __op"),
    ],
)
def test_a_loaders_names_columns_deletes_and_times_are_no_drift_and_a_wrong_value_is(site, loader, times, own):
    site.duckdb(f"create table source as {SOURCE}; create table copy as {LOADED.format(times, own)}")
    found = site.compare("duckdb.main.source", "duckdb.main.copy", loader=loader)
    assert (counts(found), found.schema) == (("in_sync", 0, 0, 0), ())
    site.duckdb("update copy set total_cents = 6, due = due + 1")
    assert site.again().changed_columns == {"totalCents": 1, "due": 1}


def test_discover_names_the_loader_and_leaves_out_its_staging_tables(project):
    columns = "id int, total_cents int, created_at date, ship_to text, _dlt_id text"
    project.sql(
        f"create schema erp; create schema erp_staging; create table erp.sales_order ({columns});"
        f"create table erp_staging.sales_order ({columns});"
        'create table "SalesOrder" (id int primary key, "totalCents" int, "createdAt" date, "shipTo" text)'
    )
    proposed = yaml.safe_load(CliRunner().invoke(main, ["discover", "--config", str(project.config)]).stdout)
    entry = {"source": "db.main.SalesOrder", "copy": "db.erp.sales_order", "loader": "dlt", "key": ["id"]}
    assert proposed == {"copies": {"sales_order": entry}}
