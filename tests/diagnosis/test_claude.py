import json
import socket
from copy import copy
from datetime import timedelta
from shutil import copytree

import pytest

from tests.project import Project
from tests.standins.claude import Reply, Status, calls, objections, says

HELD = {"totals", "large"}
UPSTREAM = ("get_lineage", {"asset": "orders", "direction": "upstream"})
TRACE = ("trace_column", {"asset": "orders", "column": "amount"})
DONE = says("Done.")


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("broken"))
    project.app().scan("orders")
    project.corrupt()
    project.app().scan("orders")
    return project


@pytest.fixture
def project(broken, tmp_path):
    """With one incident open, and not yet diagnosed."""
    project = copy(broken)
    project.root = copytree(broken.root, tmp_path / "project")
    return project


def test_without_a_key_the_rules_diagnose_and_say_so(diagnosed):
    diagnosis = diagnosed()
    assert (diagnosis.by, diagnosis.cause, diagnosis.note) == ("rules", "copy_edited", "ANTHROPIC_API_KEY is not set.")


def test_claude_investigates_with_parallel_calls_and_concludes_with_no_tools(project, claude, concludes, diagnosed):
    query = ("run_query", {"sql": "select count(*) as odd from orders where amount % 10 <> 0"})
    history = ("get_history", {"asset": "orders"})
    claude.play(calls(UPSTREAM, TRACE, query, history), DONE, concludes(since="2026-03-01T12:00:00+01:00"))
    told = []
    diagnosis = diagnosed(progress=told.append)
    assert (diagnosis.by, diagnosis.cause, diagnosis.since) == ("claude", "copy_edited", "2026-03-01T11:00:00+00:00")
    upstream, trace, rows, _ = (json.loads(result["content"])["content"] for result in claude.results())
    assert [each["asset"] for each in upstream["assets"]] == ["db.main.live_orders"]
    assert ({each["asset"] for each in trace["assets"]}, rows["rows"]) == (HELD, [["1"]])
    assert ["tools" in request for request in claude.requests] == [True, True, False]
    assert all("cache_control" in request["system"][0] for request in claude.requests)
    assert [line.split()[2] for line in told[:3]] == ["get_lineage", "trace_column", "run_query"]
    assert diagnosis.evidence == tuple(f"E{entry.number}: {entry.title}" for entry in project.read("evidence"))
    assert {spending.tokens for spending in project.read("spending")} == {diagnosis.tokens}
    assert f"{diagnosis.tokens:,} tokens" in diagnosis.note


def test_the_same_fault_starts_no_second_diagnosis(project, claude, concludes, diagnosed):
    claude.play(DONE, concludes())
    first = diagnosed()
    project.corrupt(where="id = 4")
    project.app().scan("orders")
    assert (diagnosed(), len(claude.requests)) == (first, 2)


def test_the_hold_is_in_place_before_claude_is_asked(project, claude, concludes, diagnosed):
    project.refresh()
    project.app().scan("orders")
    project.corrupt()
    seen = []
    claude.play(lambda _request: seen.append(project.held()) or DONE, concludes())
    diagnosed()
    assert seen == [HELD]


def test_an_unreachable_api_leaves_the_hold_and_the_rules_diagnosis(project, claude, monkeypatch, diagnosed):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        diagnosis = diagnosed()
    assert (diagnosis.by, project.held()) == ("rules", HELD)
    assert diagnosis.note == "Claude gave no diagnosis: the API could not be reached."


@pytest.mark.parametrize(
    ("script", "why", "requests"),
    [
        ([says("No.", "refusal")], "declined", 1),
        ([DONE, says('{"cause": "copy_ed', "max_tokens")], "cut off", 2),
        ([DONE, says("{}", "schema_enforcement_failed")], "did not fit the schema", 2),
        ([DONE, says("", "model_context_window_exceeded")], "context window", 2),
        ([DONE, says("{}", "a_new_reason")], "a_new_reason", 2),
        ([DONE, says("It was the amounts.")], "did not fit the schema", 2),
        ([DONE, calls(UPSTREAM)], "may call none", 2),
        ([Status(429)], "answered 429", 4),
        ([Status(429, {"retry-after": 86400})], "answered 429", 1),
        ([Status(529)], "answered 529", 4),
        ([Status(401)], "Check ANTHROPIC_API_KEY", 1),
        ([Status(200)], "broke off", 4),
        ([says("Do", fault="cut")], "broke off", 4),
        ([says("Do", fault="torn")], "broke off", 4),
        ([says("Do", fault="error")], "broke off", 4),
    ],
)
def test_each_failure_ends_in_the_rules_diagnosis_and_a_hold(project, claude, diagnosed, script, why, requests):
    claude.play(*script)
    diagnosis = diagnosed()
    assert (diagnosis.by, diagnosis.cause, project.held()) == ("rules", "copy_edited", HELD)
    assert (why in diagnosis.note, len(claude.requests)) == (True, requests), diagnosis.note


