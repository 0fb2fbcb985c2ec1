import json
import subprocess

import pytest

from benchmarks.eval.__main__ import attempt
from benchmarks.eval.faults import FAULTS
from sentinel_dagster.containment import failures
from sentinel_dagster.diagnosis.dbt_history import DbtHistory
from sentinel_dagster.lineage import Node
from sentinel_dagster.model import Severity
from tests.diagnosis.conftest import diagnose
from tests.project import ORDERS
from tests.standins.claude import KEY, says

SECOND = {"second": {"source": "db.main.orders", "copy": "db.main.second", "key": "id"}}


def evidence(project, title):
    return next(entry for entry in project.read("evidence") if title in entry.title)


@pytest.mark.parametrize(
    "name",
    [
        "the_load_raises",
        "an_append_is_rolled_back",
        "the_history_that_would_tell_has_expired",
    ],
)
def test_the_rules_read_iceberg_history_and_dagster_runs(name):
    [outcome] = attempt(FAULTS[name], name, [""])
    assert outcome.is_right, outcome.diagnosis


def test_the_eval_scores_claude_apart_from_the_rules(claude, concludes):
    claude.play(says("Done."), concludes(cause="copy_edited"))
    outcomes = attempt(FAULTS["the_load_takes_half_a_batch"], 0, ["", KEY])
    assert [(each.diagnosis.by, each.is_right) for each in outcomes] == [("rules", True), ("claude", False)]


@pytest.mark.parametrize(
    ("fault", "cause", "root"),
    [
        ("insert into live_orders (id) values (20)", "refresh_not_run", "orders"),
        ("insert into orders from orders where id < 5", "double_load", "orders"),
        ("update live_orders set amount = 1 where id = 2", "source_backfilled", "db.main.live_orders"),
        ("alter table live_orders rename amount to total", "column_renamed", "db.main.live_orders"),
        ("alter table orders alter amount type text", "column_retyped", "orders"),
        ("alter table orders add note text", "copy_edited", "orders"),
        ("update live_orders set amount = 1; update orders set amount = 2", "insufficient_evidence", "orders"),
    ],
)
def test_without_history_the_rules_go_by_which_table_changed(project, diagnosed, fault, cause, root):
    project.app().scan("orders")
    project.sql(fault)
    diagnosis = diagnosed()
    assert (diagnosis.cause, diagnosis.root_asset) == (cause, root)
    assert bool(diagnosis.missing) == (cause in ("insufficient_evidence", "refresh_not_run"))


@pytest.mark.parametrize("order", [("orders", "second"), ("second", "orders")])
def test_findings_with_one_root_share_an_incident_in_either_order(project, order):
    project.sql("create table second as from orders")
    project.configure(copies=SECOND)
    app = project.app({"report": "select sum(amount) from second", "second": "select * from orders"})
    for _ in range(2):
        for name in order:
            app.scan(name)
        project.corrupt()
    [incident] = project.read("incidents", state="open")
    assert (incident.asset, [finding.asset for finding in incident.findings]) == ("orders", ["orders", "second"])
    assert {(hold.asset, hold.incident) for hold in project.read("holds")} == {
        ("second", incident.id),
        ("report", incident.id),
    }
    assert "second" in diagnose(app, incident.id).summary


def test_a_fault_of_its_own_below_another_keeps_its_own_incident(project):
    project.sql("create table second as from orders")
    project.configure(copies=SECOND)
    app = project.app()
    app.scan("orders"), app.scan("second")
    project.sql("update orders set amount = 1; update second set amount = 1, discount = 9")
    assert app.scan("orders").incident.id != app.scan("second").incident.id


def test_suspects_are_ranked_and_the_evidence_stays_small_on_a_large_graph(project):
    above = [Node(f"m{n}", parents=tuple(f"m{p}" for p in (2 * n + 1, 2 * n + 2) if p < 3000)) for n in range(3000)]
    app = project.app(None)
    app.graphs.describe("dagster", [Node("orders", parents=("m0",)), *above])
    with app.recorder.recording() as recording:
        for asset, severity in (("m2999", Severity.ERROR), ("m40", Severity.WARN), ("m3", Severity.WARN)):
            recording.report(asset, "check:c", [failures.failed_check(asset, "c", severity, ())])
    project.corrupt()
    diagnose(app, app.scan("orders").incident.id)
    ranked = evidence(project, "Checks upstream").content
    assert [each["asset"] for each in ranked["assets"][:5]] == ["m2999", "m3", "m40", "db.main.live_orders", "m0"]
    assert ranked["left_out"] == 2989
    assert sum(len(json.dumps(entry.content)) for entry in project.read("evidence")) < 6000


