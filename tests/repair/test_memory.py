import hashlib
import json
import shutil
from base64 import b64decode
from contextlib import closing
from datetime import timedelta

import duckdb
import pytest
import yaml

from sentinel_dagster.lineage import Graph
from sentinel_dagster.memory.changes import review
from sentinel_dagster.model import Change, Fault
from tests.diagnosis.conftest import diagnose
from tests.project import MODELS, Project, nodes
from tests.repair.conftest import carry_out, rehearse
from tests.standins.datahub import TOKEN, DataHub

pytestmark = pytest.mark.slow

NEGATIVE = "update orders set amount = -amount where id % 5 = 2"


def repaired(project, fault=NEGATIVE, *, by_sentinel=False):
    project.sql(fault)
    app, incident = project.app(), project.incident()
    diagnosis = diagnose(app, incident.id)
    if by_sentinel:
        carry_out(app, rehearse(app, incident)["refresh"])
    else:
        project.refresh()
        app.scan("orders")
    assert app.catalog_sync.write_back().error is None
    return incident, diagnosis


def states(project, models=MODELS):
    return [(lesson.state, lesson.changed) for lesson in project.app(models).lessons.known()[0]]


@pytest.mark.parametrize(
    "fault",
    [
        NEGATIVE,
        "update orders set discount = null where id = 4",
        "update orders set amount = amount + 1 where id = 4",
        "update orders set email = 'it''s wrong' where id = 4",
        "insert into orders from orders where id < 3",
        "delete from orders where id > 15",
        "alter table orders drop column discount",
    ],
)
def test_the_generated_test_fails_on_the_fault_and_passes_on_the_repair(owned, fault):
    owned.incident()
    incident, _ = repaired(owned, fault)
    pack = owned.root / ".sentinel/prevention" / incident.id
    [test] = pack.glob("tests/*.sql")
    assert owned.sql(test.read_text()) == []
    owned.sql(fault)
    try:
        assert owned.sql(test.read_text())
    except duckdb.BinderException:
        assert "drop column" in fault
    listed = dict(line.split("  ")[::-1] for line in (pack / "SHA256SUMS").read_text().splitlines())
    assert listed == {name: hashlib.sha256((pack / name).read_bytes()).hexdigest() for name in listed}
    assert len(listed) == 3


def test_a_pack_holds_no_protected_value(owned):
    owned.configure({"protected": ["email", "amount"]}, policy={"owners": "owner"})
    repaired(owned, "update orders set email = 'marker@x', amount = 987654 where id = 4", by_sentinel=True)
    written = b"".join(path.read_bytes() for path in (owned.root / ".sentinel").rglob("*") if path.is_file())
    assert [marker for marker in (b"marker@x", b"987654", b"989514", b"989,514", b"buyer4") if marker in written] == []


def test_the_second_occurrence_cites_the_first_and_supersedes_it(owned):
    first, diagnosis = repaired(owned, by_sentinel=True)
    assert diagnosis.recalls == ""
    _, diagnosis = repaired(owned, "update orders set amount = 1 where id = 9", by_sentinel=True)
    assert f"like {first.id}" in diagnosis.recalls
    assert "Refresh db.main.orders" in diagnosis.recalls
    assert any("like incident" in cited for cited in diagnosis.evidence)
    assert states(owned) == [("superseded", ()), ("current", ())]
    assert repaired(owned, "update orders set discount = 7")[1].recalls == ""
    owned.configure(**yaml.safe_load((owned.root / ".sentinel/prevention" / first.id / "policy.yaml").read_text()))
    assert owned.app().settings.policy.rules[0].then == "allow"


def test_a_lesson_is_flagged_when_its_ground_moves_and_then_expires(owned):
    repaired(owned)
    assert states(owned, MODELS | {"newer": "select id from orders"}) == [("current", ("lineage",))]
    owned.sql("alter table orders add column more int; alter table live_orders add column more int")
    owned.incident()
    assert states(owned) == [("current", ("schema",))]
    owned.skew = timedelta(days=366)
    assert states(owned)[0][0] == "expired"
    assert {"remembered", "needs_proof", "expired"} <= {event.type for event in owned.read("events")}


@pytest.mark.parametrize("through", ["datahub", "file"])
def test_a_deployment_that_shares_only_the_catalog_recalls_it_until_it_is_revoked(tmp_path, through):
    with closing(DataHub()) as hub:
        catalog = {"datahub": {"server": hub.url, "token": TOKEN}} if through == "datahub" else {}
        one, other = (Project(tmp_path / name) for name in "ab" if not (tmp_path / name).mkdir())
        for project in (one, other):
            project.configure(policy={"owners": "owner"}, **catalog)

        def recalled():
            if not catalog:
                (other.root / ".sentinel").mkdir(exist_ok=True)
                shutil.copy(one.root / ".sentinel/catalog.json", other.root / ".sentinel")
            return other.app().lessons.recall(other.incident())

        first, _ = repaired(one)
        other.sql(NEGATIVE)
        assert (recalled()["incident"], "not trusted here" in recalled()["recalled"]) == (first.id, True)
        [envelope] = map(json.loads, other.app().catalog.lessons(["orders"]))
        statement = json.loads(b64decode(envelope["payload"]))
        assert statement["_type"] == "https://in-toto.io/Statement/v1"
        assert [subject["name"] for subject in statement["subject"]] == ["schema", "lineage"]
        one.app().lessons.revoke(first.id, "owner", "it hid the cause")
        one.app().catalog_sync.write_back()
        assert recalled() is None


BASE = {"marts": "select id, amount, discount as d from orders", "sums": "select sum(amount) as s from marts"}


def reviewed(change, lessons=()):
    return review(Graph(nodes(BASE)), Graph(nodes(BASE | change)), ({"nodes": {}},) * 2, lessons)


@pytest.mark.parametrize(
    ("sql", "faults", "reached", "broken"),
    [
        ("select id, amount, discount as d from orders -- why", None, [], []),
        ("select id, amount, discount + 1 as d from orders", [Fault(Change.VALUES, ("d",))], [], []),
        ("select id, amount * 2 as amount, discount as d from orders", None, ["sums"], []),
        ("select id, amount, discount as d, 1 as more from orders", [], [], []),
        ("select id, amount, discount as d from orders where id > 1", [Fault(Change.ROWS)], ["sums"], []),
        ("select distinct id, amount, discount as d from orders", [Fault(Change.ROWS)], ["sums"], []),
        ("select id, discount as d from orders", [Fault(Change.DROPPED, ("amount",))], ["sums"], ["sums"]),
    ],
)
def test_a_change_reaches_what_reads_the_columns_it_edits(sql, faults, reached, broken):
    found = reviewed({"marts": sql})
    assert ([r.name for r in found.reached], [r.name for r in found.broken]) == (reached, broken)
    assert faults is None or found.changes == {"marts": faults}


def test_a_change_that_needs_a_column_which_an_incident_took_away_would_reopen_it(owned):
    owned.incident()
    owned.sql("alter table live_orders drop column email")
    incident = owned.incident()
    owned.refresh()
    owned.incident()
    lessons = owned.app().lessons.known()[0]
    assert reviewed({"more": "select id from orders"}, lessons).reopened == []
    assert incident.id in reviewed({"more": "select email from orders"}, lessons).markdown()
