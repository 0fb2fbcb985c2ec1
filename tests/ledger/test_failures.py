"""A full disk, a corrupt cache and a dropped connection."""

import os
import resource
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest

from sentinel_dagster import SentinelError
from sentinel_dagster.ledger.transaction import Transaction

pytestmark = pytest.mark.slow


def on_a_full_disk(project, *arguments):
    """No file can grow past its first byte."""
    done = subprocess.run(
        [Path(sys.executable).with_name("sentinel"), *arguments],
        cwd=project.root,
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},  # or Python would keep modules that were cut short
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1)),
    )
    assert "Traceback" not in done.stderr
    return done.returncode, done.stdout + done.stderr


def stored(project):
    return [project.read(repository) for repository in ("events", "findings", "holds", "incidents", "jobs", "scans")]


def test_a_full_disk_is_named_passes_nothing_and_loses_nothing(project):
    project.corrupt()
    project.app().scan("orders")
    project.corrupt("discount")
    before, files = stored(project), set(project.root.rglob("*"))
    code, said = on_a_full_disk(project, "scan")
    assert (code, "Free some space on its disk" in said) == (2, True)
    assert [on_a_full_disk(project, "gate", asset)[0] for asset in ("totals", "discounts")] == [1, 2]
    assert (stored(project), set(project.root.rglob("*"))) == (before, files)
    project.app().scan("orders")
    assert project.held() == {"totals", "large", "discounts"}


def test_a_full_disk_at_the_first_start_leaves_no_half_made_secret(project):
    code, said = on_a_full_disk(project, "scan")
    assert (code, "Free some space on its disk" in said) == (2, True)
    project.corrupt()
    assert project.incident()


def test_a_known_hold_binds_while_the_ledger_cannot_be_written_even_if_the_unknown_is_allowed(project):
    project.configure(on_unknown="allow")
    project.corrupt()
    project.app().scan("orders")
    project.corrupt("discount")
    assert on_a_full_disk(project, "gate", "totals")[0] == 1


@pytest.mark.parametrize("damage", ["garbled", "cut", "swapped"])
def test_a_corrupt_cache_changes_no_verdict_and_no_hold(project, damage):
    app = project.app()
    assert app.gate.decide(["totals"])["totals"].may_run
    project.corrupt()
    assert app.gate.decide(["totals"])["totals"].holds
    files = [path for path in (project.root / ".sentinel/cache").rglob("*") if path.is_file()]
    contents = [path.read_bytes() for path in files]
    for path, own, other in zip(files, contents, [*contents[1:], contents[0]], strict=True):
        path.write_bytes({"garbled": own[:-9] + bytes(9), "cut": own[:5], "swapped": other}[damage])
    assert len(files) > 5
    assert project.app().gate.decide(["totals"])["totals"].holds
    assert (project.app().scan("orders").result.comparison.changed, project.held()) == (1, {"totals", "large"})
    project.refresh()
    assert project.app().gate.decide(["totals"])["totals"].may_run


def test_a_connection_that_was_dropped_while_idle_is_made_again(project, new_database, drop_connections):
    project.configure(state=new_database())
    (app := project.app()).scan("orders")
    drop_connections()
    project.corrupt()
    assert app.gate.decide(["totals"])["totals"].holds


def test_a_connection_dropped_within_a_step_is_named_and_records_none_of_it(project, new_database, drop_connections):
    def log(tx, event, *arguments, **details):
        if event == "held":
            drop_connections()
        original(tx, event, *arguments, **details)

    project.configure(state=new_database())
    (app := project.app()).scan("orders")
    project.corrupt()
    before, original = stored(project), Transaction.log
    with mock.patch.object(Transaction, "log", log):
        with pytest.raises(SentinelError, match=r"ledger at postgresql://127.* Check that its server is up") as refused:
            app.scan("orders")
        assert not app.gate.decide(["totals"])["totals"].may_run
    assert (refused.value.transient, stored(project)) == (True, before)
    app.scan("orders")
    assert (len(project.read("incidents")), project.held()) == (1, {"totals", "large"})


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@secret@host/db",
        "postgresql://me:hunter2%@host",
        "postgresql://me:a@hunter2#x@host/db",
        "postgresql://me:1/hunter2#@host/db",
        "mysql://h",
    ],
)
def test_a_bad_url_is_explained_and_not_quoted(project, url):
    project.configure(state=url)
    with pytest.raises(SentinelError, match="percent-encoded") as refused:
        project.read("holds")
    assert "hunter2" not in str(refused.value)


def test_machines_that_share_a_ledger_agree_on_how_long_a_row_has_been_extra(project, new_database, monkeypatch):
    monkeypatch.setenv("SENTINEL_SALT", "the same on each machine")
    project.sql("alter table live_orders add seen timestamptz default '2020-01-01'")
    project.refresh()
    project.configure({"max_lag": "1h", "watermark": "seen"}, state=new_database())
    project.app().scan("orders")
    project.sql("delete from live_orders where id = 3")
    assert project.app().scan("orders").result.comparison.verdict == "lagging"
    (project.root / ".sentinel").rename(project.root / "the other machine")
    project.skew = timedelta(hours=2)
    assert project.app().scan("orders").result.comparison.verdict == "drifted"
