"""The whole story on the Snowflake deployment, through the real connector and dbt-snowflake.

`make test-live` plays it in your own account. It replaces, and then drops, the databases SENTINEL_SHOP and
SENTINEL_SHOP_SHARE there, and leaves the two roles and the warehouse of snowflake_sql/.
"""

import os
import re
import subprocess
import sys
from contextlib import ExitStack

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.deployment.conftest import Shop

pytestmark = pytest.mark.slow
NEEDED = ("SNOWFLAKE_ACCOUNT", "SNOWFLAKE_USER", "SNOWFLAKE_KEY_PATH")
MARTS = {"discount_report", "finance_daily", "large_orders", "regional_orders"}


def on_loopback(stack, root):
    from tests.standins.snowflake import snowflake

    account, key = stack.enter_context(snowflake()), rsa.generate_private_key(65537, 2048)
    account.public_key = key.public_key()
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (root / "key.p8").write_bytes(key.private_bytes(*form))
    given = {"ACCOUNT": "shop", "USER": "ME", "KEY_PATH": root / "key.p8", "HOST": "127.0.0.1", "PORT": account.port}
    patch = stack.enter_context(pytest.MonkeyPatch.context())
    for name, value in (given | {"PROTOCOL": "http"}).items():
        patch.setenv(f"SNOWFLAKE_{name}", str(value))


def query(shop, *statements):
    """The last one's first row, by the deployment's own login."""
    script = "from assets.storage_snowflake import warehouse\nwith warehouse() as cursor:\n"
    script += f"    print(*[cursor.execute(sql).fetchone() for sql in {statements!r}][-1])"
    return subprocess.run(
        [sys.executable, "-c", script], cwd=shop.root, check=True, capture_output=True, text=True
    ).stdout.split()


@pytest.fixture(scope="module", params=["loopback", pytest.param("live", marks=pytest.mark.live)])
def shop(request, tmp_path_factory, warm_python):
    shop = Shop(tmp_path_factory.mktemp("shop"))
    with ExitStack() as stack:
        if request.param == "loopback":
            on_loopback(stack, shop.root)
        elif not all(map(os.environ.get, NEEDED)):
            pytest.skip(f"set {', '.join(NEEDED)}")
        shop.run("init", ".", "--warehouse", "snowflake")
        if request.param == "live":
            stack.callback(query, shop, *(f"drop database if exists sentinel_shop{end}" for end in ("", "_share")))
        shop.played = shop.run("demo", "play")
        yield shop


def broken(shop, fault):
    shop.run("demo", "break", fault)
    [incident] = [copy["incident"] for copy in shop.json("scan", code=1)["copies"] if copy["incident"]]
    return incident


def test_a_dropped_column_holds_one_report_in_a_dagster_run_until_it_is_back(shop):
    *_, found, held, _, released = (" ".join(text.split()) for text in re.split(r"\n\d\. .*\n", shop.played))
    assert "discount_pct" in found.lower() and "Diagnosis" in found
    built, not_built = held.split("not built")
    assert all(name in built for name in {*MARTS, "churn_model", "revenue_copy"} - {"discount_report"})
    assert "discount_report" in not_built and "discount_report" not in built
    assert re.search(r"released [\w, ]*discount_report", released) and "not built" not in released
    assert [incident["state"] for incident in shop.json("incidents")["incidents"]] == ["resolved"]


def test_a_stale_copy_is_rehearsed_approved_repaired_and_released(shop):
    incident = broken(shop, "stale")
    assert (incident["kind"], incident["diagnosis"]["root_asset"]) == ("stale", "revenue_copy")
    assert shop.held() >= MARTS | {"churn_model"}
    assert query(shop, "select orders from sentinel_shop.main.revenue_total") == ["120000"]
    [refresh] = [each for each in shop.json("repair", incident["id"])["candidates"] if each["kind"] == "refresh"]
    assert refresh["certified"], refresh["reason"]
    shop.run("approve", refresh["id"])
    assert "finance_daily" in shop.json("apply", refresh["id"], "--execute")["released"]
    assert shop.held() == set()
    assert query(shop, "select orders from sentinel_shop.main.revenue_total") == ["120500"]


def test_a_share_that_stopped_following_its_source_is_named_though_its_copy_is_in_sync(shop):
    incident = broken(shop, "stopped-share")
    assert (incident["asset"], incident["diagnosis"]["root_asset"]) == ("customers_share", "customers_share")
    assert shop.held() == {"customers_copy", "churn_model"}
    shop.run("demo", "fix")
    assert {copy["verdict"] for copy in shop.json("scan")["copies"]} == {"in_sync"}
    assert shop.held() == set()
