import csv
import json
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
import yaml
from click.testing import CliRunner

from sentinel_dagster.cli import main
from tests.compare.engines import Site

SOURCE = "select i id, 'marker' || i email, '<b>' || i note from range(20) t(i)"
COPY = "select i id, 'marker' || i || if(i = 3, '!', '') email, "
COPY += "'<b>' || i || if(i = 4, chr(27), '') note from range(2, 21) t(i)"


@pytest.fixture
def diff(tmp_path, monkeypatch):
    site = Site(tmp_path, None)
    source, copy = site.put("duckdb", SOURCE), site.put("duckdb", COPY)
    copies = {
        "same": {"source": source, "copy": source},
        "lost": {"source": source, "copy": "duckdb.main.nothing"},
        "orders": {"source": source, "copy": copy, "key": "id", "protected": ["email"], "partition_by": "id"},
        "unkeyed": {"source": source, "copy": copy, "columns": ["id"]},
    }
    (tmp_path / "sentinel.yaml").write_text(yaml.safe_dump({"connections": site.connections, "copies": copies}))
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, ["diff", *arguments])


@pytest.mark.parametrize(("names", "code"), [(["same"], 0), (["same", "orders"], 1), ([], 2), (["oders"], 2)])
def test_the_exit_code_is_that_of_the_worst_verdict(diff, names, code):
    assert diff(*names).exit_code == code


def test_one_copys_error_does_not_stop_the_others(diff):
    entries = {entry["name"]: entry for entry in json.loads(diff("--json").stdout)["copies"]}
    assert "duckdb.main.nothing does not exist" in entries["lost"]["error"]
    expected = {"verdict": "drifted", "missing": 2, "extra": 1, "changed": 2, "schema": [], "duplicate_keys": 0}
    assert entries["orders"].items() >= (expected | {"changed_columns": {"email": 1, "note": 1}, "error": None}).items()
    assert entries["orders"]["stats"].keys() == {"rows_read", "rows_fetched", "seconds"}


def test_the_terminal_shows_counts_and_masked_samples(diff):
    shown = diff("orders").stdout
    assert "2 missing, 1 extra, 2 changed" in shown
    assert "email=sha256:" in shown
    assert "marker" not in shown
    assert "\x1b" not in shown


def test_the_page_stands_alone_and_keeps_values_as_text(diff, tmp_path):
    diff("--html", "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(part in page for part in ("Changed rows by column", "Differing rows by id", "&lt;b&gt;4", "sha256:"))
    assert not any(part in page for part in ("marker", "<b>", "<script", "src=", "href="))


@pytest.mark.parametrize("name", ["rows.parquet", "rows.CSV"])
def test_every_differing_row_is_written_masked(diff, tmp_path, name):
    diff()  # a cached result must not leave the file empty
    diff("--out", name)
    path = tmp_path / name
    rows = pq.read_table(path).to_pylist() if "parquet" in name else list(csv.DictReader(path.read_text().splitlines()))
    found = sorted((r["difference"], r["key.id"], r["changed_columns"]) for r in rows if r["copy"] == "orders")
    assert found == [
        ("changed", "3", "email"),
        ("changed", "4", "note"),
        ("extra", "20", ""),
        ("missing", "0", ""),
        ("missing", "1", ""),
    ]
    assert sum(row["copy"] == "unkeyed" for row in rows) == 3
    assert "marker" not in repr(rows)


def test_no_differences_still_give_a_file(diff, tmp_path):
    assert diff("same", "--out", "rows.parquet").exit_code == 0
    assert pq.read_table(tmp_path / "rows.parquet").num_rows == 0


@pytest.mark.parametrize(
    ("option", "path", "cause"), [("--out", "rows.txt", ".parquet or .csv"), ("--html", "no/a.html", "does not exist")]
)
def test_a_file_that_cannot_be_written_is_refused_before_any_work(diff, option, path, cause):
    result = diff(option, path)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_the_program_compares_without_loading_dagster_dbt_pandas_or_a_web_server(project):
    project.corrupt()
    program = (
        "import atexit, sys; from sentinel_dagster.cli import run; atexit.register(lambda: print(*sys.modules)); run()"
    )
    done = subprocess.run([sys.executable, "-c", program, "diff"], cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 1 and "1 changed" in done.stdout, done.stderr
    assert {"dagster", "dbt", "pandas", "fastapi", "uvicorn"}.isdisjoint(done.stdout.splitlines()[-1].split())
