import shutil
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import FileFormat
from pyiceberg.table.snapshots import Operation
from pyiceberg.types import DecimalType, DoubleType, LongType, StringType

from sentinel_dagster.app import App
from sentinel_dagster.discovery.search import discover
from sentinel_dagster.engines import Connectors
from sentinel_dagster.engines.iceberg.catalog import load
from tests.compare.engines import counts, rows
from tests.engines import commits
from tests.standins.iceberg_rest import iceberg_rest
from tests.standins.s3 import BUCKET, s3

IN_SYNC = ("in_sync", 0, 0, 0)


def orders(first, last, where="true"):
    return rows(f"select i id, if(i % 2 = 0, 'EU', 'US') region from range({first}, {last}) t(i) where {where}")


def against(site, source, expected, **options):
    return site.compare(source, site.put("duckdb", expected), **options)


def test_a_table_partitioned_midway_tells_where_rows_differ(site):
    source = site.put("iceberg", orders(0, 10))
    site.iceberg(source).update_spec().add_identity("region").commit()
    site.iceberg(source).append(orders(10, 20))
    found = against(site, source, orders(0, 20, "id not in (2, 12, 13)"))
    assert (counts(found), found.by_partition) == (("drifted", 3, 0, 0), {"EU": 2, "US": 1})


def test_a_partitions_column_may_be_left_out_of_its_files(site):
    source = site.put("iceberg", "select 1 id, date '2026-01-01' as day")
    table = site.iceberg(source)
    table.update_spec().add_identity("day").commit()
    day = (date(2026, 2, 3) - date(1970, 1, 1)).days
    commits.commit(table, commits.parquet_file(table, rows("select 2 id"), [1], partition=[day]))
    assert (
        counts(against(site, source, "from (values (1, date '2026-01-01'), (2, date '2026-02-03')) t(id, day)"))
        == IN_SYNC
    )


def test_a_rename_is_a_drop_and_an_add_with_its_evidence(site):
    source = site.put("iceberg", orders(0, 10))
    site.iceberg(source).update_schema().rename_column("region", "market").commit()
    found = against(site, source, orders(0, 10))
    assert [(change.kind, change.column) for change in found.schema] == [
        ("added_in_source", "market"),
        ("dropped_in_source", "region"),
    ]
    assert all(
        'renamed from "region" to "market": both are Iceberg field 2' in change.detail for change in found.schema
    )
    assert counts(against(site, source, orders(0, 10), rename={"market": "region"})) == IN_SYNC


def test_a_column_added_again_does_not_bring_back_its_values(site):
    source = site.put("iceberg", orders(0, 10))
    assert counts(against(site, source, orders(0, 10))) == IN_SYNC
    site.iceberg(source).update_schema().delete_column("region").commit()
    site.iceberg(source).update_schema().add_column("region", StringType()).commit()
    assert counts(site.again()) == ("drifted", 0, 0, 10)


def test_promoted_types_and_nested_fields_go_by_their_ids(site):
    source = site.put(
        "iceberg", "select 1 id, 0.5::float x, 1.5 d, {a: 1, b: 'old'} s, [{a: 1}] l, map {'k': {a: 1}} m"
    )
    with site.iceberg(source).update_schema() as change:
        for column, wider in (("id", LongType()), ("x", DoubleType()), ("d", DecimalType(20, 1))):
            change.update_column(column, wider)
        for parent in ("s", "l.element", "m.value"):
            change.rename_column(f"{parent}.a", "z")
        change.delete_column("s.b")
    site.iceberg(source).update_schema().add_column(("s", "b"), StringType()).commit()
    select = "select {}::bigint id, 0.5::double x, 1.5::decimal(20, 1) d, "
    select += "{{z: 1, b: null::text}} s, [{{z: 1}}] l, map {{'k': {{z: 1}}}} m"
    site.iceberg(source).append(rows(select.format(2**40)))
    assert counts(against(site, source, f"{select.format(1)} union all {select.format(2**40)}")) == IN_SYNC


def test_files_without_field_ids_are_read_by_the_name_mapping_or_not_at_all(site):
    source = site.put("iceberg", orders(0, 5))
    (folder := site.root / "region=XX [*]").mkdir()
    pq.write_table(orders(5, 10).select(["region", "id"]), folder / "added.parquet")
    site.iceberg(source).add_files([f"file://{folder}/added.parquet"])
    assert counts(against(site, source, orders(0, 10))) == IN_SYNC
    site.iceberg(source).transaction().remove_properties("schema.name-mapping.default").commit_transaction()
    assert "has no field ids" in site.again().error


