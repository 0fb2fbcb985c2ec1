import json
import re
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.parse import urljoin

import jsonschema
import pytest
import requests
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families
from pydantic import SecretStr
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from sentinel_dagster.cli import main
from sentinel_dagster.integrations.webhooks import quality, signatures
from sentinel_dagster.serve.access import form_token
from tests.dagster_dev import until
from tests.serve.conftest import KEY, OLD_KEY, SENTINEL, event, send, served, server_process
from tests.standins.postgres import free_port
from tests.standins.web import running, serving


def documented(answer, path):
    spec = requests.get(urljoin(answer.url, "/openapi.json")).json()
    [operation] = spec["paths"][path].values()
    schema = operation["responses"][str(answer.status_code)]["content"]["application/json"]["schema"]
    jsonschema.validate(answer.json(), schema | {"components": spec["components"]})
    return answer.json()


def take(project, *events):
    app = project.app()
    for each in events:
        app.inbox.receive(quality.QualityEvent(**each), "new")
    app.inbox.process()


def test_one_event_sent_fifty_times_at_once_opens_one_incident_and_a_pass_resolves_it(project, url):
    failure = event()
    with ThreadPoolExecutor(50) as pool:
        answers = [documented(each, "/v1/events") for each in pool.map(lambda _: send(url, failure), range(50))]
    assert sum(not answer["duplicate"] for answer in answers) == 1
    until(lambda: project.held() == {"totals", "large"}, 30)
    assert len(project.read("incidents")) == 1
    assert send(url, event("two", "pass"), OLD_KEY).status_code == 202
    until(lambda: not project.held(), 30)


def test_what_is_wrong_with_an_event_is_said_and_nothing_is_stored(project, url):
    project.configure(events={"keys": {"new": KEY}, "per_minute": 6})
    large = b" " * (quality.MAX_BYTES + 1)
    refusals = [
        (send(url, event(), OLD_KEY), 401, "signature"),
        (send(url, event(), at=datetime.now(UTC) - timedelta(minutes=6)), 401, "timestamp"),
        (requests.post(f"{url}/v1/events", json=event()), 401, "headers"),
        (send(url, event() | {"version": 2}), 422, "version"),
        (send(url, b"[" * 100_000), 422, "no quality event"),
        (send(url, event(status="bad")), 422, "results.0.status"),
        (send(url, large), 413, "262,144"),
        (requests.post(f"{url}/v1/events", iter([large])), 413, "262,144"),
    ]
    assert project.read("inbox") == []
    assert send(url, event(status="pass")).status_code == 202
    refusals += [
        (send(url, event()), 409, "that id"),
        (send(url, b""), 422, "body"),
        (send(url, event("7")), 429, "6 events"),
    ]
    for answer, status, words in refusals:
        assert (answer.status_code, words in documented(answer, "/v1/events")["error"]) == (status, True), answer.text
    assert int(refusals[-1][0].headers["Retry-After"]) <= 61


def test_killing_the_server_after_it_acknowledges_loses_nothing(project):
    with closing(sqlite3.connect(project.root / ".sentinel/ledger.db", timeout=30)) as ledger:
        # So that it is certain to die with the event unprocessed.
        ledger.execute("create trigger stall before insert on sentinel_findings begin select raise(fail, 'no'); end")
        with server_process(project) as url:
            assert send(url, event()).status_code == 202
        ledger.execute("drop trigger stall")
    assert project.held() == set()
    project.skew = timedelta(seconds=31)
    project.app().inbox.process()
    assert project.held() == {"totals", "large"}


def test_an_event_that_keeps_failing_is_parked_with_its_reason(project):
    take(project, event(asset="ordres"))
    for hours in range(1, 6):
        project.skew = timedelta(hours=hours)
        assert project.read("jobs", queue="event")[0].attempts == hours
        take(project)
    [entry] = project.read("inbox")
    assert (entry.state, project.read("jobs", queue="event"), 'Did you mean "orders"' in entry.error) == (
        "parked",
        [],
        True,
    )


def test_a_late_pass_clears_nothing_and_an_unknown_column_holds_everything(project):
    take(project, event(columns=["amuont"]), event("late", "pass", at="2020-01-01T00:00:00Z"))
    assert project.held() == {"totals", "large", "discounts"}


def test_a_gate_takes_up_a_waiting_event_and_the_worst_of_one_checks_results(project):
    both = event(status="pass", columns=["amount"])
    both["results"] += event(columns=["discount"])["results"]
    app = project.app()
    app.inbox.receive(quality.QualityEvent(**both), "new")
    assert [name for name, found in app.gate.decide(["totals", "discounts"]).items() if found.holds] == ["discounts"]
    app.requests.lift("discounts", "that check is wrong", "owner")
    take(project, event("two", check="another", columns=["discount"]))
    assert project.held() == {"discounts"}


