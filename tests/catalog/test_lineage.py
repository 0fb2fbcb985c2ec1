"""What DataHub's lineage adds to holds, and that no failure to read it ends in a wrong `continue`."""

from datetime import timedelta
from itertools import count

import pytest

from sentinel_dagster.lineage import Node
from tests.catalog.metadata import ORDERS, asset, dataset, field, job, lineage, model, schema, shown
from tests.project import MODELS, nodes
from tests.standins.datahub import Refusal

OWN = {"totals": "hold", "large": "hold", "discounts": "continue"}


def decisions(project, app=None):
    """After a wrong amount."""
    project.corrupt()
    incident = (app or project.app()).scan("orders").incident
    return {reach["name"]: reach["decision"] for reach in incident.reach}, " ".join(incident.notes)


def table(hub, name, *parents, **made):
    hub.put(urn := dataset(name, "hive"), upstreamLineage=lineage(*parents, of=urn, **made))
    return urn


def test_a_catalogs_column_lineage_can_prove_a_hold_and_never_continue(project, hub):
    sums = table(hub, "sums", ORDERS, TOTAL="AMOUNT")
    table(hub, "shares", sums, share="total")
    table(hub, "days", ORDERS, day="[version=2.0].[type=struct].[type=int].day")
    table(hub, "opaque", ORDERS)
    table(hub, "safe", asset("discounts"))
    chart = "urn:li:chart:(looker,1)"
    shows = {"fields": [{"schemaFieldUrn": field(sums, "total")}]}
    hub.put(chart, chartInfo=shown(inputs=[{"string": sums}], title="Chart"), inputFields=shows)
    hub.put("urn:li:dashboard:(looker,1)", dashboardInfo=shown(charts=[chart]))
    held = dict.fromkeys(["hive:sums", "hive:shares", "looker:Chart", "looker:Sales"], "hold")
    unsure = {"hive:days": "review", "hive:opaque": "review", "hive:safe": "continue"}
    assert decisions(project) == (OWN | held | unsure, "")
    (read,) = (event for event in project.read("events") if event.type == "lineage_read")
    assert read.details["receipts"] == [
        {"asked": f"downstream of {ORDERS}", "count": 10, "problem": None, "complete": True}
    ]


def test_an_edge_that_datahub_lacks_overrules_nothing_and_what_is_below_it_is_still_found(project, hub):
    hub.put(asset("totals"), upstreamLineage=lineage())
    table(hub, "report", asset("totals"), figure="total")
    assert decisions(project)[0] == OWN | {"hive:report": "hold"}


def test_a_project_asset_that_only_datahub_connects_to_the_fault_is_stopped(project, hub):
    hub.put(asset("feed"), upstreamLineage=lineage(job_output := dataset("export", "hive")))
    hub.put(job_output, schemaMetadata=schema("x"))
    hub.put(job("export"), dataJobInputOutput={"inputDatasets": [ORDERS], "outputDatasets": [job_output]})
    app = project.app()
    app.graphs.describe("dagster", [*nodes(MODELS), Node("feed", "external"), Node("mail", parents=("feed",))])
    project.corrupt()
    assert {name: each.may_run for name, each in app.gate.decide(["totals", "discounts"]).items()} == {
        "totals": False,
        "discounts": True,
    }
    app.catalog_sync.write_back(at_once=False)  # The sensor's next tick, since no gate waits for DataHub.
    assert not app.gate.decide(["mail"])["mail"].may_run


def test_the_job_that_runs_the_project_does_not_join_all_its_models(project, hub):
    outputs = [asset(name) for name in MODELS]
    hub.put(job("dbt", "dagster"), dataJobInputOutput={"inputDatasets": [ORDERS], "outputDatasets": outputs})
    assert decisions(project)[0] == OWN


def test_siblings_are_one_asset_and_each_is_followed(project, hub):
    twin = dataset("SHOP.main.orders", "dbt")
    hub.put(ORDERS, siblings={"siblings": [twin], "primary": False})
    hub.put(twin, siblings={"siblings": [ORDERS], "primary": True})
    built, defined = dataset("mart", "snowflake"), dataset("MART", "dbt")
    hub.put(
        defined, upstreamLineage=lineage(twin, of=defined, x="amount"), siblings={"siblings": [built], "primary": True}
    )
    hub.put(built, siblings={"siblings": [defined], "primary": False})
    table(hub, "below", built, y="X")
    assert decisions(project)[0] == OWN | {"snowflake:mart": "hold", "hive:below": "hold"}


