import json
import socket
import threading
from dataclasses import replace
from datetime import timedelta
from itertools import count

import pytest
from datahub.ingestion.source.file import read_metadata_file

from sentinel_dagster.catalog import writing
from sentinel_dagster.cli.catalog import retract_demo
from sentinel_dagster.integrations.datahub.sync import queue_all
from tests.catalog.metadata import LIVE, ORDERS, STAMP, asset, field, job, lineage, model, schema, shown, tags
from tests.project import MODELS, Project, nodes
from tests.standins.datahub import TOKEN, Refusal, check_aspect

pytestmark = pytest.mark.slow

RISK = "urn:li:tag:stale-copy-risk"
DASHBOARD = "urn:li:dashboard:(looker,7)"


def turn(project):
    app = project.app()
    app.scan("orders")
    return app.catalog_sync.write_back()


def flagged(hub):
    return {urn for urn, aspects in hub.aspects.items() if RISK in str(aspects.get("globalTags"))}


def incidents(hub):
    return [aspects["incidentInfo"] for aspects in hub.of_type("incident").values()]


def properties(hub, urn):
    listed = hub.get(urn, "structuredProperties")["properties"]
    return {each["propertyUrn"].rpartition(".")[2]: each["values"][0]["string"] for each in listed}


def test_an_incident_is_raised_updated_and_resolved_under_one_urn(project, hub):
    hub.put(ORDERS, ownership={"owners": [{"owner": "urn:li:corpGroup:data", "type": "TECHNICAL_OWNER"}]})
    project.corrupt()
    assert turn(project).error is None
    (raised,) = incidents(hub)
    assert (raised["entities"], raised["status"]["state"], raised["type"]) == ([ORDERS], "ACTIVE", "FIELD")
    assert [each["actor"] for each in raised["assignees"]] == ["urn:li:corpGroup:data"]
    assert raised["priority"] in range(4)
    assert flagged(hub) == {ORDERS, asset("totals"), asset("large")}
    assert (properties(hub, ORDERS)["status"], properties(hub, asset("totals"))["status"]) == ("failing", "affected")
    assert [f["fieldPath"] for f in hub.get(ORDERS, "editableSchemaMetadata")["editableSchemaFieldInfo"]] == ["amount"]

    project.corrupt(where="id = 4")
    turn(project)
    assert ["2 changed" in each["title"] for each in incidents(hub)] == [True]

    project.refresh()
    turn(project)
    assert [each["status"]["state"] for each in incidents(hub)] == ["RESOLVED"]
    assert flagged(hub) == set() and properties(hub, ORDERS) == {} and project.read("jobs") == []
    document, lessons = (aspects["documentInfo"] for _, aspects in sorted(hub.of_type("document").items()))
    assert len(lessons["customProperties"]) == 1
    assert document["status"]["state"] == "PUBLISHED" and document["relatedAssets"] == [{"asset": ORDERS}]
    assert "Held: totals" in document["contents"]["text"]


def test_each_check_reports_an_assertion_result(project, hub):
    def latest():
        by_time = sorted(hub.series.items(), key=lambda item: item[0][2])
        return {hub.get(u, "assertionInfo")["description"].split()[-1]: v["result"]["type"] for (u, _, _), v in by_time}

    turn(project)
    assert latest() == dict.fromkeys(["schema", "rows", "freshness"], "SUCCESS")
    project.corrupt()
    turn(project)
    assert latest() == {"schema": "SUCCESS", "rows": "FAILURE", "freshness": "SUCCESS"}
    project.sql("drop table live_orders")
    turn(project)
    assert set(latest().values()) == {"ERROR"} and len(hub.of_type("assertion")) == 3


def test_a_result_that_datahub_accepts_and_does_not_show_is_written_again(project, hub, monkeypatch):
    monkeypatch.setattr(writing._UNTIL_INDEXED, "stop", lambda _state: True)
    hub.before = lambda operation, _: hub.series.clear() if operation == "getTimeseriesAspectValues" else None
    assert "does not show it" in turn(project).error
    hub.before = lambda *_: None
    assert (project.app().catalog_sync.write_back().waiting, len(hub.series)) == (0, 3)


