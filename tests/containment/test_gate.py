from datetime import timedelta

import pytest

from sentinel_dagster import SentinelError
from sentinel_dagster.repair.approvals import whoami
from tests.project import MODELS


def ask(project, asset="totals", models=MODELS):
    return project.app(models).gate.decide([asset])[asset]


def lift(project, target, incident=None, length=None):
    return project.app().requests.lift(target, "checked by hand", whoami(), incident=incident, length=length)


def break_ledger(project):
    (project.root / ".sentinel").mkdir(exist_ok=True)
    (project.root / ".sentinel/ledger.db").write_text("not a database" * 20)


def test_a_gate_scans_a_copy_that_has_no_verdict(project):
    project.corrupt()
    assert not ask(project).may_run
    assert ask(project, "discounts").may_run


@pytest.mark.parametrize("table", ["orders", "live_orders"])
def test_a_gate_scans_again_after_a_write_to_either_table(project, table):
    assert ask(project).may_run
    project.sql(f"update {table} set amount = 0")
    assert ask(project).holds


def test_a_gate_does_not_scan_for_a_write_to_another_table_in_the_file(project):
    ask(project)
    before = project.read("scans")
    project.sql("create table unrelated as select 1")
    assert ask(project).may_run
    assert project.read("scans") == before


def test_a_gate_scans_again_when_the_copys_options_change(project):
    project.configure({"ignore": ["amount"]})
    project.corrupt()
    assert ask(project).may_run
    project.configure()
    assert ask(project).holds


def test_a_gate_scans_again_when_lag_runs_out_with_no_write(project):
    project.sql("alter table live_orders add seen timestamptz default '2020-01-01'")
    project.refresh()
    project.sql("insert into live_orders (id, seen) values (99, now())")
    project.configure({"max_lag": "1h", "watermark": "seen"})
    assert ask(project).may_run
    project.skew = timedelta(hours=2)
    assert ask(project).holds
    assert [incident.kind for incident in project.read("incidents")] == ["stale"]


def test_a_model_deployed_during_an_incident_is_held(project):
    project.corrupt()
    project.app().scan("orders")
    assert ask(project, "new", MODELS | {"new": "select max(amount) from orders"}).holds


def test_a_copy_that_cannot_be_checked_blocks_unless_that_is_allowed(project):
    project.sql("drop table live_orders")
    assert not ask(project).may_run
    assert "live_orders" in str(ask(project))
    project.configure(on_unknown="allow")
    assert ask(project).may_run


def test_allowing_the_unknown_does_not_lift_a_known_hold(project):
    project.configure(on_unknown="allow")
    project.corrupt()
    project.app().scan("orders")
    project.sql("drop table live_orders")
    assert not ask(project).may_run


def test_without_a_ledger_a_gate_blocks_and_says_why(project, monkeypatch):
    break_ledger(project)
    assert not ask(project).may_run
    assert "ledger" in str(ask(project))
    monkeypatch.setenv("SENTINEL_BYPASS", "ledger is being restored")
    assert ask(project).may_run
    assert "ledger is being restored" in str(ask(project))


def test_observe_mode_reports_the_hold_and_stops_nothing(project):
    project.configure(mode="observe")
    project.corrupt()
    decision = ask(project)
    assert decision.holds
    assert decision.may_run


def test_two_incidents_on_one_asset_need_two_releases(project):
    project.sql(
        "create table refunds as select 1 as id, 5 as amount; create table live_refunds as select 1 as id, 6 as amount"
    )
    project.configure(copies={"refunds": {"source": "db.main.live_refunds", "copy": "db.main.refunds", "key": "id"}})
    project.corrupt()
    models = {"totals": "select amount from orders union all select amount from refunds"}
    first, _ = (hold.incident for hold in ask(project, models=models).holds)
    app = project.app(models)
    with pytest.raises(SentinelError, match="--incident"):
        app.requests.lift("totals", "fine", "me")
    for incident, may_run in ((first, False), (None, True)):
        app.requests.lift("totals", "fine", "me", incident=incident)
        assert ask(project, models=models).may_run is may_run


def test_a_release_records_who_and_why_and_outlasts_a_scan(project, monkeypatch):
    monkeypatch.setenv("SENTINEL_USER", "on-call")
    project.corrupt()
    project.app().scan("orders")
    lift(project, "totals")
    project.app().scan("orders")
    assert project.held() == {"large"}
    (event,) = (event for event in project.read("events") if event.type == "overridden")
    assert (event.details["by"], event.details["reason"]) == ("on-call", "checked by hand")


def test_a_release_does_not_cover_a_different_fault(project):
    project.corrupt()
    lift(project, project.app().scan("orders").incident.id)
    assert project.held() == set()
    project.sql("alter table live_orders drop amount")
    assert ask(project).holds


def test_a_snooze_ends_by_the_clock(project):
    project.corrupt()
    project.app().scan("orders")
    lift(project, "totals", length=timedelta(hours=1))
    assert ask(project).may_run
    project.skew = timedelta(minutes=61)
    assert ask(project).holds


def test_a_copy_taken_out_of_the_settings_keeps_its_holds_until_a_person_closes_the_incident(project):
    project.corrupt()
    incident = project.app().scan("orders").incident
    project.sql("drop table live_orders")
    project.app().scan("orders")
    project.config.write_text("connections: {}\ncopies: {}")
    assert ask(project, "discounts").may_run
    assert ask(project).holds
    app = project.app()
    app.requests.lift(incident.id, "the copy is retired", "me", close=True)
    assert ask(project).may_run


def test_a_fault_that_is_still_there_returns_after_its_incident_is_closed(project):
    project.corrupt()
    app = project.app()
    incident = app.scan("orders").incident
    app.requests.lift(incident.id, "a mistake", "me", close=True)
    assert ask(project).holds
