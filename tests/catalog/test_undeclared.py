"""Copies that sentinel.yaml doesn't name: those that DataHub declares, and phantoms."""

from datetime import timedelta
from unittest import mock

import dagster as dg
import pytest
import yaml

from tests.catalog.metadata import LIVE, ORDERS, dataset, lineage, schema, tags
from tests.project import MODELS

MIRROR = dataset("refunds")


@pytest.fixture
def mirror(project, hub):
    project.sql("create table refunds as from live_orders")
    hub.connect(tags={"copy": "mirror", "source": "original"})
    hub.put(LIVE, globalTags=tags("original"))
    hub.put(MIRROR, globalTags=tags("mirror"), upstreamLineage=lineage(LIVE))
    hub.put(ORDERS, globalTags=tags("mirror"))
    return hub


def phantoms(project):
    assert project.app().phantoms.run() == []
    return {finding.asset: finding for finding in project.read("findings", kind="phantom")}


def test_a_copy_declared_in_datahub_alone_is_scanned_gated_and_kept_until_it_passes(project, mirror, sentinel):
    found = sentinel("scan", "--json")
    assert [copy["name"] for copy in found["copies"]] == ["orders", "refunds"] and not found["phantoms"]
    project.sql("update refunds set amount = -1 where id = 1")
    app = project.app(MODELS | {"paid": "select sum(amount) from refunds", "count": "select count(id) from refunds"})
    assert {name: c.may_run for name, c in app.gate.decide(["paid", "count"]).items()} == {"paid": False, "count": True}
    assert sentinel("diff", "refunds", "--json", code=1)["copies"][0]["changed"] == 1

    mirror.put(MIRROR, globalTags=tags())
    assert len(sentinel("scan", "--json", code=1)["copies"]) == 2
    project.sql("create or replace table refunds as from live_orders")
    assert len(sentinel("scan", "--json")["copies"]) == 2
    assert len(sentinel("scan", "--json")["copies"]) == 1


def test_declared_copies_outlast_an_outage_and_one_that_cannot_be_checked_is_named(project, mirror, sentinel):
    mirror.put(dataset("far", "hive"), globalTags=tags("mirror"), upstreamLineage=lineage(LIVE))
    mirror.put(dataset("orphan"), globalTags=tags("mirror"))
    warnings = " ".join(sentinel("scan", "--json")["warnings"])
    assert "No single connection leads to" in warnings and "Nothing upstream of it is tagged original" in warnings
    mirror.token = "another"
    found = sentinel("scan", "--json")
    assert len(found["copies"]) == 2 and "may be missing" in found["warnings"][0]


def test_a_phantom_is_a_warning_with_an_entry_that_adopts_it(project, sentinel):
    assert sentinel("scan", "--json")["phantoms"] == []
    project.sql("create table scratch as from orders where id < 15")
    assert "Read db.main.live_orders in place" in sentinel("scan")
    (finding,) = phantoms(project).values()
    assert (finding.severity, finding.incident, project.held()) == ("warn", None, set())
    project.configure(copies=yaml.safe_load(finding.evidence["entry"])["copies"])
    found = sentinel("scan", "--json", code=1)
    assert found["phantoms"] == [] and {c["name"]: c["missing"] for c in found["copies"]} == {"orders": 0, "scratch": 5}


def test_views_models_other_data_and_listed_tables_are_no_phantoms(project):
    project.configure(not_phantoms="*.backup_*")
    project.sql(
        """create view window_on_it as from live_orders; create table large as from orders;
        create table backup_2026 as from orders; create table template as from orders limit 0;
        create table elsewhere as select * replace (id + 100 as id) from orders; create table "it's" as from orders"""
    )
    assert list(phantoms(project)) == ["db.main.it's"]
    project.sql("""drop table "it's" """)
    assert phantoms(project) == {}


def test_a_phantom_stays_while_its_connection_cannot_be_listed(project):
    project.sql("create table scratch as from orders")
    phantoms(project)
    (project.root / "shop.duckdb").unlink()
    assert "incomplete" in project.app().phantoms.run()[0] and project.read("findings", kind="phantom")


def test_lineage_leads_to_narrow_and_unreachable_phantoms(project, hub):
    project.sql("create table narrow as select id, email from live_orders")
    assert phantoms(project) == {}
    hub.put(dataset("narrow"), upstreamLineage=lineage(LIVE))
    hub.put(far := dataset("far", "hive"), upstreamLineage=lineage(LIVE, kind="COPY"))
    hub.put(dataset("sums", "hive"), upstreamLineage=lineage(LIVE), schemaMetadata=schema("total"))
    found = phantoms(project)
    assert (
        found.keys() == {"db.main.narrow", far} and "columns: [id, email]" in found["db.main.narrow"].evidence["entry"]
    )
    project.app().catalog_sync.write_back()
    assert all("stale-copy-risk" in str(hub.get(urn, "globalTags")) for urn in (far, dataset("narrow")))


def test_a_declared_copy_is_scanned_like_any_other_and_has_asset_checks_from_the_next_load(project, mirror):
    defs = project.guard(dg.Definitions())
    sensor, job = defs.resolve_sensor_def("sentinel_scan_on_change"), defs.resolve_job_def("sentinel_scan")
    project.app().catalog_events.follow()

    def tick():
        with mock.patch.object(instance, "report_runless_asset_event") as report:
            requests = sensor.evaluate_tick(dg.build_sensor_context(instance, definitions=defs)).run_requests
        found = [call.args[0] for call in report.call_args_list]
        for request in requests:
            found += job.execute_in_process(request.run_config, instance=instance).get_asset_check_evaluations()
        return {each.check_name: each.passed for each in found if each.asset_key == dg.AssetKey("refunds")}

    with dg.DagsterInstance.ephemeral() as instance:
        assert (tick(), tick()) == ({"sentinel_schema": True, "sentinel_rows": True, "sentinel_freshness": True}, {})
        project.sql("delete from refunds where id = 1")
        assert not tick()["sentinel_rows"]
    checks = project.guard(dg.Definitions()).resolve_asset_graph().asset_check_keys
    assert dg.AssetCheckKey(dg.AssetKey("refunds"), "sentinel_rows") in checks


def test_the_daemon_finds_phantoms(project, mirror):
    defs = project.guard(dg.Definitions())
    sensor, job = defs.resolve_sensor_def("sentinel_catalog"), defs.resolve_job_def("sentinel_undeclared")

    def tick():
        requests = sensor.evaluate_tick(dg.build_sensor_context(instance, definitions=defs)).run_requests
        return [job.execute_in_process(request.run_config).success for request in requests]

    with dg.DagsterInstance.ephemeral() as instance:
        assert (tick(), tick(), project.read("findings")) == ([True], [], [])
        project.sql("create table scratch as from orders")
        assert (tick(), tick()) == ([True], [])
    assert {(f.asset, f.kind) for f in project.read("findings")} == {("db.main.scratch", "phantom")}
    project.skew = timedelta(hours=2)
    assert project.app().phantoms.is_due()
