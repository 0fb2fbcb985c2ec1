"""An engine from another package is installed, passes the kit, and is named in sentinel.yaml."""

import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import ClassVar

import pytest

from sentinel_dagster import SentinelError
from sentinel_dagster.config import load_settings
from sentinel_dagster.config.connections import PLUGINS
from sentinel_dagster.conformance import EngineConformance

pytestmark = pytest.mark.xdist_group("plugin")
BIN = Path(sys.executable).parent
CONFIG = """connections:
  app: {type: SQLite, path: app.db}
  db: {type: duckdb, path: shop.duckdb}
copies:
  orders: {source: app.main.orders, copy: db.main.orders, key: id, columns: [amount]}
"""


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory, program):
    target = tmp_path_factory.mktemp("packages")
    offline = ["--offline", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache", "--python", sys.executable]
    package = Path(__file__).parent / "sentinel_sqlite"
    subprocess.run(
        [program(str(BIN / "uv"), "uv"), "pip", "install", *offline, "--target", target, package], check=True
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(target)
        patch.setenv("PYTHONPATH", str(target), prepend=os.pathsep)
        yield target
    PLUGINS.clear()


class TestSQLite(EngineConformance):
    lacks: ClassVar = {"decimal", "boolean", "date", "instant", "time_of_day", "nested"}

    @pytest.fixture
    def connection(self):
        return {"type": "sqlite", "path": "app.db"}

    @pytest.fixture
    def write(self, tmp_path):
        def write(name, rows):
            types = {"int64": "INTEGER", "double": "REAL", "string": "TEXT", "binary": "BLOB"}
            columns = ", ".join(f"[{field.name}] {types[str(field.type)]}" for field in rows.schema)
            with closing(sqlite3.connect(tmp_path / "app.db")) as database, database:
                database.executescript(f"drop table if exists {name}; create table {name} ({columns})")
                places = ", ".join("?" for _ in rows.schema)
                database.executemany(f"insert into {name} values ({places})", [[*r.values()] for r in rows.to_pylist()])
            return f"main.{name}"

        return write


def test_the_commands_use_it(project):
    def sentinel(*arguments):
        done = subprocess.run([BIN / "sentinel", *arguments], cwd=project.root, capture_output=True, text=True)
        return done.returncode, done.stdout or done.stderr

    project.config.write_text(CONFIG)
    with closing(sqlite3.connect(project.root / "app.db")) as database, database:
        database.execute("create table orders (id integer primary key, amount integer)")
        database.executemany("insert into orders values (?, ?)", project.sql("select id, amount from orders"))
    assert sentinel("diff")[0] == 0
    project.corrupt()
    code, said = sentinel("scan", "--json")
    assert (code, json.loads(said)["copies"][0]["changed_columns"]) == (1, {"amount": 1})
    assert [each["state"] for each in json.loads(sentinel("incidents", "--json")[1])["incidents"]] == ["open"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (("SQLite", "sqlit"), ':2: connections.app has the unknown type "sqlit". Did you mean "sqlite"?'),
        (("path: app", "paht: app"), ':2: connections.app has no option "paht". Did you mean "path"?'),
        ((", path: app.db", ""), ':2: connections.app needs the option "path".'),
        (("SQLite", "broken"), ":2: connections.app needs gone:Engine, which can't be loaded: ModuleNotFoundError"),
        (("SQLite", "other"), ":2: connections.app needs json:loads to be an Engine"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, monkeypatch, mistake, message):
    (tmp_path / "faulty-1.dist-info").mkdir()
    (tmp_path / "faulty-1.dist-info/entry_points.txt").write_text(
        "[sentinel.engines]\nbroken = gone:Engine\nother = json:loads\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "sentinel.yaml").write_text(CONFIG.replace(*mistake))
    with pytest.raises(SentinelError, match=re.escape(message)):
        load_settings(tmp_path / "sentinel.yaml")


def test_entry_points_are_not_read_for_built_in_types(project, monkeypatch):
    monkeypatch.setattr("importlib.metadata.entry_points", lambda **_: pytest.fail("They were read."))
    assert load_settings(project.config).connections["db"].type == "duckdb"
