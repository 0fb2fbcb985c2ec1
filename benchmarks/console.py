"""How long each page of the console takes with 1,000 copies, 10,000 incidents and a graph of 500 assets.

Usage: console.py [FOLDER]. With a folder, the deployment is kept there, for `sentinel serve`.
"""

import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import duckdb
import requests
import yaml

from sentinel_dagster.app import App
from sentinel_dagster.config import load_settings
from sentinel_dagster.lineage import Node
from sentinel_dagster.model import CheckRun, Verdict

COPIES, INCIDENTS, ASSETS, LOADS = 1_000, 10_000, 500, 10


def build(root: Path) -> str:
    """One copy really drifts and is scanned. The other scans and the resolved incidents are copies of its records."""
    with duckdb.connect(root / "shop.duckdb", config={"autoinstall_known_extensions": False}) as db:
        db.execute("create table live as select i as id, i * 2 as amount from range(1000) t(i)")
        db.execute("create table orders as select id, if(id % 50 = 0, -1, amount) as amount from live")
    tables = ["orders", *(f"table_{number:03}" for number in range(1, COPIES))]
    copies = {name: {"source": "db.main.live", "copy": f"db.main.{name}", "key": "id"} for name in tables}
    settings = {"connections": {"db": {"type": "duckdb", "path": "shop.duckdb"}}, "copies": copies}
    (root / "sentinel.yaml").write_text(yaml.safe_dump(settings))
    names, nodes, chance = ["orders"], [], random.Random(0)
    for number in range(ASSETS):
        parent, amount = chance.choice(names), "amount" if chance.random() < 0.8 else "1 as amount"
        nodes.append(
            Node(f"model_{number}", parents=(parent,), sql=(f"select id, {amount} from {parent}",), dialect="duckdb")
        )
        names.append(nodes[-1].name)
    app = App(load_settings(root / "sentinel.yaml"))
    app.graphs.describe("dagster", nodes)
    app.diagnoser.diagnose(open_id := app.scan("orders").incident.id)
    with app.ledger.record() as tx:
        scan, incident = tx.scans.get(check="orders"), tx.incidents.get(id=open_id)
        for name in tables[1:]:
            table = replace(scan.table, relation=("main", name))
            tx.scans.put(replace(scan, check=name, asset=name, table=table, verdict=Verdict.IN_SYNC))
            for number in range(24):
                verdict = Verdict.IN_SYNC if chance.random() < 0.95 else Verdict.DRIFTED
                tx.check_runs.put(CheckRun(name, number, tx.now, verdict))
        for number in range(1, INCIDENTS):
            at = tx.now - timedelta(hours=number)
            past = replace(incident, id=f"inc-{number:010}", state="resolved", opened_at=at, resolved_at=at)
            tx.incidents.put(replace(past, reach=incident.reach[: ASSETS if number < 50 else 10]))
    return open_id


def main(root: Path) -> None:
    incident = build(root)
    pages = ["/", "/incidents", "/incidents?page=200", f"/incidents/{incident}", "/holds", "/actions", "/coverage"]
    pages += ["/gaps", "/impact?asset=orders&column=amount", "/events", "/metrics"]
    command = [Path(sys.executable).with_name("sentinel"), "serve", "--port", "0"]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://[\d.]+:\d+", server.stdout.readline())[0]
            requests.get(f"{url}/health", timeout=60).raise_for_status()
            print("| Page | First ms | Median ms | Slowest ms | x a static file | kB |\n|---|---|---|---|---|---|")
            floor = None
            for page in ["/static/console.css", *pages]:
                times = []
                for _ in range(LOADS):
                    started = time.perf_counter()
                    answer = requests.get(url + page, timeout=60)
                    answer.raise_for_status()
                    times.append((time.perf_counter() - started) * 1000)
                median = statistics.median(times)
                floor = floor or median
                figures = (times[0], median, max(times), median / floor, len(answer.content) / 1000)
                print(f"| {page} | {' | '.join(f'{figure:.0f}' for figure in figures)} |")
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
