"""The demo's faults and their repairs, through the commands, with real dbt and git."""

import shutil
import subprocess
from pathlib import Path

import duckdb
import pytest

from tests.deployment.conftest import SENTINEL

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("repairs")]


def run(shop, *command, folder="."):
    return subprocess.run(command, cwd=shop.root / folder, capture_output=True, text=True)


def git(shop, *arguments):
    done = run(shop, "git", "-c", "user.name=Test", "-c", "user.email=test@localhost", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def source(shop):
    from pyiceberg.catalog.sql import SqlCatalog

    return SqlCatalog("default", uri=f"sqlite:///{shop.root}/data/catalog.db").load_table("sales.revenue_live")


def dbt_test(shop, name):
    return run(shop, SENTINEL.with_name("dbt"), "test", "--select", name, folder="dbt_project").returncode


@pytest.fixture(scope="module", autouse=True)
def built(shop):
    shop.run("demo", "reset")
    shop.run("scan")
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "The shop"]):
        git(shop, *arguments)


def test_clamping_is_rejected_and_restoring_from_the_source_lifts_the_holds(shop, monkeypatch):
    shop.run("demo", "break", "negative-amounts")
    incident = shop.json("scan", code=1)["copies"][0]["incident"]["id"]
    assert shop.held() == {"finance_daily", "large_orders", "churn_model"}
    assert shop.held("dashboards") == {"finance_dashboard", "key_accounts_dashboard"}
    with duckdb.connect(shop.root / "data/warehouse.duckdb", read_only=True) as warehouse:
        [(shown,)] = warehouse.execute("select revenue from revenue_total").fetchall()
    assert shown == sum(source(shop).scan().to_arrow()["amount"].to_pylist())
    clamp = "update {copy} set amount = 0 where amount < 0"
    found = {each["kind"]: each for each in shop.json("repair", incident, "--sql", clamp)["candidates"]}
    assert {kind: each["certified"] for kind, each in found.items()} == {"refresh": True, "patch": True, "sql": False}
    assert found["sql"]["reason"].startswith("Totals reconcile: no")
    [naive] = [each for each in found["sql"]["invariants"] if each["name"] == "dbt tests pass"]
    assert naive["holds"]
    assert "no_negative_amounts" in naive["detail"].rpartition(";")[2]
    assert "warned" not in naive["detail"]

    shop.run("approve", found["patch"]["id"])
    assert "finance_daily" in shop.json("apply", found["patch"]["id"], "--execute")["released"]
    assert shop.held() == set()
    shop.run("verify")

    [test] = (shop.root / ".sentinel/prevention" / incident).glob("tests/*.sql")
    added = shutil.copy(test, shop.root / "dbt_project/tests")
    assert dbt_test(shop, test.stem) == 0
    shop.run("demo", "break", "negative-amounts")
    monkeypatch.setenv("SENTINEL_BYPASS", "to see dbt's own test fail")
    assert dbt_test(shop, test.stem) == 1
    monkeypatch.delenv("SENTINEL_BYPASS")
    Path(added).unlink()
    assert incident in shop.json("scan", code=1)["copies"][0]["incident"]["diagnosis"]["recalls"]
    shop.run("demo", "fix")
    shop.run("gate", "large_orders")


def test_a_stale_copy_names_the_snapshot_that_it_equals(shop):
    snapshot = source(shop).current_snapshot().snapshot_id
    shop.run("demo", "break", "stale")
    assert f"equals source snapshot {snapshot}" in shop.run("scan", code=1)
    tables = {"churn_model", "discount_report", "finance_daily", "large_orders", "regional_orders"}
    assert shop.held() == tables | {"stg_orders", "revenue_total"}
    shop.run("demo", "fix")
    shop.run("gate", "large_orders")


def test_a_dropped_column_is_taken_out_of_the_models_below_the_staging_model(shop):
    shop.run("demo", "break", "dropped-column")
    incident = shop.json("scan", code=1)["copies"][0]["incident"]["id"]
    printed = run(shop, SENTINEL, "repair", incident).stdout
    assert "In discount_report, stop selecting discount_pct." in " ".join(printed.split())
    shop.run("demo", "fix")
    shop.run("gate", "discount_report")


@pytest.mark.parametrize(("fault", "spared"), [("bad-source", {"discount_report"}), ("stalled-source", set())])
def test_a_fault_of_the_source_is_one_incident_there_and_no_refresh_is_certified(shop, fault, spared):
    shop.run("demo", "break", fault)
    incident = shop.json("scan", code=1)["sources"][0]["incident"]
    assert [each["asset"] for each in shop.json("incidents")["incidents"] if each["state"] == "open"] == [
        "revenue_live"
    ]
    assert {"finance_daily", "large_orders", "discount_report"} - shop.held() == spared
    assert not any(each["certified"] for each in shop.json("repair", incident["id"], code=1)["candidates"])
    shop.run("demo", "fix")
    shop.run("scan")
    assert shop.held() == set()


def test_a_renamed_column_gets_a_minimal_branch_and_leaves_production_alone(shop):
    source(shop).update_schema().rename_column("customer_id", "buyer_id").commit()
    incident = shop.json("scan", code=1)["copies"][0]["incident"]["id"]
    assert shop.held() == {"regional_orders", "large_orders", "churn_model"}
    warehouse, manifest = shop.root / "data/warehouse.duckdb", shop.root / "dbt_project/target/manifest.json"
    before, base = warehouse.read_bytes(), shutil.copy(manifest, shop.root / ".sentinel/base.json")

    found = {each["kind"]: each for each in shop.json("repair", incident)["candidates"]}
    assert {kind: each["certified"] for kind, each in found.items()} == {"refresh": False, "dbt_change": True}
    change = found["dbt_change"]
    [built] = [each["detail"] for each in change["invariants"] if each["name"] == "the affected models build"]
    assert built == "stg_orders, large_orders, regional_orders, churn_model and revenue"
    assert (warehouse.read_bytes() == before, git(shop, "status", "--short")) == (True, "")
    assert git(shop, "diff", "--shortstat", "HEAD", change["branch"]).split(", ")[1:] == [
        "1 insertion(+)",
        "1 deletion(-)\n",
    ]

    shop.run("approve", change["id"])
    shop.run("apply", change["id"], "--execute")
    assert "regional_orders" in shop.held()
    git(shop, "merge", "-q", change["branch"])
    shop.run("scan")
    assert shop.held() == set()
    assert incident in shop.run("check-change", manifest, base, code=1)
