"""A project whose only mention of Sentinel is one defs.yaml."""

import sys

import dagster as dg
import pytest
import yaml

ASSETS = """
import dagster as dg

@dg.asset
def orders(): ...

@dg.asset(deps=[orders])
def totals(): ...

@dg.asset
def weather(): ...
"""
COMPONENT = "type: sentinel_dagster.SentinelComponent\n"


@pytest.fixture
def load(project, monkeypatch, request):
    package = project.root.name
    (folder := project.root / package / "defs").mkdir(parents=True)
    (project.root / "pyproject.toml").write_text(f'[tool.dg.project]\nroot_module = "{package}"\n')
    monkeypatch.syspath_prepend(project.root)
    request.addfinalizer(lambda: [sys.modules.pop(name) for name in [*sys.modules] if name.startswith(package)])

    def load(files):
        for name, text in (files | {"__init__.py": ""}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        return dg.load_from_defs_folder(path_within_project=project.root)

    return load


@pytest.mark.parametrize("place", ["a_first", "z/last"])
def test_it_guards_the_other_components_wherever_it_stands(project, load, launch, place):
    defs = load({"shop/assets.py": ASSETS, f"{place}/defs.yaml": COMPONENT})
    project.corrupt()
    built = {event.asset_key.path[0] for event in launch(defs, "totals", "weather").get_asset_materialization_events()}
    assert built == {"weather"}


def test_it_refuses_a_file_that_it_shares(load):
    with pytest.raises(Exception, match="Error while building") as raised:
        load({"both/defs.yaml": f"{COMPONENT}---\ntype: dagster.DefsFolderComponent\n"})
    assert "a folder of its own" in str(raised.getrepr(chain=True))


def test_a_loaders_asset_is_found_by_the_name_that_it_gives_its_table(project):
    project.sql('create table "SalesOrder" as select 1 id; create table sales_order as select 1 id')
    project.configure(copies={"sales": {"source": "db.SalesOrder", "copy": "db.main.sales_order", "loader": "dlt"}})
    loaded = dg.AssetSpec("dlt_erp_SalesOrder", metadata={"dagster/table_name": "SalesOrder"})
    checks = project.guard(dg.Definitions([loaded])).resolve_asset_graph().asset_check_keys
    assert loaded.key in {check.asset_key for check in checks}


@pytest.mark.parametrize(
    ("defaults", "stream", "asset", "table"),
    [
        ({"object": "raw.{stream_table}"}, None, "target/public/sales", "sales"),
        ({"object": "{target_schema}.{stream_schema}_{stream_table_lower}"}, {}, "target/public/sales", "public_sales"),
        ({"object": "raw.{stream_name}"}, {"meta": {"dagster": {"asset_key": "loaded"}}}, "loaded", "public_sales"),
        ({"object": "other.{stream_table}"}, {"object": "raw.sales"}, "target/raw/sales", "sales"),
    ],
)
def test_a_sling_asset_is_found_by_the_table_that_its_stream_loads(
    project, load, launch, defaults, stream, asset, table
):
    project.sql("create schema public; create table public.sales as select 1 id")
    project.sql(f"create schema raw; create table raw.{table} as select 2 id")
    project.configure(copies={"sales": {"source": "db.public.sales", "copy": f"db.raw.{table}"}})
    replication = {"source": "APP", "target": "DB", "defaults": defaults, "streams": {"public.sales": stream}}
    component = {"replications": [{"path": "replication.yaml"}]}
    defs = load(
        {
            "load/defs.yaml": f"type: dagster_sling.SlingReplicationCollectionComponent\nattributes: {component}",
            "load/replication.yaml": yaml.safe_dump(replication),
            "shop.py": f"{ASSETS}\n@dg.asset(deps=[{asset.split('/')}])\ndef margin(): ...",
            "guard/defs.yaml": COMPONENT,
        }
    )
    built = {event.asset_key.path[0] for event in launch(defs, "margin", "totals").get_asset_materialization_events()}
    assert built == {"totals"}
    assert [finding.asset for finding in project.read("findings")] == [asset]