def test_a_model_is_reached_through_its_training_run(project, hub):
    run = "urn:li:dataProcessInstance:run-1"
    hub.put(run, dataProcessInstanceInput={"inputs": [], "inputEdges": [{"destinationUrn": ORDERS}]})
    hub.put(model("churn"), mlModelProperties={"trainingJobs": [run]})
    assert decisions(project)[0]["mlflow:churn"] == "review"


def test_five_hundred_entities_with_a_cycle_all_come_through_a_429_and_a_500(project, hub):
    urns = [table(hub, f"t{n}", dataset(f"t{n // 2}", "hive") if n else ORDERS, amount="amount") for n in range(500)]
    table(hub, "t0", ORDERS, urns[-1], amount="amount")
    pages = count()

    def flaky(operation, _):
        if operation == "SentinelLineage" and (status := {0: 429, 2: 500}.get(next(pages))):
            raise Refusal(status, "Try again")

    hub.before = flaky
    found, notes = decisions(project)
    assert found == OWN | {f"hive:t{n}": "hold" for n in range(500)}
    assert "cycle" in notes and "More may depend" not in notes and hub.requests.count("SentinelLineage") == 5


def _from_second_page(answer):
    def fault(hub):
        def before(operation, body):
            if operation == "SentinelLineage" and body["variables"].get("scrollId"):
                if isinstance(answer, Exception):
                    raise answer
                return answer
            return None

        hub.before = before

    return fault


_PAGE = {"nextScrollId": None, "total": 0, "searchResults": []}
FAULTS = {
    "answered 500": _from_second_page(Refusal(500, "Search failed")),
    "answered 429": _from_second_page(Refusal(429, "Slow down")),
    "may have expired": _from_second_page(Refusal(401, "JWT expired")),
    "Shard failed": _from_second_page({"data": {"page": _PAGE}, "errors": [{"message": "Shard failed"}]}),
    "lacks parts": _from_second_page({"data": {"page": None}}),
    "and listed 200": _from_second_page({"data": {"page": _PAGE}}),
    "its own limit": lambda hub: setattr(hub, "most_results", 200),
    "hides some": lambda hub: hub.hidden.add(dataset("bridge", "hive")),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_walk_that_is_cut_short_ends_in_review(project, hub, words):
    """`report` looks safe, as it reads `discounts`. Its path from the fault is on the page that is lost."""
    for number in range(196):
        hub.put(
            f"urn:li:dataProcessInstance:{number}",
            dataProcessInstanceInput={"inputs": [], "inputEdges": [{"destinationUrn": ORDERS}]},
        )
    table(hub, "report", asset("discounts"), dataset("bridge", "hive"))
    table(hub, "bridge", asset("large"))
    FAULTS[words](hub)
    found, notes = decisions(project)
    assert found.items() >= (OWN | {"hive:report": "review"}).items() and words in notes


def test_what_an_earlier_read_knew_stays_held_while_the_token_is_expired(project, hub):
    table(hub, "sums", ORDERS, total="amount")
    decisions(project)
    hub.token, project.skew = "another", timedelta(hours=1)
    found, notes = decisions(project)
    assert found == OWN | {"hive:sums": "review"} and "401" in notes


def test_an_empty_read_and_a_missing_dataset_are_said_to_be_incomplete(project, empty_hub, sentinel):
    answer = sentinel("impact", "orders.amount", "--json")
    assert not answer["complete"] and f"DataHub has no {ORDERS}" in answer["notes"][0]
    empty_hub.put(ORDERS, schemaMetadata=schema("id"))
    empty_hub.lag()
    table(empty_hub, "sums", ORDERS)
    answer = sentinel("impact", "orders.amount", "--json")
    assert not answer["complete"] and "not yet indexed" in answer["notes"][0]
    empty_hub.lag(False)
    answer = sentinel("impact", "orders.amount", "--json")
    assert answer["complete"] and {a["name"]: a["decision"] for a in answer["assets"]} == OWN | {"hive:sums": "review"}


def test_an_asset_in_review_for_want_of_sql_does_not_keep_a_dropped_columns_incident_open(project, hub):
    table(hub, "opaque", ORDERS)
    project.app().scan("orders")
    project.sql("alter table live_orders drop column day")
    project.app().scan("orders")
    assert project.held() == {"hive:opaque"}
    project.refresh()
    assert project.app().scan("orders").incident is None


def test_a_gate_asks_datahub_nothing_when_nothing_changed(project, hub):
    decisions(project)
    hub.requests.clear()
    assert not project.app().gate.decide(["totals"])["totals"].may_run and hub.requests == []