def test_emit_sends_a_check_and_dbts_results(project, url, tmp_path):
    def emit(*arguments):
        return CliRunner().invoke(main, ["emit", *arguments, "--url", url, "--config", str(project.config)])

    assert emit("orders", "--check", "fresh", "--status", "warn").exit_code == 0
    test = {"resource_type": "test", "name": "not_null", "attached_node": "orders", "column_name": "discount"}
    (tmp_path / "manifest.json").write_text(json.dumps({"nodes": {"test.a": test}}))
    metadata = {"generated_at": "2026-01-01T00:00:00.1Z", "invocation_id": "i"}
    results = [{"unique_id": "test.a", "status": "fail"}, {"unique_id": "test.b", "status": "skipped"}]
    (tmp_path / "run_results.json").write_text(json.dumps({"metadata": metadata, "results": results}))
    assert "stored 1 result." in emit("--run-results", str(tmp_path / "run_results.json")).output
    until(lambda: project.held() == {"discounts"}, 30)
    assert "is not as dbt writes it" in emit("--run-results", str(tmp_path / "manifest.json")).output


@pytest.mark.parametrize(
    ("statuses", "waits", "said"),
    [
        ([429, 503, 202], [61, 2], "stored 1 result."),
        ([503] * 4, [2, 4], "answered 503: no"),
        ([401], [], "answered 401: no"),
    ],
)
def test_emit_tries_again_only_while_the_server_is_busy(project, monkeypatch, statuses, waits, said):
    answers, slept = iter(statuses), []

    async def receiver(request):
        status = next(answers)
        headers = {"Retry-After": "600"} if status == 429 else {}
        return JSONResponse({"id": (await request.json())["id"], "error": "no"}, status, headers)

    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=slept.append))
    with serving([Route("/v1/events", receiver, methods=["POST"])], port := free_port()):
        options = ["--status", "pass", "--url", f"http://127.0.0.1:{port}", "--config", str(project.config)]
        result = CliRunner().invoke(main, ["emit", "orders", "--check", "fresh", *options])
    assert (said in result.output, slept, list(answers)) == (True, waits, [])


def test_a_scheduler_is_told_of_holds_and_that_what_cannot_be_told_is_held(project, url):
    def ask(asset):
        return documented(requests.get(f"{url}/v1/holds/{asset}"), "/v1/holds/{asset}")

    project.corrupt()
    assert (ask("totals")["held"], ask("totals")["holds"][0]["decision"], ask("discounts")["held"]) == (
        True,
        "hold",
        False,
    )
    assert 'Did you mean "totals"' in ask("totls")["error"]
    families = text_string_to_metric_families(requests.get(f"{url}/metrics").text)
    samples = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert (samples["sentinel_held_assets", "hold"], samples["sentinel_copies", "drifted"]) == (2, 1)
    project.sql("drop table live_orders")
    assert (ask("discounts")["held"], len(ask("discounts")["unknown"])) == (True, 1)
    assert documented(requests.get(f"{url}/health"), "/health") == {"status": "ok"}
    (project.root / ".sentinel/ledger.db").write_bytes(b"damaged" * 999)
    assert [requests.get(f"{url}/{path}").status_code for path in ("health", "v1/holds/totals", "")] == [503] * 3


def test_a_notice_is_sent_in_order_until_that_very_one_is_acknowledged(project):
    heard, answers = [], iter([{}, {"ack": "another"}])

    async def receiver(request):
        body = await request.body()
        signatures.signer({"key": SecretStr(KEY)}, request.headers, body, project.app(None).clock())
        heard.append(json.loads(body))
        return JSONResponse(next(answers, {"ack": heard[-1]["id"]}))

    def later():
        project.skew += timedelta(minutes=10)
        return project.app().notifier.announce_holds()

    with running(Starlette(routes=[Route("/", receiver, methods=["POST"])]), port := free_port()):
        project.configure(notifications={"holds_webhook": {"url": f"http://127.0.0.1:{port}/", "key": KEY}})
        project.corrupt()
        project.incident()
        assert ["sent again" in later(), "sent again" in later(), later()] == [True, True, None]
        project.app().requests.lift("totals", "for now", "owner", length=timedelta(minutes=15))
        assert [later(), later(), later()] == [None] * 3
    assert heard[0] == heard[1] == heard[2]
    assert [(each["sequence"], each["type"], each["asset"]) for each in heard[2:]] == [
        (1, "hold", "large"),
        (2, "hold", "totals"),
        (3, "release", "totals"),
        (4, "hold", "totals"),
    ]


