"""A short form of `make -C benchmarks lag`."""

from itertools import cycle, product

import pytest

from benchmarks.lag.episode import Episode
from benchmarks.lag.tables import SOURCES
from benchmarks.lag.world import FAULTS, LOADERS
from tests.compare.pairs import SERVERS

CASES = [(*pair, *rest) for pair, *rest in zip(product(SOURCES, LOADERS), cycle([False, True]), cycle(FAULTS))]


@SERVERS
@pytest.mark.slow
@pytest.mark.parametrize(("engine", "loader", "has_watermark", "fault"), CASES)
def test_a_healthy_loader_raises_no_alarm_and_a_fault_is_found_in_time(
    tmp_path, postgres, engine, loader, has_watermark, fault
):
    outcome = Episode(tmp_path, f"{engine} {loader}", engine, loader, has_watermark, postgres).run(14, fault)
    assert outcome.false_alarms == []
    assert "lagging" in outcome.verdicts
    assert outcome.found_after <= outcome.allowed
