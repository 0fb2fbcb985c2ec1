"""Delta tables as deltalake writes them."""

import json
import struct
import zlib

import pytest
from deltalake import DeltaTable, write_deltalake
from pyroaring import BitMap

from sentinel_dagster.config import TableName
from sentinel_dagster.engines import Connectors
from tests.compare.engines import counts, rows
from tests.standins.s3 import BUCKET, s3

ORDERS = "select i id, i * 2 n, 'a b%/' || i % 2 part, {{'x': i, 'y': [{{'z': i}}]}} s from range({}, {}) t(i)"


@pytest.fixture
def write(site):
    site.connection("delta")

    def write(select, **options):
        write_deltalake(site.root / "delta/shop/orders", rows(select), **{"mode": "append"} | options)
        return DeltaTable(site.root / "delta/shop/orders")

    return write


def against(site, select, **options):
    return site.compare("delta.shop.orders", site.put("duckdb", select), **options)


@pytest.mark.parametrize("configuration", [{}, {"delta.columnMapping.mode": "name"}])
def test_partitions_and_nested_fields_are_read_under_the_tables_names(site, write, configuration):
    write(ORDERS.format(0, 10), partition_by=["part"], configuration=configuration)
    assert counts(against(site, ORDERS.format(0, 10))) == ("in_sync", 0, 0, 0)
    assert against(site, ORDERS.format(0, 9)).by_partition == {"a b%/1": 1}


def test_a_copy_of_an_earlier_version_lags_and_an_append_costs_its_own_rows(site, write):
    write(ORDERS.format(0, 5000))
    assert against(site, ORDERS.format(0, 5000), max_lag="1h").verdict == "in_sync"
    write(ORDERS.format(5000, 5010))
    lagging = site.again()
    assert counts(lagging) == ("lagging", 10, 0, 0)
    write(ORDERS.format(5010, 5020)).optimize.compact()
    assert counts(site.again()) == ("lagging", 20, 0, 0)
    assert against(site, ORDERS.format(1, 5000), max_lag="1h").verdict == "drifted"

    site.compare("delta.shop.orders", "delta.shop.orders")
    write(ORDERS.format(5020, 5030))
    assert site.again().stats.rows_read <= 30


def test_older_files_lack_a_new_column_and_history_counts_each_commit(site, write):
    write("select 1 id union all select 2")
    write("select 3 id, 'x' added", schema_mode="merge").delete("id = 1")
    assert counts(against(site, "from (values (2, null), (3, 'x')) t(id, added)")) == ("in_sync", 0, 0, 0)
    with Connectors(site.settings()).open(TableName.parse("delta.shop.orders")) as table:
        history = table.history()
    assert [(c.operation, c.added - c.deleted, c.total) for c in history.commits] == [
        ("overwrite", -1, 2),
        ("append", 1, 3),
        ("append", 2, 2),
    ]
    assert history.schema_changes == (("added", "added", "string"),)


def test_rows_under_a_deletion_vector_are_gone(site, write):
    """deltalake writes none, so this one is made as Delta's PROTOCOL.md describes it."""
    write(ORDERS.format(0, 10), configuration={"delta.enableDeletionVectors": "true"})
    folder = site.root / "delta/shop/orders"
    lines = (folder / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    [file] = [action["add"] for action in map(json.loads, lines) if "add" in action]
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + BitMap([0, 1, 2]).serialize()
    (vector := folder / "deleted.bin").write_bytes(
        struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    )
    descriptor = {"storageType": "p", "pathOrInlineDv": vector.as_uri(), "offset": 1, "sizeInBytes": len(bitmap)}
    removal = {"remove": {"path": file["path"], "dataChange": True}}
    addition = {"add": file | {"deletionVector": descriptor | {"cardinality": 3}}}
    (folder / "_delta_log" / f"{1:020}.json").write_text(f"{json.dumps(removal)}\n{json.dumps(addition)}\n")
    assert counts(against(site, ORDERS.format(3, 10))) == ("in_sync", 0, 0, 0)
    assert counts(against(site, ORDERS.format(0, 10), max_lag="1h")) == ("lagging", 0, 3, 0)


@pytest.mark.slow
def test_a_table_on_s3(site, program):
    with s3(program("weed")) as storage:
        options = {f"aws_{name.removeprefix('s3.').replace('-', '_')}": value for name, value in storage.items()}
        options["allow_http"] = "true"
        write_deltalake(
            f"s3://{BUCKET}/lake/shop/orders",
            rows(ORDERS.format(0, 10)),
            partition_by=["part"],
            storage_options=options,
        )
        site.connections["delta"] = {"type": "delta", "path": f"s3://{BUCKET}/lake", "storage_options": options}
        assert counts(against(site, ORDERS.format(0, 9))) == ("drifted", 1, 0, 0)
        assert [str(each.name) for each in Connectors(site.settings()).list_tables("delta")] == ["delta.shop.orders"]


def test_a_vacuumed_version_past_max_lag_is_not_needed_for_a_verdict(site, write):
    table, select = write("select i id, 1.5::double v from range(10) t(i)"), "select i id, {} v from range(10) t(i)"
    assert against(site, select.format("1.5::double"), tolerance={"v": 0.01}).verdict == "in_sync"
    table.update({"v": "2"}, predicate="id = 1")
    table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    found = against(site, select.format("if(i in (1, 5), 2, 1.5)::double"), tolerance={"v": 0.01})
    assert counts(found) == ("drifted", 0, 0, 1)
