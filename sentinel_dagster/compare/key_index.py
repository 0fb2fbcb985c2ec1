"""Where each row of a local table is, by the hash of its key.

An engine can't look a key up by its hash, so it would read and hash every key again to fetch a few rows, and again to
count duplicates. The hashes are therefore kept from the pass that sums the table.
"""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from os import SEEK_END
from tempfile import SpooledTemporaryFile

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sentinel_dagster.compare.sums import KEYS, Numbers
from sentinel_dagster.engines.abilities import PART, ROW, Part

WHOLE = Part("whole table", 0)
"""Stands for a table that has no parts."""
_ROW_BITS = 40
ADDRESS = f"(CAST({PART} AS BIGINT) << {_ROW_BITS}) + {ROW}"
_MOST_BYTES_IN_MEMORY, _MOST_BYTES = 8_000_000, 4_000_000_000
_MOST_LOCATED = 20_000
_FILTER_BITS = 20


class KeyIndex:
    """It takes 16 bytes a row, in a temporary file that has no name."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._batches: list[tuple[Sequence[Part], int]] = []
        """The parts that each batch's addresses count among, and its number of rows."""
        self.tokens: set[str] = set()
        """Of the parts whose rows are all here."""

    def noting(self, batches: Iterable[pa.RecordBatch], parts: Sequence[Part]) -> Iterator[pa.RecordBatch]:
        """Takes the columns `ADDRESS`, p, a key's hash, and more. Gives p, k, and the rest."""
        for batch in batches:
            hashes = np.from_dlpack(batch.column(2)).view(np.uint64)
            self._keep(hashes, np.from_dlpack(batch.column(0)).view(np.int64), parts)
            yield batch.set_column(2, "k", pa.array(_keys(hashes))).remove_column(0)
        if not self._file.closed:
            self.tokens.update(part.token for part in parts)

    def _keep(self, hashes: NDArray[np.uint64], addresses: Numbers, parts: Sequence[Part]) -> None:
        """Where the rows are too many or the disk is full, it gives up all that it has, which only costs time."""
        if self._file.closed:
            return
        with suppress(OSError):
            if self._file.seek(0, SEEK_END) < _MOST_BYTES:
                self._file.write(hashes.tobytes() + addresses.tobytes())
                self._file.flush()
                self._batches.append((parts, len(hashes)))
                return
        self.tokens.clear()
        with suppress(OSError):
            self._file.close()

    def covers(self, parts: Sequence[Part] | None) -> bool:
        return self.tokens.issuperset(part.token for part in ([WHOLE] if parts is None else parts))

    def hashes(self) -> Iterator[NDArray[np.uint64]]:
        return (hashes for _, hashes, _ in self._read())

    def locate(self, keys: Numbers) -> dict[str, list[int]]:
        """For each of `tokens`, the numbers of that part's rows that have one of these `k`. Empty if those are many."""
        if not self.tokens:
            return {}
        may_match = np.zeros(2**_FILTER_BITS, np.bool_)
        may_match[keys % len(may_match)] = True
        found, count = {token: list[int]() for token in self.tokens}, 0
        for parts, hashes, addresses in self._read():
            own = _keys(hashes)
            likely = np.flatnonzero(may_match[own & (len(may_match) - 1)])
            matching = addresses[likely[np.isin(own[likely], keys)]]
            if (count := count + len(matching)) > _MOST_LOCATED:
                return {}
            for address in matching.tolist():
                number, row = divmod(address, 2**_ROW_BITS)
                found.get(parts[number].token, []).append(row)
        return found

    def _read(self) -> Iterator[tuple[Sequence[Part], NDArray[np.uint64], Numbers]]:
        self._file.seek(0)
        for parts, rows in self._batches:
            hashes = np.frombuffer(self._file.read(8 * rows), np.uint64)
            yield parts, hashes, np.frombuffer(self._file.read(8 * rows), np.int64)


def _keys(hashes: NDArray[np.uint64]) -> Numbers:
    # Division by a constant is vectorized, and the remainder is not.
    return (hashes - hashes // np.uint64(KEYS) * np.uint64(KEYS)).view(np.int64)
