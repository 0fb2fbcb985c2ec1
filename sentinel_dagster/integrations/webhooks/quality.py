"""The quality event that other tools send, and how dbt's results become one."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from sentinel_dagster.config.document import read_json
from sentinel_dagster.errors import SentinelError

MAX_BYTES = 262_144
MAX_RESULTS = 500
MAX_DBT_BYTES = 500_000_000
_Name = Annotated[str, Field(min_length=1, max_length=400, pattern=r"^[^\x00-\x1f]*$")]
_SAME = {"passed": "pass", "success": "pass", "warning": "warn", "warned": "warn", "failed": "fail", "failure": "fail"}
_DBT = {"pass": "pass", "warn": "warn", "skipped": None, "no-op": None, "reused": None}
"""Any other status is a failure."""


def _status(given: Any) -> str:
    word = str(given).strip().lower()
    return _SAME.get(word, word)


class Result(BaseModel):
    """It has no free text, which could carry a protected value."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)
    asset: _Name = Field(description="A Dagster key, its last part, or a dbt unique id.")
    check: _Name
    status: Annotated[Literal["pass", "warn", "fail"], BeforeValidator(_status)]
    columns: list[_Name] = Field(default=[], max_length=100, description="With none, any row may be wrong.")


class QualityEvent(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)
    version: Annotated[Literal[1], BeforeValidator(lambda given: 1 if given == "1" else given)]
    id: _Name = Field(description="The same for each try at sending it.")
    source: _Name = Field(description="The tool that ran the checks. Only its own pass clears its failure.")
    at: AwareDatetime = Field(description="When they ran. An older result never overrules a newer one.")
    results: list[Result] = Field(min_length=1, max_length=MAX_RESULTS)


def parse(body: bytes) -> QualityEvent:
    try:
        if len(body) > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
        event = QualityEvent.model_validate(read_json(body))
        # 20260301 would be taken for seconds since 1970, and the event would lose to every other.
        if event.at.year > 1970:
            return event
        said = ["at: Input should be a time such as 2026-03-01T06:00:00Z"]
    except ValidationError as invalid:
        errors = invalid.errors()
        if any(error["loc"] == ("version",) for error in errors):
            raise SentinelError('The event\'s version is unknown. This Sentinel takes "version": 1.') from None
        said = [f"{'.'.join(map(str, error['loc']))[:80] or 'the body'}: {error['msg']}" for error in errors[:5]]
    except ValueError as error:
        said = [f"the body: {error}"]
    raise SentinelError(f"This is no quality event ({'; '.join(said)}). /openapi.json has its schema.")


def _dbt_file(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_DBT_BYTES:
            raise SentinelError(f"{path} is larger than the limit of {MAX_DBT_BYTES // 1_000_000} MB.")
        return read_json(path.read_bytes())
    except OSError as error:
        raise SentinelError(
            f"{path} can't be read: {error.strerror}. Name dbt's run_results.json, with manifest.json beside it."
        ) from None
    except ValueError as error:
        raise SentinelError(f"{path} is not as dbt writes it ({error}). Run dbt again.") from None


def from_dbt(path: Path, source: str) -> Iterator[dict[str, Any]]:
    """From run_results.json, and the manifest beside it, which says what each test is about."""
    run, manifest = _dbt_file(path), _dbt_file(path.with_name("manifest.json"))
    try:
        results = [result for each in run["results"] for result in _results(each, manifest["nodes"])]
        at, invocation = run["metadata"]["generated_at"], run["metadata"]["invocation_id"]
        asked = run.get("args", {})
        is_trial = asked.get("which") in ("compile", "generate", "show") or asked.get("empty") or asked.get("sample")
    except (KeyError, TypeError, AttributeError) as error:
        why = f'it lacks "{error.args[0]}"' if isinstance(error, KeyError) else "a value is of the wrong type"
        message = f"{path}, or manifest.json beside it, is not as dbt writes it ({why}). Run dbt again."
        raise SentinelError(message) from None
    if is_trial:
        raise SentinelError(f"{path} is from a dbt command that reads no or few rows, so its passes mean nothing.")
    for start in range(0, len(results), MAX_RESULTS // 2):
        batch = results[start : start + MAX_RESULTS // 2]
        yield {"version": 1, "id": f"{invocation}-{start}", "source": source, "at": at, "results": batch}


def _results(result: dict[str, Any], nodes: dict[str, Any]) -> Iterator[dict[str, Any]]:
    node, status = nodes.get(result["unique_id"], {}), _DBT.get(_status(result["status"]), "fail")
    # The id says what it is, so a failure is never dropped for what the manifest calls it.
    kind = result["unique_id"].partition(".")[0]
    if status == "fail" and not node and kind in ("model", "test", "seed", "snapshot"):
        raise SentinelError(f"{result['unique_id']} failed, and the manifest beside the results lacks it. Rerun dbt.")
    if status and node and kind == "test":
        column = node.get("column_name")
        columns = [column] if column and str(column).isidentifier() else []
        for asset in [node["attached_node"]] if node.get("attached_node") else node["depends_on"]["nodes"]:
            yield {"asset": asset, "check": node["name"][:400], "status": status, "columns": columns}
    elif status and node and kind in ("model", "seed", "snapshot") and node["config"]["materialized"] != "ephemeral":
        yield {"asset": result["unique_id"], "check": "build", "status": status}
