from pathlib import Path

import pytest

from tests.compare.engines import counts, rows
from tests.engines import commits

pytestmark = pytest.mark.slow
ORDERS = "select i id, 'row ' || i note, [i / 3] rates from range({}, {}) t(i)"


def test_executors_in_processes_of_their_own_give_the_same_checksums(site, program, monkeypatch):
    import pyspark

    program("java")
    monkeypatch.setenv("SPARK_HOME", pyspark.__path__[0])
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("SPARK_WORKER_DIR", str(site.root / "workers"))
    source, copy = site.put("iceberg", ORDERS.format(0, 500)), site.put("iceberg", ORDERS.format(2, 1003))
    table = site.iceberg(source)
    table.append(rows(ORDERS.format(499, 1000)))
    commits.commit(table, commits.position_deletes(table, commits.data_paths(table)[0], [7]))
    site.connections["iceberg"]["spark"] = {
        "spark.master": "local-cluster[2,1,512]",
        "spark.executor.memory": "512m",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": False,
        "spark.sql.shuffle.partitions": 2,
    }
    try:
        found = site.compare(source, copy, engine="spark")
        assert (counts(found), found.duplicate_keys) == (("drifted", 3, 4, 0), 1)
        spark = pyspark.sql.SparkSession.getActiveSession()
        executors = spark.sparkContext._jsc.sc().statusTracker().getExecutorInfos()
        assert len(executors) > 1, "only the driver ran"

        # One machine finds every file's checksums in the cache, and adds its own to them.
        site.iceberg(copy).append(rows(ORDERS.format(0, 2)))
        assert counts(site.compare(source, copy)) == ("drifted", 1, 4, 0)
        assert site.compare(copy, copy).stats.rows_read == 0
    finally:
        if session := pyspark.sql.SparkSession.getActiveSession():
            session.stop()
    assert not Path("spark-warehouse").exists()
