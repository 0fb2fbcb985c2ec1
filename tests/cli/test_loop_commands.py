import json
import subprocess
import sys
import time
from datetime import timedelta

import pytest
from click.testing import CliRunner

from sentinel_dagster.cli import main


@pytest.fixture
def sentinel(project, monkeypatch):
    monkeypatch.chdir(project.root)

    def run(*arguments, code=0):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    project.app().recorder.deploy_graph()
    return run


def test_the_loop_runs_from_a_terminal(project, sentinel):
    sentinel("scan")
    project.corrupt()
    assert "Diagnosis by rules" in sentinel("scan", code=1)
    (incident,) = sentinel("incidents", "--json")["incidents"]
    assert (incident["asset"], incident["kind"], incident["state"]) == ("orders", "rows", "open")
    holds = sentinel("holds", "--json")["holds"]
    assert [(h["asset"], h["incident"], h["decision"]) for h in holds] == [
        (a, incident["id"], "hold") for a in ("large", "totals")
    ]
    assert "orders.amount" in sentinel("gate", "totals", code=1)
    sentinel("gate", "discounts")

    project.refresh()
    assert sentinel("scan", "--json")["copies"][0]["released"] == ["large", "totals"]
    assert "resolved" in sentinel("incidents", incident["id"])
    sentinel("gate", "totals")


def test_scan_exits_1_while_an_incident_stays_open_on_a_copy_in_sync(project, sentinel):
    sentinel("scan")
    project.sql("alter table live_orders drop discount")
    project.refresh()
    sentinel("diff")
    assert sentinel("scan", "--json", code=1)["copies"][0]["verdict"] == "in_sync"


def test_release_and_snooze_say_who_and_why(project, sentinel, monkeypatch):
    monkeypatch.setenv("SENTINEL_USER", "on-call")
    project.corrupt()
    sentinel("scan", code=1)
    assert "--reason" in sentinel("release", "totals", code=2)
    assert "length of time" in sentinel("snooze", "large", "--for", "soon", "--reason", "x", code=2)
    sentinel("release", "totals", "--reason", "off by one cent")
    sentinel("snooze", "large", "--for", "2h", "--reason", "board meeting")
    shown = sentinel("holds")
    assert "totals was released by on-call: off by one cent" in shown
    assert "large was snoozed until" in shown
    sentinel("gate", "large")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["scan", "order"], 'Did you mean "orders"?'),
        (["gate", "total"], 'Did you mean "totals"?'),
        (["incidents", "inc-1"], "There is no incident"),
        (["release", "totals", "--reason", "x"], "is not held"),
        (["holds", "--config", "other.yaml"], "other.yaml does not exist"),
        (["demo", "reset"], "not the reference deployment"),
        (["init", "."], "already has sentinel.yaml"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(sentinel, arguments, message):
    assert message in sentinel(*arguments, code=2)


def test_a_file_that_stays_locked_is_named_and_never_passes(project, sentinel):
    sentinel("scan")
    script = (
        "import duckdb; db = duckdb.connect('shop.duckdb').execute('delete from orders'); print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        assert "lock" in sentinel("scan", code=2)
        assert "lock" in sentinel("gate", "totals", code=2)
        writer.communicate(b"\n")


def test_definitions_that_fail_to_load_are_named_and_the_scan_still_holds(project, sentinel):
    project.configure(dagster={"definitions": "broken.py"})
    (project.root / "broken.py").write_text("\n1 / 0")
    project.corrupt()
    assert "broken.py:2: the Dagster definitions fail to load. ZeroDivisionError" in sentinel("scan", code=2)
    assert project.held() == {"totals", "large"}


def test_status_exits_1_while_a_sensor_is_silent_and_sends_that(project, sentinel, slack):
    project.configure(notifications=slack.settings)
    assert "Not scanned yet: orders" in sentinel("status")
    project.skew = timedelta(hours=-1)
    project.app().heartbeats.beat("sentinel_holds")
    assert [each["subject"] for each in sentinel("status", "--json", code=1)["troubles"]] == ["sentinel_holds"]
    assert not slack.messages
    assert "Check Dagster's daemon" in sentinel("status", "--notify", code=1)
    assert [post["event"] for post in slack.hooks] == ["unhealthy"]
    sentinel("status", "--forget-sensors")


def test_a_gate_over_unchanged_local_tables_loads_no_engine(project, sentinel):
    time.sleep(0.05)  # a file that was only just written has no stamp
    sentinel("scan")
    heavy = "dagster duckdb jinja2 numpy pandas pyarrow pyiceberg requests rich sqlalchemy sqlglot"
    program = f"""
import sys
sys.modules.update(dict.fromkeys({heavy.split()}))
from sentinel_dagster.cli import main
main(["gate", "totals"])"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "totals may run.\n"), done.stderr


@pytest.mark.parametrize(
    ("absent", "extra", "settings"),
    [
        ("psycopg", "postgres", {"state": "postgresql://127.0.0.1/ledger"}),
        ("psycopg", "postgres", {"connections": {"db": {"type": "postgres", "url": "postgresql://127.0.0.1/db"}}}),
        ("snowflake.connector", "snowflake", {"connections": {"db": {"type": "snowflake"}}}),
        ("datahub.ingestion.graph.client", "datahub", {"datahub": {"server": "http://127.0.0.1:9"}}),
    ],
)
def test_a_missing_extra_names_its_install_command(project, sentinel, monkeypatch, absent, extra, settings):
    for name in [name for name in sys.modules if name.startswith(f"sentinel_dagster.engines.{extra}")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, absent, None)
    project.configure(**settings)
    assert f'pip install ".[{extra}]"' in sentinel("doctor", code=1)


def test_doctor_names_a_copy_that_matches_no_asset_or_several(project, sentinel):
    project.app().scan("orders")
    assert "Each copy matches an asset" in sentinel("doctor")
    project.sql("create table refunds as from orders")
    project.configure(copies={"refunds": {"source": "db.main.live_orders", "copy": "db.main.refunds"}})
    assert "holds nothing. The first: refunds" in sentinel("doctor")
    project.app({"a/refunds": "select 1", "b/refunds": "select 1"}).scan("orders")
    assert "could be a/refunds or b/refunds" in sentinel("doctor", code=1)
