"""Times the demo's faults in a running process, from the start of a scan to the rules' stored diagnosis."""

import os
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from sentinel_dagster.api import open_app

ROUNDS = 5


def main():
    os.environ |= {"ANTHROPIC_API_KEY": "", "DAGSTER_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
    sentinel = Path(sys.executable).with_name("sentinel")
    with TemporaryDirectory() as folder:
        for command in (["init", "."], ["demo", "reset"]):
            subprocess.run([sentinel, *command], cwd=folder, check=True, capture_output=True)
        app = open_app(Path(folder, "sentinel.yaml"))
        shop = import_module("assets.shop")
        assert shop.DATA.is_relative_to(Path(folder).resolve()), "these must be the scratch deployment's faults"
        for fault in ("stale", "dropped-column", "negative-amounts"):
            seconds = []
            for _ in range(ROUNDS):
                app.scan("revenue")
                shop.FAULTS[fault]()
                started = time.perf_counter()
                incident = app.scan("revenue").incident
                app.diagnoser.diagnose(incident.id)
                seconds.append(time.perf_counter() - started)
                with app.ledger.read() as tx:
                    diagnosis = tx.incident(incident.id).diagnosis
                shop.fix()
            print(f"{fault:<18}median {median(seconds):.2f}s, most {max(seconds):.2f}s  {diagnosis.cause}")


if __name__ == "__main__":
    main()
