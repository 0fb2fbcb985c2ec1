"""Spreads an Iceberg table's files over Spark's executors, each of which runs the same SQL in DuckDB.

So the checksums and their cache are those of a single machine, and the cluster needs no Iceberg runtime jar.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa

from sentinel_dagster.engines.abilities import Part
from sentinel_dagster.engines.table import BATCH_ROWS
from sentinel_dagster.engines.workspace.table import translated
from sentinel_dagster.errors import SentinelError, needs_extra

with needs_extra("`engine: spark`", "spark"):
    from pyspark.sql import DataFrame, SparkSession

Opener = Callable[[], AbstractContextManager[duckdb.DuckDBPyConnection]]

_ROWS_IN_A_TASK = 20_000_000


class SparkCluster:
    def __init__(self, subject: object, options: Mapping[str, Any], opener: Opener) -> None:
        self._subject, self._options = subject, options
        self._read = partial(_read, str(subject), opener)

    @contextmanager
    def _session(self) -> Iterator[SparkSession]:
        try:
            if str(self._options.get("spark.master", "local")).startswith("local"):
                os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
            options = {"spark.app.name": "sentinel", "spark.ui.showConsoleProgress": "false", **self._options}
            yield SparkSession.builder.config(map=options).getOrCreate()
        except Exception as error:
            # An executor's failure arrives inside a Java stack trace.
            if found := re.search(r"SentinelError: (.*)", str(error)):
                raise SentinelError(found[1]) from None
            raise SentinelError(
                f"Spark can't read {self._subject} ({type(error).__name__}). Check that Java 17 or later is installed, "
                "the connection's `spark` options, and that the executors' Python has Sentinel. Spark's log has more."
            ) from None

    def split(self, parts: Sequence[Part]) -> list[Sequence[Part]]:
        with self._session() as spark:
            cores = spark.sparkContext.defaultParallelism
        size = min(sum(part.rows for part in parts) / (2 * cores), _ROWS_IN_A_TASK)
        groups: list[list[Part]] = [[]]
        rows = 0
        for part in parts:
            if groups[-1] and rows >= size:
                groups, rows = [*groups, []], 0
            groups[-1].append(part)
            rows += part.rows
        return list(groups)

    def _results(self, spark: SparkSession, statements: Sequence[str], schema: str, *, packed: bool) -> DataFrame:
        tasks = spark.sparkContext.parallelize([(sql,) for sql in statements], len(statements))
        return spark.createDataFrame(tasks, "sql string").mapInArrow(partial(self._read, packed), schema)

    def run(self, statements: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with self._session() as spark:
            results = self._results(spark, statements, "batch binary", packed=True).persist()
            try:
                # All tasks run at once, and then the driver takes one's result at a time.
                results.count()
                for row in results.toLocalIterator():
                    yield from pa.ipc.open_stream(bytes(row[0]))
            finally:
                results.unpersist()

    def count_repeats(self, statements: Sequence[str]) -> int:
        with self._session() as spark:
            keys = self._results(spark, statements, "key string", packed=False)
            return int(keys.groupBy("key").count().where("count > 1").count())


def _read(subject: str, opener: Opener, packed: bool, tasks: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Runs on an executor."""
    with opener() as database, translated(subject):
        database.execute("SET threads = 1")  # Spark gives a task one core
        for sql in (sql for task in tasks for sql in task.column(0).to_pylist()):
            for batch in database.sql(sql).to_arrow_reader(BATCH_ROWS):
                if packed:
                    sink = pa.BufferOutputStream()
                    with pa.ipc.new_stream(sink, batch.schema) as writer:
                        writer.write_batch(batch)
                    batch = pa.record_batch({"batch": [sink.getvalue().to_pybytes()]})
                yield batch
