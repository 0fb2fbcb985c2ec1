"""The real daemon on Postgres, with live writers, injected faults and random kills. Exits 1 if a promise is broken."""

import argparse
import json
import os
import secrets
import shutil
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random

import dagster as dg
import psycopg
import yaml

from benchmarks.soak.services import Services
from benchmarks.soak.world import HOLDS, MAX_LAG_SECONDS, World
from sentinel_dagster.app import App
from sentinel_dagster.config import load_settings
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.dagster.internals import latest_evaluations
from tests.standins.postgres import free_port, postgres

PATIENCE_SECONDS = 600
"""After which a fault counts as missed, or a repair as unnoticed."""


@dataclass
class Fault:
    copy: str
    kind: str
    wrong_at: float
    lasts: float
    held_at: float | None = None
    repaired_at: float | None = None
    released_at: float | None = None
    was_lost: bool = False

    @property
    def assets(self) -> set[str]:
        return {f"{column}_{self.copy}" for column in HOLDS[self.kind]}


def deploy(root: Path, server: str, copies: int) -> tuple[World, Services]:
    url = server.removesuffix("postgres")
    with psycopg.connect(server, autocommit=True) as db:
        for name in ("shop", "ledger", "dagster"):
            db.execute(f"create database {name}")
        db.execute("alter database dagster set timezone = 'UTC'")
    world, port = World(root, f"{url}shop", copies), free_port()
    lake = {"type": "iceberg", "uri": "sqlite:///catalog.db", "warehouse": "lake"}
    files = {
        "sentinel.yaml": {
            "connections": {"shop": {"type": "postgres", "url": f"{url}shop"}, "lake": lake},
            "copies": world.entries(),
            "dagster": {"definitions": "project.py"},
            "state": f"{url}ledger",
        },
        "dagster.yaml": {
            "storage": {"postgres": {"postgres_url": f"{url}dagster".replace("://", "+psycopg2://")}},
            "run_monitoring": {"enabled": True, "start_timeout_seconds": 120, "max_runtime_seconds": 300},
            "telemetry": {"enabled": False},
        },
        "workspace.yaml": {
            "load_from": [{"grpc_server": {"host": "127.0.0.1", "port": port, "location_name": "soak"}}]
        },
    }
    for name, content in files.items():
        (root / name).write_text(yaml.safe_dump(content))
    shutil.copy(Path(__file__).with_name("project.py"), root)
    want(root, [])
    (root / "ran.log").touch()
    os.environ |= {"DAGSTER_HOME": str(root), "DAGSTER_DISABLE_TELEMETRY": "1"}
    os.environ |= {name: secrets.token_hex(32) for name in ("SENTINEL_SALT", "SENTINEL_SIGNING_KEY")}
    os.environ.pop("ANTHROPIC_API_KEY", None)
    return world, Services(root, port)


def want(root: Path, copies: list[str]) -> None:
    (root / "wanted.new").write_text(json.dumps({"key": str(time.time()), "copies": sorted(set(copies))}))
    (root / "wanted.new").replace(root / "wanted.json")


def keep_writing(world: World, chance: Random, stop: threading.Event) -> None:
    """A row to some source, and to its copy a few seconds later."""
    while not stop.is_set():
        world.write(name := chance.choice(world.names))
        stop.wait(chance.uniform(1, 4))
        world.replicate(name)


def follow(world: World, app: App, faults: list[Fault]) -> None:
    """Note what the ledger holds, and repair each fault once it has been held for a while."""
    with app.ledger.read() as tx:
        held = {hold.asset for hold in tx.active_holds()}
        still_open = {incident.asset for incident in tx.incidents.all(state="open")}
    now = time.time()
    for fault in faults:
        if fault.repaired_at:
            fault.released_at = fault.released_at or (None if fault.copy in still_open else now)
            continue
        fault.was_lost |= bool(fault.held_at and not fault.assets <= held)
        fault.held_at = fault.held_at or (now if fault.assets <= held else None)
        if now > (fault.held_at + fault.lasts if fault.held_at else fault.wrong_at + PATIENCE_SECONDS):
            world.repair(fault.copy)
            fault.repaired_at = now


def soak(
    root: Path, world: World, services: Services, app: App, kills: int, chance: Random, crash: Callable[[int], None]
) -> list[Fault]:
    faults: list[Fault] = []
    next_kill = next_fault = next_build = time.time()
    while True:
        services.revive()
        with suppress(SentinelError):  # Its session may have ended with the server.
            follow(world, app, faults)
        now, is_over = time.time(), services.kills.total() >= kills
        active = [f for f in faults if not f.released_at and now < (f.repaired_at or now) + PATIENCE_SECONDS]
        if is_over and not active:
            return faults
        if now > next_kill and not is_over:
            if services.kills.total() % 15 == 10:
                services.crash_postgres(lambda: world.pausing(lambda: crash(3)))
            else:
                services.kill_one(chance)
            next_kill = now + chance.uniform(2, 22)
        if now > next_fault and not is_over and (free := sorted({*world.names} - {f.copy for f in active})):
            name, kind = chance.choice(free), chance.choice(list(HOLDS))
            world.spoil(name, kind)
            faults.append(Fault(name, kind, time.time() + MAX_LAG_SECONDS * (kind == "stale"), chance.uniform(60, 120)))
            next_fault = now + chance.uniform(5, 35)
        if now > next_build:
            # Not below a fault that is yet to be held: its gate would find it, and spare the sensor the work.
            hidden = {fault.copy for fault in active if not fault.held_at}
            want(
                root,
                [name for name in (*chance.sample(world.names, 3), *(f.copy for f in active)) if name not in hidden],
            )
            next_build = now + 40
            print(f"{services.kills.total()} kills, {len(faults)} faults, {len(active)} not over", file=sys.stderr)
        time.sleep(0.5)


