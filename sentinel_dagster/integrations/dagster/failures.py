"""Reads failed asset checks and failed dbt models out of Dagster."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import dagster as dg

from sentinel_dagster.containment import failures
from sentinel_dagster.integrations.dagster import internals
from sentinel_dagster.integrations.dagster.project import DBT_ID, name_of
from sentinel_dagster.model import Finding, Severity

_FAILED_MODEL = re.compile(r"Error in (model|snapshot|seed) (\S+) \(")
_MISSING_COLUMN = re.compile(
    r"""[Cc]olumn "([^"\n]+)" (?:not found|does not exist|in \w+ list)"""  # DuckDB and Postgres
    r"""|does not have a column named "([^"\n]+)\""""  # DuckDB, when qualified
    r"""|column \w+\.(\w+) does not exist"""  # Postgres, when qualified
    r"""|invalid identifier '(?:[^'\n]*\.)?"?([^'".\n]+)"?'""",  # Snowflake
    re.MULTILINE,
)
_JUDGE_ONE_VALUE = ("not_null", "accepted_values", "relationships", "accepted_range", "not_empty_string")


def check_results(
    instance: dg.DagsterInstance, assets: internals.AssetGraph, specs: Iterable[dg.AssetCheckSpec]
) -> failures.Reports:
    """Each check's latest result: a finding, or None where it passed."""
    by_key = {spec.key: spec for spec in specs}
    results: dict[tuple[str, str], Finding | None] = {}
    for key, evaluation in internals.latest_evaluations(instance, by_key).items():
        severity = Severity.ERROR if evaluation.severity == dg.AssetCheckSeverity.ERROR else Severity.WARN
        columns = () if evaluation.passed else _columns(assets, by_key[key], evaluation)
        finding = failures.failed_check(name_of(key.asset_key), key.name, severity, columns)
        results[finding.asset, finding.origin] = None if evaluation.passed else finding
    return results


def _columns(
    assets: internals.AssetGraph, spec: dg.AssetCheckSpec, evaluation: dg.AssetCheckEvaluation
) -> Sequence[str]:
    for metadata in (evaluation.metadata, spec.metadata):
        given = metadata.get("columns") or metadata.get("column")
        names: Any = getattr(given, "value", given)
        if names and isinstance(names, str | list | tuple):
            return [names] if isinstance(names, str) else [str(name) for name in names]
    wrapper = next((s.metadata.get("dagster_dbt/manifest") for s in assets.assets_def_for_key(spec.key).specs), None)
    test = wrapper.manifest["nodes"].get(spec.metadata.get(DBT_ID), {}) if wrapper else {}
    kind, column = (test.get("test_metadata") or {}).get("name", ""), (test.get("column_name") or "").strip('"')
    # A failed `unique` names a column too, and means that whole rows are there twice.
    is_about_values = kind in _JUDGE_ONE_VALUE or (kind.startswith("expect_column_values_to") and "unique" not in kind)
    return [column] if is_about_values and re.fullmatch(r"[\w ]+", column) else []


def failed_models(assets_def: dg.AssetsDefinition, error: Exception | None) -> failures.Reports:
    """From dbt's error. Only names are kept: the rest may quote cell values."""
    keys = {
        (parts[0], "_".join(parts[2:])): spec.key
        for spec in assets_def.specs
        if len(parts := str(spec.metadata.get(DBT_ID, "")).split(".")) > 2
    }
    _, *pieces = _FAILED_MODEL.split(str(error) if error and keys else "")
    found = {}
    for resource, model, message in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        versions = [
            key
            for (kind, name), key in keys.items()
            if kind == resource and re.fullmatch(rf"{re.escape(model)}(_v\w+)?", name)
        ]
        if key := keys.get((resource, model)) or next(iter(versions), None):
            match = _MISSING_COLUMN.search(message)
            found[key] = failures.failed_run(name_of(key), match and next(filter(None, match.groups())).lower())
    return {(finding.asset, finding.origin): finding for finding in found.values()}
