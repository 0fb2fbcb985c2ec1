"""Real dbt, through dagster-dbt."""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import dagster as dg
import pytest
import yaml
from dagster_dbt import DbtCliResource, dbt_assets

from tests.orchestration.assets import built, held, reads

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("warm_python")]

BIN = Path(sys.executable).parent


@pytest.fixture(autouse=True)
def offline_dbt(tmp_path, monkeypatch):
    """dagster-dbt runs `dbt --version`, which would ask a package registry."""
    script = tmp_path / "bin/dbt"
    script.parent.mkdir()
    script.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec echo {version("dbt-core")}\nexec "{BIN}/dbt" "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{script.parent}{os.pathsep}{os.environ['PATH']}")


def write_dbt(project, models, columns=None, sources=("orders",)):
    folder = project.root / "dbt"
    (folder / "models").mkdir(parents=True, exist_ok=True)
    output = {
        "type": "duckdb",
        "path": str(project.root / "shop.duckdb"),
        "config_options": {"autoinstall_known_extensions": False},
    }
    tables = [{"name": name, "config": {"meta": {"dagster": {"asset_key": [name]}}}} for name in sources]
    documents = {
        "dbt_project.yml": {"name": "shop", "profile": "shop", "models": {"+materialized": "table"}},
        "profiles.yml": {"shop": {"target": "test", "outputs": {"test": output}}},
        "models/schema.yml": {
            "sources": [{"name": "raw", "schema": "main", "tables": tables}],
            "models": [{"name": model, "columns": listed} for model, listed in (columns or {}).items()],
        },
    }
    for name, document in documents.items():
        (folder / name).write_text(yaml.safe_dump(document))
    for name, sql in models.items():
        words = {word: f"{{{{ ref('{word}') }}}}" for word in models} | {
            w: f"{{{{ source('raw', '{w}') }}}}" for w in sources
        }
        (folder / f"models/{name}.sql").write_text(" ".join(words.get(word, word) for word in sql.split(" ")))
    subprocess.run([BIN / "dbt", "parse", "--quiet"], cwd=folder, check=True)
    return folder


def guarded(project, folder, *more):
    @dbt_assets(manifest=json.loads((folder / "target/manifest.json").read_text()))
    def models(context: dg.AssetExecutionContext, dbt: DbtCliResource):
        yield from dbt.cli(["build"], context=context).stream()

    return project.guard(dg.Definitions([models, *more], resources={"dbt": DbtCliResource(project_dir=str(folder))}))


def tables(project):
    return {name for (name,) in project.sql("show tables")} - {"orders", "live_orders"}


def test_siblings_build_in_the_same_invocation_also_beside_a_held_python_asset(project, launch):
    @dg.asset(**reads("amount"))
    def forecast() -> int:
        raise AssertionError("it ran")

    models = {
        "large": "select id from orders where amount > 100",
        "discounts": "select id, discount from orders",
        "planned": "select * from forecast",
    }
    related = {
        "name": "id",
        "data_tests": [{"relationships": {"arguments": {"to": "ref('discounts')", "field": "id"}}}],
    }
    folder = write_dbt(project, models, {"large": [related]}, sources=("orders", "forecast"))
    project.corrupt()
    result = launch(guarded(project, folder, forecast))
    assert (result.success, built(result), tables(project)) == (True, {"discounts"}, {"discounts"})
    assert set(held(result)) == {"forecast", "large", "planned"}


def test_a_copy_that_is_a_model_is_refreshed_released_and_built_on_in_one_run(project, launch):
    models = {"orders": "select * from live_orders", "totals": "select sum(amount) as total from orders"}
    defs = guarded(project, write_dbt(project, models, sources=("live_orders",)))
    project.corrupt()
    defs.resolve_job_def("sentinel_scan").execute_in_process()
    assert project.held() == {"totals"}
    result = launch(defs)
    assert (result.success, built(result), project.held()) == (True, {"orders", "totals"}, set())
    assert project.sql("from totals") == [(1900,)]


def test_failures_open_one_incident_at_each_root_and_hold_by_column(project, launch):
    models = {
        "staged": "select id, amount as price from orders",
        "passed_on": "select * from staged",
        "first_casualty": "select sum(amount) as total from staged",
        "second_casualty": "select p.amount from passed_on p",
        "report": "select total from first_casualty",
        "gappy": "select id, nullif(discount, 0) as discount from orders",
        "on_discount": "select discount from gappy",
        "on_id": "select id from gappy",
    }
    folder = write_dbt(project, models, {"gappy": [{"name": "discount", "data_tests": ["not_null"]}]})
    assert not launch(guarded(project, folder)).success
    incidents = {i.asset: {(f.asset, f.kind) for f in i.findings} for i in project.read("incidents")}
    assert incidents == {
        "staged": {("first_casualty", "failed_run"), ("second_casualty", "failed_run")},
        "gappy": {("gappy", "failed_check")},
    }
    assert project.held() == {"report", "on_discount"}


def test_the_scaffolded_project_is_guarded_by_the_documented_lines(project):
    models = {"base_0": "select * from orders"}
    for number in range(1, 16):
        models[f"amounts_{number}"] = f"select id, amount from {f'amounts_{number - 1}' if number > 1 else 'base_0'}"
        models[f"discounts_{number}"] = f"select id from orders where discount < {number}"
    folder = write_dbt(project, models)
    scaffold = [BIN / "dagster-dbt", "project", "scaffold", "--project-name", "shop_defs", "--dbt-project-dir", folder]
    subprocess.run(scaffold, cwd=project.root, check=True, capture_output=True)
    with (project.root / "shop_defs/shop_defs/definitions.py").open("a") as definitions:
        definitions.write(
            f"\nfrom sentinel_dagster import Sentinel\ndefs = Sentinel.from_file({str(project.config)!r}).guard(defs)\n"
        )
    project.configure(dbt={"project": "dbt"}, dagster={"definitions": "shop_defs/shop_defs/definitions.py"})
    project.corrupt()

    command = [BIN / "dagster", "asset", "materialize", "-m", "shop_defs.definitions", "--select", "*"]
    done = subprocess.run(command, cwd=project.root / "shop_defs", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert tables(project) == {name for name in models if name.startswith("discounts")}
    assert project.held() == {name for name in models if not name.startswith("discounts")}
    assert subprocess.run([BIN / "sentinel", "scan"], cwd=project.root, capture_output=True).returncode == 1
    assert len(project.read("graphs")) == 1


def test_a_job_that_selects_downstream_of_a_copy_runs_though_a_dashboard_is_there(project, instance):
    folder = write_dbt(project, {"large": "select id from orders where amount > 100"})
    exposure = {"name": "sales", "type": "dashboard", "owner": {"name": "finance"}, "depends_on": ["ref('large')"]}
    (folder / "models/exposures.yml").write_text(yaml.safe_dump({"exposures": [exposure]}))
    subprocess.run([BIN / "dbt", "parse", "--quiet"], cwd=folder, check=True)
    defs = guarded(project, folder, dg.asset(name="orders")(lambda: None))
    defs = dg.Definitions.merge(defs, dg.Definitions(jobs=[dg.define_asset_job("below", 'key:"orders"+')]))
    assert built(defs.resolve_job_def("below").execute_in_process(instance=instance)) == {"orders", "large"}
    project.corrupt()
    result = defs.resolve_job_def("below").execute_in_process(instance=instance)
    assert (built(result), set(held(result))) == ({"orders"}, {"large"})
    assert defs.resolve_asset_graph().get(dg.AssetKey("sales")).parent_keys == {dg.AssetKey("large")}
