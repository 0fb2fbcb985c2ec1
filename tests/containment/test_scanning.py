import pytest

from tests.project import MODELS


def states(project):
    return [incident.state for incident in sorted(project.read("incidents"), key=lambda i: i.opened_at)]


def test_a_clean_scan_holds_nothing_and_writes_nothing_back(project):
    assert project.app().scan("orders").result.comparison.verdict == "in_sync"
    assert project.read("incidents") == project.read("jobs") == project.read("events") == []


@pytest.mark.parametrize(
    ("fault", "kind", "held"),
    [
        ("update orders set amount = -1 where id = 3", "rows", {"totals", "large"}),
        ("update orders set discount = 9 where id = 3", "rows", {"discounts"}),
        ("update orders set email = null where id = 3", "rows", set()),
        ("delete from orders where id = 3", "rows", set(MODELS)),
        ("alter table live_orders drop discount", "schema", {"discounts"}),
        ("alter table orders drop discount", "schema", {"discounts"}),
        ("alter table live_orders alter amount type text", "schema", {"totals", "large"}),
    ],
)
def test_a_fault_holds_only_what_it_reaches(project, fault, kind, held):
    project.app().scan("orders")
    project.sql(fault)
    assert project.app().scan("orders").incident.kind == kind
    assert project.held() == held


def test_a_renamed_column_is_followed_by_the_copys_name_for_it(project):
    project.sql("alter table live_orders rename amount to price")
    project.configure({"rename": {"price": "amount"}})
    project.corrupt()
    project.app().scan("orders")
    assert project.held() == {"totals", "large"}


def test_the_same_fault_updates_its_incident_and_is_diagnosed_once(project):
    project.corrupt()
    incident = project.app().scan("orders").incident
    project.app().diagnoser.diagnose(incident.id)
    project.corrupt("discount", "id = 4")
    again = project.app().scan("orders").incident
    assert (again.id, again.findings[0].evidence["changed"], again.needs_diagnosis) == (incident.id, 2, False)
    assert project.held() == set(MODELS)


def test_a_different_fault_joins_the_incident_and_is_diagnosed_afresh(project):
    project.corrupt()
    incident = project.app().scan("orders").incident
    project.app().diagnoser.diagnose(incident.id)
    project.sql("alter table live_orders drop discount")
    again = project.app().scan("orders").incident
    assert (again.id, again.needs_diagnosis) == (incident.id, True)


def test_a_passing_scan_releases_and_a_fault_that_returns_opens_a_new_incident(project):
    project.corrupt()
    project.app().scan("orders")
    project.refresh()
    assert project.app().scan("orders").released == ("large", "totals")
    project.app().recorder.deploy_graph()
    assert project.held() == set()
    project.corrupt()
    project.app().scan("orders")
    assert states(project) == ["resolved", "open"]


@pytest.mark.parametrize("seen_drifted", [True, False])
def test_dropping_the_column_from_the_copy_too_cures_nothing(project, seen_drifted):
    project.app().scan("orders")
    project.sql("alter table live_orders drop discount")
    if seen_drifted:
        project.app().scan("orders")
    project.refresh()
    scanned = project.app().scan("orders")
    assert (scanned.result.comparison.verdict, project.held(), states(project)) == ("in_sync", {"discounts"}, ["open"])

    project.sql("alter table live_orders add discount int")
    project.app().scan("orders")
    assert project.held() == {"discounts"}
    project.refresh()
    project.app().scan("orders")
    assert (project.held(), states(project)) == (set(), ["resolved"])


def test_a_column_gone_before_the_first_scan_is_missed_after_a_refresh_too(project):
    project.sql("alter table live_orders drop discount")
    project.app().scan("orders")
    project.refresh()
    project.app().scan("orders")
    assert project.held() == {"discounts"}


def test_a_dropped_column_stops_mattering_once_no_asset_needs_it(project):
    project.app().scan("orders")
    project.sql("alter table live_orders drop discount")
    project.refresh()
    project.app().scan("orders")
    project.app(MODELS | {"discounts": "select 0 as average from orders", "all": "select * from orders"}).scan("orders")
    assert (project.held(), states(project)) == (set(), ["resolved"])


def test_a_scan_that_fails_releases_nothing(project):
    project.corrupt()
    project.app().scan("orders")
    project.sql("drop table live_orders")
    assert project.app().scan("orders").result.comparison.verdict == "error"
    assert project.held() == {"totals", "large"}


def test_a_result_that_a_later_run_has_overtaken_is_dropped(project):
    app = project.app()
    check = app.copies.check("orders")
    started, passing = app.recorder.start_check("orders", check.options), check.run(None, print, for_gate=False)
    project.corrupt()
    app.scan("orders")
    app.recorder.record_result(started, passing, check.overdue_at)
    assert project.held() == {"totals", "large"}


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"severity": "warn"}, "delete from orders"),
        ({"warn_up_to": 1}, "delete from orders where id = 1"),
        ({"warn_up_to": "10%"}, "delete from orders where id < 2"),
        ({}, "alter table live_orders add channel text"),
    ],
)
def test_a_warning_opens_no_incident_and_holds_nothing(project, options, fault):
    project.configure(options)
    project.sql(fault)
    assert [finding.severity for finding in project.app().scan("orders").findings] == ["warn"]
    assert (project.held(), states(project)) == (set(), [])


def test_one_copy_passing_does_not_clear_another_of_the_same_table(project):
    halves = {"source": "db.main.live_orders", "copy": "db.main.orders", "key": "id"}
    project.configure(
        {"where": "id < 10", "copy_where": "id < 10"},
        {"rest": halves | {"where": "id >= 10", "copy_where": "id >= 10"}},
    )
    project.corrupt()
    for name in ("orders", "rest"):
        project.app().scan(name)
    assert project.held() == {"totals", "large"}


def test_a_process_that_knows_only_dbt_drops_no_python_assets_hold(project):
    from sentinel_dagster.lineage import Node
    from tests.project import nodes

    project.corrupt()
    dagster, terminal = project.app(None), project.app(None)
    dagster.graphs.describe("dagster", [*nodes(MODELS), Node("forecast", parents=("totals",))])
    terminal.graphs.describe("dbt", nodes(MODELS))
    dagster.scan("orders")
    terminal.scan("orders")
    assert {hold.asset: hold.decision for hold in project.read("holds")}["forecast"] == "review"


def test_a_copy_that_nothing_is_known_to_read_says_so(project):
    project.corrupt()
    assert "readers are unknown" in " ".join(project.app(None).scan("orders").incident.notes)


def test_positional_sql_is_traced_by_the_copys_own_column_order(project):
    project.sql("create or replace table orders as select discount, amount, id, email, day from live_orders")
    models = {"stacked": "select 1 as a, 2 as b, 3 as c, '' as d, null as e union all select * from orders"}
    project.corrupt("discount")
    project.app(models | {"on_a": "select a from stacked", "on_c": "select c from stacked"}).scan("orders")
    assert project.held() == {"stacked", "on_a"}
