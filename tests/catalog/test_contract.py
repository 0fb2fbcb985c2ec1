"""One suite for the local catalog, the stand-in and, with `make test-live`, a DataHub of your own."""

import os
import time
from dataclasses import replace
from datetime import UTC, datetime
from uuid import uuid4

import pytest

from sentinel_dagster.catalog.store import ABSENT, CatalogError
from sentinel_dagster.catalog.writing import Flag, IncidentReport
from sentinel_dagster.containment.failures import failed_run
from tests.catalog.metadata import STAMP, dataset, lineage, schema, shown, tags

NOW = datetime.now(UTC)


class Bench:
    """A catalog, and names that nothing else in it has. All that is made under them is deleted."""

    def __init__(self, catalog, patience):
        self.catalog, self.reader, self.writer = catalog, catalog.reader, catalog.writer
        self.id, self.made, self._patience = f"sentinel_test_{uuid4().hex[:8]}", set(), patience

    def put(self, name, **aspects):
        urn = name if name.startswith("urn:") else dataset(f"{self.id}.{name}", "hive")
        self.made.add(urn)
        for aspect, value in aspects.items():
            self.catalog.store.write(urn, aspect, value, None)
        return urn

    def get(self, urn, aspect):
        return self.catalog.store.read([urn], [aspect])[urn][aspect]

    def indexed(self, read, expected):
        deadline = time.monotonic() + self._patience
        while (found := read()) != expected and time.monotonic() < deadline:
            time.sleep(1)
        assert found == expected


@pytest.fixture(params=["local", "stand-in", pytest.param("live", marks=pytest.mark.live)])
def bench(request, project):
    if request.param == "stand-in":
        request.getfixturevalue("empty_hub")
    elif request.param == "live":
        if not (server := os.environ.get("SENTINEL_LIVE_DATAHUB_URL")):
            pytest.skip("set SENTINEL_LIVE_DATAHUB_URL, and SENTINEL_LIVE_DATAHUB_TOKEN")
        project.configure(datahub={"server": server, "token": os.environ.get("SENTINEL_LIVE_DATAHUB_TOKEN")})
    bench = Bench(project.app().catalog, 90 if request.param == "live" else 0)
    yield bench
    for urn in bench.made:
        bench.catalog.store.delete(urn)


def test_a_write_names_the_version_that_it_replaces(bench):
    urn, store = bench.put("orders", globalTags=tags("a")), bench.catalog.store
    first = bench.get(urn, "globalTags").version
    store.write(urn, "globalTags", tags("b"), first)
    for stale in (first, ABSENT):
        with pytest.raises(CatalogError) as refusal:
            store.write(urn, "globalTags", tags("c"), stale)
        assert refusal.value.status in (412, 422)
    assert bench.get(urn, "globalTags").value == tags("b")


def test_absent_and_soft_deleted_entities_are_not_found(bench):
    gone = bench.put("gone", schemaMetadata=schema("id"), status={"removed": True})
    here = bench.put("here", schemaMetadata=schema("id"))
    assert list(bench.reader.entities([gone, bench.put("never"), here])) == [here]


def test_a_dataset_is_found_in_any_letter_case_and_by_its_tag(bench):
    urn = bench.put("MixedCase", schemaMetadata=schema("id"), globalTags=tags(bench.id))
    bench.indexed(lambda: list(bench.reader.find([urn.replace("MixedCase", "mixedcase")])), [urn])
    bench.indexed(lambda: list(bench.reader.tagged(bench.id).entities), [urn])


