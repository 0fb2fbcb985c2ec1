"""Which graph the holds follow, and what a gate makes of a copy that another project scans."""

from datetime import timedelta

import pytest

from sentinel_dagster.containment import BuildTarget
from tests.project import MODELS, nodes

WITHOUT_LARGE = {name: sql for name, sql in MODELS.items() if name != "large"}
REPORTS = {"report": "select sum(amount) from orders"}


def step(project, models):
    """A process that Dagster started, which may be running old code."""
    app = project.app(None)
    app.graphs.describe("dagster", nodes(models), is_fresh=False)
    return app


@pytest.fixture
def drifted(project):
    step(project, MODELS).recorder.deploy_graph("shop")
    project.corrupt()
    step(project, MODELS).scan("orders")
    return project


def test_a_deploy_releases_a_model_that_it_removes(drifted):
    step(drifted, WITHOUT_LARGE).recorder.deploy_graph("shop")
    assert drifted.held() == {"totals"}


def test_a_step_of_the_old_code_is_still_judged_and_the_next_tick_drops_its_graph(drifted):
    step(drifted, WITHOUT_LARGE).recorder.deploy_graph("shop")
    assert step(drifted, MODELS).gate.decide(["large"])["large"].holds
    step(drifted, WITHOUT_LARGE).recorder.deploy_graph("shop")
    assert drifted.held() == {"totals"}


def test_a_checkout_that_lacks_a_model_releases_nothing_while_the_deployment_is_live(drifted):
    drifted.app().heartbeats.beat("scan", "shop")
    drifted.app(WITHOUT_LARGE).scan("orders")
    assert drifted.held() == {"totals", "large"}


def test_one_code_location_does_not_replace_anothers_graph(drifted):
    step(drifted, REPORTS).recorder.deploy_graph("reports")
    step(drifted, MODELS).recorder.deploy_graph("shop")
    assert drifted.held() == {"totals", "large", "report"}


@pytest.fixture
def ask_elsewhere(project):
    """Asks a gate in a project that shares the ledger, and has no copy of its own."""
    (other := project.root / "other.yaml").write_text("connections: {}\ncopies: {}")

    def ask():
        app = project.app(REPORTS, other)
        return app.gate.decide(["report"])["report"]

    project.app().recorder.deploy_graph()
    return ask


def test_another_projects_copy_blocks_until_it_is_scanned_and_holds_once_it_drifts(project, ask_elsewhere):
    assert "never been scanned" in ask_elsewhere().unknown[0]
    project.incident()
    assert ask_elsewhere().may_run
    project.corrupt()
    project.incident()
    assert ask_elsewhere().holds


def test_another_projects_verdict_ends_with_a_build_of_the_copy(project, ask_elsewhere):
    project.incident()
    project.app().recorder.start_build([BuildTarget("orders")])
    assert "written after its last scan" in ask_elsewhere().unknown[0]
    project.incident()
    assert ask_elsewhere().may_run


def test_another_projects_verdict_ends_when_its_next_scan_is_overdue(project, ask_elsewhere):
    project.incident()
    project.skew = timedelta(days=1)
    assert "overdue" in ask_elsewhere().unknown[0]