def test_the_document_describes_events_and_notices_and_no_page_loads_it_from_a_cdn(url):
    spec = requests.get(f"{url}/openapi.json").json()
    assert (set(spec["paths"]), set(spec["webhooks"])) == (
        {"/v1/events", "/v1/holds/{asset}", "/health", "/metrics"},
        {"notice"},
    )
    schema = spec["paths"]["/v1/events"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    validator = jsonschema.Draft202012Validator(schema | {"components": spec["components"]})
    assert (validator.is_valid(event()), validator.is_valid(event(status="bad"))) == (True, False)
    assert [requests.get(f"{url}/{page}").status_code for page in ("docs", "redoc")] == [404, 404]


def test_whatever_answers_get_answers_head(url):
    assert [requests.head(f"{url}/{path}").status_code for path in ("", "health", "v1/holds/totals")] == [200] * 3


def test_the_terminal_starts_without_the_web_framework(project):
    for arguments in (["--help"], ["gate", "totals"]):
        command = [SENTINEL[0], "-X", "importtime", *SENTINEL[1:], *arguments]
        ran = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
        assert (ran.returncode, "click" in ran.stderr, "fastapi" in ran.stderr) == (0, True, False)


def test_off_loopback_it_refuses_to_start_without_authentication(project):
    result = CliRunner().invoke(main, ["serve", "--host", "192.0.2.1", "--config", str(project.config)])
    assert (result.exit_code, "`serve.tokens`" in result.output) == (2, True)


def test_another_site_can_neither_read_nor_post(project, url):
    project.corrupt()
    incident = project.incident()
    for headers in ({"Host": "elsewhere.example"}, {"X-Real-IP": "192.0.2.1"}):
        assert requests.get(url, headers=headers).status_code == 403
    token = re.search(r'name="token" value="([^"]+)', requests.get(f"{url}/incidents/{incident.id}").text)[1]
    form = {"id": "totals", "reason": "fine"}
    assert requests.post(f"{url}/do/release", form).status_code == 403
    assert requests.post(f"{url}/do/release", form | {"token": token}, headers={"Origin": "null"}).status_code == 403
    assert project.held() == {"totals", "large"}
    assert requests.post(f"{url}/do/release", form | {"token": token}, headers={"Origin": url}).ok
    assert project.held() == {"large"}


@pytest.mark.parametrize(("proxy", "name"), [("127.0.0.0/8", "proxied"), ("192.0.2.1", None)])
def test_a_person_is_known_by_a_token_or_by_a_trusted_proxys_header(project, proxy, name):
    project.configure(serve={"tokens": {"stranger": KEY}, "proxy": {"header": "X-User", "addresses": proxy}})
    project.corrupt()
    waiting = project.app().requests.lift(project.incident().id, "fine", "bot", "agent")

    def who(**how):
        found = re.search(r"prod · (\w+)", requests.get(f"{url}/actions", **how).text)
        return found and found[1]

    with served(project) as url:
        assert [who(), who(auth=("x", OLD_KEY)), who(headers={"X-User": "proxied"})] == [None, None, name]
        assert [who(auth=("owner", KEY)), who(headers={"Authorization": f"Bearer {KEY}"})] == ["stranger"] * 2
        assert [requests.get(f"{url}/{path}").status_code for path in ("metrics", "v1/holds/totals")] == [401] * 2
        token = re.search(r'name="token" value="([^"]+)', requests.get(f"{url}/actions", auth=("", KEY)).text)[1]
        refused = requests.post(f"{url}/do/approve", {"id": waiting.id, "token": token}, auth=("", KEY))
    assert (refused.status_code, "stranger is no owner" in refused.text) == (409, True)


def test_a_viewer_is_shown_no_form_and_may_send_none(project):
    project.configure(serve={"tokens": {"wall-1": "w" * 32}, "viewers": ["wall-*"]})
    project.corrupt()
    incident, login = project.incident(), ("", "w" * 32)
    form = {"id": "totals", "reason": "Now", "token": form_token(project.app(), "wall-1")}
    with served(project) as url:
        page = requests.get(f"{url}/incidents/{incident.id}", auth=login, timeout=30).text
        assert "read-only" in page and 'method="post"' not in page
        assert requests.post(f"{url}/do/release", form, auth=login, timeout=30).status_code == 403
    assert "totals" in project.held()
