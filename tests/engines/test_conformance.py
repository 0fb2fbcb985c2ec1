"""Every built-in engine passes the kit that other packages' engines do."""

from typing import ClassVar

import pytest

from sentinel_dagster.config.connections import BUILT_IN
from sentinel_dagster.conformance import EngineConformance
from tests.compare.pairs import SERVERS


class BuiltIn(EngineConformance):
    engine: str

    @pytest.fixture
    def connection(self, site):
        return site.connection(self.engine)

    @pytest.fixture
    def write(self, site):
        return lambda name, rows: site.put(self.engine, rows, name).partition(".")[2]


class TestDuckDB(BuiltIn):
    engine = "duckdb"


class TestIceberg(BuiltIn):
    engine = "iceberg"


class TestDelta(BuiltIn):
    engine = "delta"
    lacks: ClassVar = {"time_of_day"}


@SERVERS
class TestMySQL(BuiltIn):
    engine = "mysql"
    lacks: ClassVar = {"infinity"}


@SERVERS
class TestPostgres(BuiltIn):
    engine = "postgres"


@SERVERS
class TestSnowflake(BuiltIn):
    engine = "snowflake"
    writer: ClassVar = {"user": "REPAIRER"}


@pytest.mark.live
class TestLiveSnowflake(BuiltIn):
    engine = "live"


def test_no_built_in_engine_is_left_out():
    assert {each.engine for each in BuiltIn.__subclasses__()} == {*BUILT_IN, "live"}
