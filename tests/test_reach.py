import yaml

from sentinel_dagster.app import App
from sentinel_dagster.config import load_settings
from sentinel_dagster.project import Project
from sentinel_dagster.reports.reach import locate


def test_finding_a_table_among_many_copies_reads_the_graph_no_more_often(tmp_path, monkeypatch):
    reads, graph = [], Project.graph
    monkeypatch.setattr(Project, "graph", lambda *given, **options: reads.append(1) or graph(*given, **options))

    def reads_among(count):
        copies = {f"pair{n}": {"source": f"db.source{n}", "copy": f"db.copy{n}"} for n in range(count)}
        connections = {"db": {"type": "duckdb", "path": "shop.duckdb"}}
        (tmp_path / "sentinel.yaml").write_text(yaml.safe_dump({"connections": connections, "copies": copies}))
        project = App(load_settings(tmp_path / "sentinel.yaml")).project
        reads.clear()
        assert locate("pair0.amount", project)[:2] == ("copy0", ["amount"])
        return len(reads)

    assert reads_among(50) == reads_among(1)