def test_a_tag_on_a_columns_own_entity_protects_it(project, hub):
    assert not project.app().copies.masker("orders").protects("discount")
    hub.put(field(ORDERS, "discount"), globalTags=tags("PII"))
    assert project.app().copies.masker("orders").protects("discount")


def test_a_warning_gets_a_tag_and_no_incident(project, hub):
    project.sql("alter table live_orders add column coupon text")
    turn(project)
    assert (flagged(hub), incidents(hub), properties(hub, ORDERS)["status"]) == ({ORDERS}, [], "warning")


def test_dashboards_and_models_are_flagged_and_take_no_incident(project, hub):
    hub.put(DASHBOARD, dashboardInfo=shown(datasets=[ORDERS]))
    hub.put(job("train"), dataJobInputOutput={"inputDatasets": [ORDERS], "outputDatasets": []})
    hub.put(model("churn"), mlModelProperties={"trainingJobs": [job("train")]})
    project.sql("delete from orders where id = 1")
    assert turn(project).error is None
    assert {DASHBOARD, model("churn")} < flagged(hub) and properties(hub, DASHBOARD)["status"] == "exposed"
    assert [each["entities"] for each in incidents(hub)] == [[ORDERS]]
    hub.put(DASHBOARD, dashboardInfo=shown(datasets=[]))
    project.skew = timedelta(hours=1)
    turn(project)
    assert DASHBOARD not in flagged(hub)


def test_what_people_wrote_is_byte_for_byte_the_same_after_release(project, hub):
    words = "Bestellungen — “netto” 🧾\r\n\ttrailing  "
    hub.put(
        ORDERS,
        schemaMetadata=schema("[version=2.0].[type=struct].[type=long].AMOUNT", "id"),
        editableDatasetProperties={"description": words},
        globalTags=tags("gold", "finance"),
        editableSchemaMetadata={"editableSchemaFieldInfo": [{"fieldPath": "AMOUNT", "description": words}]},
        ownership={"owners": [{"owner": "urn:li:corpGroup:data", "type": "BUSINESS_OWNER"}]},
    )
    hub.put(asset("totals"), globalTags=tags("stale-copy-risk"))
    hub.put(RISK, tagProperties={"name": "Careful", "description": words})
    before = {(urn, name): json.dumps(value) for urn, aspects in hub.aspects.items() for name, value in aspects.items()}
    project.corrupt()
    turn(project)
    (column,) = hub.get(ORDERS, "editableSchemaMetadata")["editableSchemaFieldInfo"]
    assert column["description"] == words and column["globalTags"]["tags"][0]["tag"] == RISK
    project.refresh()
    turn(project)
    assert {key: json.dumps(hub.get(*key)) for key in before} == before


def test_a_tag_added_between_our_read_and_our_write_survives(project, hub):
    def meddle(operation, body):
        if operation == "ingestProposal" and body["proposal"]["aspectName"] == "globalTags":
            hub.before = lambda *_: None
            hub.put(body["proposal"]["entityUrn"], globalTags=tags("gold"))

    hub.before = meddle
    project.corrupt()
    assert turn(project).error is None
    assert sum("gold" in str(hub.get(urn, "globalTags")) for urn in flagged(hub)) == 1


def test_a_persons_edits_to_the_incident_stay(project, hub):
    project.corrupt()
    turn(project)
    ((urn, aspects),) = hub.of_type("incident").items()
    edits = {"priority": 0, "title": "Mine", "assignees": [{"actor": "urn:li:corpuser:oncall", "assignedAt": STAMP}]}
    hub.put(urn, incidentInfo=aspects["incidentInfo"] | edits)
    project.refresh()
    turn(project)
    (info,) = incidents(hub)
    assert info | edits == info and info["status"]["state"] == "RESOLVED"


