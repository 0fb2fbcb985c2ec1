"""Lag is told from Sentinel's own earlier scans, on a source that has no history."""

from datetime import UTC, datetime, timedelta

import pytest

from sentinel_dagster.masking import Masker
from tests.compare.engines import counts
from tests.compare.pairs import a_ring

MINUTE = timedelta(minutes=1)


@pytest.fixture
def live(site):
    """Starts two equal tables, `ours` and `theirs`. Then each call runs SQL, lets minutes pass, and scans."""

    def scan(sql="select 1", minutes=1):
        site.duckdb(sql)
        site.skipped += minutes * MINUTE
        return site.again()

    def start(size=100, **options):
        site.duckdb(f"create table ours as select i id, i n, timestamptz '2020-01-01' changed from range({size}) t(i)")
        site.duckdb("create table theirs as from ours")
        assert site.compare("duckdb.ours", "duckdb.theirs", **{"max_lag": "10m"} | options).verdict == "in_sync"
        return scan

    return start


def told(found):
    return found.verdict.value, found.movement.side, found.movement.evidence


@a_ring
def test_a_change_in_the_source_is_lag_and_one_in_the_copy_is_drift(site, pair):
    table = "select i id, if(i = {}, -1, i) n from range({}) t(i)".format
    source, copy = site.put(pair[0], table(-1, 50)), site.put(pair[1], table(-1, 50))
    assert site.compare(source, copy, max_lag="1h").verdict == "in_sync"
    site.put(pair[0], table(3, 55), source)
    assert counts(site.again()) == ("lagging", 5, 0, 1)
    site.put(pair[1], table(7, 50), copy)
    found = site.again()
    assert (told(found), found.unexplained.count) == (("drifted", "copy", "scans"), 1)
    assert [list(sample.key.values()) for sample in found.samples] == [["7"]]


@pytest.mark.parametrize("options", [{}, {"watermark": "changed"}, {"key": None}])
@pytest.mark.parametrize(
    "fault",
    [
        "insert into theirs from theirs",
        "update theirs set n = -n",
        "update theirs set n = -n where id = 5",
        "delete from theirs where id = 5",
        "delete from theirs",
        "insert into theirs values (500, 0, now())",
    ],
)
def test_a_fault_in_the_copy_is_drift_at_once_while_the_source_moves(live, fault, options):
    scan = live(**options)
    assert told(scan(f"insert into ours values (200, 0, now()); {fault}"))[0] == "drifted"
    assert scan().verdict == "drifted"
    assert scan("create or replace table theirs as from ours").verdict == "in_sync"


@pytest.mark.parametrize("options", [{}, {"watermark": "changed"}])
def test_a_dead_loaders_deadline_stays_while_the_source_changes_the_same_rows(live, site, options):
    scan, found = live(**options), []
    for _ in range(3):
        moment = datetime.now(UTC) + site.skipped + 5 * MINUTE
        found.append(scan(f"update ours set n = n + 1, changed = '{moment}'", minutes=5))
    assert [each.verdict for each in found] == ["lagging", "lagging", "drifted"]
    assert len({each.movement.deadline for each in found}) == 1


def test_a_copy_that_keeps_following_a_busy_key_is_never_late(live):
    scan = live()
    for _ in range(4):
        assert scan("create or replace table theirs as from ours; update ours set n = n + 1", 6).verdict == "lagging"


def test_where_both_moved_and_still_differ_it_is_unproven_until_its_deadline(live):
    scan = live()
    found = scan("update ours set n = -1 where id = 5; update theirs set n = -2 where id = 5")
    assert (told(found), found.movement.proven) == (("lagging", "both", "scans"), False)
    assert scan(minutes=10).verdict == "drifted"


def test_a_first_scan_with_no_evidence_is_drift_and_says_what_would_tell(site):
    found = site.diff("select i id from range(5) t(i)", "select i id from range(4) t(i)", max_lag="1h")
    assert told(found) == ("drifted", "unknown", "none")
    assert "`watermark`" in found.suggestions[0]


def test_a_row_that_came_and_went_between_two_scans_is_lag_once_the_source_is_known_to_delete(live):
    scan = live()
    assert scan("delete from ours where id = 1; delete from theirs where id = 1").verdict == "in_sync"
    assert told(scan("insert into theirs values (500, 0, now())")) == ("lagging", "both", "scans")
    assert scan(minutes=10).verdict == "drifted"


def test_such_a_row_may_land_just_after_a_scan_that_saw_nothing_move(live):
    scan = live()
    scan("delete from ours where id = 1; delete from theirs where id = 1", minutes=8)
    scan(minutes=3)
    assert scan("insert into theirs values (500, 0, now())").verdict == "lagging"


