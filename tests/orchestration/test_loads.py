"""A copy is not scanned while it is being loaded, and a load waits for a scan."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import dagster as dg

from sentinel_dagster.config import TableName
from tests.orchestration.assets import asked_for, built, reader

ORDERS = [TableName.parse("db.main.orders")]


def test_neither_the_sensor_nor_the_schedule_scans_a_half_loaded_copy(project, instance, launch, tick):
    during = []

    @dg.asset
    def orders():
        project.sql("delete from orders")
        during.append(tick(defs, "sentinel_scan_on_change").run_requests)
        during.append(defs.resolve_job_def("sentinel_scan").execute_in_process(instance=instance).success)
        project.refresh()

    defs = project.guard(dg.Definitions(assets=[orders, reader("report", "amount", [])]))
    assert built(launch(defs)) == {"orders", "report"}
    assert (during, project.read("incidents")) == ([[], True], [])


def test_a_load_that_failed_halfway_is_scanned_at_the_next_tick(project, launch, tick):
    @dg.asset
    def orders():
        project.sql("delete from orders")
        tick(defs, "sentinel_scan_on_change")
        raise RuntimeError

    defs = project.guard(dg.Definitions(assets=[orders]))
    launch(defs)
    assert asked_for(*tick(defs, "sentinel_scan_on_change").run_requests) == ["orders"]


def test_a_gate_waits_for_a_load_of_another_process(project, monkeypatch):
    is_waiting = Event()
    with ThreadPoolExecutor(1) as pool, project.app().loads.loading(ORDERS):
        monkeypatch.delenv("SENTINEL_LOADING")
        project.sql("delete from orders")
        gate = pool.submit(project.app().gate.decide, ["totals"], lambda _message: is_waiting.set())
        assert is_waiting.wait(60)
        project.refresh()
    assert (gate.result()["totals"].may_run, project.read("incidents")) == (True, [])


def test_a_gate_inside_the_load_does_not_wait_for_it(project):
    with project.app().loads.loading(ORDERS):
        assert project.app().gate.decide(["totals"])["totals"].may_run


def test_a_load_starts_only_when_the_scan_has_let_go_of_the_file(project):
    loads, order = project.app().loads, []

    def load():
        with loads.loading(ORDERS):
            order.append("load")

    with ThreadPoolExecutor(1) as pool, loads.reading([TableName.parse("db.main.another")]):
        pool.submit(load)
        while not (order or loads.being_loaded(["orders"])):
            pass
        order.append("scan")
    assert order == ["scan", "load"]
