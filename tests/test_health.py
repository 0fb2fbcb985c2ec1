from datetime import timedelta

import pytest

from sentinel_dagster.health import problems
from sentinel_dagster.ledger.records import Received


@pytest.fixture
def after(project):
    def after(minutes):
        project.skew += timedelta(minutes=minutes)
        with (app := project.app()).ledger.read() as tx:
            return {problem.subject: problem.summary for problem in problems(app.project, tx)}

    return after


def scan(project):
    if incident := project.incident():
        project.app().diagnoser.diagnose(incident.id)
    project.app().catalog_sync.write_back()


def test_a_copy_is_overdue_once_its_schedule_has_passed_without_a_scan(project, after):
    project.configure(schedule="* * * * *")
    scan(project)
    assert after(14) == {}
    assert "was last checked at" in after(3)["orders"]
    scan(project)
    assert after(0) == {}


def test_a_copy_with_a_rare_schedule_is_not_overdue_in_between(project, after):
    next_week = project.app().clock() + timedelta(days=6)
    project.configure({"schedule": f"0 0 * * {next_week:%w}"})
    scan(project)
    assert (after(4 * 24 * 60), [*after(3 * 24 * 60)]) == ({}, ["orders"])


def test_a_copy_that_was_never_scanned_is_overdue_and_one_that_was_taken_out_is_not(project, after):
    project.app().recorder.deploy_graph()
    assert (after(14), "has never been checked" in after(2)["orders"]) == ({}, True)
    scan(project)
    project.config.write_text("connections: {}\ncopies: {}")
    project.app().recorder.deploy_graph()
    assert after(600) == {}


def test_scans_that_keep_failing_do_not_count_as_checks(project, after):
    project.sql("drop table live_orders")
    for _ in range(2):
        scan(project)
        found = after(10)
    assert "could not be checked since" in found["orders"]
    assert "live_orders" in found["orders"]


def test_a_change_that_no_run_takes_up_is_overdue_before_the_schedule_says_so(project, after):
    project.configure(schedule="0 0 29 2 *")
    scan(project)
    project.app().heartbeats.beat("scanner", due={"orders": project.app().clock()})
    assert "orders" in after(16)
    scan(project)
    assert "orders" not in after(0)


def test_write_backs_are_stuck_however_often_they_are_queued_again(project, after):
    project.configure(schedule="0 0 29 2 *")
    (project.root / ".sentinel/catalog.json").mkdir(parents=True)
    for _ in range(2):
        project.corrupt(where="true" if project.skew else "id = 3")
        scan(project)
        found = after(10)
    assert [*found] == ["write-backs"]
    assert "catalog.json" in found["write-backs"]
    (project.root / ".sentinel/catalog.json").rmdir()
    scan(project)
    assert after(0) == {}


def test_a_sensor_that_has_never_ticked_is_silent_too(project, after):
    project.app().heartbeats.expect(["ticking", "off"])
    after(10)
    project.app().heartbeats.beat("ticking")
    assert [*after(10)] == ["off"]


def test_people_are_told_once_reminded_and_told_of_the_end_and_never_that_all_is_clear(project, after, slack):
    def told(minutes):
        after(minutes)
        before = len(slack.posts)
        assert project.app().notifier.notify() is None
        return [post["event"] for post in slack.hooks[before:]]

    project.configure(schedule="* * * * *", notifications=slack.settings | {"all_clear_every": "30m"})
    scan(project)
    assert [told(minutes) for minutes in (0, 40, 60, 200)] == [["digest"], ["unhealthy"], [], ["unhealthy"]]
    assert "The copy orders was last checked" in slack.hooks[-1]["lines"]["Overdue"]
    scan(project)
    assert (told(0), told(1)) == (["digest", "healthy"], [])
    assert len(slack.messages) == len(slack.posts)


def test_routine_records_expire_and_the_event_log_does_not(project):
    project.corrupt()
    scan(project)
    with project.app().ledger.write() as tx:
        for state in ("done", "parked"):
            tx.inbox.put(Received(state, {}, "key", tx.now, state))
    project.skew, events = timedelta(days=31), project.read("events")
    scan(project)
    project.app().recorder.expire()
    assert len(project.read("check_runs")) == 1
    assert ([entry.id for entry in project.read("inbox")], project.read("events")) == (["parked"], events)
    assert project.held() == {"totals", "large"}


def test_one_code_location_neither_forgets_nor_vouches_for_anothers_sensors(project, after):
    project.app().heartbeats.beat("holds", "north")
    after(20)
    project.app().heartbeats.beat("holds", "south")
    project.app().heartbeats.expect(["holds"], "south")
    assert [*after(0)] == ["holds of north"]


def test_a_digest_that_failed_is_sent_again_and_then_is_no_trouble(project, after, slack):
    project.configure(schedule="0 0 29 2 *", notifications={"slack": slack.settings["slack"], "all_clear_every": "1d"})
    scan(project)
    slack.channels.remove("#data")
    assert "channel_not_found" in project.app().notifier.notify()
    assert [*after(20)] == ["messages"]
    slack.channels.add("#data")
    assert (project.app().notifier.notify(), after(0)) == (None, {})
