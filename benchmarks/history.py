"""A gate and a scan on a ledger with 100,000 resolved incidents, beside the same on a ledger with none.

Usage: history.py [sqlite] [postgres]
"""

import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from tests.project import Project
from tests.standins.postgres import postgres

INCIDENTS, ASSETS, BATCH, ROUNDS = 100_000, 100, 1_000, 20


def make(stack: ExitStack, store: str) -> Project:
    project = Project(Path(stack.enter_context(tempfile.TemporaryDirectory())))
    if store == "postgres":
        project.configure(state=stack.enter_context(postgres()))
    project.incident()
    return project


def add_history(project: Project) -> None:
    """Resolves one real incident, and stores it again and again with its events, evidence and lesson."""
    project.corrupt()
    project.app().diagnoser.diagnose(project.incident().id)
    project.refresh()
    project.incident()
    [incident], [lesson] = project.read("incidents"), project.read("lessons")
    events, evidence = project.read("events", incident=incident.id), project.read("evidence")
    app = project.app()
    for first in range(1, INCIDENTS, BATCH):
        with app.ledger.write() as tx:
            for number in range(first, min(first + BATCH, INCIDENTS)):
                name, asset = f"inc-{number:010x}", f"table_{number % ASSETS}" if number % ASSETS else "orders"
                tx.incidents.put(replace(incident, id=name, asset=asset))
                tx.lessons.put(replace(lesson, id=name, asset=asset, state="superseded"))
                for each in evidence:
                    tx.evidence.put(replace(each, incident=name))
                for event in events:
                    tx.log(event.type, name, **event.details)
    with app.ledger.read() as tx:
        assert tx.incidents.count(state="resolved") == INCIDENTS
        print(f"{INCIDENTS:,} incidents, {tx.events.count():,} events, {tx.evidence.count():,} pieces of evidence")


def one_round(project: Project) -> dict[str, float]:
    app, seconds = project.app(), {}

    def timed(name, call):
        started = time.perf_counter()
        result = call()
        seconds[name] = time.perf_counter() - started
        return result

    def gate():
        return app.gate.decide(["totals"])["totals"]

    def scan():
        return app.scan("orders")

    assert timed("A first gate, which opens the ledger", gate).may_run
    assert timed("A gate that passes", gate).may_run
    assert not timed("A clean scan", scan).incident
    project.corrupt()
    assert timed("A scan that opens an incident", scan).incident
    assert timed("A gate that holds", gate).holds
    project.refresh()
    assert timed("A scan that resolves it", scan).released
    return seconds


def main() -> None:
    for store in sys.argv[1:] or ["sqlite", "postgres"]:
        with ExitStack() as stack:
            empty, full = make(stack, store), make(stack, store)
            add_history(full)
            times = defaultdict(lambda: ([], []))
            for _ in range(ROUNDS):
                empty.app().recorder.reset()
                empty.incident()
                for side, project in enumerate((empty, full)):
                    for name, seconds in one_round(project).items():
                        times[name][side].append(seconds * 1000)
        print(f"\n| {store} | None, ms | {INCIDENTS:,}, ms | Ratio |\n|---|---|---|---|")
        for name, both in times.items():
            without, with_history = map(statistics.median, both)
            print(f"| {name} | {without:.1f} | {with_history:.1f} | {with_history / without:.2f} |")


if __name__ == "__main__":
    main()