def test_compaction_is_no_change_and_starts_no_lag(site):
    source = site.put("iceberg", orders(0, 5))
    table = site.iceberg(source)
    table.append(orders(5, 10))
    commits.commit(table, commits.parquet_file(table, orders(0, 10), [1, 2]), operation=Operation.REPLACE)
    assert counts(against(site, source, orders(0, 10))) == IN_SYNC
    table.append(orders(10, 11))
    assert [commit.operation for commit in site.again().behind.commits] == ["append"]


def test_a_copy_of_a_snapshot_that_was_rolled_back_lags_from_the_rollback(site):
    source = site.put("iceberg", orders(0, 5))
    table = site.iceberg(source)
    first = table.current_snapshot().snapshot_id
    table.append(orders(5, 10))
    before = datetime.now(UTC) - timedelta(milliseconds=1)
    table.manage_snapshots().rollback_to_snapshot(first).commit()
    found = against(site, source, orders(0, 10), max_lag="1h")
    assert counts(found) == ("lagging", 0, 5, 0)
    assert ([commit.operation for commit in found.behind.commits], found.behind.since > before) == (["rollback"], True)


def test_lag_counts_from_when_a_branch_was_published_and_its_inner_states_excuse_nothing(site):
    table = site.iceberg(source := site.put("iceberg", orders(0, 5)))
    table.manage_snapshots().create_branch(table.current_snapshot().snapshot_id, "audit").commit()
    table.append(orders(5, 7), branch="audit")
    table.append(orders(7, 9), branch="audit")
    before = datetime.now(UTC) - timedelta(milliseconds=1)
    table.manage_snapshots().set_current_snapshot(ref_name="audit").commit()
    assert against(site, source, orders(0, 5), max_lag="1h").behind.since > before
    assert against(site, source, orders(0, 7), max_lag="1h").verdict == "drifted"


@pytest.mark.parametrize("keeps_log", [True, False])
def test_lag_counts_from_when_a_table_was_replaced(site, keeps_log):
    table = site.iceberg(source := site.put("iceberg", orders(0, 5)))
    commits.commit(table, commits.parquet_file(table, orders(3, 9), [1, 2]), operation=Operation.REPLACE)
    with commits.metadata_of(table) as metadata:
        del metadata["snapshots"][-1]["parent-snapshot-id"]
        metadata["snapshot-log"] = metadata["snapshot-log"][0 if keeps_log else -1 :]
    found = against(site, source, orders(0, 5), max_lag="1h")
    assert (counts(found), found.movement.evidence) == (("lagging", 4, 3, 0), "history")
    assert round(found.behind.since.timestamp() * 1000) == table.current_snapshot().timestamp_ms


def test_an_expired_snapshot_hides_when_the_one_before_it_ended(site):
    table = site.iceberg(source := site.put("iceberg", orders(0, 5)))
    table.append(orders(5, 6))
    middle = table.current_snapshot().snapshot_id
    table.append(orders(6, 7))
    table.maintenance.expire_snapshots().by_id(middle).commit()
    assert against(site, source, orders(0, 5), max_lag="1h").verdict == "drifted"


def test_a_deadline_outlives_the_snapshot_that_set_it(site):
    table = site.iceberg(source := site.put("iceberg", orders(0, 5)))
    first = table.current_snapshot().snapshot_id
    table.append(orders(5, 7))
    behind = against(site, source, orders(0, 5), max_lag="1h").behind
    table.maintenance.expire_snapshots().by_id(first).commit()
    assert site.again().behind.deadline == behind.deadline


@pytest.mark.parametrize(
    "kind",
    ["variant", "geometry", "geography(srid:4326, spherical)", {"type": "list", "element-id": 4, "element": "variant"}],
)
def test_a_type_that_cannot_be_compared_matters_only_if_it_is_compared(site, kind):
    source = site.put("iceberg", orders(0, 5))
    with commits.metadata_of(site.iceberg(source)) as metadata:
        metadata |= {"format-version": 3, "next-row-id": 5, "last-column-id": 4}
        metadata["schemas"][0]["fields"].append({"id": 3, "name": "shape", "required": False, "type": kind})
    copy = orders(0, 5).append_column("shape", pa.array(["x"] * 5))
    assert counts(against(site, source, copy, ignore=["shape"])) == IN_SYNC
    assert counts(against(site, source, orders(0, 5))) == IN_SYNC
    assert 'The column "shape" of the source can\'t be read' in against(site, source, copy).error


