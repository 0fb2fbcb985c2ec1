"""Real scans, gates and releases in any order, with crashes between any two statements, against a plain model."""

from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from sentinel_dagster.ledger.stores import FileStore, PostgresStore
from sentinel_dagster.loop.holds import active_holds
from sentinel_dagster.repair import requests
from tests.project import Project

MODELS = {
    "totals": "select sum(amount) from orders",
    "discounts": "select avg(discount) from orders",
    "net": "select amount from orders union all select amount from refunds",
    "later": "select discount from refunds",
}
READS = {
    "totals": {("orders", "amount")},
    "discounts": {("orders", "discount")},
    "net": {("orders", "amount"), ("refunds", "amount")},
    "later": {("refunds", "discount")},
}
COPIES = st.sampled_from(["orders", "refunds"])
COLUMNS = st.sampled_from(["amount", "discount"])
CRASH = st.sampled_from([None, ("commit", 1), ("commit", 3)]) | st.tuples(st.just("statement"), st.integers(1, 60))
"""The write of a step after which its process dies."""


class Crash(BaseException):
    pass


@contextmanager
def crashing(after):
    done = Counter()

    def count(what):
        done[what] += 1
        if after == (what, done[what]):
            raise Crash

    def wrapped(original):
        @contextmanager
        def transaction(self, *, write):
            with original(self, write=write) as execute:
                yield (lambda sql, values: (execute(sql, values), count("statement"))[0]) if write else execute
            if write:
                count("commit")

        return transaction

    with (
        mock.patch.object(FileStore, "transaction", wrapped(FileStore.transaction)),
        mock.patch.object(PostgresStore, "transaction", wrapped(PostgresStore.transaction)),
    ):
        yield


@dataclass(frozen=True)
class Expected:
    found: frozenset = frozenset()
    """The wrong (copy, column) pairs, as last scanned."""
    incidents: int = 0
    lifted: dict = field(default_factory=dict)
    """Until which hour, for each (asset, copy)."""
    assets: tuple = ("totals", "discounts", "net")

    def scanned(self, copy, wrong):
        own = {pair for pair in wrong if pair[0] == copy}
        found = frozenset(pair for pair in self.found if pair[0] != copy) | own
        lifted = {key: until for key, until in self.lifted.items() if own or key[1] != copy}
        is_new = bool(own) and copy not in dict(self.found)
        return replace(self, found=found, incidents=self.incidents + is_new, lifted=lifted)

    def reached(self):
        return sorted({(asset, copy) for asset in self.assets for copy, _ in READS[asset] & self.found})

    def view(self, hour):
        held = [pair for pair in self.reached() if self.lifted.get(pair, 0) <= hour]
        return held, sorted(dict(self.found)), self.incidents