def test_an_owner_is_added_only_where_there_is_none_and_only_if_it_exists(project, hub):
    hub.connect(default_owner="urn:li:corpGroup:platform")
    hub.put("urn:li:corpGroup:finance", corpGroupInfo={"admins": [], "members": [], "groups": []})
    hub.put(ORDERS, ownership={"owners": [{"owner": "urn:li:corpGroup:data", "type": "TECHNICAL_OWNER"}]})
    project.corrupt()
    app = project.app()
    owners = {"totals": ("team:finance",), "large": ("team:nobody",)}
    app.graphs.describe("dagster", [replace(n, owners=owners.get(n.name, ())) for n in nodes(MODELS)])
    app.scan("orders")
    app.catalog_sync.write_back()
    found = [[o["owner"] for o in hub.get(u, "ownership")["owners"]] for u in (ORDERS, asset("totals"), asset("large"))]
    assert found == [["urn:li:corpGroup:data"], ["urn:li:corpGroup:finance"], ["urn:li:corpGroup:platform"]]


def test_what_an_ingestion_wipes_is_put_back_and_nothing_else_is_written(project, hub):
    project.corrupt()
    turn(project)
    hub.put(ORDERS, globalTags=tags("from-snowflake"))
    del hub.aspects[RISK], hub.writes[:]
    with project.app().ledger.write() as tx:
        queue_all(tx)
    project.app().catalog_sync.write_back()
    assert sorted(hub.writes) == [(ORDERS, "globalTags"), (RISK, "tagProperties")]
    assert [tag["tag"] for tag in hub.get(ORDERS, "globalTags")["tags"]] == ["urn:li:tag:from-snowflake", RISK]


def test_read_back_works_while_the_index_lags(project, hub):
    hub.lag()
    project.corrupt()
    assert turn(project).error is None
    project.refresh()
    assert turn(project).error is None
    assert [each["status"]["state"] for each in incidents(hub)] == ["RESOLVED"]


def test_a_write_that_is_accepted_and_not_kept_is_reported(project, hub):
    hub.before = lambda operation, _: {"value": "urn"} if operation == "ingestProposal" else None
    project.corrupt()
    assert "did not keep it" in turn(project).error


class Killed(BaseException):
    pass


@pytest.mark.parametrize("mishap", ["killed", "500"])
def test_a_write_back_that_fails_at_any_step_ends_as_one_that_did_not(project, hub, mishap):
    def outcome():
        marks = {urn: len(hub.get(urn, "globalTags")["tags"]) for urn in flagged(hub)}
        return len(incidents(hub)), marks, len(hub.series), properties(hub, ORDERS)

    hub.aspects.clear(), hub.put(ORDERS, schemaMetadata=(table := schema("amount")))
    project.corrupt()
    app = project.app(None)
    app.scan("orders")
    ledger = app.settings.folder / "ledger.db"
    pending, write = ledger.read_bytes(), app.catalog.store.write
    app.catalog_sync.write_back()
    expected, steps = outcome(), len(hub.writes)
    assert expected[0] == 1 and steps > 10
    for step in range(steps):
        ledger.write_bytes(pending)
        hub.aspects.clear(), hub.series.clear(), hub.put(ORDERS, schemaMetadata=table)
        calls = count()

        def dying(*arguments, step=step, calls=calls):
            write(*arguments)
            if next(calls) == step:
                raise Killed

        def failing(operation, _, step=step, calls=calls):
            if operation == "ingestProposal" and next(calls) == step:
                raise Refusal(500, "Internal error")

        if mishap == "500":
            hub.after = failing
            app.catalog_sync.write_back()
        else:
            app.catalog.store.write = dying
            with pytest.raises(Killed):
                app.catalog_sync.write_back()
            app.catalog.store.write = write
        assert app.catalog_sync.write_back().waiting == 0
        assert outcome() == expected


