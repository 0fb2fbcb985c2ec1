import json
import os
import subprocess
import sys
from datetime import timedelta

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from sentinel_dagster import telemetry
from sentinel_dagster.lineage import Node
from tests.project import MODELS


@pytest.fixture
def tick(project, slack):
    """Runs the loop after some minutes. Returns the first word of each new message."""
    project.configure(notifications=slack.settings, overdue_after="30d")

    def tick(minutes=0, *, diagnose=True, extra=()):
        project.skew += timedelta(minutes=minutes)
        app, before = project.app(None if extra else MODELS), len(slack.messages)
        if extra:
            app.graphs.describe("dagster", extra)
        if (incident := app.scan("orders").incident) and diagnose:
            app.diagnoser.diagnose(incident.id)
        tick.error = app.notifier.notify()
        return [message["text"].partition(":")[0] for message in slack.messages[before:]]

    return tick


def test_one_message_goes_out_for_each_change_and_each_reminder(project, slack, tick):
    assert tick() == []
    project.corrupt(where="id < 4")
    assert (tick(), tick()) == (["Opened"], [])
    project.corrupt(where="id = 5")
    assert (tick(239), tick(2), tick()) == ([], ["Still open"], [])
    project.corrupt("discount")
    assert (tick(), tick()) == (["Worsened"], [])
    project.corrupt(where="true")
    assert tick() == ["Worsened"]
    project.refresh()
    assert (tick(), tick(500), project.read("notices")) == (["Resolved"], [], [])
    assert [message.get("thread_ts") for message in slack.messages] == [None, *[slack.messages[0]["ts"]] * 4]
    posts = [json.loads(body) for _, body in slack.posts]
    assert [post["event"] for post in posts] == ["opened", "reminder", "worsened", "worsened", "resolved"]
    assert posts[0]["incident"]["diagnosis"]["cause"] == "copy_edited"


def test_a_message_goes_to_the_owners_with_cause_reach_and_links_as_text(project, slack, tick):
    slack.settings["slack"]["owners"] = {"checkout": "#checkout", "cfo@shop.example": "#finance"}
    project.configure(notifications=slack.settings | {"dagster_url": "http://127.0.0.1:3000/"})
    name = "<!channel> *board*"
    board = Node(name, "dashboard", ("orders",), owners=("cfo@shop.example",), uses=(("orders", "amount"),))
    graph = [Node("orders", owners=("team:checkout",)), board]
    tick(extra=graph)
    project.corrupt()
    tick(extra=graph)
    assert [message["channel"] for message in slack.messages] == ["#checkout", "#finance"]
    *lines, links = slack.messages[0]["blocks"][1:]
    assert {line["text"]["type"] for line in lines} == {"plain_text"}
    what, when, reach, owner, step = (line["text"]["text"] for line in lines)
    assert ("copy_edited" in what, "It began after" in when, step.startswith("Next: Refresh orders")) == (True,) * 3
    assert (reach, owner) == (f"Reach: {name}.", "Owner: team:checkout")
    assert links["elements"][0]["text"] == "<http://127.0.0.1:3000/assets/orders?view=checks|Dagster>"


def test_a_message_waits_for_the_diagnosis_but_not_for_long(project, tick):
    project.corrupt()
    assert (tick(diagnose=False), tick(6, diagnose=False)) == ([], ["Opened"])


def test_a_refused_message_is_reported_and_sent_once_later(project, slack, tick, sentinel):
    project.corrupt()
    slack.is_limiting = True
    assert (tick(), "ratelimited" in tick.error) == ([], True)
    listed = sentinel("incidents").stdout
    assert ("2 messages wait for another try" in listed, "a-secret-path" in listed) == (True, False)
    slack.is_limiting, slack.channels = False, set()
    assert (tick(2), "invite the app" in tick.error) == ([], True)
    slack.channels = {"#data"}
    assert (tick(2), tick.error, tick(2), len(slack.posts)) == (["Opened"], None, [], 1)


def test_the_digest_says_all_clear_only_when_every_copy_was_checked(project, slack, tick):
    project.configure(notifications=slack.settings | {"all_clear_every": "1d"})
    assert (tick(), tick(600)) == (["All clear (prod)"], [])
    project.sql("drop table orders")
    assert tick(900) == ["Not all checked (prod)"]


def test_a_scan_exports_its_trace_and_metrics_over_otlp(project, slack):
    project.app().scan("orders")
    project.corrupt()
    command = [
        sys.executable,
        "-c",
        "from sentinel_dagster.cli import main; main()",
        "scan",
        "--config",
        project.config,
    ]
    subprocess.run(command, env=os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": slack.url}, capture_output=True)
    traces = [ExportTraceServiceRequest.FromString(body) for path, body in slack.posts if path == "/v1/traces"]
    spans = [span for sent in traces for span in sent.resource_spans[0].scope_spans[0].spans]
    wanted = telemetry.trace_id(project.read("incidents")[0].id)
    assert {(span.name, int.from_bytes(span.trace_id)) for span in spans} == {
        (n, wanted) for n in ("scan", "rules", "diagnose")
    }
    sent = ExportMetricsServiceRequest.FromString(next(body for path, body in slack.posts if path == "/v1/metrics"))
    metrics = {metric.name: metric for metric in sent.resource_metrics[0].scope_metrics[0].metrics}
    assert metrics["sentinel.holds"].gauge.data_points[0].as_int == 2
    assert metrics["sentinel.scans"].sum.data_points[0].as_int == 1
