import json
import re
from contextlib import closing

import pytest
from click.testing import CliRunner
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from sentinel_dagster.cli import main
from sentinel_dagster.diagnosis import conversation
from tests.standins import datahub
from tests.standins.claude import KEY, Claude, says


def diagnose(app, incident_id, *arguments, **options):
    """Runs the incident's job, which must succeed. Returns the diagnosis on record."""
    drained = app.diagnoser.diagnose(incident_id, *arguments, **options)
    assert (drained.error, drained.waiting) == (None, 0)
    with app.ledger.read() as tx:
        return tx.incident(incident_id).diagnosis


@pytest.fixture
def claude(monkeypatch):
    monkeypatch.setattr(conversation, "_BACKOFF", lambda _state: 0.01)
    with Claude() as server:
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        yield server


@pytest.fixture
def concludes():
    """A concluder's reply. Unless told otherwise it cites all the evidence that it was shown."""

    def concludes(**fields):
        def reply(request):
            shown = re.findall(r'^\{"evidence": "(E\d+)"', request["messages"][0]["content"], re.MULTILINE)
            said = {"cause": "copy_edited", "summary": "One amount was edited.", "root_asset": "orders"}
            said |= {"columns": ["amount"], "since": None, "confidence": "high", "citations": shown}
            return says(json.dumps(said | {"next_step": "Refresh orders.", "missing": []} | fields))

        return reply

    return concludes


@pytest.fixture
def diagnosed(project):
    """Diagnoses the open incident, or else the one that a scan opens, as a new process would."""

    def diagnosed(name="orders", progress=lambda _message: None, **options):
        app = project.app(**options)
        [incident] = project.read("incidents", state="open") or [app.scan(name).incident]
        return diagnose(app, incident.id, progress)

    return diagnosed


@pytest.fixture
def hub():
    with closing(datahub.DataHub()) as server:
        server.settings = {"server": server.url, "token": datahub.TOKEN}
        yield server


@pytest.fixture
def dbt(project):
    """Writes a dbt project's models and manifest, with `orders` as its source. Returns its entry for sentinel.yaml."""

    def dbt(models, **columns):
        folder, source = project.root / "dbt", "source.shop.shop.orders"
        (folder / "target").mkdir(parents=True, exist_ok=True)

        def entry(kind, name, **more):
            place = {"database": "shop", "schema": "main", "alias": name, "identifier": name}
            return {"resource_type": kind, "name": name, "package_name": "shop", **place, **more}

        nodes = {}
        for name, sql in models.items():
            (folder / f"{name}.sql").write_text(f"{sql}\n")
            parents = [f"model.shop.{other}" for other in models if other in sql.split()] or [source]
            code = {"raw_code": sql, "original_file_path": f"{name}.sql", "depends_on": {"nodes": parents}}
            unique_id = f"model.shop.{name}"
            nodes[unique_id] = entry("model", name, unique_id=unique_id, config={"materialized": "table"}, **code)
        meta = {"dagster": {"asset_key": ["orders"]}}
        sources = {source: entry("source", "orders", unique_id=source, source_name="shop", columns=columns, meta=meta)}
        manifest = {"metadata": {"adapter_type": "duckdb"}, "nodes": nodes, "sources": sources}
        (folder / "target" / "manifest.json").write_text(json.dumps(manifest))
        return {"project": "dbt"}

    return dbt


@pytest.fixture
def sentinel(project):
    return lambda command, *arguments: CliRunner().invoke(main, [command, "--config", str(project.config), *arguments])


@pytest.fixture
def spans(monkeypatch):
    """The real SDK, without making it the whole process's."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter.get_finished_spans
