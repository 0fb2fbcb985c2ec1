"""Bob Jenkins's hash lookup3, as Postgres's `hash...extended` functions use it, for a whole column at a time.

Postgres can't change these functions, as rows are placed in hash partitions by them.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Words = NDArray[np.uint32]
Hashes = NDArray[np.uint64]
_FIRST_BYTES = np.array([0, 0xFF, 0xFFFF, 0xFFFFFF, 0xFFFFFFFF], np.uint32)


def of_words(words: Words, seed: Hashes) -> Hashes:
    """`hashint4extended`."""
    a, b, c = _start(np.full(len(words), 4, np.uint32), seed)
    return _finish(a + words, b, c)


def of_integers(numbers: NDArray[np.int64], seed: Hashes) -> Hashes:
    """`hashint8extended`."""
    upper = (numbers >> 32) ^ (numbers >> 63)
    return of_words((numbers ^ upper).astype(np.uint32), seed)


def of_doubles(numbers: NDArray[np.float64], seed: Hashes) -> Hashes:
    """`hashfloat8extended`."""
    bits = np.where(np.isnan(numbers), np.nan, numbers).view(np.uint64)
    a, b, c = _start(np.array([8], np.uint32), seed)
    hashes = _finish(a + bits.astype(np.uint32), b + (bits >> 32).astype(np.uint32), c.repeat(len(bits)))
    return np.where(numbers == 0, seed, hashes)


def of_texts(texts: pa.LargeBinaryArray, seed: Hashes) -> Hashes:
    """`hashtextextended`, of UTF-8. It takes a step for each 12 bytes of the longest."""
    offsets = np.frombuffer(texts.buffers()[1], np.int64)[texts.offset : texts.offset + len(texts) + 1]
    content = b"".join([texts.buffers()[2] or b"", bytes(16)])
    word_at: Words = np.ndarray((len(content) - 3,), "<u4", content, strides=(1,))
    place, left = offsets[:-1].copy(), np.diff(offsets)
    a, b, c = _start(left.astype(np.uint32), seed)
    rows = np.flatnonzero(left >= 12)
    while len(rows):
        at = place[rows]
        a[rows], b[rows], c[rows] = _mix(a[rows] + word_at[at], b[rows] + word_at[at + 4], c[rows] + word_at[at + 8])
        place[rows] = at + 12
        rows = rows[offsets[rows + 1] - at >= 24]
    left = offsets[1:] - place
    first, second, third = (word_at[place + n] & _FIRST_BYTES[(left - n).clip(0, 4)] for n in (0, 4, 8))
    return _finish(a + first, b + second, c + (third << 8))


def _start(lengths: Words, seed: Hashes) -> tuple[Words, Words, Words]:
    """No seed is 0, under which Postgres would skip this mix."""
    c = lengths + np.uint32(0x9E3779B9 + 3923095)
    return _mix(c + (seed >> 32).astype(np.uint32), c + seed.astype(np.uint32), c)


def _rotated(words: Words, bits: int) -> Words:
    turned = words << np.uint32(bits)
    turned |= words >> np.uint32(32 - bits)
    return turned


def _mix(a: Words, b: Words, c: Words) -> tuple[Words, Words, Words]:
    """It changes its arguments."""
    for bits in (4, 6, 8, 16, 19, 4):
        a -= c
        a ^= _rotated(c, bits)
        c += b
        a, b, c = b, c, a
    return a, b, c


def _finish(a: Words, b: Words, c: Words) -> Hashes:
    for bits in (14, 11, 25, 16, 4, 14, 24):
        c ^= b
        c -= _rotated(b, bits)
        a, b, c = b, c, a
    # Seven turns leave each name one place on.
    return (a.astype(np.uint64) << np.uint64(32)) | b