def test_a_value_that_went_and_came_back_is_lag_once_the_source_is_known_to_revert(live):
    scan = live()
    scan("update ours set n = -1 where id = 1")
    assert scan("update ours set n = 1 where id = 1").verdict == "in_sync"
    assert told(scan("update theirs set n = -1 where id = 2")) == ("lagging", "both", "scans")
    assert scan("update theirs set n = -1").verdict == "drifted"


def test_a_corrupt_column_is_found_beside_more_changes_than_the_sums_can_spell_out(live):
    scan = live(60_000)
    assert scan("update ours set n = -n where id % 3 = 1").verdict == "lagging"
    assert (
        scan("create or replace table theirs as from ours; update ours set n = 0 where id % 3 = 1").verdict == "lagging"
    )
    assert told(scan("update ours set n = 1 where id % 3 = 1; update theirs set n = n + 7")) == (
        "drifted",
        "copy",
        "scans",
    )


def test_a_watermark_in_the_future_counts_from_the_scan_that_saw_it(live):
    scan = live(watermark="changed")
    assert scan("insert into ours values (200, 0, '2999-01-01')").verdict == "lagging"
    assert scan(minutes=10).verdict == "drifted"


def test_a_protected_watermark_shows_in_no_time(live, site):
    live(watermark="changed")
    moment = datetime.now(UTC) - 3 * MINUTE
    site.duckdb(f"insert into ours values (200, 0, '{moment}')")
    found = site.comparer().compare("orders", Masker(b"salt", frozenset({"changed"})))
    assert found.verdict == "lagging"
    assert found.behind.since > moment + 2 * MINUTE
    assert f"{moment:%H:%M:%S}" not in str(found.to_dict())


def test_a_damaged_baseline_is_no_evidence(live, site):
    scan = live()
    [record] = (site.root / ".sentinel/extras").iterdir()
    record.write_bytes(record.read_bytes()[:-1])
    assert told(scan("insert into ours values (200, 0, now())")) == ("drifted", "unknown", "none")


def test_a_new_column_in_both_tables_turns_no_lag_into_drift(live):
    scan = live()
    scan("insert into ours values (200, 0, now())")
    assert scan("alter table ours add note text; alter table theirs add note text").verdict == "lagging"


@pytest.mark.parametrize("key", [None, "body"])
@pytest.mark.parametrize("fault", ["delete from theirs where id < 40", "update theirs set n = -1 where id = 5"])
def test_a_fault_is_drift_where_the_tables_spell_their_keys_differently(site, key, fault):
    site.duckdb("create table ours as select i id, i n, json_object('a', i, 'b', 1) body from range(50) t(i)")
    site.duckdb("create table theirs as select id, n, json_object('b', 1, 'a', id) body from ours")
    assert site.compare("duckdb.ours", "duckdb.theirs", key=key, max_lag="1h").verdict == "in_sync"
    site.duckdb("delete from ours where id = 49; insert into ours values (50, 0, '{}'), (51, 0, '[]')")
    assert told(site.again()) == ("lagging", "source", "scans")
    site.duckdb("insert into theirs from ours where id = 50; insert into ours values (52, 0, '[1]')")
    assert site.again().verdict == "lagging"
    site.duckdb(fault)
    assert told(site.again()) == ("drifted", "copy", "scans")


@pytest.mark.parametrize("options", [{"ignore": ["id", "n"]}, {"ignore": "id", "tolerance": {"n": 0.1}}])
def test_with_no_key_rows_that_are_alike_show_which_table_changed(live, options):
    scan = live(key=None, **options)
    for step in range(3):
        grow = f"create or replace table theirs as from ours; insert into ours values (0, {500 + step}, '2020-01-01')"
        assert scan(grow, minutes=6).verdict == "lagging"
    scan("create or replace table theirs as from ours")
    assert told(scan("insert into ours values (0, 900, '2020-01-01')")) == ("lagging", "source", "scans")
    assert not scan("delete from theirs where id > 0").movement.proven
    assert scan(minutes=10).verdict == "drifted"


def test_a_date_as_watermark_does_not_count_from_its_midnight(site):
    site.duckdb("create table ours as select 1 id, date '2020-01-01' seen; create table theirs as from ours")
    site.duckdb(f"insert into ours values (2, '{datetime.now(UTC) - timedelta(hours=11):%F}')")
    assert site.compare("duckdb.ours", "duckdb.theirs", watermark="seen", max_lag="10s").verdict == "lagging"
    site.skipped += MINUTE
    assert site.again().verdict == "drifted"
