import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import jwt
import pytest
from click.testing import CliRunner

from sentinel_dagster.cli import main
from sentinel_dagster.engines.staging import StagingArea
from sentinel_dagster.errors import SentinelError
from sentinel_dagster.integrations.datahub.lineage import names_of
from sentinel_dagster.masking import Masker
from sentinel_dagster.repair.statements import retargeted
from tests.project import MODELS, Project
from tests.repair.conftest import carry_out, rehearse

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("trust")]


@pytest.fixture(scope="module")
def rehearsed(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("rehearsed"))
    project.configure(policy={"owners": "owner"})
    project.corrupt()
    return project.root, rehearse(project.app(), project.incident())


@pytest.fixture
def candidates(owned, rehearsed):
    shutil.copytree(rehearsed[0], owned.root, dirs_exist_ok=True)
    return rehearsed[1]


@pytest.fixture
def permitted(owned, candidates):
    return owned.app().approvals.approve(candidates["patch"].id, "owner")


def is_broken(project):
    return project.sql("select amount from orders where id = 3") == [(31,)]


def store(project, action):
    with project.app().ledger.write() as tx:
        tx.actions.put(action)


def set_owner(project, owner):
    app = project.app()
    owners = {"owners": [{"owner": owner, "type": "TECHNICAL_OWNER"}]}
    app.catalog.store.write(names_of(app.project).of_asset("orders")[0], "ownership", owners, None)


def test_a_dry_run_changes_nothing_and_spends_nothing(owned, permitted):
    assert owned.app().executor.apply(permitted.id, execute=False).state == "approved"
    assert is_broken(owned)
    assert owned.app().executor.apply(permitted.id, execute=True).state == "applied"
    assert (is_broken(owned), owned.held()) == (False, set())


def test_a_permit_is_good_once_even_if_its_record_is_put_back(owned, permitted):
    owned.app().executor.apply(permitted.id, execute=True)
    owned.corrupt()
    with pytest.raises(SentinelError, match="no unused permit"):
        owned.app().executor.apply(permitted.id, execute=True, permit=permitted.permit)
    store(owned, permitted)
    with pytest.raises(SentinelError, match="used or replaced already"):
        owned.app().executor.apply(permitted.id, execute=True)
    assert is_broken(owned)


def test_an_expired_altered_or_forged_permit_is_refused(owned, permitted):
    claims = jwt.decode(permitted.permit, options={"verify_signature": False})
    head, _, signature = permitted.permit.split(".")
    longer = jwt.encode(claims | {"exp": claims["exp"] + 9999}, None, "none")
    for permit in (longer, f"{head}.{longer.split('.')[1]}.{signature}", "nonsense"):
        with pytest.raises(SentinelError, match="altered"):
            owned.app().executor.apply(permitted.id, execute=True, permit=permit)
    store(owned, replace(permitted, kind="sql", details=permitted.details | {"sql": "delete from {copy}"}))
    with pytest.raises(SentinelError, match="another action"):
        owned.app().executor.apply(permitted.id, execute=True)
    store(owned, permitted)
    owned.skew = timedelta(minutes=16)
    with pytest.raises(SentinelError, match="expired"):
        owned.app().executor.apply(permitted.id, execute=True)
    assert is_broken(owned)


@pytest.mark.parametrize("what", ["lineage", "owner", "data", "columns", "policy"])
def test_a_permit_ends_with_the_context_that_it_was_judged_in(owned, permitted, what):
    models = MODELS | ({"newer": "select id from orders"} if what == "lineage" else {})
    {
        "owner": lambda: set_owner(owned, "urn:li:corpuser:another"),
        "data": lambda: owned.corrupt("discount", "id = 9"),
        "columns": lambda: owned.sql("alter table live_orders add note text"),
        "policy": lambda: owned.configure(policy={"owners": "owner", "rules": [{"then": "block"}]}),
    }.get(what, list)()
    with pytest.raises(SentinelError, match=f"The {what.split()[0]} changed"):
        owned.app(models).executor.apply(permitted.id, execute=True)
    assert is_broken(owned)


def test_of_two_processes_with_one_permit_one_applies_it(owned, permitted):
    command = [
        sys.executable,
        "-c",
        "from sentinel_dagster.cli import main; main()",
        "apply",
        permitted.id,
        "--execute",
    ]
    with ThreadPoolExecutor() as pool:
        runs = pool.map(lambda _: subprocess.run(command, cwd=owned.root, capture_output=True, text=True), range(2))
        assert sorted(run.returncode for run in runs) == [0, 2]
    assert [event.type for event in owned.read("events")].count("applying") == 1
    assert not is_broken(owned)


