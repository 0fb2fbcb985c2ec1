"""A source is checked by itself, and its faults reach through its copies."""

from datetime import UTC, datetime, timedelta

import pytest
import yaml

from sentinel_dagster.app import App
from sentinel_dagster.config import load_settings
from sentinel_dagster.errors import SentinelError
from tests.compare.engines import rows
from tests.compare.pairs import engines

CHECK = "source:live"
GOOD = """select i id, (i * 1.5)::decimal(9, 2) amount, if(i % 2 = 0, 'new', 'paid') state, now()::date seen_on
    from range(10) t(i)"""
RULES = {
    "id": {"unique": True},
    "amount": {"min": 0, "max": 100, "not_null": True},
    "state": {"values": ["new", "paid"]},
}


def scan(site, table, **options):
    document = {"connections": site.connections, "sources": {"live": {"table": table, **options}}}
    (site.root / "sentinel.yaml").write_text(yaml.safe_dump(document))
    scanned = App(site.settings(), lambda: datetime.now(UTC) + site.skipped).scan_source(CHECK)
    assert scanned.result.error is None, scanned.result.error
    return scanned


def kinds(scanned):
    return sorted(finding.kind for finding in scanned.findings)


@engines("duckdb", "iceberg", "delta", "postgres", "mysql", "snowflake")
def test_each_kind_of_fault_is_found_and_clears_on_every_engine(site, engine):
    options = {"fresh_within": "3d", "watermark": "seen_on", "max_row_drop": "20%", "rules": RULES}
    table = site.put(engine, GOOD)
    assert kinds(scan(site, table, **options)) == []
    bad = f"""select id % 3 id, nullif(amount * 100 - 1, 149)::decimal(9, 2) amount, upper(state) state,
        seen_on - 9 seen_on from ({GOOD}) where id < 5"""
    found = scan(site, site.put(engine, bad, table), **options)
    assert kinds(found) == ["rules", "stalled", "volume"]
    said = " ".join(finding.summary for finding in found.findings).lower()
    for broken in ("id repeats", "is below 0", "is above 100", "amount is null", "state is none of", "had 10"):
        assert broken in said
    assert kinds(scan(site, table, **options)) == ["rules", "stalled", "volume"]
    assert scan(site, site.put(engine, GOOD, table), **options).incident is None


@engines("duckdb", "iceberg", "delta")
def test_without_a_watermark_a_table_is_stalled_when_it_has_not_changed(site, engine):
    table = site.put(engine, GOOD)
    assert kinds(scan(site, table, fresh_within="1h")) == []
    site.skipped = timedelta(hours=2)
    assert kinds(scan(site, table, fresh_within="1h")) == ["stalled"]


def test_an_append_only_iceberg_table_is_checked_without_its_data_files(site):
    table = site.iceberg(name := site.put("iceberg", GOOD))
    options = {"fresh_within": "3d", "watermark": "seen_on", "max_row_drop": 1, "rules": {"amount": RULES["amount"]}}
    for appended, expected in ((GOOD, []), (GOOD.replace("i * 1.5", "i - 1"), ["rules"])):
        table.append(rows(appended))
        for file in (site.root / "lake").rglob("*.parquet"):
            file.unlink()
        assert kinds(scan(site, name, **options)) == expected


@pytest.fixture
def guarded(project):
    source = {"table": "db.main.live_orders", "rules": {"amount": {"min": 0}}, "max_row_drop": "50%"}
    project.configure({"max_lag": "1h"}, sources={"live": source})
    check(project)
    return project


def check(project):
    app = project.app()
    return app.scan_source(CHECK), app.scan("orders")


def test_a_faithful_copy_of_a_bad_source_holds_by_column_until_both_are_right(guarded):
    guarded.sql("update live_orders set amount = -5 where id = 3")
    guarded.refresh()
    source, copy = check(guarded)
    assert (copy.result.verdict, guarded.held()) == ("in_sync", {"totals", "large"})
    guarded.app().diagnoser.diagnose(source.incident.id)
    [incident] = guarded.read("incidents", state="open")
    assert (incident.asset, incident.diagnosis.cause) == ("db.main.live_orders", "source_fault")

    guarded.sql("update live_orders set amount = 30 where id = 3")
    check(guarded)
    assert guarded.held() == {"totals", "large"}
    guarded.refresh()
    check(guarded)
    assert guarded.held() == set()