@pytest.fixture
def commit(project, dbt, program):
    def commit(subject, staged, **columns):
        project.configure(dbt=dbt({"staged": staged, "totals": "select sum(amount) from staged"}, **columns))
        for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", subject]):
            who = ["-c", "user.name=loader", "-c", "user.email=loader@shop.example"]
            subprocess.run(
                [program("git"), *who, *arguments], cwd=project.root / "dbt", check=True, capture_output=True
            )

    return commit


def test_an_edit_within_a_long_comment_or_string_shows_no_value(project, commit):
    sql = "select id, {1}\n/* Asked to leave:\n{0}\n*/\nfrom orders where email <> '\n{0}\n'"
    commit("Add models", sql.format("alice", "amount"), email={"tags": ["pii"]})
    commit("Leave out another", sql.format("bob", "total"), email={"tags": ["pii"]})
    edits = DbtHistory(project.app(None).queries()).edits(["staged"])
    assert edits[0].diff.split() == ["-select", "id,", "amount", "+select", "id,", "total", "-", "+", "-", "+"]
    assert "alice" not in edits[1].diff


def test_a_failed_model_is_traced_to_the_commit_that_changed_its_parent(project, commit, sentinel):
    commit("Add models", "select id, amount from orders")
    commit("Call it total", "select id, amount as total from orders")
    result = {"unique_id": "model.shop.totals", "status": "error", "message": 'Binder Error: "amount" not found in 7'}
    results = {"metadata": {"generated_at": "2026-03-01T00:00:00Z"}, "results": [result]}
    (project.root / "dbt/target/run_results.json").write_text(json.dumps(results))
    app = project.app(None)
    app.scan("orders")
    project.report(failures.failed_run("totals", "amount"), app)
    [incident] = project.read("incidents")
    shown = sentinel("incidents", incident.id, "--diagnose").stdout
    diagnosis = project.read("incidents")[0].diagnosis
    assert (diagnosis.cause, diagnosis.root_asset, diagnosis.columns) == ("model_changed", "staged", ("amount",))
    assert '"Call it total"' in shown
    assert evidence(project, "dbt's latest").content[0]["error"] == "binder error, not found, names amount"


@pytest.mark.slow
def test_snowflake_history_is_read_where_granted(project):
    from tests.standins import snowflake

    with snowflake.snowflake() as account:
        account.load("LIVE", ORDERS), account.load("ORDERS", ORDERS)
        copy = {"source": "db.live", "copy": "db.orders", "protected": "email"}
        project.configure(copy, connections={"db": account.connection})
        app = project.app()
        app.scan("orders")
        account.execute("update orders set amount = 0 where id = 3")
        incident = app.scan("orders").incident
        assert diagnose(app, incident.id).cause == "copy_edited"
        assert "who wrote is unknown" in evidence(project, "query history").content

        account.execute("create database snowflake"), account.execute("create schema snowflake.account_usage")
        for view, columns, values in (
            ("query", "user_name, query_type, execution_status, start_time", "'ANALYST', 'UPDATE', 'SUCCESS'"),
            ("task", "name, kind, state, query_start_time", "'LOAD_OTHERS', 'TASK', 'FAILED'"),
        ):
            text = "update orders set email = ''a@b''" if view == "query" else "insert into others select * from orders"
            row = f"select {values}, current_timestamp(), '{text}', ''"
            rows = f"select * from ({row}) t({columns}, query_text, error_message)"
            account.execute(f"create table snowflake.account_usage.{view}_history as {rows}")
        assert "by ANALYST's UPDATE" in diagnose(app, incident.id, again=True).summary
        assert evidence(project, "query history for orders").content[0]["statement"] == "update orders set email = ?"
        assert "trails by up to 45 minutes" in evidence(project, "task history for orders").content
        hashed = app.copies.masker("orders").show("email", "buyer3@shop.example")
        assert app.queries().run("select email, amount from orders where id = 3").rows == ((hashed, "0"),)
