"""Against DataHub's published schema, and metadata recorded from its connectors."""

import json
from collections import Counter
from pathlib import Path

import graphql
import pytest
from datahub.emitter.mcp_builder import mcps_from_mce
from datahub.emitter.serialization_helper import pre_json_transform
from datahub.ingestion.source.file import read_metadata_file

import sentinel_dagster
from sentinel_dagster.catalog.events import parse_event
from sentinel_dagster.catalog.local import LocalStore
from sentinel_dagster.catalog.names import Names
from sentinel_dagster.catalog.reach import reach
from sentinel_dagster.catalog.reader import Reader
from sentinel_dagster.lineage import Graph
from sentinel_dagster.model import Change, Fault
from tests.catalog.metadata import dataset
from tests.standins.datahub import kind_of, published_schema

PACKAGE = Path(sentinel_dagster.__file__).parent
SHOP = "b2fd91.order_entry_db.order_entry.orders"


def load(hub, path):
    for record in read_metadata_file(path):
        for proposal in mcps_from_mce(record) if hasattr(record, "proposedSnapshot") else [record]:
            if proposal.changeType == "UPSERT":
                hub.put(proposal.entityUrn, **{proposal.aspectName: pre_json_transform(proposal.aspect.to_obj())})
            else:
                added = [
                    op["value"] for op in json.loads(proposal.aspect.value) if op["path"].startswith("/upstreams/")
                ]
                hub.put(proposal.entityUrn, upstreamLineage={"upstreams": added})


def impact(project, hub, urn, fault):
    hub.connect(urns={"root": urn})
    app = project.app(None)
    found = reach(
        app.catalog.reader, Names(app.settings, copies={"root": app.settings.copies["orders"].target}), "root"
    )
    assert found.problem is None
    return {each: r.decision for r in Graph(found.nodes).impact("root", [fault]).assets for each in found.urns[r.name]}


def test_every_graphql_document_is_a_file_that_fits_the_published_schema(reference):
    documents = list(PACKAGE.rglob("*.graphql"))
    errors = {path.name: graphql.validate(published_schema(), graphql.parse(path.read_text())) for path in documents}
    assert len(documents) == 6 and errors == {path.name: [] for path in documents}
    senders = [path.name for path in PACKAGE.rglob("*.py") for _ in range(path.read_text().count("execute_graphql("))]
    assert senders == ["server.py"]


@pytest.mark.parametrize(
    ("platform", "expected"),
    [
        ("snowflake", {"dataset": 22, "chart": 12, "dashboard": 3}),
        ("postgres", {"dataset": 24, "dataJob": 2, "chart": 12, "dashboard": 3}),
    ],
)
def test_wrong_rows_in_the_showcase_reach_all_that_its_lineage_does(project, empty_hub, reference, platform, expected):
    load(empty_hub, reference / "datahub-showcase.json")
    root = dataset(SHOP, platform)
    below = set(empty_hub.downstream(root))
    assert Counter(map(kind_of, below)) == expected
    found = impact(project, empty_hub, root, Fault(Change.ROWS))
    own = {root, *(empty_hub.get(root, "siblings") or {}).get("siblings", ())}
    siblings = {s for urn in below for s in (empty_hub.get(urn, "siblings") or {}).get("siblings", ())}
    assert found == dict.fromkeys((below | siblings) - own, "hold")

    local = Reader(LocalStore(reference / "datahub-showcase.json")).lineage([root], "downstream")
    assert local.entities.keys() == found.keys() | own


def test_a_wrong_column_in_the_showcase_holds_all_that_its_column_lineage_reaches(project, empty_hub, reference):
    load(empty_hub, reference / "datahub-showcase.json")
    root = dataset(SHOP, "snowflake")
    edges = [
        (above.lower(), below.lower())
        for aspects in empty_hub.aspects.values()
        for entry in aspects.get("upstreamLineage", {}).get("fineGrainedLineages", ())
        for above in entry.get("upstreams", ())
        for below in entry.get("downstreams", ())
    ]
    fields = {f"urn:li:schemaField:({root},order_total)".lower()}
    while more := {below for above, below in edges if above in fields} - fields:
        fields |= more
    found = impact(project, empty_hub, root, Fault(Change.VALUES, ("ORDER_TOTAL",)))
    reached = {urn for urn in found if any(urn.lower() in each for each in fields)}
    assert len(reached) > 5 and {found[urn] for urn in reached} == {"hold"}
    assert set(found.values()) == {"hold", "review"}


def test_sagemakers_models_are_reached_through_their_training_job(project, empty_hub, reference):
    load(empty_hub, reference / "datahub-sagemaker.json")
    (training,) = (a for urn, a in empty_hub.of_type("dataJob").items() if "training:" in urn)
    root = training["dataJobInputOutput"]["inputDatasets"][0]
    found = impact(project, empty_hub, root, Fault(Change.ROWS))
    assert found.keys() == set(empty_hub.downstream(root)) and Counter(map(kind_of, found))["mlModel"] == 2


def test_impact_on_recorded_dbt_metadata_agrees_with_its_lineage(project, empty_hub, reference):
    load(empty_hub, reference / "datahub-dbt-tests.json")
    roots = [urn for urn in list(empty_hub.of_type("dataset")) if empty_hub.downstream(urn)]
    assert roots
    for root in roots:
        assert impact(project, empty_hub, root, Fault(Change.ROWS)).keys() == set(empty_hub.downstream(root))


def test_of_the_documented_events_only_schema_changes_count(reference):
    samples = json.loads((reference / "datahub-events.json").read_text())
    events = [parse_event(json.dumps(s["event"])) for s in samples if s["event_type"] == "EntityChangeEvent_v1"]
    assert [(e.kind, e.subject) for e in events if e] == [("added", "newFieldName"), ("dropped", "newFieldName")]