def unsettled(app: App, instance: dg.DagsterInstance) -> dict[str, int]:
    keys = [dg.AssetCheckKey(dg.AssetKey(name), "sentinel_rows") for name in app.settings.copies]
    with app.ledger.read() as tx:
        left = {
            "Incidents left open": tx.incidents.count(state="open"),
            "Write-backs left": tx.jobs.count(queue="catalog"),
        }
    return left | {"Checks not green": len(keys) - sum(e.passed for e in latest_evaluations(instance, keys).values())}


def settle(services: Services, app: App, instance: dg.DagsterInstance) -> dict[str, int]:
    end = time.time() + PATIENCE_SECONDS
    while any((left := unsettled(app, instance)).values()) and time.time() < end:
        services.revive()
        time.sleep(5)
    return left


def judge(
    root: Path, app: App, instance: dg.DagsterInstance, faults: list[Fault], services: Services
) -> tuple[dict, dict]:
    with app.ledger.read() as tx:
        incidents, events = tx.incidents.all(), tx.events.all()
        damage = tx.log_faults(app.ledger.trusted_keys)
    ran = [(asset, float(at)) for asset, at in map(str.split, (root / "ran.log").read_text().splitlines())]
    changes = [(e.details["asset"], e.at.timestamp(), e.type) for e in events if e.type in ("held", "released")]

    def was_held(asset: str, at: float) -> bool:
        return [kind for name, when, kind in changes if name == asset and when <= at][-1:] == ["held"]

    def spread(seconds: list[float]) -> str:
        return f"median {statistics.median(seconds):.0f}, longest {max(seconds):.0f}"

    def outside_outages(fault: Fault) -> float:
        moments = (fault.wrong_at + tenth / 10 for tenth in range(round(10 * (fault.held_at - fault.wrong_at))))
        return sum(not any(start <= at < end for start, end in services.outages) for at in moments) / 10

    assets = {asset for fault in faults for asset in fault.assets}
    observed = [r for asset in assets for r in instance.fetch_observations(dg.AssetKey(asset), 1000).records]
    figures = {
        "Faults": f"{len(faults)}: {dict(Counter(fault.kind for fault in faults))}",
        "Incidents": len(incidents),
        "Dagster runs": dict(Counter(run.status.value.lower() for run in instance.get_runs())),
        "Assets built": len(ran),
        "Builds stopped by a hold": sum(bool(record.run_id) for record in observed),
        "Seconds from fault to hold": spread([f.held_at - f.wrong_at for f in faults if f.held_at]),
        "The same, less the time in outages": spread([outside_outages(fault) for fault in faults if fault.held_at]),
        "Seconds from repair to release": spread([f.released_at - f.repaired_at for f in faults if f.released_at]),
    }
    broken = {
        "Faults missed": sum(not fault.held_at for fault in faults),
        "Incidents doubled or false": (Counter(i.asset for i in incidents) - Counter(f.copy for f in faults)).total(),
        "Incidents not diagnosed": sum(not incident.diagnosis for incident in incidents),
        "Holds lost": sum(fault.was_lost for fault in faults),
        "Held assets run": sum(was_held(asset, at) for asset, at in ran),
        "Faults in the event log": len(damage),
    }
    return figures, broken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("copies", 200), ("kills", 100), ("seed", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--keep", type=Path, help="a new folder to work in, and leave the logs in")
    options = parser.parse_args()
    with ExitStack() as stack:
        root = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        root.mkdir(exist_ok=not options.keep)
        server, crash = stack.enter_context(postgres(with_crash=True))
        world, services = deploy(root, server, options.copies)
        stack.callback(services.stop)
        app, instance = App(load_settings(root / "sentinel.yaml")), stack.enter_context(dg.DagsterInstance.get())
        assert not any(settle(services, app, instance).values()), f"the first scans failed: see {root}"
        stop, started = threading.Event(), time.time()
        writers = [threading.Thread(target=keep_writing, args=(world, Random(n), stop), daemon=True) for n in range(2)]
        for writer in writers:
            writer.start()
        faults = soak(root, world, services, app, options.kills, Random(options.seed), crash)
        assert all(writer.is_alive() for writer in writers)
        stop.set()
        left = settle(services, app, instance)
        (root / "faults.json").write_text(json.dumps([vars(fault) for fault in faults], indent=1))
        figures, broken = judge(root, app, instance, faults, services)
    run = {"Copies": options.copies, "Minutes": round((time.time() - started) / 60), "Writes to sources": world.writes}
    print("| | |\n|---|---|")
    for name, value in (run | {"Kills": dict(services.kills)} | figures | broken | left).items():
        print(f"| {name} | {value} |")
    sys.exit(any((broken | left).values()))


if __name__ == "__main__":
    main()