def test_a_gate_checks_the_source_that_no_scan_has_seen(guarded):
    guarded.sql("delete from live_orders where id > 2")
    guarded.refresh()
    assert not guarded.app().gate.decide(["discounts"])["discounts"].may_run


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rules": {"amont": {"min": 0}}}, 'Did you mean "amount"'),
        ({"rules": {"email": {"min": 0}}}, "is a number, and the column is text"),
        ({"fresh_within": "1h", "watermark": "amount"}, "needs a date or a timestamp"),
    ],
)
def test_a_rule_that_cannot_apply_is_an_error_and_never_a_pass(project, options, message):
    project.configure(sources={"live": {"table": "db.main.live_orders", **options}})
    assert message in project.app().scan_source(CHECK).result.error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"watermark": "day"}, "no effect without fresh_within"),
        ({"rules": {"amount": {}}}, "needs one of"),
        ({"rules": {"amount": {"min": 5, "max": 1}}}, "no value lies between"),
        ({"table": "bd.main.live_orders"}, "unknown connection"),
    ],
)
def test_options_that_cannot_work_are_refused(project, options, message):
    project.configure(sources={"live": {"table": "db.main.live_orders", **options}})
    with pytest.raises(SentinelError, match=message):
        load_settings(project.config)


def run(site, engine, sql):
    getattr(site, engine)(sql)


@engines("postgres", "mysql")
def test_maintenance_and_a_write_that_was_rolled_back_make_no_table_fresh(site, engine):
    table = site.put(engine, "select 1 id")
    name = table.rpartition(".")[2]
    assert kinds(scan(site, table, fresh_within="1h")) == []
    site.skipped += timedelta(hours=2)
    if engine == "postgres":
        site.postgres(f"begin; insert into {name} values (2); rollback")
    run(site, engine, f"vacuum full {name}" if engine == "postgres" else f"alter table {name} modify id bigint")
    assert kinds(scan(site, table, fresh_within="1h")) == ["stalled"]
    site.put(engine, "select 2::smallint id", table)
    assert kinds(scan(site, table, fresh_within="1h")) == []


@pytest.mark.parametrize(
    ("options", "expected", "changes"),
    [
        ({"rules": {"n": {"min": 0}}}, ["schema"], {"values"}),
        ({"rules": {"n": {"min": 0, "unique": True}}}, ["rules", "schema"], {"values", "rows"}),
        ({"fresh_within": "3d", "watermark": "seen"}, ["schema"], {"values", "rows"}),
    ],
)
def test_a_column_that_a_rule_needs_and_that_turns_into_text_fails_the_schema(site, options, expected, changes):
    table = site.put("duckdb", "select 1 n, now() seen")
    assert kinds(scan(site, table, **options)) == []
    found = scan(site, site.put("duckdb", "select 'a' n, 'b' seen from range(2)", table), **options)
    assert kinds(found) == expected
    assert {fault.change for finding in found.findings for fault in finding.faults} == changes


@engines("duckdb", "postgres", "mysql")
def test_rules_take_a_value_as_its_column_stores_it(site, engine):
    cases = [
        ("float4", "0.1", {"min": 0.1, "max": 0.1, "values": [0.1]}, {"max": 0.09}),
        ("float4", "0.7", {"min": 0.7, "max": 1e300}, {"min": 0.71}),
        ("char(5)", "'ab'", {"values": ["ab"]}, {"values": ["a"]}),
        ("decimal(38, 30)", "0.1", {"min": -(10**10), "max": 10**10}, {"min": 10**10}),
        ("boolean", "true", {"values": [1], "max": 1}, {"values": [False]}),
    ]
    if engine == "postgres":
        cases.append(("money", "5", {"min": 5, "values": [5]}, {"max": 4}))
    if engine == "mysql":
        cases += [("year", "1990", {"min": 50}, {"max": 99}), ("date", "0", {"unique": True}, {"not_null": True})]
    site.connection(engine)
    name, columns = site.name(), [f"c{number}" for number in range(len(cases))]
    types, values, kept, broken = zip(*cases, strict=True)
    run(site, engine, f"create table {name} ({', '.join(map(' '.join, zip(columns, types, strict=True)))})")
    run(site, engine, f"insert into {name} values ({', '.join(values)})")
    assert kinds(scan(site, f"{engine}.{name}", rules=dict(zip(columns, kept, strict=True)))) == []
    [finding] = scan(site, f"{engine}.{name}", rules=dict(zip(columns, broken, strict=True))).findings
    assert [*finding.evidence["changed_columns"]] == columns


def test_a_corrected_copy_passes_though_its_loader_stores_times_as_numbers(project):
    project.sql("create or replace table orders as select * replace (epoch_us(day) as day) from live_orders")
    rules = {"amount": {"min": 0}, "day": {"min": "2026-01-01"}}
    project.configure({"loader": "debezium"}, sources={"live": {"table": "db.main.live_orders", "rules": rules}})
    for amount, held in [(-5, {"totals", "large"}), (30, set())]:
        for table in ("live_orders", "orders"):
            project.sql(f"update {table} set amount = {amount} where id = 3")
        assert (check(project)[0].result.error, project.held()) == (None, held)
