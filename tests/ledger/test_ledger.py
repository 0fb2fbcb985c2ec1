import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import NullPool, create_engine, inspect

from sentinel_dagster import SentinelError
from sentinel_dagster.ledger import Transaction
from sentinel_dagster.ledger.repository import LedgerTable
from sentinel_dagster.ledger.stores import VERSION_TABLE


def test_the_migrations_build_the_tables_that_the_code_uses(project):
    project.read("holds")
    found = inspect(create_engine(f"sqlite:///{project.root}/.sentinel/ledger.db", poolclass=NullPool))
    tables = [each for each in vars(Transaction).values() if isinstance(each, LedgerTable)]
    assert set(found.get_table_names()) == {VERSION_TABLE, *(table.name for table in tables)}
    for table in tables:
        columns = {"environment", *table.key, *table.indexed, "record"}
        assert found.get_pk_constraint(table.name)["constrained_columns"] == ["environment", *table.key]
        assert {column["name"] for column in found.get_columns(table.name)} == columns
        assert {index["column_names"][1] for index in found.get_indexes(table.name)} == set(table.indexed)


def test_writers_that_start_together_take_turns(project):
    def write(number):
        with project.app().ledger.write() as tx:
            tx.log("noted", None, by=number)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(24)))
    events = project.read("events")
    assert [event.number for event in events] == list(range(1, 25))
    assert {event.details["by"] for event in events} == set(range(24))


def test_a_transaction_that_fails_leaves_nothing(project):
    with pytest.raises(ZeroDivisionError), project.app().ledger.write() as tx:
        tx.log("noted", None)
        tx.log("noted", None, share=1 / 0)
    assert project.read("events") == []


def test_environments_that_share_a_ledger_stay_apart(project):
    project.corrupt()
    project.app().scan("orders")
    project.configure(environment="staging")
    assert project.held() == set()
    project.configure()
    assert project.held() == {"totals", "large"}


def test_a_newer_ledger_is_refused_also_by_a_process_that_had_it_open(project):
    (running := project.app()).scan("orders")
    with sqlite3.connect(project.root / ".sentinel/ledger.db") as db:
        db.execute(f"update {VERSION_TABLE} set version_num = '9999'")
    with pytest.raises(SentinelError, match="Upgrade Sentinel"):
        project.read("holds")
    assert "Upgrade Sentinel" in str(running.gate.decide(["totals"])["totals"])


def test_an_unreachable_ledger_is_named_without_its_password(project):
    project.configure(state=f"postgresql://sentinel:hunter2-secret@/ledger?host={project.root}")
    with pytest.raises(SentinelError, match=r"The ledger at .* can't be used") as refused:
        project.read("holds")
    assert "hunter2" not in str(refused.value)


def test_the_loop_runs_on_a_postgres_ledger(project, new_database):
    project.configure(state=new_database())
    project.corrupt()
    with ThreadPoolExecutor(4) as pool:
        scans = list(pool.map(lambda _: project.app().scan("orders"), range(4)))
    assert len({scanned.incident.id for scanned in scans}) == 1
    assert project.app().gate.decide(["totals"])["totals"].holds
    project.refresh()
    assert project.app().gate.decide(["totals"])["totals"].may_run
    with project.app().executor.alone("orders"), pytest.raises(SentinelError, match="Another process"):
        project.app().executor.alone("orders").__enter__()
    with project.app().executor.alone("orders"), (ledger := project.app().ledger).read() as tx:
        assert tx.log_faults(ledger.trusted_keys) == []
        assert (tx.incidents.count(), tx.incidents.page("-opened", 5)[0].state) == (1, "resolved")
    assert not (project.root / ".sentinel/ledger.db").exists()
