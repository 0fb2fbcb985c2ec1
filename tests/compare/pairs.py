"""Engines and pairs of them, as pytest's parameters. `live` is the Snowflake account of `make test-live`."""

from itertools import product

import pytest

SERVERS = pytest.mark.xdist_group("engines")
_NAMES = ("iceberg", "duckdb", "postgres", "snowflake")


def _marks(*engines):
    return (
        [pytest.mark.live]
        if "live" in engines
        else [SERVERS]
        if {"mysql", "postgres", "snowflake"} & set(engines)
        else []
    )


def engines(*names):
    return pytest.mark.parametrize("engine", [pytest.param(name, marks=_marks(name)) for name in names])


def pairs(*chosen):
    return pytest.mark.parametrize("pair", [pytest.param(p, marks=_marks(*p), id="-".join(p)) for p in chosen])


_LIVE = [("iceberg", "live"), ("live", "duckdb"), ("live", "live")]
every_engine = engines(*_NAMES, "live")
every_pair = pairs(*product(_NAMES, repeat=2), *_LIVE)
# Each engine once as source and once as copy.
a_ring = pairs(
    ("iceberg", "duckdb"), ("duckdb", "postgres"), ("postgres", "snowflake"), ("snowflake", "iceberg"), *_LIVE
)