def test_doctor_asks_claude_and_shows_the_apis_own_error(project, claude, monkeypatch):
    def probed():
        [found] = [probe for probe in project.app().examine() if probe.name == "Claude"]
        return found.state, found.detail

    claude.play(says('{"ready": true}'))
    assert probed() == ("working", "claude-sonnet-5-6 answered.")
    claude.play(Status(400, message="Your credit balance is too low."))
    assert probed() == ("failing", "It can't diagnose: the API answered 400: Your credit balance is too low.")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert probed()[0] == "absent"


def test_passing_trouble_is_retried_and_a_paused_turn_is_continued(claude, concludes, diagnosed):
    trouble = [Status(429, {"retry-after": 0}), Status(529), says("Do", fault="torn")]
    claude.play(*trouble, says("So far", "pause_turn"), Reply([], "stop_sequence"), concludes())
    assert diagnosed().by == "claude"
    assert claude.requests[4]["messages"][-1]["role"] == "assistant"


def test_calls_in_a_reply_that_was_cut_off_are_not_run(project, claude, concludes, diagnosed):
    claude.play(calls(TRACE, stop_reason="max_tokens"), concludes())
    assert diagnosed().by == "claude"
    assert not [entry for entry in project.read("evidence") if "trace_column" in entry.title]


def test_an_endless_tool_loop_is_stopped_with_enough_left_to_conclude(project, claude, concludes, diagnosed):
    claude.play(lambda request: calls(UPSTREAM) if "tools" in request else concludes()(request))
    assert (diagnosed().by, project.held(), len(claude.requests)) == ("claude", HELD, 10)


@pytest.mark.parametrize(
    ("limits", "option"),
    [
        ({"timeout": "1s"}, "claude.timeout"),
        ({"max_tokens": 500}, "claude.max_tokens"),
        ({"per_day": {"max_turns": 0}}, "claude.per_day.max_turns"),
        ({"per_day": {"max_tokens": 500}}, "claude.per_day.max_tokens"),
        ({"per_day": {"timeout": "0"}}, "claude.per_day.timeout"),
    ],
)
def test_a_spent_budget_is_named(project, claude, diagnosed, limits, option):
    project.configure(claude=limits)
    claude.play(says("Still thinking", fault="pings"))
    assert diagnosed().note == f"Claude gave no diagnosis: `{option}` is used up."


def test_the_daily_budget_is_shared_by_incidents_and_renewed(project, claude, concludes, diagnosed):
    project.configure(claude={"per_day": {"max_turns": 2}, "model": "claude-opus-5-6", "effort": "low"})
    claude.play(lambda request: DONE if "tools" in request else concludes()(request))
    authors = []
    for days in (0, 0, 1):
        project.skew = timedelta(days=days)
        authors.append(diagnosed().by)
        project.refresh()
        project.app().scan("orders")
        project.corrupt()
    assert authors == ["claude", "rules", "claude"]
    assert {(r["model"], r["output_config"]["effort"]) for r in claude.requests} == {("claude-opus-5-6", "low")}
    assert "Earlier incidents on orders" in claude.requests[-1]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("fields", "lacks"),
    [
        ({"citations": ["E1", "E2", "E99"]}, "E99, which it cites and which does not exist"),
        ({"citations": ["E1"]}, "graph evidence, of how the assets are linked"),
        ({"citations": ["E2"]}, "runtime evidence, of what happened"),
        ({"root_asset": "totals"}, "a path from totals to orders"),
    ],
)
def test_a_claim_without_proof_is_insufficient_evidence(claude, concludes, diagnosed, fields, lacks):
    claude.play(DONE, concludes(**fields))
    diagnosis = diagnosed()
    assert (diagnosis.cause, diagnosis.confidence, diagnosis.missing) == ("insufficient_evidence", "low", (lacks,))
    assert "The rules read it as copy_edited in orders." in diagnosis.note


@pytest.mark.parametrize(
    "change",
    [
        {"temperature": 0},
        {"model": "another"},
        {"max_tokens": None},
        {"tool_choice": {"type": "any"}},
        {"tools": [{"name": "a", "input_schema": {"type": "string"}}]},
        {"output_config": {"format": {"schema": {"type": "object"}}}},
        {"messages": [{"role": "user", "content": " "}]},
        {"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]},
        {"messages": [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "x"}]}]},
    ],
)
def test_the_stand_in_refuses_what_the_api_would(change):
    good = {"model": "claude-sonnet-5-6", "max_tokens": 1, "messages": [{"role": "user", "content": "a"}]}
    assert (list(objections(good)), len(list(objections(good | change)))) == ([], 1)


def test_claudes_repairs_are_checked_rehearsed_and_gated_like_anyones(project, claude, sentinel):
    claude.play(says(json.dumps({"statements": ["update {copy} set amount = id * 10", "drop table live_orders"]})))
    result = sentinel("repair", project.read("incidents")[0].id, "--claude", "--json")
    [own] = [each for each in json.loads(result.stdout)["candidates"] if each["by"] == "claude"]
    assert (own["certified"], own["state"], project.held()) == (True, "waiting", HELD)
    assert "refused" in [event.type for event in project.read("events")]
