"""The table that each Sling asset loads. Its key does not say: by default that is made from the source's name."""

from collections.abc import Iterable, Mapping
from itertools import takewhile
from typing import Any

import dagster as dg

_REPLICATION, _TRANSLATOR = "dagster_sling/sling_replication_config", "dagster_sling/dagster_sling_translator"


def sling_tables(specs: Iterable[dg.AssetSpec]) -> dict[dg.AssetKey, tuple[str, ...]]:
    # The assets of one replication share its metadata.
    replications = {id(spec.metadata[_REPLICATION]): spec.metadata for spec in specs if _REPLICATION in spec.metadata}
    if not replications:
        return {}
    from dagster_sling.asset_decorator import get_streams_from_replication, streams_with_default_dagster_meta

    found = {}
    for metadata in replications.values():
        replication = metadata[_REPLICATION]
        for stream in streams_with_default_dagster_meta(get_streams_from_replication(replication), replication):
            found[metadata[_TRANSLATOR].get_asset_spec(stream).key] = _table(stream, replication)
    return found


def _table(stream: Mapping[str, Any], replication: Mapping[str, Any]) -> tuple[str, ...]:
    """The last parts of its name, as far as they are known before a run. `{target_schema}`, for one, is not."""
    options = {**replication.get("defaults", {}), **(stream["config"] or {})}
    parts = stream["name"].replace('"', "").split(".")
    values = {"stream_name": "_".join(parts), "stream_table": parts[-1]}
    if len(parts) > 1:
        values["stream_schema"] = parts[-2]
    name = str(options.get("object") or "").replace('"', "")
    for variable, value in values.items():
        for case in ("", "_lower", "_upper"):  # Tables are matched in any case.
            name = name.replace(f"{{{variable}{case}}}", value)
    known = takewhile(lambda part: part and "{" not in part and "*" not in part, reversed(name.split(".")))
    return tuple(reversed(list(known)))
