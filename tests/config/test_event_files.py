import io
import json
import os

import pytest

from sentinel_dagster import SentinelError
from sentinel_dagster.catalog.events import ChangeEvent, lines_of, parse_event
from sentinel_dagster.integrations.webhooks import quality

EVENT = """{"version": 1, "id": "run-81", "source": "soda", "at": "2026-03-01T06:00:00Z",
 "results": [{"asset": "orders", "check": "größe", "status": "fail"}]}"""
RUN = """{"metadata": {"generated_at": "2026-03-01T06:00:00Z", "invocation_id": "i"},
 "results": [{"unique_id": "test.shop.size", "status": "fail"}]}"""
MANIFEST = '{"nodes": {"test.shop.size": {"resource_type": "test", "name": "größe", "attached_node": "orders"}}}'
CHANGE = (
    '{"entityUrn": "größe", "category": "RUN", "operation": "COMPLETED", "auditStamp": {"actor": "me", "time": 7},'
    ' "parameters": {"assertionResult": "FAILURE", "asserteeUrn": "orders"}}'
)
FAILURE = ChangeEvent("assertion", "orders", "größe", True, 7, "me")
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]


@pytest.fixture
def from_dbt(tmp_path):
    def from_dbt(run=RUN, manifest=MANIFEST, encoding="utf-8"):
        (tmp_path / "run_results.json").write_bytes(run.encode(encoding))
        (tmp_path / "manifest.json").write_bytes(manifest.encode(encoding))
        (event,) = quality.from_dbt(tmp_path / "run_results.json", "dbt")
        return [(result["check"], result["status"]) for result in event["results"]]

    return from_dbt


def changes(raw):
    return [parse_event(line) for line in lines_of(io.BufferedReader(io.BytesIO(raw)))]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_events_saved_on_windows_are_read(from_dbt, encoding):
    assert quality.parse(EVENT.replace("\n", "\r\n").encode(encoding)).results[0].check == "größe"
    assert from_dbt(encoding=encoding) == [("größe", "fail")]
    assert changes(f"{CHANGE}\r\n\r\n{CHANGE}".encode(encoding)) == [FAILURE, FAILURE]


@pytest.mark.parametrize(
    ("written", "status"), [("FAIL", "fail"), ("Failed", "fail"), (" Passed", "pass"), ("Warning", "warn")]
)
def test_a_status_is_read_in_any_case(from_dbt, written, status):
    assert quality.parse(EVENT.replace("fail", written).encode()).results[0].status == status
    assert from_dbt(RUN.replace("fail", written)) == [("größe", status)]


def test_a_quoted_version_and_spaces_around_a_name_change_nothing():
    typed = EVENT.replace(": 1,", ': "1",').replace("soda", " soda ")
    assert quality.parse(typed.encode()) == quality.parse(EVENT.encode())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (EVENT.replace('"fail"', '"fail", "status": "pass"'), 'the key "status" twice'),
        (EVENT.replace("fail", "not passed"), "results.0.status"),
        (EVENT.replace("2026-03-01T06:00:00Z", "20260301"), "at: Input should be a time"),
        (EVENT.replace("soda", r"\ud800"), "source"),
        (EVENT.replace('"fail"', '"fail",'), "line 2 column"),
        ("[" * 101 + "]" * 101, "limit of 100 levels"),
        ("[" * 100_000, "limit of 100 levels"),
        (EVENT + " " * quality.MAX_BYTES, "limit of 262,144 bytes"),
        ("", "it is empty"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_quality_event_is_refused_with_the_cause(body, message):
    with pytest.raises(SentinelError, match=message):
        quality.parse(body.encode())


def test_a_failed_dbt_test_is_kept_whatever_the_manifest_calls_it(from_dbt):
    assert from_dbt(manifest=MANIFEST.replace('"test"', '"Test"')) == [("größe", "fail")]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"run": RUN.replace('"fail"', '"fail", "status": "pass"')}, r'run_results.json is .* "status" twice'),
        ({"manifest": MANIFEST[:-5]}, r"manifest.json is .* not JSON"),
        ({"manifest": "{}"}, 'lacks "nodes"'),
        ({"run": "[]"}, "wrong type"),
        ({"encoding": "cp1252"}, r"manifest.json is .* not UTF-8"),
    ],
)
def test_a_bad_dbt_file_is_refused_with_the_cause(from_dbt, given, message):
    with pytest.raises(SentinelError, match=message):
        from_dbt(**given)


def test_a_missing_or_huge_dbt_file_is_named(from_dbt, tmp_path, monkeypatch):
    with pytest.raises(SentinelError, match=r"run_results\.json can't be read"):
        list(quality.from_dbt(tmp_path / "run_results.json", "dbt"))
    monkeypatch.setattr(quality, "MAX_DBT_BYTES", 10)
    with pytest.raises(SentinelError, match="larger than the limit"):
        from_dbt()


def test_a_change_events_keywords_are_read_in_any_case():
    assert parse_event(CHANGE.replace("FAILURE", "Failure ").replace("RUN", "run")) == FAILURE


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (CHANGE.replace('"FAILURE"', '"FAILURE", "assertionResult": "SUCCESS"'), "twice"),
        (CHANGE.replace("7", "1772344800"), "milliseconds"),
        (CHANGE.replace("7", "1e999"), "milliseconds"),
        (CHANGE.replace('"orders"', "null"), "wrong type"),
        (CHANGE.replace("auditStamp", "stamp"), 'lacks "auditStamp"'),
        (json.dumps(json.loads(CHANGE), indent=2), "one line of JSON"),
        ("[" * 100_000, "limit of 100 levels"),
        ("x" * 2_000_000, "limit of 1,000,000 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_change_event_is_refused_with_its_line(line, message):
    with pytest.raises(SentinelError, match=f"Line 3: .*{message}"):
        changes(f"{CHANGE}\n\n{line}\n".encode())


def test_change_events_in_another_encoding_are_refused():
    with pytest.raises(SentinelError, match="not UTF-8"):
        changes(CHANGE.encode("cp1252"))


def test_a_change_event_is_taken_while_its_pipe_stays_open():
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as stream, os.fdopen(writing, "wb", buffering=0) as sender:
        sender.write(f"{CHANGE}\n".encode())
        assert parse_event(next(lines_of(stream))) == FAILURE