def test_all_that_is_known_of_a_dataset_is_read(bench):
    source = bench.put("source", schemaMetadata=schema("id", "email"))
    urn, term = bench.put("orders"), f"urn:li:glossaryTerm:{bench.id}"
    node = bench.put(f"urn:li:glossaryNode:{bench.id}", glossaryNodeInfo={"name": "PII", "definition": ""})
    bench.put(term, glossaryTermInfo={"name": "Email", "definition": "", "termSource": "INTERNAL", "parentNode": node})
    marked = {"fieldPath": "buyer.email", "glossaryTerms": {"terms": [{"urn": term}], "auditStamp": STAMP}}
    bench.put(
        urn,
        schemaMetadata=schema("id", "buyer", "buyer.email", "note", key=["id"], note="non-pii"),
        editableSchemaMetadata={"editableSchemaFieldInfo": [marked]},
        upstreamLineage=lineage(source, of=urn, id="id"),
        ownership={"owners": [{"owner": "urn:li:corpuser:datahub", "type": "TECHNICAL_OWNER"}]},
        globalTags=tags(bench.id),
    )
    flow = f"urn:li:dataJob:(urn:li:dataFlow:(spark,{bench.id},PROD),train)"
    bench.put(flow, dataJobInputOutput={"inputDatasets": [urn], "outputDatasets": []})
    model = f"urn:li:mlModel:(urn:li:dataPlatform:mlflow,{bench.id},PROD)"
    bench.put(model, mlModelProperties={"trainingJobs": [flow]})
    board = bench.put(f"urn:li:dashboard:(looker,{bench.id})", dashboardInfo=shown(datasets=[urn]))
    query = {"statement": {"value": "select id from t where email = 'a@b.example' -- 'x", "language": "SQL"}}
    query |= {"source": "MANUAL", "created": STAMP, "lastModified": STAMP}
    bench.put(f"urn:li:query:{bench.id}", queryProperties=query, querySubjects={"subjects": [{"entity": urn}]})

    def described():
        found = bench.catalog.describe([urn])
        return found | {"downstream": set(found["downstream"]), "receipts": [r["complete"] for r in found["receipts"]]}

    expected = {
        "urns": [urn],
        "columns": ["id", "buyer", "note"],
        "key": ["id"],
        "owners": ["urn:li:corpuser:datahub"],
        "tags_and_terms": [f"urn:li:tag:{bench.id}"],
        "protected": ["buyer"],
        "upstream": [source],
        "downstream": {flow, model, board},
        "column_lineage": [f"{source} id -> {urn} id"],
        "open_incidents": [],
        "queries": ["select id from t where email = ? ?"],
        "receipts": [True] * 4,
    }
    bench.indexed(described, expected)


def test_an_incident_is_raised_once_and_resolved_with_a_post_mortem(bench):
    urn = bench.put("orders", schemaMetadata=schema("id"))
    report = IncidentReport(bench.id, "orders", (failed_run("orders", None),), NOW, risk=90)
    incident, document = (bench.put(f"urn:li:{kind}:sentinel-{bench.id}") for kind in ("incident", "document"))
    bench.writer.incident(report, urn, ["urn:li:corpuser:datahub"])
    raised = bench.get(incident, "incidentInfo")
    bench.writer.incident(report, urn, [])
    assert bench.get(incident, "incidentInfo") == raised and raised.value["priority"] == 0
    bench.indexed(lambda: list(bench.reader.attached(urn, "incidents").entities), [incident])
    bench.writer.incident(replace(report, resolved_at=NOW), urn, [])
    bench.writer.document(bench.id, "Post-mortem", report.post_mortem(), [urn], NOW)
    bench.indexed(lambda: list(bench.reader.attached(urn, "incidents").entities), [])
    assert "orders failed to build" in bench.get(document, "documentInfo").value["contents"]["text"]


def test_a_flag_comes_off_and_leaves_what_was_there(bench):
    before = {
        "globalTags": tags("gold"),
        "editableSchemaMetadata": {"editableSchemaFieldInfo": [{"fieldPath": "id", "description": "Größe 🧾 \\u00e9"}]},
    }
    urn = bench.put("orders", schemaMetadata=schema("id", "amount"), **before)
    (entity,) = bench.catalog.locate([urn])
    bench.writer.flag(entity, Flag("failing", 'It is "wrong" ✗', ("ID", "amount"), ("inc-1", "inc-2")))
    (flagged,) = bench.catalog.locate([urn])
    assert flagged.column_marks == {name: ["urn:li:tag:stale-copy-risk"] for name in ("id", "amount")}
    assert flagged["globalTags"]["tags"][1]["context"] == 'It is "wrong" ✗'
    assert len(bench.get(urn, "structuredProperties").value["properties"]) == 3
    bench.writer.flag(entity, None)
    assert {name: bench.get(urn, name).value for name in before} == before
    assert bench.get(urn, "structuredProperties").value["properties"] == []


def test_an_assertion_is_defined_once_for_all_its_results(bench):
    urn = bench.put("orders", schemaMetadata=schema("id"))
    assertion = bench.put(bench.writer.assertion_urn("orders", "rows", urn))
    bench.writer.assertion("orders", "rows", urn, NOW, "FAILURE", "1 changed")
    defined = bench.get(assertion, "assertionInfo")
    bench.writer.assertion("orders", "rows", urn, NOW, "SUCCESS", "Equal")
    assert bench.get(assertion, "assertionInfo") == defined and defined.value["customAssertion"]["entity"] == urn