def test_an_imported_file_may_have_other_columns_and_narrower_types(site):
    point = pa.struct([("x", pa.int64()), ("y", pa.int64())])
    schema = pa.schema([("id", pa.int64()), ("seen", pa.timestamp("us", "UTC")), ("at", point), ("note", pa.string())])
    table = site.iceberg(source := site.put("iceberg", schema.empty_table()))
    imported = {
        "spare": pa.array([5], pa.duration("s")),
        "at": [{"z": [1.5], "y": 2}],
        "seen": pa.array([1_999], pa.timestamp("ns", "UTC")),
        "id": pa.array([7], pa.uint8()),
    }
    commits.import_file(table, pa.table(imported))
    copy = "select 7 id, timestamptz '1970-01-01 00:00:00.000001+00' seen, {x: null::int, y: 2} \"at\", null::text note"
    assert counts(against(site, source, copy)) == IN_SYNC


def test_a_table_in_hadoops_layout_is_read_at_its_last_commit_and_a_frozen_registration_is_refused(site):
    table = site.lake.create_table("shop.writer", orders(0, 0).schema, location=f"{site.root}/folders/a/b/t")
    folder = site.root / "folders/a/b/t/metadata"

    def commit(version):
        table.append(orders(version - 1, version))
        shutil.copy(table.metadata_location, folder / f"v{version}.metadata.json")

    commit(1)
    site.lake.register_table("shop.registered", str(folder / "v1.metadata.json"))
    site.connections["folders"] = {"type": "iceberg", "catalog_type": "hadoop", "warehouse": "folders"}
    assert counts(against(site, "iceberg.shop.registered", orders(0, 1))) == IN_SYNC
    commit(2)
    assert "`catalog_type: hadoop`" in site.again().error
    assert counts(against(site, "folders.a.b.t", orders(0, 1))) == ("drifted", 1, 0, 0)
    (folder / "version-hint.text").write_text("1\n")
    assert counts(site.again()) == ("drifted", 1, 0, 0)
    assert [str(each.name) for each in Connectors(site.settings()).list_tables("folders")] == ["folders.a.b.t"]
    assert 'Did you mean "a.b.t"' in against(site, "folders.a.b.tt", orders(0, 1)).error


def test_one_unreadable_table_stops_no_listing(site):
    broken, whole = site.put("iceberg", orders(0, 1)), site.put("iceberg", orders(0, 1))
    Path(site.iceberg(broken).metadata_location.removeprefix("file://")).write_text("{")
    site.declare(whole, site.put("duckdb", orders(0, 1)))
    listed = Connectors(site.settings()).list_tables("iceberg")
    assert [(str(each.name), bool(each.error), len(each.fields)) for each in listed] == [
        (broken, True, 0),
        (whole, False, 2),
    ]
    assert not discover(site.settings(), dict).errors
    assert {probe.state for probe in App(site.settings()).examine() if probe.name != "Claude"} == {"working"}


@pytest.mark.parametrize("deletes", [commits.position_deletes, commits.deletion_vector])
def test_deletes_by_position_apply_to_their_own_file_also_once_it_is_cached(site, deletes):
    source = site.put("iceberg", orders(0, 10))
    table = site.iceberg(source)
    table.append(orders(10, 20))
    assert counts(against(site, source, orders(0, 20, "id not in (10, 13)"))) == ("drifted", 2, 0, 0)
    commits.commit(table, deletes(table, commits.data_paths(table)[1], [0, 3]))
    assert counts(site.again()) == IN_SYNC
    assert counts(against(site, source, orders(0, 20), max_lag="1h")) == ("lagging", 0, 2, 0)


def test_deletes_by_equality_apply_to_older_rows_only(site):
    source = site.put("iceberg", "from (values (1, 'a'), (2, 'b'), (null, 'c'), (4, 'd')) t(id, note)")
    table = site.iceberg(source)
    upsert = commits.parquet_file(table, rows("select 1 id, 'new' note"), [1, 2])
    commits.commit(table, commits.equality_deletes(table, {"id": pa.array([1, None], pa.int32())}), upsert)
    commits.commit(table, commits.equality_deletes(table, {"note": ["d"]}))
    table.append(rows("select 5 id, 'd' note"))
    assert counts(against(site, source, "from (values (1, 'new'), (2, 'b'), (5, 'd')) t(id, note)")) == IN_SYNC
    table.update_schema().delete_column("note").commit()
    assert counts(against(site, source, "from (values (1), (2), (5)) t(id)")) == IN_SYNC


