"""Reads failed asset checks and failed dbt models out of Dagster."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import dagster as dg

from sentinel_dagster.containment.failures import RUN, Reports, failed_check, failed_run
from sentinel_dagster.integrations.dagster.internals import AssetGraph, blocks, failing_partitions, latest_evaluations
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
    instance: dg.DagsterInstance, assets: AssetGraph, specs: Iterable[dg.AssetCheckSpec], holding: str
) -> Reports:
    """Each check's latest result: a finding, or None where it passed, in every partition if it has any.

    `holding` is `failed_checks_hold`.
    """
    by_key = {spec.key: spec for spec in specs}
    results: dict[tuple[str, str], Finding | None] = {}
    for key, evaluation in latest_evaluations(instance, by_key).items():
        spec = by_key[key]
        by_partition = failing_partitions(instance, spec) if spec.partitions_def else {}
        # A run of a range of partitions names none.
        is_of_one_partition = bool(spec.partitions_def and evaluation.partition)
        fails_whole_asset = not evaluation.passed and not is_of_one_partition
        failed = [*by_partition.values(), evaluation] if fails_whole_asset else [*by_partition.values()]
        holds = holding == "all" or (holding == "blocking" and blocks(spec))
        is_error = holds and any(each.severity == dg.AssetCheckSeverity.ERROR for each in failed)
        named = [_columns(assets, spec, each) for each in failed]
        columns = [*dict.fromkeys(chain(*named))] if all(named) else []
        finding = failed_check(name_of(key.asset_key), key.name, Severity.ERROR if is_error else Severity.WARN, columns)
        finding = replace(finding, partitions=None if fails_whole_asset else tuple(sorted(by_partition)))
        results[finding.asset, finding.origin] = finding if failed else None
    return results


def _columns(assets: AssetGraph, spec: dg.AssetCheckSpec, evaluation: dg.AssetCheckEvaluation) -> Sequence[str]:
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


def failed_models(dbt_ids: Mapping[dg.AssetKey, str], error: Exception | None) -> Reports:
    """From dbt's error. Only names are kept: the rest may quote cell values."""
    ids = {name_of(key): str(unique_id).split(".") for key, unique_id in dbt_ids.items()}
    _, *pieces = _FAILED_MODEL.split(str(error) if error and ids else "")
    found = {}
    for resource, model, message in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        assets = {"_".join(parts[2:]): asset for asset, parts in ids.items() if parts[0] == resource}
        versions = (asset for name, asset in assets.items() if re.fullmatch(rf"{re.escape(model)}_v\w+", name))
        if asset := assets.get(model) or next(versions, None):
            match = _MISSING_COLUMN.search(message)
            column = next(filter(None, match.groups())).lower() if match else None
            found[asset, RUN] = failed_run(asset, column)
    return found
