"""`sentinel diff --out`: every differing row of every copy, in one file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv, dataset

WRITERS = {".parquet": pq.ParquetWriter, ".csv": csv.CSVWriter}
_FIRST = ("copy", "difference", "changed_columns")


class RowFile:
    """Each copy's rows wait in a file of their own, as the columns are only known when all are compared."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._waiting: dict[str, tuple[Path, pq.ParquetWriter]] = {}

    def add(self, name: str, batch: pa.RecordBatch) -> None:
        batch = batch.set_column(1, "changed_columns", pc.binary_join(batch["changed_columns"], ", "))
        batch = batch.add_column(0, "copy", pa.repeat(name, batch.num_rows))
        if name not in self._waiting:
            path = self._folder / str(len(self._waiting))
            self._waiting[name] = path, pq.ParquetWriter(path, batch.schema)
        self._waiting[name][1].write_batch(batch)

    def write(self, path: Path) -> None:
        names = dict.fromkeys([*_FIRST, *(n for _, writer in self._waiting.values() for n in writer.schema.names)])
        schema = pa.schema([(name, pa.string()) for name in names])
        draft = self._folder / "draft"
        with WRITERS[path.suffix.lower()](str(draft), schema) as out:
            for waiting, writer in self._waiting.values():
                writer.close()
                for batch in dataset.dataset(waiting, schema).to_batches(use_threads=False):
                    out.write_batch(batch)
        draft.replace(path)


@contextmanager
def row_file(path: Path) -> Iterator[RowFile]:
    # Beside the file, so that it can be moved into place whole.
    with TemporaryDirectory(prefix=".sentinel-", dir=path.parent) as folder:
        rows = RowFile(Path(folder))
        yield rows
        rows.write(path)