def test_with_datahub_down_holds_are_as_without_it_and_the_write_back_is_retried(project, hub, tmp_path_factory):
    alone = Project(tmp_path_factory.mktemp("alone"))
    alone.corrupt(), turn(alone)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub.connect(server=f"http://127.0.0.1:{closed.getsockname()[1]}")
        project.corrupt()
        delivered = turn(project)
    assert project.held() == alone.held() == {"totals", "large"}
    assert "can't be reached" in delivered.error and delivered.waiting and TOKEN not in delivered.error
    assert "can't be reached" in project.read("incidents")[0].notes[0]

    hub.connect()
    assert project.app().catalog_sync.write_back(at_once=False).done == 0
    project.skew = timedelta(minutes=1)
    assert project.app().catalog_sync.write_back(at_once=False).waiting == 0
    assert len(incidents(hub)) == 1 and project.read("incidents")[0].notes == ()


def test_a_server_that_never_answers_costs_one_timeout(project, hub):
    with socket.create_server(("127.0.0.1", 0), backlog=50) as silent:
        hub.connect(server=f"http://127.0.0.1:{silent.getsockname()[1]}", timeout="0.2s")
        project.corrupt()
        assert "gave no answer" in turn(project).error
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()
    assert project.held() == {"totals", "large"}


def test_a_walk_that_times_out_does_not_keep_the_incident_out(project, hub):
    hub.connect(timeout="1s")
    answer, given_up = hub.answer, threading.Event()

    def slow(method, target, *rest):
        if target == "/api/graphql":
            given_up.wait()
        return answer(method, target, *rest)

    hub.answer = slow
    project.corrupt()
    turn(project)
    given_up.set()
    assert "gave no answer" in incidents(hub)[0]["description"]


def test_one_entry_that_always_fails_does_not_keep_the_others_out(project, hub):
    def refuse(operation, body):
        if operation == "ingestProposal" and body["proposal"]["entityType"] == "incident":
            raise Refusal(500, "Internal error")

    hub.before = refuse
    project.corrupt()
    turn(project)
    assert project.app().catalog_sync.write_back().waiting == 1 and ORDERS in flagged(hub)


def test_writes_can_be_limited_to_what_the_token_may_do(project, hub):
    hub.privileges["dataset"] = set()
    project.corrupt()
    assert "403" in turn(project).error and len(incidents(hub)) == 1
    hub.connect(writes="incidents")
    assert project.app().catalog_sync.write_back().waiting == 0


def test_retracting_leaves_only_definitions(project, hub):
    hub.connect(default_owner="urn:li:corpGroup:platform")
    for fault in (project.corrupt, project.refresh, project.corrupt):
        fault(), turn(project)
    retract_demo(project.app())
    assert not (hub.of_type("incident") or hub.of_type("document") or hub.of_type("assertion"))
    assert "sentinel" not in str(hub.of_type("dataset"))


def test_protected_values_and_markup_do_not_reach_the_catalog(project, hub):
    hub.put(LIVE, schemaMetadata=schema("id", "email", email="PII"), upstreamLineage=lineage())
    project.sql("update orders set email = 'marker@shop.example' where id = 2")
    project.sql('alter table orders add column "[x](http://a.example)" int')
    turn(project)
    assert "marker@" not in f"{hub.aspects} {hub.series} {project.read('findings')}"
    assert "[x](" not in incidents(hub)[0]["description"]


def test_the_local_catalog_loads_with_datahubs_file_source(project):
    for fault in (project.corrupt, project.refresh, project.corrupt):
        fault()
        assert turn(project).error is None
    path = project.root / ".sentinel" / "catalog.json"
    proposals = list(read_metadata_file(path))
    assert all(proposal.validate() for proposal in proposals)
    assert sorted(p.aspect.status.state for p in proposals if p.aspectName == "incidentInfo") == ["ACTIVE", "RESOLVED"]
    for proposal in json.loads(path.read_text()):
        check_aspect(proposal["entityUrn"], proposal["aspectName"], proposal["aspect"]["json"])
