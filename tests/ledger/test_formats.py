"""Ledgers that earlier releases wrote. Each file in `formats` is the SQL dump of one."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import psycopg
import pytest

from tests.standins.slack import TOKEN

FORMATS = Path(__file__).with_name("formats")
KEPT_AS_THEY_ARE = ("actions", "events", "evidence", "findings", "holds", "inbox", "incidents", "lessons", "overrides")


@pytest.fixture(params=["sqlite", "postgres"])
def restore(request, project, monkeypatch):
    """Loads a dump as the project's ledger, and configures the project."""
    monkeypatch.setenv("SENTINEL_SIGNING_KEY", "the key of the ledgers in tests/ledger/formats")
    monkeypatch.setenv("SENTINEL_SALT", "the salt of the ledgers in tests/ledger/formats")

    def load(dump, **settings):
        if request.param == "postgres":
            settings["state"] = request.getfixturevalue("new_database")()
            with psycopg.connect(settings["state"], autocommit=True) as db:
                db.execute(dump.read_text())
        else:
            (project.root / ".sentinel").mkdir()
            with closing(sqlite3.connect(project.root / ".sentinel/ledger.db")) as db:
                db.executescript(dump.read_text())
        project.configure(**settings)

    return load


def records_in(dump, table):
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(dump.read_text())
        return [json.loads(record) for (record,) in db.execute(f"select record from sentinel_{table}")]


@pytest.mark.parametrize("dump", sorted(FORMATS.glob("*.sql")), ids=lambda dump: dump.stem)
def test_a_stored_ledger_of_each_format_opens_whole(project, restore, dump):
    restore(dump)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: project.held(), range(4))) == [{"large"}] * 4
    with (ledger := project.app(None).ledger).read() as tx:
        assert all(len(each.all()) == each.count() for each in tx.repositories().values())
        assert tx.log_faults(ledger.trusted_keys) == []
        for table in (*KEPT_AS_THEY_ARE, "builds", "graphs", "notices", "rebuilds", "spending"):
            before, after = records_in(dump, table), [json.loads(row) for (row,) in getattr(tx, table).rows("record")]
            assert len(after) == len(before)
            assert all(any(old.items() <= new.items() for new in after) for old in before)
        assert {(job.target, job.subject) for job in tx.jobs.all(queue="catalog")} == {
            (entry["kind"], entry["subject"]) for entry in records_in(dump, "outbox")
        }


def test_the_work_that_a_release_left_waiting_goes_on(project, restore, slack):
    """One cell is wrong. `totals` was released by hand, and `large` was built from the bad copy. A refresh has its
    permit. Slack and the webhook were down, and nothing has been diagnosed, written back or read from the inbox."""
    dump = FORMATS / "0002_with_work_waiting.sql"
    notifications = {
        "slack": {"token": TOKEN, "channel": "#data", "api_url": f"{slack.url}/api/"},
        "holds_webhook": {"url": f"{slack.url}/acknowledges", "key": "k" * 32},
    }
    restore(dump, policy={"owners": "owner"}, notifications=notifications)
    project.corrupt()
    project.skew = datetime(2026, 12, 1, 9, 10, tzinfo=UTC) - datetime.now(UTC)
    app, [incident] = project.app(), project.read("incidents", state="open")

    assert app.notifier.notify() is None
    [queued] = [memo["facts"]["body"] for memo in records_in(dump, "memos") if memo["kind"] == "notice"]
    assert slack.posts == [("/acknowledges", queued.encode())]
    assert any(incident.id in json.dumps(message) for message in slack.messages)

    decisions = app.gate.decide(["totals", "large", "discounts"])
    assert {asset for asset, decision in decisions.items() if not decision.may_run} == {"large"}
    assert project.incident().id == incident.id
    assert [entry.state for entry in project.read("inbox")] == ["done"]

    assert incident.id in app.diagnoser.due()
    app.diagnoser.diagnose(incident.id)
    assert project.read("incidents", id=incident.id)[0].diagnosis
    assert app.catalog_sync.write_back().waiting == 0

    [permitted] = project.read("actions", state="approved")
    assert app.executor.apply(permitted.id, execute=True).state == "applied"
    assert project.read("incidents", id=incident.id)[0].state == "resolved"
    assert [(each.asset, each.why) for each in project.read("rebuilds")] == [("large", "tainted")]
    with app.ledger.read() as tx:
        assert tx.log_faults(app.ledger.trusted_keys) == []
