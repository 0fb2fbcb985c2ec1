"""A snooze and a release of one hold never undo each other."""

from datetime import timedelta

import pytest

from sentinel_dagster.errors import SentinelError

HOUR = timedelta(hours=1)


@pytest.fixture
def app(project):
    project.configure(policy={"owners": "owner"})
    project.corrupt()
    project.incident()
    return project.app()


def test_a_snooze_leaves_a_release_standing(project, app):
    released = app.requests.lift("totals", "Fine", "owner")
    with pytest.raises(SentinelError, match="released already"):
        app.requests.lift("totals", "Later", "owner", length=HOUR)
    app.requests.lift(released.incident, "All", "owner", length=HOUR)
    project.skew = 2 * HOUR
    assert project.held() == {"large"}


def test_undoing_an_ended_snooze_leaves_a_later_release_standing(project, app):
    def undo(action):
        asked = app.executor.undo(action.id, "owner")
        if asked.state == "waiting":
            app.approvals.approve(asked.id, "owner")
        app.executor.apply(asked.id, execute=True)

    snoozed = app.requests.lift("totals", "Later", "owner", length=HOUR)
    project.skew = 2 * HOUR
    released = app.requests.lift("totals", "Fine", "owner")
    undo(snoozed)
    assert project.held() == {"large"}
    undo(released)
    assert project.held() == {"large", "totals"}
