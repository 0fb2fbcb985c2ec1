"""The dbt models. Their exposures are the shop's five dashboards."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import dagster as dg
from dagster_dbt import DbtCliResource, dbt_assets
from packaging.version import Version

from assets.dbt_command import EXECUTABLE, PROJECT, manifest
from assets.settings import DBT_TARGET


class OfflineDbt(DbtCliResource):
    """dagster-dbt runs `dbt --version`, which asks a package registry for the newest release."""

    @property
    def _cli_version(self) -> Version:
        return Version(version("dbt-core"))


dbt = OfflineDbt(project_dir=str(PROJECT), profiles_dir=str(PROJECT), target=DBT_TARGET, dbt_executable=EXECUTABLE)


@dbt_assets(manifest=manifest())
def marts(context: dg.AssetExecutionContext, dbt: DbtCliResource) -> Iterator[Any]:
    yield from dbt.cli(["build"], context=context).stream()
