"""Tells that one table is unchanged though its file is not, from the checksums of the blocks that hold it."""

import subprocess
import sys
from pathlib import Path

import duckdb

from sentinel_dagster.engines.duckdb.config import file_stamp
from sentinel_dagster.engines.table import short_hash
from sentinel_dagster.engines.workspace.dialect import literal

# After three headers of 4 kB come the blocks, each of which starts with its checksum.
# In a process of its own: closing a file gives up every lock that the process has on it.
_CHECKSUMS = """
import sys
with open(sys.argv[1], "rb", buffering=0) as database:
    for block in sys.stdin.read().split():
        database.seek(3 * 4096 + int(block) * int(sys.argv[2]))
        sys.stdout.buffer.write(database.read(8))
"""


def layout_of(database: duckdb.DuckDBPyConnection, table: str, path: Path, stamp: str) -> str | None:
    """None while some of its changes are only in the log, or once the file has another stamp."""
    segments = database.execute(
        "SELECT persistent AND NOT has_updates, list_append(additional_block_ids, block_id), row_group_id, "
        f"column_path, start, count, compression, stats, block_offset FROM pragma_storage_info({literal(table)}) "
        "ORDER BY ALL"
    ).fetchall()
    if not all(is_stored for is_stored, *_ in segments):
        return None
    # A delete changes no block.
    rows = database.execute(f"SELECT count(*), bit_xor(hash(rowid)) FROM {table}").fetchall()
    [(size,)] = database.execute(
        "SELECT block_size FROM pragma_database_size() WHERE database_name = current_database()"
    ).fetchall()
    blocks = sorted({block for _, its_blocks, *_ in segments for block in its_blocks if block >= 0})
    command = [sys.executable, "-IS", "-c", _CHECKSUMS, str(path), str(size)]
    checksums = subprocess.run(command, input=" ".join(map(str, blocks)).encode(), capture_output=True).stdout
    is_whole = len(checksums) == 8 * len(blocks) and file_stamp(path)[0] == stamp
    return short_hash((segments, rows, checksums)) if is_whole else None
