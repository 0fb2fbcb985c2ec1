"""What the sensors, the schedule and the scans ask of Snowflake, counted by the loopback server."""

import json
from datetime import timedelta

import pytest
from click.testing import CliRunner

from benchmarks.idle_snowflake import Daemon, declare_pairs
from sentinel_dagster.app import App
from sentinel_dagster.cli import main
from sentinel_dagster.config import load_settings
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.health import problems

pytestmark = pytest.mark.slow
MINUTES = timedelta(minutes=3)


@pytest.fixture
def account():
    from tests.standins.snowflake import snowflake

    with snowflake() as account:
        yield account


def failed(results):
    checks = (check for result in results for check in result.get_asset_check_evaluations())
    return {check.asset_key.to_user_string(): check for check in checks if not check.passed}


def test_idle_pairs_cost_few_statements_and_no_warehouse_and_a_change_is_still_found(account, tmp_path, instance):
    daemon = Daemon(declare_pairs(account, tmp_path, 3), instance)
    assert failed(daemon.run_for(timedelta(hours=2), step=timedelta(minutes=30))) == {}
    account.log.clear()
    assert {result.job_def.name for result in daemon.run_for(timedelta(hours=1))} == {"sentinel_undeclared"}
    assert 24 * len(account.log) < 3000
    assert [statement.sql for statement in account.log if statement.needs_warehouse] == []
    with daemon.app.ledger.read() as tx:
        assert problems(daemon.app.project, tx) == []

    account.execute("delete from copy_1 where id = 3")
    account.execute("alter table source_2 drop column a2")
    found = failed(daemon.run_for(MINUTES))
    assert found.keys() == {"copy_1", "copy_2"}
    assert found["copy_1"].metadata["statements"].value > 0 < found["copy_1"].metadata["bytes scanned"].value
    assert len(account.logins) == 1


def test_a_schedule_reads_an_unchanged_share_only_after_recheck_after(account, tmp_path, instance):
    account.shares = {"SOURCE_0"}
    daemon = Daemon(declare_pairs(account, tmp_path, 1, recheck_after="3h"), instance)
    daemon.run_for(timedelta(hours=4), step=timedelta(minutes=30))
    assert sum("SOURCE_0" in statement.tables for statement in account.log) == 2


def test_a_poll_takes_three_statements_however_many_tables_there_are(account, tmp_path):
    app = App(load_settings(declare_pairs(account, tmp_path, 100)))
    tables = [table for copy in app.settings.copies.values() for table in (copy.source, copy.target)]
    account.without_token = {"COPY_7"}
    account.execute("drop table copy_8")
    engine = app.copies.versions.connectors["db"]
    first = engine.versions(tables)
    account.log.clear()
    assert engine.versions(tables) == first
    assert (len(account.log), sum(isinstance(version.proof, str) for version in first.values())) == (3, 198)


def test_a_used_budget_turns_the_checks_red_until_the_next_day(account, tmp_path, instance):
    daemon = Daemon(declare_pairs(account, tmp_path, 1, daily_budget={"bytes_scanned": "3kB"}), instance)
    daemon.now = daemon.now.replace(hour=23, minute=1)
    assert failed(daemon.run_for(MINUTES)) == {}
    account.execute("update copy_0 set a0 = a0")
    account.log.clear()
    check = failed(daemon.run_for(MINUTES))["copy_0"]
    assert "was not checked" in check.description and "scanned 3.6 kB today, of 3 kB" in check.metadata["error"].value
    assert not any(statement.needs_warehouse for statement in account.log)
    assert daemon.app.copies.diff("pair_0").verdict == "error"
    daemon.run_for(timedelta(hours=2), step=timedelta(minutes=30))
    with daemon.app.ledger.read() as tx:
        assert tx.scans.get(check="pair_0").verdict == "in_sync"


def test_the_plan_needs_no_warehouse_and_says_what_is_read(account, tmp_path):
    config = declare_pairs(account, tmp_path, 2, daily_budget={"statements": 1000})
    account.shares = {"SOURCE_1"}
    account.execute("alter table source_0 set change_tracking = true")
    plan = json.loads(CliRunner().invoke(main, ["plan", "--config", config, "--json"]).stdout)
    tables = [table for copy in plan["copies"] for table in copy["tables"]]
    assert [(t["rows"], t["bytes"], t["after_a_change"], t["is_skipped_while_unchanged"]) for t in tables[:3]] == [
        (50, 1200, "changed rows", True),
        (50, 1200, "all rows", True),
        (50, 1200, "all rows", False),
    ]
    assert plan["connections"][0]["polling_statements_a_day"] == 1440
    printed = " ".join(CliRunner().invoke(main, ["plan", "--config", config]).output.split())
    assert "db.source_0 (50 rows, 1.2 kB): all rows at first, changed rows after a change" in printed
    assert "Polling alone uses up" in printed
    assert not any(statement.needs_warehouse for statement in account.log)


def test_a_budget_is_refused_where_nothing_is_billed(project):
    project.configure(connections={"db": {"type": "duckdb", "path": "a", "daily_budget": {"statements": 5}}})
    with pytest.raises(SentinelError, match="has no use for daily_budget"):
        project.app()
