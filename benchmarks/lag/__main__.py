"""Counts false alarms and late or missed faults, on sources that are written all the time."""

import argparse
import sys
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.lag.episode import Episode
from benchmarks.lag.tables import SOURCES
from benchmarks.lag.world import FAULTS, LOADERS
from tests.standins.postgres import postgres


def run(options, url, case):
    *setting, fault, _ = case
    with TemporaryDirectory() as folder:
        return Episode(Path(folder), repr((options.seed, case)), *setting, url).run(options.scans, fault)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lag", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scans", type=int, default=38, help="healthy scans before each fault")
    parser.add_argument("--rounds", type=int, default=3, help="times that each fault is injected in each setting")
    parser.add_argument("--source", choices=SOURCES, action="append")
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    cases = list(product(options.source or SOURCES, LOADERS, (False, True), FAULTS, range(options.rounds)))
    healthy, faults, failures = defaultdict(Counter), defaultdict(list), 0
    with postgres() as url, ProcessPoolExecutor(options.processes) as pool:
        for case, outcome in zip(cases, pool.map(partial(run, options, url), cases), strict=True):
            healthy[case[0], case[2]].update(outcome.verdicts, alarms=len(outcome.false_alarms))
            faults[case[3], outcome.allowed].append(outcome.found_after)
            if outcome.false_alarms or (outcome.found_after or sys.maxsize) > outcome.allowed:
                failures += 1
                print(
                    case,
                    outcome.false_alarms[:2],
                    f"found after {outcome.found_after} of {outcome.allowed}",
                    flush=True,
                )
    print("| Source | Watermark | Healthy scans | Lagging | False alarms |\n|---|---|---|---|---|")
    for (source, has_watermark), seen in healthy.items():
        scans = seen.total() - seen["alarms"]
        print(f"| {source} | {'yes' if has_watermark else 'no'} | {scans:,} | {seen['lagging']:,} | {seen['alarms']} |")
    print("\n| Fault | Scans allowed | Injected | Found in time | Most scans taken |\n|---|---|---|---|---|")
    for (fault, allowed), taken in sorted(faults.items()):
        found = list(filter(None, taken))
        in_time = sum(scans <= allowed for scans in found)
        print(f"| {fault} | {allowed} | {len(taken)} | {in_time} | {max(found, default='')} |")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