class Machine(RuleBasedStateMachine):
    def __init__(self, new_folder, new_state, seen):
        super().__init__()
        self.project, self.seen = Project(new_folder()), seen
        self.project.sql("create table refunds as from orders; create table live_refunds as from orders")
        refunds = {"source": "db.main.live_refunds", "copy": "db.main.refunds", "key": "id"}
        self.project.configure(copies={"refunds": refunds}, state=new_state())
        self.wrong, self.hour, self.expected, self.crashed = set(), 0, Expected(), None
        self.start()
        self.loop.contain()

    def start(self):
        self.loop = self.project.loop({name: MODELS[name] for name in self.expected.assets})

    def view(self):
        with self.loop.ledger.read() as tx:
            roots = {incident.id: incident.asset for incident in tx.incidents.all()}
            held = sorted((hold.asset, roots[hold.incident]) for hold in active_holds(tx))
            return held, sorted(incident.asset for incident in tx.incidents.all(state="open")), len(roots)

    def step(self, act, after, crash, is_done):
        """A step that crashes has happened whole, or not at all."""
        try:
            with crashing(crash):
                act()
            self.expected = after
        except Crash:
            self.start()
            with self.loop.ledger.read() as tx:
                has_happened = is_done(tx)
            self.seen.add("crash after" if has_happened else "crash before")
            self.expected = after if has_happened else self.expected
            return True
        return False

    @initialize(copy=COPIES, column=COLUMNS, crash=CRASH)
    def begin(self, copy, column, crash):
        self.corrupt(copy, column)
        self.scan(copy, crash)
        if self.crashed:
            self.retry()

    @rule(copy=COPIES, column=COLUMNS)
    def corrupt(self, copy, column):
        self.project.sql(f"update {copy} set {column} = {column} + 1 where id = 3")
        self.wrong.add((copy, column))

    @rule(copy=COPIES)
    def refresh(self, copy):
        self.project.sql(f"create or replace table {copy} as from live_{copy}")
        self.wrong = {pair for pair in self.wrong if pair[0] != copy}

    @rule(copy=COPIES, crash=CRASH)
    def scan(self, copy, crash):
        def is_done(tx):
            return any(scan.started_at >= started for scan in tx.scans.all(copy=copy))

        started, after = self.loop.clock(), self.expected.scanned(copy, self.wrong)
        if self.step(lambda: self.loop.scan(copy), after, crash, is_done):
            self.crashed = partial(self.scan, copy, None)

    @rule(asset=st.sampled_from(["totals", "discounts", "net"]))
    def gate(self, asset):
        for copy in dict(READS[asset]):
            self.expected = self.expected.scanned(copy, self.wrong)
        is_held = asset in dict(self.expected.view(self.hour)[0])
        assert self.loop.gate([asset])[asset].may_run is not is_held

    @precondition(lambda self: self.expected.reached())
    @rule(choice=st.integers(0, 3), hours=st.sampled_from([None, 1, 3]), crash=CRASH)
    def release_or_snooze(self, choice, hours, crash):
        if not (reached := self.expected.reached()):
            return
        (asset, copy), reason = reached[choice % len(reached)], f"asked at {self.loop.clock()}"
        with self.loop.ledger.read() as tx:
            incident = tx.incidents.get(asset=copy, state="open").id
        length = hours and timedelta(hours=hours, minutes=-30)
        after = replace(self.expected, lifted=self.expected.lifted | {(asset, copy): self.hour + (hours or 10**6)})
        self.seen.add("snooze" if hours else "release")
        if self.step(
            lambda: requests.lift(self.loop, asset, reason, "owner", incident=incident, length=length),
            after,
            crash,
            lambda tx: any(override.reason == reason for override in tx.overrides.all()),
        ):
            self.crashed = partial(self.release_or_snooze, choice, hours, None)

    @precondition(lambda self: self.crashed)
    @rule()
    def retry(self):
        again, self.crashed = self.crashed, None
        self.seen.add("retry")
        again()

    @rule()
    def wait_an_hour(self):
        self.hour += 1
        self.project.skew += timedelta(hours=1)

    @precondition(lambda self: "later" not in self.expected.assets)
    @rule()
    def deploy_a_model(self):
        self.expected = replace(self.expected, assets=tuple(MODELS))
        self.start()
        self.loop.contain()

    @rule(crash=CRASH)
    def write_back(self, crash):
        with suppress(Crash), crashing(crash):
            self.loop.write_back()

    @invariant()
    def holds_and_incidents_are_as_the_model_says(self):
        assert self.view() == self.expected.view(self.hour)

    def teardown(self):
        delivered = self.loop.write_back()
        with self.loop.ledger.read() as tx:
            told = {event.incident for event in tx.events.all() if event.type == "written_back"}
            assert (delivered.error, tx.outbox.all(), told) == (None, [], set(tx.incidents.keys()))
            assert tx.log_faults(self.loop.ledger.trusted_keys) == []
            logged = set()
            for event in tx.events.all():
                if event.type in ("held", "released"):
                    hold = event.details["asset"], event.incident
                    assert (hold in logged) is (event.type == "released")
                    logged ^= {hold}
            assert logged == {(hold.asset, hold.incident) for hold in tx.holds.all()}


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_the_ledger_agrees_with_its_model_in_any_order(store, request, tmp_path_factory):
    new_state, seen = request.getfixturevalue("new_database") if store == "postgres" else lambda: ".sentinel", set()
    run_state_machine_as_test(
        lambda: Machine(lambda: tmp_path_factory.mktemp("machine"), new_state, seen),
        settings=settings(max_examples=12, stateful_step_count=20, suppress_health_check=list(HealthCheck)),
    )
    assert seen == {"crash before", "crash after", "retry", "snooze", "release"}
