"""Scans, gates, deploys, builds, releases and crashes in any order, on machines whose clocks disagree.

The ledger, the recorder, the runner and the gate are real. The checks read `Table`s in memory, so that thousands of
steps take seconds. `Model` says what should be held, and shares no code with Sentinel.
"""

import random
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import count
from unittest import mock

import pytest

from sentinel_dagster.app import App
from sentinel_dagster.checks.runner import CheckRunner
from sentinel_dagster.config import load_settings
from sentinel_dagster.containment import BuildTarget, Gate
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.ledger.stores import FileStore, PostgresStore
from sentinel_dagster.model import Change, CheckResult, Fault, Finding, Severity, Unknown, Verdict
from tests.project import nodes

pytestmark = pytest.mark.slow

COPIES, COLUMNS = ("orders", "refunds"), ("amount", "discount")
FOR_GOOD = 10**6
ALWAYS = {
    "totals": ("select sum(amount) from orders", {("orders", "amount")}),
    "net": ("select amount from orders union all select amount from refunds", {(c, "amount") for c in COPIES}),
}
CODE = {
    "old": ALWAYS | {"rates": ("select avg(discount) from orders", {("orders", "discount")})},
    "new": ALWAYS | {"later": ("select discount from refunds", {("refunds", "discount")})},
}
"""Each model's SQL, and the columns that it reads."""


@dataclass
class Table:
    """A copy, and its check. Only `orders` can prove that it is unchanged."""

    id: str
    wrong: Counter = field(default_factory=Counter)
    """Wrong rows, by column."""
    fault_ids: dict = field(default_factory=dict)
    writes: int = 0
    is_readable: bool = True
    options, table, reads = "fixed", (), ()

    @property
    def asset(self):
        return self.id

    def state(self):
        return (Counter(self.wrong), dict(self.fault_ids)) if self.is_readable else None

    def fingerprint(self):
        return str(self.writes) if self.id == "orders" else Unknown("It is a view.")

    def run(self, *_, **__):
        if not self.is_readable:
            return CheckResult(asset=self.id, verdict=Verdict.ERROR, error="It is out of reach.")
        faults, evidence = (Fault(Change.VALUES, tuple(sorted(self.wrong))),), {"changed_columns": dict(self.wrong)}
        finding = Finding(self.id, self.id, "rows", Severity.ERROR, str(self.wrong), "Refresh.", faults, evidence)
        found = {"verdict": Verdict.DRIFTED, "findings": (finding,)} if self.wrong else {"verdict": Verdict.IN_SYNC}
        return CheckResult(asset=self.id, fingerprint=self.fingerprint(), **found)

    def overdue_at(self, scan):
        return scan.started_at + timedelta(days=365)


@dataclass
class Model:
    found: dict = field(default_factory=lambda: {copy: Counter() for copy in COPIES})
    latest: dict = field(default_factory=lambda: dict.fromkeys(COPIES, -1))
    """The step at which each copy's newest recorded scan began."""
    faults_seen: set = field(default_factory=set)
    releases: dict = field(default_factory=dict)
    """For each (asset, copy), the wrong rows that were accepted, and until which hour."""
    running_code: set = field(default_factory=lambda: {"old"})
    ever_reached: set = field(default_factory=set)

    def scanned(self, copy, state, began):
        if began < self.latest[copy]:
            return
        self.latest[copy] = began
        if state is not None:
            self.faults_seen |= set(state[1].values())
            self.set_found(copy, state[0])

    def set_found(self, copy, wrong):
        self.found[copy] = wrong
        for key, (accepted, _) in list(self.releases.items()):
            if key[1] == copy and (not wrong or wrong - accepted):
                del self.releases[key]
        self.ever_reached |= {asset for asset, _ in self.reached()}

    def reads(self):
        return {asset: columns for code in self.running_code for asset, (_, columns) in CODE[code].items()}

    def reached(self):
        return {(a, copy) for a, columns in self.reads().items() for copy, name in columns if self.found[copy][name]}

    def held(self, hour):
        return {pair for pair in self.reached() if self.releases.get(pair, (None, 0))[1] <= hour}


