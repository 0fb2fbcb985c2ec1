"""Sentinel as a Dagster component, for projects that `dg` manages."""

import json
from pathlib import Path
from typing import Any

import dagster as dg

from sentinel_dagster.app import App
from sentinel_dagster.config import load_settings
from sentinel_dagster.integrations.dagster import internals
from sentinel_dagster.integrations.dagster.guard import additions

_STARTER = """\
connections: {{}}
#  app: {{type: postgres, url: "${{APP_DATABASE_URL}}"}}
#  warehouse: {{type: duckdb, path: warehouse.duckdb}}

copies: {{}}
#  app: {{source: "app.public.*", copy: "warehouse.raw.*", loader: dlt, max_lag: 1h}}

dagster:
  definitions: {definitions}
"""


class _Scaffolder(dg.Scaffolder[Any]):
    def scaffold(self, request: dg.ScaffoldRequest[Any]) -> None:
        dg.scaffold_component(request, {"config": "sentinel.yaml"})
        root = request.project_root or Path.cwd()
        nearby = (folder / "definitions.py" for folder in request.target_path.parents if folder.is_relative_to(root))
        if (definitions := next(filter(Path.is_file, nearby), None)) and not (root / "sentinel.yaml").exists():
            written = json.dumps(definitions.relative_to(root).as_posix())
            (root / "sentinel.yaml").write_text(_STARTER.format(definitions=written))


@dg.scaffold_with(_Scaffolder)
class SentinelComponent(dg.Component, dg.Model, dg.Resolvable):
    """Checks each copy against its source, and holds the assets of the project's other components that a fault reaches.

    `config` is the path of sentinel.yaml from the project's root. Where several code locations share that file, all
    but one set `checks: false`.
    """

    config: str = "sentinel.yaml"
    checks: bool = True

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        app = App(load_settings(context.project_root / self.config))
        return additions(app, internals.other_components(context), checks=self.checks)[0]