def test_deletes_by_equality_stay_in_their_partition_unless_they_have_none(site):
    source = site.put("iceberg", orders(0, 0))
    table = site.iceberg(source)
    table.update_spec().add_identity("region").commit()
    table.append(orders(0, 6))
    commits.commit(table, commits.equality_deletes(table, {"id": [0, 1]}, partition=["EU"]))
    commits.commit(table, commits.equality_deletes(table, {"id": [4, 5]}, spec_id=0))
    assert counts(against(site, source, orders(1, 4))) == IN_SYNC


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:-20])])
def test_a_lost_or_cut_file_is_an_error(site, damage):
    source = site.put("iceberg", orders(0, 5))
    damage(Path(commits.data_paths(site.iceberg(source))[0].removeprefix("file://")))
    assert f"{source} can't be read" in against(site, source, orders(0, 5)).error


def test_an_error_does_not_spell_out_a_partitions_value(site):
    source = site.put("iceberg", orders(0, 0))
    site.iceberg(source).update_spec().add_identity("region").commit()
    site.iceberg(source).append(orders(0, 1))
    Path(commits.data_paths(site.iceberg(source))[0].removeprefix("file://")).unlink()
    assert "/region=*/" in against(site, source, orders(0, 1)).error


def test_a_nan_that_the_files_statistics_leave_out_is_seen(site):
    source = site.put("iceberg", "from (values (1, 1::double), (2, 'nan')) t(id, x)")
    assert counts(against(site, source, "select 2 id, 1::double x", where="x > 1")) == ("drifted", 0, 0, 1)


def test_files_in_another_format_are_an_error(site):
    source = site.put("iceberg", orders(0, 5))
    table = site.iceberg(source)
    commits.commit(table, commits.parquet_file(table, orders(5, 6), [1, 2], file_format=FileFormat.ORC))
    assert "has ORC files" in against(site, source, orders(0, 5)).error


@pytest.mark.slow
def test_a_rest_catalog_with_files_on_s3(site, program):
    from pyiceberg.catalog.sql import SqlCatalog

    with s3(program("weed")) as storage:
        options = {"uri": f"sqlite:///{site.root}/catalog.db", "warehouse": f"s3://{BUCKET}/shop", **storage}
        site.use_lake(SqlCatalog("default", **options), options)
        source = site.put("iceberg", orders(0, 1000))
        site.iceberg(source).append(orders(1000, 1010))
        with iceberg_rest(site.lake, vended=storage) as connection:
            site.connections["iceberg"] = connection
            assert counts(against(site, source, orders(0, 1000), max_lag="1h")) == ("lagging", 10, 0, 0)
            assert counts(against(site, source, orders(3, 1011))) == ("drifted", 3, 1, 0)
            assert "does not exist" in against(site, f"{source}x", orders(0, 1)).error
            site.connections["iceberg"] = connection | {"token": "a-wrong-token"}
            error = against(site, source, orders(0, 1)).error
            assert "refused the login" in error
            assert "a-wrong-token" not in error


def test_relative_paths_start_beside_the_settings_and_a_scan_creates_no_catalog(site):
    site.connections["lake"] = {"type": "iceberg", "uri": "sqlite:///data/catalog.db", "warehouse": "data/files"}
    assert "catalog.db does not exist" in site.compare("lake.shop.orders", "lake.shop.orders").error
    (site.root / "data").mkdir()
    SqlCatalog("default", uri=f"sqlite:///{site.root}/data/catalog.db").close()
    catalog = load(site.settings().connections["lake"], site.root)
    catalog.create_namespace("shop")
    table = catalog.create_table("shop.orders", pa.schema([pa.field("id", pa.int64(), nullable=False)]))
    with table.update_schema() as change:
        change.set_identifier_fields("id")
    assert table.location().startswith(f"file://{site.root}/data/files/")
    [found] = Connectors(site.settings()).list_tables("lake")
    assert (str(found.name), found.key, found.fields[0].type.family) == ("lake.shop.orders", ("id",), "number")
