"""Scores the rules on injected faults, and Claude too where ANTHROPIC_API_KEY is set."""

import argparse
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.eval.faults import FAULTS, UNKNOWN, Fault
from benchmarks.eval.world import World
from sentinel_dagster.model import Diagnosis


@dataclass(frozen=True)
class Outcome:
    fault: Fault
    diagnosis: Diagnosis
    seconds: float

    @property
    def is_right(self):
        is_rooted = self.fault.cause == UNKNOWN or self.diagnosis.root_asset == self.fault.root
        return self.diagnosis.cause == self.fault.cause and is_rooted


def attempt(fault, seed, keys):
    """One outcome for each key, on the same incident: the last that the fault opened."""
    with TemporaryDirectory() as folder:
        world = World(Path(folder), seed, **fault.world)
        order = fault.inject(world)
        incident = world.incidents(order if isinstance(order, list) else None)[-1]
        for key in keys:
            with patch.dict(os.environ, ANTHROPIC_API_KEY=key):
                started = time.perf_counter()
                diagnosis = world.diagnose(incident)
                yield Outcome(fault, diagnosis, time.perf_counter() - started)


def report(title, outcomes):
    """Prints the scores, and says whether they meet the bar."""
    solvable = [each for each in outcomes if each.fault.cause != UNKNOWN]
    groups = {
        "right root and cause, of solvable faults": solvable,
        "  of those with a decoy": [each for each in solvable if each.fault.has_decoy],
        "abstained, of faults with no findable cause": [each for each in outcomes if each.fault.cause == UNKNOWN],
    }
    print(f"\n{title}")
    for label, group in groups.items():
        print(f"  {label:<46}{sum(each.is_right for each in group)} of {len(group)}")
    overconfident = sum(not each.is_right and each.diagnosis.confidence == "high" for each in outcomes)
    seconds = [each.seconds for each in outcomes]
    for label, figure in {
        "abstained, of solvable faults": sum(each.diagnosis.cause == UNKNOWN for each in solvable),
        "wrong with high confidence": overconfident,
        "seconds to diagnose, median and most": f"{median(seconds):.2f}, {max(seconds):.2f}",
        "tokens, median": f"{median(each.diagnosis.tokens for each in outcomes):,.0f}",
    }.items():
        print(f"  {label:<46}{figure}")
    return not overconfident and sum(each.is_right for each in solvable) >= 0.9 * len(solvable)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.eval", description=__doc__)
    parser.add_argument("faults", nargs="*", metavar="FAULT", help="only these")
    parser.add_argument("--seed", type=int, default=0, help="varies the data, and which rows are hit")
    parser.add_argument("--verbose", action="store_true", help="print each diagnosis")
    options = parser.parse_args()
    if strangers := set(options.faults) - FAULTS.keys():
        parser.error(f"there is no fault {strangers.pop()}. They are: {', '.join(FAULTS)}")
    keys = ["", *filter(None, [os.environ.get("ANTHROPIC_API_KEY")])]
    rows = []
    for name in options.faults or FAULTS:
        rows.append(list(attempt(FAULTS[name], f"{options.seed}/{name}", keys)))
        for outcome in rows[-1]:
            said, mark = outcome.diagnosis, "ok" if outcome.is_right else "WRONG"
            print(f"{mark:<6}{said.by:<7}{name:<64}{said.cause} in {said.root_asset}, {said.confidence}", flush=True)
            if options.verbose:
                print(f"        {said.summary}\n        {said.next_step}")
    passed = report("Rules", [row[0] for row in rows])
    # An answer that fell back to the rules is no measure of Claude.
    if answered := [row[1] for row in rows if row[1:] and row[1].diagnosis.by == "claude"]:
        report(f"Claude, which answered {len(answered)} of {len(rows)}", answered)
    else:
        print(f"\nClaude was not measured. {rows[0][-1].diagnosis.note}")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
