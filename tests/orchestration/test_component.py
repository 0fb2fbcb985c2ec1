"""A project whose only mention of Sentinel is one defs.yaml."""

import sys

import dagster as dg
import pytest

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
