import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import NullPool, create_engine, inspect

from sentinel_dagster import SentinelError
from sentinel_dagster.ledger import schema
from sentinel_dagster.ledger.repository import Repository


def test_the_migrations_build_the_tables_that_the_code_uses(project):
    project.read("holds")
    found = inspect(create_engine(f"sqlite:///{project.root}/.sentinel/ledger.db", poolclass=NullPool))
    assert set(found.get_table_names()) == {schema.VERSION_TABLE, *(f"sentinel_{name}" for name in schema.TABLES)}
    for name, (key, indexed) in schema.TABLES.items():
        table = f"sentinel_{name}"
        assert found.get_pk_constraint(table)["constrained_columns"] == ["environment", *key]
        assert {column["name"] for column in found.get_columns(table)} == {"environment", *key, *indexed, "record"}
        assert {index["column_names"][1] for index in found.get_indexes(table)} == set(indexed)


def test_writers_that_start_together_take_turns(project):
    def write(number):
        with project.loop().ledger.write() as tx:
            tx.log("noted", None, by=number)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(24)))
    events = project.read("events")
    assert [event.number for event in events] == list(range(1, 25))
    assert {event.details["by"] for event in events} == set(range(24))


def test_a_transaction_that_fails_leaves_nothing(project):
    with pytest.raises(ZeroDivisionError), project.loop().ledger.write() as tx:
        tx.log("noted", None)
        tx.log("noted", None, share=1 / 0)
    assert project.read("events") == []


def test_environments_that_share_a_ledger_stay_apart(project):
    project.corrupt()
    project.loop().scan("orders")
    project.configure(environment="staging")
    assert project.held() == set()
    project.configure()
    assert project.held() == {"totals", "large"}


def test_a_newer_ledger_is_refused_also_by_a_process_that_had_it_open(project):
    (running := project.loop()).scan("orders")
    with sqlite3.connect(project.root / ".sentinel/ledger.db") as db:
        db.execute(f"update {schema.VERSION_TABLE} set version_num = '9999'")
    with pytest.raises(SentinelError, match="Upgrade Sentinel"):
        project.read("holds")
    assert "Upgrade Sentinel" in str(running.gate(["totals"])["totals"])


def test_an_unreachable_ledger_is_named_without_its_password(project):
    project.configure(state=f"postgresql://sentinel:hunter2-secret@/ledger?host={project.root}")
    with pytest.raises(SentinelError, match=r"The ledger at .* can't be used") as refused:
        project.read("holds")
    assert "hunter2" not in str(refused.value)


def test_the_loop_runs_on_a_postgres_ledger(project, new_database):
    project.configure(state=new_database())
    project.corrupt()
    with ThreadPoolExecutor(4) as pool:
        scans = list(pool.map(lambda _: project.loop().scan("orders"), range(4)))
    assert len({scanned.incident.id for scanned in scans}) == 1
    assert project.loop().gate(["totals"])["totals"].holds
    project.refresh()
    assert project.loop().gate(["totals"])["totals"].may_run
    with project.loop().ledger.alone("orders"), pytest.raises(SentinelError, match="Another process"):
        project.loop().ledger.alone("orders").__enter__()
    with (ledger := project.loop().ledger).alone("orders"), ledger.read() as tx:
        assert tx.log_faults(ledger.trusted_keys) == []
        assert (tx.incidents.count(), tx.incidents.page("-opened", 5)[0].state) == (1, "resolved")
    assert not (project.root / ".sentinel/ledger.db").exists()


def test_a_postgres_ledger_of_the_first_format_is_migrated_whole(project, new_database, monkeypatch):
    monkeypatch.setenv("SENTINEL_SIGNING_KEY", "the key of the ledgers in tests/ledger/formats")
    project.configure(state=(url := new_database()))
    with psycopg.connect(url, autocommit=True) as db:
        db.execute((Path(__file__).with_name("formats") / "0001.sql").read_text())
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: project.held(), range(4))) == [{"large"}] * 4
    with (ledger := project.loop(None).ledger).read() as tx:
        assert tx.log_faults(ledger.trusted_keys) == []


@pytest.mark.parametrize("dump", sorted(Path(__file__).with_name("formats").glob("*.sql")), ids=lambda dump: dump.stem)
def test_a_stored_ledger_of_each_format_opens_whole(project, dump, monkeypatch):
    """Each is the dump of a ledger that a release wrote, with an incident repaired and another still open."""
    monkeypatch.setenv("SENTINEL_SIGNING_KEY", "the key of the ledgers in tests/ledger/formats")
    (project.root / ".sentinel").mkdir()
    with closing(sqlite3.connect(project.root / ".sentinel/ledger.db")) as db:
        db.executescript(dump.read_text())
    with (ledger := project.loop(None).ledger).read() as tx:
        records = [
            record
            for repository in vars(tx).values()
            if isinstance(repository, Repository)
            for record in repository.all()
        ]
        assert tx.log_faults(ledger.trusted_keys) == []
    assert len(records) == dump.read_text().count("\nINSERT INTO") - 1
    assert project.held() == {"large"}
    assert dump.with_stem(schema.REVISION).exists()
