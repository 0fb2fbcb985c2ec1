import json
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

from tests.catalog.metadata import LIVE, ORDERS, asset, job
from tests.project import MODELS

BELOW = MODELS | {"mail": "select id from large", "share": "select total from totals"}


def event(urn, category, operation, time, actor="ingestion", **parameters):
    about = {"entityUrn": urn, "entityType": urn.split(":")[2], "category": category, "operation": operation}
    return about | {
        "parameters": parameters,
        "auditStamp": {"actor": f"urn:li:corpuser:{actor}", "time": time},
        "version": 0,
    }


def column(urn, operation, path, time, **more):
    return event(urn, "TECHNICAL_SCHEMA", operation, time, fieldPath=path, **more)


def assertion(result, time, name="not-null"):
    return event(
        f"urn:li:assertion:{name}", "RUN", "COMPLETED", time, assertionResult=result, asserteeUrn=asset("large")
    )


def take(project, *events, models=BELOW):
    app = project.app(models)
    app.recorder.deploy_graph()
    for each in events:
        app.catalog_events.take(json.dumps(each))
    return project.held()


def test_a_failed_assertion_holds_once_until_a_later_one_passes(project, hub):
    assert take(project, assertion("FAILURE", 10), assertion("FAILURE", 10), assertion("ERROR", 11)) == {"mail"}
    assert take(project, assertion("SUCCESS", 9)) == {"mail"}
    assert take(project, assertion("SUCCESS", 12), assertion("FAILURE", 10)) == set()
    assert [incident.state for incident in project.read("incidents")] == ["resolved"]


def test_sentinels_own_writes_and_strangers_are_ignored(project, hub):
    own = assertion("FAILURE", 1, "sentinel-0123"), column(asset("large"), "REMOVE", "id", 1, actor="sentinel")
    assert take(project, *own, column(asset("unknown"), "REMOVE", "id", 1)) == set() and not project.read("findings")


def test_a_dropped_column_holds_what_needs_it_until_it_is_back_or_not_needed(project, hub):
    path = "[version=2.0].[type=struct].[type=long].TOTAL"
    assert take(project, column(asset("totals"), "REMOVE", path, 1)) == {"share"}
    assert take(project, column(asset("totals"), "ADD", "TOTAL", 2)) == set() and not project.read("findings")
    assert take(project, column(asset("totals"), "MODIFY", path, 3, modificationCategory="RENAME")) == {"share"}
    app = project.app(BELOW | {"share": "select count(*) as n from totals"})
    app.recorder.deploy_graph()
    app.catalog_events.follow()
    assert project.held() == set() and [f.severity for f in project.read("findings")] == ["warn"]
    project.skew = timedelta(days=2)
    project.app(None).catalog_events.follow()
    assert not project.read("findings")


def test_a_schema_change_of_a_source_is_checked_against_the_table_itself(project, hub):
    assert take(project, column(LIVE, "REMOVE", "amount", 1)) == set()
    project.sql("alter table live_orders drop column discount")
    assert take(project, column(LIVE, "REMOVE", "discount", 2)) == {"discounts"}
    assert [finding.origin for finding in project.read("findings")] == ["orders"]


def test_a_failed_run_holds_what_is_below_its_outputs(project, hub):
    hub.put(job("load"), dataJobInputOutput={"inputDatasets": [ORDERS], "outputDatasets": [asset("large")]})

    def run(result, time):
        return event("urn:li:dataProcessInstance:1", "RUN", "COMPLETED", time, runResult=result, dataJobUrn=job("load"))

    assert take(project, run("FAILURE", 1)) == {"mail"}
    assert take(project, run("SUCCESS", 2)) == set()


def test_polling_goes_on_from_where_it_stopped_and_says_when_it_is_denied(project, hub):
    hub.connect(poll_events=True)
    app = project.app(BELOW)
    assert app.catalog_events.follow() == []
    hub.emit({"garbled": True}), hub.emit(assertion("FAILURE", 1, "größe"))
    hub.privileges[None] = set()
    assert "403" in app.catalog_events.follow()[0]
    del hub.privileges[None]
    assert app.catalog_events.follow() == [] and project.held() == {"mail"}
    assert "größe" in project.read("findings")[0].summary and app.catalog_events.poll() == []


def test_a_line_that_is_no_event_gets_an_error(hub, sentinel):
    assert "entity change events" in sentinel("catalog", "events", "--stdin", input="[1]\n", code=2)


PIPELINE = """
import json, sys, yaml
from datahub_actions.event.event_envelope import EventEnvelope
from datahub_actions.event.event_registry import EntityChangeEvent
from datahub_actions.pipeline.pipeline import Pipeline
from datahub_actions.source.event_source import EventSource

class Replay(EventSource):
    create = classmethod(lambda cls, config, ctx: cls())
    events = lambda self: (EventEnvelope("EntityChangeEvent_v1", EntityChangeEvent.from_json(x), {}) for x in sys.stdin)
    ack = lambda self, event, processed=True: print("acknowledged")
    close = lambda self: None

config = yaml.safe_load(open(sys.argv[1])) | {"source": {"type": "__main__:Replay"}}
config["action"]["config"] = {"config": sys.argv[2], "command": sys.argv[3]}
pipeline = Pipeline.create(config | {"options": config["options"] | {"failed_events_dir": "failed"}})
pipeline.run()
pipeline.stop()
"""


def test_the_plugin_runs_in_a_real_actions_pipeline(project, hub, environment):
    take(project)
    shipped = Path(__file__).parents[2] / "integrations" / "datahub" / "actions.yaml"
    events = [assertion("FAILURE", 1), assertion("FAILURE", 1), event(ORDERS, "TAG", "ADD", 2)]
    result = subprocess.run(
        [
            environment("actions") / "python",
            "-c",
            PIPELINE,
            shipped,
            project.config,
            Path(sys.executable).with_name("sentinel"),
        ],
        input="\n".join(map(json.dumps, events)),
        text=True,
        capture_output=True,
        cwd=project.root,
    )
    assert (result.returncode, result.stdout.count("acknowledged")) == (0, 3), result.stderr
    assert project.held() == {"mail"} and [e.type for e in project.read("events")].count("found") == 1
