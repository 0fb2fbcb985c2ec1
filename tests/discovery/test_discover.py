import json
import time
from pathlib import Path

import duckdb
import pytest
import yaml
from click.testing import CliRunner
from dbt.adapters.duckdb.connections import DuckDBConnectionManager
from dbt.cli.main import dbtRunner
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.schema import Schema
from pyiceberg.types import LongType, NestedField, StringType

from sentinel_dagster import Sentinel
from sentinel_dagster.cli import main
from sentinel_dagster.config import load_settings

CONNECTIONS = """\
connections:
  lake: {type: iceberg, uri: "sqlite:///catalog.db", warehouse: lake}
  local: {type: duckdb, path: warehouse.duckdb}
"""
ORDERS = "select range as id, range * 10 as amount, ['EU', 'US'][range % 2 + 1] as region, 'x' as note from range(6)"
SOURCE = "{{ source('raw', 'orders') }}"
PROJECT = {
    "dbt_project.yml": "name: store\nprofile: store\nmodels: {store: {+materialized: table}}",
    "profiles.yml": "store: {target: t, outputs: {t: {type: duckdb, path: warehouse.duckdb, "
    "config_options: {autoinstall_known_extensions: false}}}}",
    "models/eu.sql": f"with source as (select * from {SOURCE}) "
    "select id as order_id, amount from source where region = 'EU' and note <> '${HOME}: #'",
    "models/loaded.sql": "{{ config(materialized='incremental', unique_key='id') }}"
    f"select *, now() as loaded_at from {SOURCE} "
    "{% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}",
    "models/latest.sql": f"select * from {SOURCE} qualify row_number() over (partition by region order by id) = 1",
    "models/seen.sql": "{{ config(materialized='view') }}" + f"select * from {SOURCE}",
    "models/timed.sql": f"select * from {SOURCE} where note <> '{{{{ run_started_at }}}}'",
    "models/unbuilt.sql": f"select * from {SOURCE}",
    "models/schema.yml": """\
sources:
  - name: raw
    schema: main
    tables:
      - name: orders
      - name: orders_mirror
        config: {loaded_at_field: id, freshness: {error_after: {count: 2, period: hour}}}
models:
  - name: eu
    columns:
      - {name: amount, data_tests: [{unique: {config: {where: "amount > 0"}}}]}
      - {name: order_id, data_tests: [unique]}
""",
}


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sentinel.yaml").write_text(CONNECTIONS + "copies: {}\n")
    lake().create_namespace("sales")
    sql("select 1")
    return tmp_path / "sentinel.yaml"


def lake():
    return SqlCatalog("default", uri=f"sqlite:///{Path.cwd()}/catalog.db", warehouse=f"file://{Path.cwd()}/lake")


def sql(statement):
    with duckdb.connect("warehouse.duckdb", config={"autoinstall_known_extensions": False}) as database:
        result = database.sql(statement)
        return None if result is None else result.to_arrow_table()


def iceberg(name, minutes_ago=(0,)):
    """The orders, written afresh at each of these times."""
    fields = [NestedField(1, "id", LongType(), required=True), NestedField(2, "amount", LongType())]
    fields += [NestedField(3, "region", StringType()), NestedField(4, "note", StringType())]
    catalog = lake()
    table = catalog.create_table(("sales", name), Schema(*fields, identifier_field_ids=[1]))
    rows, clock = sql(ORDERS).cast(table.schema().as_arrow()), time.time
    for minutes in minutes_ago:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "time", lambda minutes=minutes: clock() - minutes * 60)
            (table.overwrite if table.current_snapshot() else table.append)(rows)


def discover(*options):
    return CliRunner().invoke(main, ["discover", *options], catch_exceptions=False)


def proposals():
    return {each["name"]: each for each in json.loads(discover("--json").stdout)["proposals"]}


def paste_and_diff(config):
    """Each proposed entry's verdict, once the output is in sentinel.yaml as it was printed."""
    config.write_text(config.read_text().replace("copies: {}\n", discover().stdout))
    sentinel = Sentinel.from_file(config)
    return {name: sentinel.diff(name).to_dict()["verdict"] for name in load_settings(config).copies}


@pytest.mark.slow
def test_dbt_models_that_copy_a_table_become_entries_that_pass(config):
    for name, text in PROJECT.items():
        (config.parent / name).parent.mkdir(exist_ok=True)
        (config.parent / name).write_text(text)
    sql(f"create table orders as {ORDERS}; create table orders_mirror as from orders")
    assert dbtRunner().invoke(["run", "--quiet", "--exclude", "unbuilt"]).success
    DuckDBConnectionManager.close_all_connections()
    config.write_text(config.read_text() + "dbt: {project: .}\n")

    found = json.loads(discover("--json").stdout)

    assert {each["name"]: each["entry"] for each in found["proposals"]} == {
        "eu": {
            "source": "local.main.orders",
            "copy": "local.main.eu",
            "rename": {"id": "order_id"},
            "columns": ["id", "amount"],
            "where": """"region" = 'EU' AND "note" <> '${HOME}: #'""",
            "key": ["id"],
        },
        "loaded": {"source": "local.main.orders", "copy": "local.main.loaded", "ignore": ["loaded_at"], "key": ["id"]},
        "orders_mirror": {"source": "local.main.orders", "copy": "local.main.orders_mirror", "max_lag": "2h"},
    }
    assert sorted(note.split()[3] for note in found["notes"]) == ["timed", "unbuilt"]
    assert paste_and_diff(config) == dict.fromkeys(["eu", "loaded", "orders_mirror"], "in_sync")
    assert "'${HOME}: #'" in load_settings(config).copies["eu"].where
    assert proposals() == {}