def test_only_an_owner_in_the_catalog_approves(owned):
    owned.corrupt()
    set_owner(owned, "urn:li:corpGroup:finance")
    app = owned.app()
    app.catalog.store.write("urn:li:corpuser:member", "groupMembership", {"groups": ["urn:li:corpGroup:finance"]}, None)
    action = rehearse(app, owned.incident())["refresh"]
    for person in ("owner", "finance", "team:finance", ""):
        with pytest.raises(SentinelError, match="is no owner"):
            app.approvals.approve(action.id, person)
    with pytest.raises(SentinelError, match="no unused permit"):
        app.executor.apply(action.id, execute=True)
    assert app.approvals.approve(action.id, "member").approver == "member"
    app.approvals.reject(action.id, "member", "not today")
    with pytest.raises(SentinelError, match="rejected"):
        app.executor.apply(action.id, execute=True)
    assert is_broken(owned)


def test_the_policy_allows_asks_or_blocks_and_never_passes_a_failed_rehearsal(owned):
    rules = [{"actions": ["patch", "sql"], "assets": "ord*", "risk_below": 60, "then": "allow"}]
    owned.configure(
        policy={"owners": "owner", "rules": [*rules, {"actions": "release", "assets": "totals", "then": "Block"}]}
    )
    owned.corrupt()
    app = owned.app()
    found = rehearse(app, owned.incident(), "delete from {copy} where id = 3")
    states = {kind: action.state for kind, action in found.items()}
    assert states == {"refresh": "waiting", "patch": "approved", "sql": "uncertified"}
    with pytest.raises(SentinelError, match="uncertified"):
        app.approvals.approve(found["sql"].id, "owner")
    for target in ("totals", found["sql"].incident):
        assert app.requests.lift(target, "hurry", "owner").state == "blocked"
    assert (is_broken(owned), owned.held()) == (True, {"totals", "large"})


def test_an_agents_release_waits_for_an_owner_and_can_be_undone(owned):
    owned.corrupt()
    owned.incident()
    app = owned.app()
    asked = app.requests.lift("totals", "it looks fine", "owner", "agent")
    assert (asked.state, owned.held()) == ("waiting", {"totals", "large"})
    carry_out(app, asked)
    assert owned.held() == {"large"}
    carry_out(app, app.executor.undo(asked.id, "owner"))
    assert owned.held() == {"totals", "large"}


@pytest.mark.parametrize(
    "sql",
    [
        "update live_orders set amount = 0",
        "update {copy} set amount = (select max(amount) from live_orders)",
        "delete from {copy}; drop table live_orders",
        "drop table {copy}",
        "insert into {copy} select * from read_csv('x')",
        "update {copy} set amount = own_function(1)",
        "update {copy} set email = 'x'",
        "update {copy} set amount = length(cast(sentinel_copy as varchar))",
        "update {copy} set amount = (select length(b) from {copy} t(a, b))",
        "update {copy} set (",
    ],
)
def test_a_statement_may_touch_nothing_but_the_copy(sql):
    with pytest.raises(SentinelError, match=r"SQL|protected"):
        retargeted(sql, "duckdb", "staged", Masker(b"salt", frozenset({"email"})), ["amount", "email"])


def test_a_write_that_does_not_read_back_is_rolled_back(owned, permitted, monkeypatch):
    monkeypatch.setattr(StagingArea, "_move_rows", lambda _area, _write, run: run("delete from orders where id > 9"))
    assert owned.app().executor.apply(permitted.id, execute=True).state == "rolled_back"
    assert owned.sql("select count(*), sum(amount) from orders") == [(20, 1901)]


def test_a_write_to_the_source_voids_no_approval_and_is_part_of_the_repair(owned, permitted):
    owned.sql("delete from live_orders where id = 9; update live_orders set discount = 7 where id = 4")
    assert owned.app().executor.apply(permitted.id, execute=True).state == "applied"
    assert (owned.sql("from orders order by id"), owned.held()) == (owned.sql("from live_orders order by id"), set())


def test_a_source_that_has_lost_many_rows_since_the_rehearsal_is_not_copied(owned, permitted):
    owned.sql("delete from live_orders where id > 9")
    with pytest.raises(SentinelError, match="had 20 rows at the rehearsal, and has 10"):
        owned.app().executor.apply(permitted.id, execute=True)
    assert is_broken(owned)


def test_a_write_just_before_the_lock_calls_the_repair_off(owned, permitted):
    def write(step):
        if step == "Writing":
            owned.sql("insert into orders (id) values (99)")

    assert owned.app().executor.apply(permitted.id, execute=True, progress=write).state == "rolled_back"
    assert owned.sql("select count(*), sum(amount) from orders") == [(21, 1901)]


