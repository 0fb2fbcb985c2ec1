"""The demo's story under the real daemon, seen through Chromium."""

import os
import re

import dagster as dg
import pytest
from playwright.sync_api import expect

from tests import browser
from tests.dagster_dev import serving, until
from tests.deployment.conftest import SENTINEL
from tests.standins.postgres import free_port

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("story")]
DASHBOARDS = ("discount_dashboard", "finance_dashboard", "key_accounts_dashboard", "regional_dashboard")


def test_a_dropped_column_is_found_held_and_released(shop, program):
    chromium, port = program(*browser.NAMES), free_port()
    expect.set_options(timeout=90_000)

    def dagster():
        return serving([SENTINEL, "demo", "ui", "--port", str(port)], shop.root, port)

    def check(asset, name):
        from sentinel_dagster.integrations.dagster.internals import latest_evaluations

        key = dg.AssetCheckKey(dg.AssetKey(asset), name)
        evaluation = latest_evaluations(instance, [key]).get(key)
        return evaluation and ("passed" if evaluation.passed else "failed")

    def finished(job):
        return [run for run in instance.get_runs(dg.RunsFilter(job_name=job)) if run.is_finished]

    def show(path, text, picture):
        page.goto(url + path)
        expect(page.get_by_text(text).first).to_be_visible()
        keep(picture)
        page.goto("about:blank")  # an open page polls the server, and redraws

    def keep(picture):
        if folder := os.environ.get("SENTINEL_SCREENSHOTS"):
            page.wait_for_timeout(4000)
            page.screenshot(path=f"{folder}/{picture}.png")

    with dagster() as url, dg.DagsterInstance.from_config(str(shop.root / ".dagster")) as instance:
        shop.run("demo", "break", "dropped-column")
        until(lambda: check("revenue_copy", "sentinel_schema") == "failed")
        assert until(lambda: finished("sentinel_incident"))[0].is_success
        assert shop.held() == {"discount_report"}

    with (
        dagster() as url,
        dg.DagsterInstance.from_config(str(shop.root / ".dagster")) as instance,
        browser.open_page(chromium) as page,
    ):
        show("/assets/revenue_copy?view=checks&checkDetail=sentinel_schema", "Held: discount_report.", "check")
        show(
            "/assets/revenue_copy?view=checks&checkDetail=sentinel_schema", "nothing keeps those values current", "why"
        )
        show("/assets/revenue_copy", "Restore discount_pct in revenue_live", "copy")
        show("/assets/discount_report", "sentinel snooze discount_report --incident", "held")

        page.goto(f"{url}/asset-groups")
        page.get_by_role("button", name=re.compile("Materialize all")).click()
        until(lambda: instance.get_runs(dg.RunsFilter(job_name="__ASSET_JOB")))
        page.goto("about:blank")
        (run,) = until(lambda: finished("__ASSET_JOB"))
        events = instance.all_logs(run.run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION)
        built = {event.dagster_event.asset_key.to_user_string() for event in events}
        assert run.is_success
        assert built == {
            "revenue_copy",
            "customers_copy",
            "stg_orders",
            "revenue_total",
            "finance_daily",
            "regional_orders",
            "large_orders",
            "churn_model",
        }
        show(f"/runs/{run.run_id}?levels=warning", "discount_report may not run", "run")
        show(
            "/assets/discount_report?view=checks&checkDetail=sentinel_hold",
            "It needs stg_orders.discount_pct",
            "hold",
        )
        assert [check(name, "sentinel_hold") for name in DASHBOARDS] == ["failed", "passed", "passed", "passed"]
        show("/asset-groups", "discount_dashboard", "lineage")
        assert (shop.held(), len(finished("sentinel_incident"))) == ({"discount_report"}, 1)

        shop.run("demo", "fix")
        shop.run("demo", "refresh")
        until(lambda: check("discount_report", "sentinel_hold") == "passed")
        show(
            "/assets/revenue_copy?view=checks&checkDetail=sentinel_rows",
            "All 120,000 rows are equal in 6 columns",
            "passed",
        )
    assert shop.held() == set()
    assert [incident["state"] for incident in shop.json("incidents")["incidents"]] == ["resolved"]