def test_limits_for_a_source_come_from_its_history_with_the_evidence(config, monkeypatch):
    monkeypatch.setattr("sentinel_dagster.discovery.limits._FEWEST_ROWS", 1)
    iceberg("orders", minutes_ago=(160, 120, 80, 40, 0))
    sql(f"create table orders as {ORDERS}")
    [found] = json.loads(discover("--json").stdout)["sources"]
    assert (found["entry"]["fresh_within"], found["entry"]["max_row_drop"]) == ("2h", "10%")
    assert found["entry"]["rules"]["id"] == {"not_null": True, "min": 0}
    assert "came within 40m" in found["evidence"][0]


def test_matching_schemas_take_key_and_max_lag_from_iceberg(config):
    iceberg("orders", minutes_ago=(160, 120, 80, 40, 0))
    iceberg("orders_backup", minutes_ago=(720, 480, 240, 0))
    sql(f"create table orders as select *, now() as _loaded_at from ({ORDERS}); create table regions (id int)")
    before = {path: path.read_bytes() for path in config.parent.rglob("*") if path.is_file()}

    found = proposals()

    assert {name: each["entry"] for name, each in found.items()} == {
        "orders": {
            "source": "lake.sales.orders",
            "copy": "local.main.orders",
            "ignore": ["_loaded_at"],
            "key": ["id"],
            "max_lag": "1h",
        },
        "orders_backup": {
            "source": "lake.sales.orders",
            "copy": "lake.sales.orders_backup",
            "key": ["id"],
            "max_lag": "6h",
        },
    }
    assert "The key is from the Iceberg identifier fields of lake.sales.orders." in found["orders"]["evidence"]
    assert before == {path: path.read_bytes() for path in config.parent.rglob("*") if path.is_file()}
    assert paste_and_diff(config) == {"orders": "in_sync", "orders_backup": "in_sync"}


def test_declared_copy_is_skipped_and_an_undeclared_one_leads_to_the_original(config):
    iceberg("orders")
    sql(f"create table Orders_Copy as {ORDERS}; create table for_the_board as {ORDERS}")
    config.write_text(CONNECTIONS + "copies: {for_the_board: {source: lake.sales.orders, copy: local.orders_copy}}")
    [(name, found)] = proposals().items()
    assert (name, found["confidence"]) == ("main_for_the_board", "low")
    assert found["entry"] == {"source": "lake.sales.orders", "copy": "local.main.for_the_board", "key": ["id"]}


def test_copy_that_has_drifted_is_proposed_with_nothing_to_hide_the_drift(config):
    sql("create table orders (id int primary key, amount int, region text, added text)")
    sql("create table orders_copy (id int, amount int, region text, dropped text)")
    found = proposals()["orders_copy"]
    assert found["entry"].keys() == {"source", "copy", "key"}
    assert "Only the copy has dropped, which will show as drift." in found["evidence"]
    assert paste_and_diff(config) == {"orders_copy": "drifted"}


def test_shards_are_noted_and_not_proposed():
    sql(f"create table events_2025 as {ORDERS}; create table events_2026 as {ORDERS}")
    done = discover()
    assert (done.exit_code, yaml.safe_load(done.stdout)) == (0, {"copies": {}})
    assert "events_2026 looks like local.main.events_2025, but nothing says" in done.stderr


def test_odd_names_stay_text(config):
    table = """a.b: ""c"" #\n\x1b[0m${HOME}"""
    sql(f'create table "{table}" ("no" int primary key, "b, c" int); create table "{table} copy" as from "{table}"')
    sql(f'alter table "{table} copy" add column "_x\ny: [z]" int')
    assert "\x1b" not in discover().stdout
    assert list(paste_and_diff(config).values()) == ["in_sync"]


def test_what_cannot_be_looked_at_is_reported_and_the_rest_goes_on(config):
    sql(f"create table orders as {ORDERS}; create table orders_copy as {ORDERS}")
    config.write_text(CONNECTIONS.replace("catalog.db", "gone.db") + "copies: {}\ndbt: {project: .}")
    done = discover()
    assert done.exit_code == 2
    assert list(yaml.safe_load(done.stdout)["copies"]) == ["orders_copy"]
    assert 'The connection "lake" could not be listed' in done.stderr
    assert "Run `dbt parse`" in done.stderr