KILLED = """
import os, signal, sys
from sentinel_dagster.cli import main
from sentinel_dagster.engines.staging import StagingArea

method = getattr(StagingArea, sys.argv[2])
def dying(*arguments):
    method(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)
setattr(StagingArea, sys.argv[2], dying)
main(["apply", sys.argv[1], "--execute"])
"""


@pytest.mark.parametrize(("step", "total", "state"), [("_move_rows", 1901, "rolled_back"), ("commit", 1900, "applied")])
def test_killed_while_it_writes_the_table_is_whole_and_the_next_run_settles_it(owned, candidates, step, total, state):
    action = owned.app().approvals.approve(candidates["refresh"].id, "owner")
    assert subprocess.run([sys.executable, "-c", KILLED, action.id, step], cwd=owned.root).returncode == -signal.SIGKILL
    assert owned.sql("select count(*), sum(amount) from orders") == [(20, total)]
    assert owned.app().executor.apply(action.id, execute=True).state == state
    assert (bool(owned.held()), [*owned.root.glob(".sentinel/rehearsals/*")]) == (state != "applied", [])


def test_a_glossary_term_is_an_action_too(owned):
    owned.incident()
    app = owned.app()

    def terms():
        return app.catalog.locate(names_of(app.project).of_asset("orders"))[0].column_marks.get("email")

    asked = app.requests.add_term("orders", "email", "Classification.PII", "someone")
    assert (asked.state, terms()) == ("waiting", None)
    carry_out(app, asked)
    assert terms() == ["urn:li:glossaryTerm:Classification.PII"]
    carry_out(app, app.executor.undo(asked.id, "owner"))
    assert terms() is None


def test_verify_names_any_event_that_is_edited_removed_or_moved(owned):
    owned.corrupt()
    owned.incident()
    path = owned.root / ".sentinel/ledger.db"
    whole, last = path.read_bytes(), len(owned.read("events"))

    def verified(script):
        path.write_bytes(whole)
        with closing(sqlite3.connect(path)) as ledger:
            ledger.executescript(script.replace("EVENTS", "sentinel_events"))
        result = CliRunner().invoke(main, ["verify", "--config", str(owned.config)])
        assert result.exit_code == bool(script), result.output
        return result.output

    assert f"All {last} events" in verified("")
    for n in range(1, last + 1):
        for field, value in (("type", "x"), ("details.by", "x"), ("at", "2020-01-01T00:00:00Z"), ("signature", "")):
            edit = f"update EVENTS set record = json_set(record, '$.{field}', '{value}') where number = {n}"
            assert verified(edit).startswith(f"error Event {n} ")
        assert f"Event {n} was removed" in verified(f"delete from EVENTS where number = {n}")
        assert f"Event {n} " in verified(f"update EVENTS set incident = 'x' where number = {n}")
        assert f"Event {n} was edited" in verified(f"update EVENTS set record = '[' where number = {n}")
    swap = "update EVENTS set number = -number where number < 3; update EVENTS set number = 3 + number where number < 0"
    assert "Event 2 (found) was moved to place 1" in verified(swap)
    assert f"Events 1 to {last} were removed" in verified("delete from EVENTS")
    assert f"after {last - 1} may be gone" in verified(
        f"delete from EVENTS where number = {last}; delete from sentinel_log_head"
    )
    owned.app().requests.lift("totals", "one more event", "owner")
    with (ledger := owned.app().ledger).read() as tx:
        assert tx.log_faults(ledger.trusted_keys) == [f"Event {last} was removed."]


def test_verify_trusts_an_earlier_key_only_once_it_is_listed(owned, monkeypatch):
    owned.corrupt()
    owned.incident()
    earlier = owned.app().ledger.signer.public
    monkeypatch.setenv("SENTINEL_SIGNING_KEY", "x" * 32)
    for policy, code in (({}, 1), ({"trusted_keys": earlier}, 0)):
        owned.configure(policy=policy)
        assert CliRunner().invoke(main, ["verify", "--config", str(owned.config)]).exit_code == code


def test_the_report_has_coverage_and_receipts_and_can_be_published(owned, permitted):
    result = CliRunner().invoke(main, ["report", "--publish", "--json", "--config", str(owned.config)])
    report = json.loads(result.stdout)
    assert [(each["asset"], each["checked"], each["gated"]) for each in report["coverage"][2:]] == [
        ("orders", "compared", False),
        ("totals", "below", True),
    ]
    assert [event["type"] for event in report["receipts"][1]["events"]] == ["requested", "waiting", "approved"]
    assert permitted.permit not in result.output
    assert owned.read("events")[-1].hash in (owned.root / ".sentinel/catalog.json").read_text()
