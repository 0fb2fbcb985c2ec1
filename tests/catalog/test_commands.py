import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from datahub.emitter.mcp import MetadataChangeProposalWrapper

from tests.catalog.metadata import LIVE, ORDERS, asset, dataset, field, lineage, schema, shown, tags
from tests.standins.datahub import TOKEN, check_aspect, kind_of

POLICIES = Path(__file__).parents[2] / "integrations" / "datahub" / "policies.json"


def states(sentinel, code=0):
    return {probe["name"]: probe["state"] for probe in sentinel("doctor", "--json", code=code)["probes"]}


def test_publish_sends_datasets_column_lineage_and_tags_once(project, empty_hub, sentinel):
    hub = empty_hub
    project.configure({"protected": "email"}, datahub={"server": hub.url, "token": TOKEN})
    planned = sentinel("publish", "--dry-run", "--json")["writes"]
    assert hub.writes == []
    assert len(sentinel("publish", "--json")["written"]) == 5
    assert hub.writes == [(write["urn"], write["aspect"]) for write in planned]
    assert set(hub.downstream(LIVE)) == {ORDERS, *map(asset, ["totals", "discounts", "large"])}
    (edge,) = hub.get(asset("totals"), "upstreamLineage")["fineGrainedLineages"]
    assert (edge["upstreams"], edge["downstreams"]) == ([field(ORDERS, "amount")], [field(asset("totals"), "total")])
    shown = sentinel("catalog", "show", "orders", "--json")
    assert (shown["key"], shown["protected"], shown["upstream"]) == (["id"], ["email"], [LIVE])
    assert shown["tags_and_terms"] == ["urn:li:tag:materialized-copy"]
    assert sentinel("publish", "--json")["written"] == []


def test_publish_keeps_what_was_ingested(project, empty_hub, sentinel):
    hub, other = empty_hub, dataset("other")
    hub.put(ORDERS, schemaMetadata=schema("ID", "AMOUNT"), upstreamLineage=lineage(other), globalTags=tags("gold"))
    sentinel("publish")
    assert hub.get(ORDERS, "schemaMetadata") == schema("ID", "AMOUNT")
    assert [each["dataset"] for each in hub.get(ORDERS, "upstreamLineage")["upstreams"]] == [other, LIVE]
    assert hub.get(ORDERS, "globalTags")["tags"][0] == {"tag": "urn:li:tag:gold"}
    assert field(ORDERS, "AMOUNT") in str(hub.get(asset("totals"), "upstreamLineage"))


def test_a_dry_run_prints_the_writes_and_changes_nothing(project, hub, sentinel):
    project.corrupt()
    planned = sentinel("scan", "--dry-run", "--json", code=1)["writes"]
    assert hub.writes == [] and project.held() == set() and project.read("scans") == []
    sentinel("scan", code=1)
    assert {(kind_of(w["urn"]), w["aspect"]) for w in planned} == {(kind_of(urn), name) for urn, name in hub.writes}


def test_doctor_finds_a_sound_setup_working_and_writes_nothing(hub, sentinel):
    hub.connect(poll_events=True)
    found = states(sentinel)
    assert found.pop("Claude") == "absent"
    assert set(found.values()) == {"working"} and len(found) == 19 and hub.writes == []


@pytest.mark.parametrize(
    ("change", "name", "state", "code"),
    [
        (lambda hub, _: setattr(hub, "token", "another"), "DataHub login", "denied", 1),
        (lambda hub, _: setattr(hub, "token", None), "DataHub login", "warn", 0),
        (lambda hub, _: setattr(hub, "is_admin", True), "DataHub privileges", "warn", 0),
        (lambda hub, _: hub.privileges["incident"].clear(), "DataHub writes: incidents", "denied", 1),
        (lambda hub, _: hub.aspects.clear(), "DataHub dataset of orders", "absent", 0),
        (lambda hub, _: hub.connect(server=f"{hub.url}/frontend"), "DataHub", "failing", 1),
        (lambda _, project: project.sql("drop table orders"), "Table db.main.orders", "absent", 1),
    ],
)
def test_doctor_names_what_is_wrong(project, hub, sentinel, change, name, state, code):
    change(hub, project)
    assert states(sentinel, code)[name] == state


def test_the_shipped_policies_cover_every_write_and_are_valid(project, hub, sentinel):
    allowed = set()
    for proposal in json.loads(POLICIES.read_text()):
        policy = proposal["aspect"]["json"]
        check_aspect(proposal["entityUrn"], proposal["aspectName"], policy)
        assert MetadataChangeProposalWrapper.from_obj(proposal).validate()
        allowed |= {*policy["resources"]["filter"]["criteria"][0]["values"]} if "resources" in policy else set()
    sentinel("publish")
    project.corrupt(), sentinel("scan", code=1), project.refresh(), sentinel("scan")
    assert hub.writes and [urn for urn, _ in hub.writes if not {urn, kind_of(urn)} & allowed] == []


@pytest.mark.slow
def test_the_demos_story_passes_through_datahub(empty_hub, tmp_path):
    hub, folder = empty_hub, tmp_path / "shop"

    def run(*arguments, cwd=folder):
        command = [Path(sys.executable).with_name("sentinel"), *arguments]
        result = subprocess.run(command, cwd=cwd, text=True, capture_output=True, env=os.environ | {"HUB": TOKEN})
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def note_flags(operation, _):
        if operation == "ingestProposal" and "stale-copy-risk" in str(hub.get(hub.writes[-1][0], "globalTags")):
            flagged.add(hub.writes[-1][0].rpartition(".")[2].partition(",")[0].rstrip(")"))

    run("init", folder, cwd=tmp_path)
    with (folder / "sentinel.yaml").open("a") as settings:
        settings.write(f"datahub:\n  server: {hub.url}\n  token: ${{HUB}}\n")
    copy, marts = dataset("revenue_copy").replace("shop.", "warehouse."), ["finance_daily", "discount_report"]
    hub.put(copy, schemaMetadata=schema("order_id", "discount_pct"))
    hub.put(published := copy.replace("revenue_copy", "revenue"), schemaMetadata=schema("order_id", "discount_pct"))
    hub.put(dataset("warehouse.main.revenue_total", "dbt"), upstreamLineage=lineage(published))
    for mart, board in zip(marts, ["finance_dashboard", "discount_dashboard"], strict=True):
        hub.put(urn := dataset(f"warehouse.main.{mart}", "dbt"), upstreamLineage=lineage(copy))
        hub.put(f"urn:li:dashboard:(dbt,exposure.shop.{board})", dashboardInfo=shown(datasets=[urn]))
    flagged, hub.after = set(), note_flags
    told = run("demo", "play")
    expected = ("serving checked data", "In the source")
    assert [line for line in told.splitlines() if "warn" in line and not any(text in line for text in expected)] == []
    assert "Written back to DataHub" in told
    assert flagged == {"revenue_copy", "revenue", "discount_report", "discount_dashboard"}
    assert [each["incidentInfo"]["status"]["state"] for each in hub.of_type("incident").values()] == ["RESOLVED"]
    assert len(hub.of_type("document")) == 2, "a post-mortem, and the lessons"
    assert "stale-copy-risk" not in str(hub.of_type("dataset"))