class Crash(BaseException):
    pass


@contextmanager
def crashing(after):
    """Ends the process after its nth write statement or commit. Gives a list that is not empty if it did."""
    done, crashed = Counter(), []

    def tally(what):
        done[what] += 1
        if after == (what, done[what]):
            raise Crash

    def wrapped(original):
        @contextmanager
        def transaction(self, *, write):
            with original(self, write=write) as execute:
                yield (lambda sql, values: (execute(sql, values), tally("statement"))[0]) if write else execute
            if write:
                tally("commit")

        return transaction

    with (
        mock.patch.object(FileStore, "transaction", wrapped(FileStore.transaction)),
        mock.patch.object(PostgresStore, "transaction", wrapped(PostgresStore.transaction)),
    ):
        try:
            yield crashed
        except Crash:
            crashed.append(after)


class Machine:
    """Each `do_` method is a step. It does something to Sentinel and to the model, and notes what it covered."""

    def __init__(self, config, seed):
        self.chance, self.covered = random.Random(seed), set()
        self.tables, self.model = {copy: Table(copy) for copy in COPIES}, Model()
        self.step, self.hour, self.fault_ids = 0, 0, count()
        self.slow_scans, self.builds = [], []
        self.built_from = {}
        """The faults that were in the input of each (asset, partition) while it was last built."""
        self.processes = [(code, self.process(config, code, skew)) for code in CODE for skew in (-600, 0, 600)]
        for code in ("new", "old"):
            self.app(code).recorder.deploy_graph("shop")

    def process(self, config, code, skew):
        app = App(load_settings(config), lambda: datetime.now(UTC) + timedelta(hours=self.hour, seconds=skew))
        app.graphs.describe("dagster", nodes({name: sql for name, (sql, _) in CODE[code].items()}), is_fresh=False)
        app.checks = CheckRunner(app.ledger, app.recorder, app.loads, app.project.graph, lambda: self.tables)
        app.gate = Gate(app.settings, app.ledger, app.graphs, app.recorder, app.checks, lambda: None)
        return app

    def app(self, code=None):
        return self.chance.choice([app for its, app in self.processes if code in (None, its)])

    def read(self, what):
        with self.processes[1][1].ledger.read() as tx:
            return what(tx)

    @contextmanager
    def may_crash(self, what, chance=0.3):
        """Whatever scans and deploys were committed before the crash are then applied to the model."""
        after = self.chance.choice([("commit", self.chance.randint(1, 3)), ("statement", self.chance.randint(1, 50))])
        before = self.read(lambda tx: {scan.check: scan.sequence for scan in tx.scans.all()})
        with crashing(after if self.chance.random() < chance else None) as crashed:
            yield crashed
        if crashed:
            self.covered.add(f"crash in {what}")
            active = self.read(lambda tx: {graph.digest for graph in tx.graphs.all(state="active")})
            self.model.running_code = {code for code, app in self.processes if app.graphs.own.digest in active}
            for scan in self.read(lambda tx: tx.scans.all()):
                if scan.sequence != before.get(scan.check):
                    self.model.scanned(scan.check, self.tables[scan.check].state(), self.step)

    def write(self, table):
        table.writes += 1
        for build in self.builds:
            build["faults"] |= self.faults_in(build["target"].asset)

    def faults_in(self, asset):
        ids = (self.tables[copy].fault_ids.get(column) for copy, column in ALWAYS[asset][1])
        return {each for each in ids if each is not None}

    def do_corrupt(self):
        table, column = self.tables[self.chance.choice(COPIES)], self.chance.choice(COLUMNS)
        table.wrong[column] += 1
        table.fault_ids.setdefault(column, next(self.fault_ids))
        self.write(table)

    def do_refresh(self):
        table = self.tables[self.chance.choice(COPIES)]
        table.wrong, table.fault_ids, table.is_readable = Counter(), {}, self.chance.random() < 0.85
        self.write(table)

    def do_scan(self):
        table = self.tables[self.chance.choice(COPIES)]
        with self.may_crash("scan"):
            self.app().checks.run(table)
            self.model.scanned(table.id, table.state(), self.step)

    def do_slow_scan(self):
        """It reads now and reports later, as one that has lost its lock would."""
        if self.slow_scans:
            app, table, started, result, state, began = self.slow_scans.pop()
            self.covered.add("overtaken scan" if began < self.model.latest[table.id] else "late scan")
            app.recorder.record_result(started, result, table.overdue_at)
            self.model.scanned(table.id, state, began)
        else:
            app, table = self.app(), self.tables[self.chance.choice(COPIES)]
            started = app.recorder.start_check(table.id, table.options)
            self.slow_scans.append((app, table, started, table.run(), table.state(), self.step))

    def do_gate(self):
        code = self.chance.choice([*CODE])
        asset = self.chance.choice([*CODE[code]])
        above = [self.tables[copy] for copy in sorted({copy for copy, _ in CODE[code][asset][1]})]
        before = self.read(lambda tx: {scan.check: scan.sequence for scan in tx.scans.all()})
        with self.may_crash("gate", 0.15):
            decision = self.app(code).gate.decide([asset])[asset]
            self.model.running_code.add(code)
            for table in above:
                was_run = self.read(lambda tx, name=table.id: tx.scans.get(check=name)).sequence != before.get(table.id)
                self.model.scanned(table.id, table.state(), self.step if was_run else self.model.latest[table.id])
                self.covered.add("gate scans" if was_run else "gate reuses")
            is_held = any(held == asset for held, _ in self.model.held(self.hour))
            is_unchecked = not all(table.is_readable for table in above)
            assert (bool(decision.holds), bool(decision.unknown)) == (is_held, is_unchecked)
            assert decision.may_run is not (is_held or is_unchecked)
            self.covered.add("gate holds" if is_held else "gate can't tell" if is_unchecked else "gate passes")

    def do_deploy(self):
        code = self.chance.choice([*CODE])
        with self.may_crash("deploy"):
            self.app(code).recorder.deploy_graph("shop")
            self.model.running_code = {code}

    def do_start_build(self):
        """Whatever is held, as under a bypass or `mode: observe`."""
        app, target = self.app(), BuildTarget(self.chance.choice([*ALWAYS]), self.chance.choice(["a", "b"]))
        with self.may_crash("start of a build", 0.15):
            started = app.recorder.start_build([target])
            rivals = [build for build in self.builds if build["target"] == target]
            for rival in rivals:
                rival["is_alone"] = False
            build = {"app": app, "target": target, "started": started, "is_alone": not rivals}
            self.builds.append(build | {"faults": self.faults_in(target.asset)})

    def do_finish_build(self):
        if self.builds:
            build = self.builds.pop(self.chance.randrange(len(self.builds)))
            target = build["target"]
            self.built_from[target.asset, target.partition] = build["faults"]
            # A build that is overtaken by another of the same partition, and then dies, is not on record.
            with self.may_crash("end of a build", 0.6 if build["is_alone"] else 0):
                build["app"].recorder.finish_build(build["started"], [target], {target.asset})

    def do_release(self):
        if not (reached := sorted(self.model.reached())):
            return
        (asset, copy), hours = self.chance.choice(reached), self.chance.choice([None, 1, 3])
        incident, reason = self.read(lambda tx: tx.incidents.get(open_asset=copy).id), f"step {self.step}"
        app = self.app(next(code for code in sorted(self.model.running_code) if asset in CODE[code]))
        if hours and self.model.releases.get((asset, copy), (None, 0))[1] >= FOR_GOOD:
            with pytest.raises(SentinelError, match="released already"):
                app.requests.lift(asset, reason, "owner", incident=incident, length=timedelta(hours=hours))
            return
        with self.may_crash("release", 0.5):
            length = hours and timedelta(hours=hours, minutes=-30)
            app.requests.lift(asset, reason, "owner", incident=incident, length=length)
        if any(override.reason == reason for override in self.read(lambda tx: tx.overrides.all())):
            self.model.releases[asset, copy] = Counter(self.model.found[copy]), self.hour + (hours or FOR_GOOD)
            self.covered.add("snooze" if hours else "release")

    def do_close(self):
        copy = self.chance.choice(COPIES)
        if self.model.found[copy] and self.chance.random() < 0.5:
            incident = self.read(lambda tx: tx.incidents.get(open_asset=copy).id)
            self.app().requests.lift(incident, "by mistake", "owner", close=True)
            self.model.set_found(copy, Counter())
            self.covered.add("close")

    def do_wait_an_hour(self):
        self.hour += 1

    def do_write_back(self):
        with self.may_crash("write-back", 0.6):
            self.app().catalog_sync.write_back()

    def run(self, steps):
        often = ["do_gate", "do_gate", "do_scan", "do_refresh", "do_finish_build"]
        names = [*(name for name in dir(self) if name.startswith("do_")), *often]
        for self.step in range(steps):
            print(self.step, name := self.chance.choice(names))
            getattr(self, name)()
            self.model.ever_reached |= {asset for asset, _ in self.model.reached()}
            self.read(self.agrees)
        self.ends_whole()

    def agrees(self, tx):
        roots = {incident.id: incident.asset for incident in tx.incidents.all(state="open")}
        assert sorted(roots.values()) == [copy for copy in COPIES if self.model.found[copy]]
        assert {(hold.asset, roots[hold.incident]) for hold in tx.active_holds()} == self.model.held(self.hour)
        tainted = {(each.asset, each.partition) for each in tx.rebuilds.all()}
        must = {target for target, faults in self.built_from.items() if faults & self.model.faults_seen}
        assert must <= tainted
        assert {asset for asset, _ in tainted} <= self.model.ever_reached
        if must:
            self.covered.add("taint")

    def ends_whole(self):
        app = self.app()
        assert (app.catalog_sync.write_back().error, self.read(lambda tx: tx.jobs.all(queue="catalog"))) == (None, [])
        with app.ledger.read() as tx:
            assert {event.incident for event in tx.events.all() if event.type == "written_back"} == {
                *tx.incidents.keys()
            }
            assert tx.log_faults(app.ledger.trusted_keys) == []
            logged = set()
            for event in tx.events.all():
                if event.type in ("held", "released"):
                    hold = event.details["asset"], event.incident
                    assert (hold in logged) is (event.type == "released")
                    logged ^= {hold}
            assert logged == {(hold.asset, hold.incident) for hold in tx.holds.all()}
            self.covered |= {event.type for event in tx.events.all() if event.type == "lapsed"}


@pytest.mark.parametrize(("store", "seeds"), [("sqlite", range(6)), ("postgres", range(6, 9))])
def test_no_gate_passes_a_known_or_unchecked_fault_in_any_order(store, seeds, request, tmp_path):
    covered = set()
    for seed in seeds:
        (config := tmp_path / str(seed) / "sentinel.yaml").parent.mkdir()
        state = request.getfixturevalue("new_database")() if store == "postgres" else ".sentinel"
        config.write_text(f"connections: {{}}\ncopies: {{}}\nstate: {state}")
        (machine := Machine(config, seed)).run(200)
        covered |= machine.covered
    assert covered >= {
        *(f"gate {what}" for what in ("scans", "reuses", "holds", "can't tell", "passes")),
        *(f"crash in {what}" for what in ("scan", "gate", "deploy", "end of a build", "release", "write-back")),
        *("overtaken scan", "late scan", "release", "snooze", "lapsed", "close", "taint"),
    }
