"""A DataHub server, through acryl-datahub's client."""

import json
import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.resources import files
from itertools import count
from typing import TYPE_CHECKING, Any

from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from sentinel_dagster.catalog.store import Aspect, Attached, CatalogError, Direction, Json, entity_type
from sentinel_dagster.config.datahub import DataHubSettings
from sentinel_dagster.errors import SentinelError, needs_extra
from sentinel_dagster.masking import scrub

if TYPE_CHECKING:
    from datahub.ingestion.graph.client import DataHubGraph

_BATCH = 50
_SEARCH = "run a query"
_COOLDOWN_SECONDS = 30
_IS_RETRYABLE = retry_if_exception(lambda e: isinstance(e, CatalogError) and e.status in (429, 500, 502, 503, 504))


class DataHubStore:
    name = "DataHub"
    is_local = False

    def __init__(self, settings: DataHubSettings, secrets: Collection[str]) -> None:
        self._settings = settings
        self._secrets = secrets
        self._server = settings.server.rstrip("/")
        self._timed_out: tuple[float, str] | None = None

    def read(self, urns: Collection[str], aspects: Collection[str]) -> dict[str, dict[str, Aspect]]:
        found, listed = {}, list(urns)
        for start in range(0, len(listed), _BATCH):
            wanted = [{"urn": urn, **dict.fromkeys(aspects, Json())} for urn in listed[start : start + _BATCH]]
            path = f"/openapi/v3/entity/{entity_type(listed[0])}/batchGet"
            with self._checked_shape():
                for entity in self.request(path, wanted, systemMetadata="true"):
                    found[entity["urn"]] = {
                        # One written before DataHub kept versions counts as the first.
                        name: Aspect(each["value"], (each.get("systemMetadata") or {}).get("version") or "1")
                        for name in aspects
                        if (each := entity.get(name))
                    }
        return found

    def write(self, urn: str, aspect: str, value: Json, version: str | None) -> None:
        client = self._client
        from datahub.emitter.rest_emitter import EmitMode
        from datahub.metadata.schema_classes import GenericAspectClass, MetadataChangeProposalClass

        proposal = MetadataChangeProposalClass(
            entityType=entity_type(urn),
            entityUrn=urn,
            changeType="UPSERT",
            aspectName=aspect,
            aspect=GenericAspectClass(json.dumps(value).encode(), "application/json"),
            headers={"If-Version-Match": version} if version else None,
        )
        self._call(lambda: client.emit_mcp(proposal, emit_mode=EmitMode.SYNC_PRIMARY), f"write {aspect} of {urn}")

    def series(self, urn: str, aspect: str, at: int) -> list[Json]:
        asked = {"urn": urn, "entity": entity_type(urn), "aspect": aspect, "startTimeMillis": at, "endTimeMillis": at}
        answer = self.request("/aspects", asked, action="getTimeseriesAspectValues")
        with self._checked_shape():
            return [json.loads(_text(each["aspect"]["value"])) for each in answer["value"].get("values", ())]

    def delete(self, urn: str) -> None:
        self._call(lambda: self._client.hard_delete_entity(urn), f"delete {urn}")

    def lineage(self, urn: str, direction: Direction) -> Iterator[str]:
        return self._scroll("lineage", urn=urn, direction=direction.upper())

    def search(self, *, tag: str | None = None, name: str | None = None) -> Iterator[str]:
        filters = [{"and": [{"field": "tags", "values": [tag]}]}] if tag else None
        return self._scroll("search", type="DATASET", query=json.dumps(name) if name else "*", filters=filters)

    def attached(self, urn: str, what: Attached) -> Iterator[str]:
        seen: set[str] = set()
        with self._checked_shape():
            for start in count(0, 100):
                answer = self.graphql(what, urn=urn, start=start)
                page = answer.get("dataset", answer)["page"]
                new = [each["urn"] for each in page["found"] if each["urn"] not in seen]
                seen.update(new)
                yield from new
                if not new or len(seen) >= page["total"]:
                    return _expect(len(seen), page["total"])

    def _scroll(self, document: str, **variables: Any) -> Iterator[str]:
        seen: set[str] = set()
        cursors: list[str | None] = [None]
        total, doubt = 0, None
        with self._checked_shape():
            while True:
                page = self.graphql(document, scrollId=cursors[-1], **variables)["page"]
                total = max(total, page["total"])
                if page.get("isPartial") or any(hit.get("truncatedChildren") for hit in page["searchResults"]):
                    doubt = "DataHub stopped at its own limit on edges or time."
                for urn in (hit["entity"]["urn"] for hit in page["searchResults"]):
                    if entity_type(urn) == "restricted":
                        doubt = "DataHub hides some entities from this token. Let it view them."
                    elif urn not in seen:
                        seen.add(urn)
                        yield urn
                if not page["searchResults"] or page["nextScrollId"] in cursors:
                    break
                cursors.append(page["nextScrollId"])
        if doubt:
            raise SentinelError(doubt)
        _expect(len(seen), total)

    def events(self, offset: str | None) -> tuple[list[str], str | None]:
        """A page of entity change events, and the offset after it. With no offset, the stream's end."""
        page = self.request(
            "/openapi/v1/events/poll", topic="PlatformEvent_v1", offsetId=offset, limit=500, pollTimeoutSeconds=2
        )
        with self._checked_shape():
            sent = [json.loads(event["value"]) for event in page["events"]]
            return [_text(e["payload"]["value"]) for e in sent if e["name"] == "entityChangeEvent"], page["offsetId"]

    def graphql(self, document: str, **variables: Any) -> Json:
        """`document` names a file in `queries/`. Users' text goes only into variables."""
        query = (files(__package__) / "queries" / f"{document}.graphql").read_text()
        return self._call(lambda: self._client.execute_graphql(query, variables, format_exception=False), _SEARCH)  # type: ignore[no-any-return]

    def request(self, path: str, body: Any = None, **parameters: Any) -> Any:
        def send() -> Any:
            method = "GET" if body is None else "POST"
            response = self._client.session.request(method, self._server + path, params=parameters, json=body)
            response.raise_for_status()
            return response.json()

        return self._call(send, "read")

    @cached_property
    def _client(self) -> "DataHubGraph":
        os.environ.setdefault("DATAHUB_TELEMETRY_ENABLED", "false")
        with needs_extra("`datahub:` in sentinel.yaml", "datahub"):
            from datahub.ingestion.graph.client import DataHubGraph
            from datahub.ingestion.graph.config import DatahubClientConfig

        config = DatahubClientConfig(
            server=self._server,
            token=self._settings.token.get_secret_value().strip() if self._settings.token else None,
            timeout_sec=self._settings.timeout.total_seconds(),
            # The SDK's own retries take half a minute, or as long as a Retry-After says. A scan can't wait.
            retry_max_times=0,
            openapi_ingestion=False,
        )
        return DataHubGraph(config)

    @retry(retry=_IS_RETRYABLE, stop=stop_after_attempt(3), wait=wait_exponential(0.2), reraise=True)
    def _call(self, send: Callable[[], Any], purpose: str) -> Any:
        # A server that doesn't answer costs one timeout, and not one for each request of a scan.
        if self._timed_out and time.monotonic() < self._timed_out[0]:
            raise SentinelError(self._timed_out[1], transient=True)
        try:
            return send()
        except SentinelError:
            raise
        except Exception as error:
            raise self._translate(error, purpose) from None

    def _translate(self, error: Exception, purpose: str) -> SentinelError:
        status, said = _status_and_message(error)
        where = scrub(f"DataHub at {self._server}", self._secrets)
        if status == 401:
            return CatalogError(f"{where} refused the token (401), which may have expired. Check `datahub.token`.", 401)
        if status == 403:
            return CatalogError(f"{where} doesn't let this token {purpose} (403). Run `sentinel doctor`.", 403)
        if status:
            said = " ".join(scrub(said, self._secrets).split())[:300].rstrip(".")
            return CatalogError(f"{where} answered {status} when asked to {purpose}: {said}.", status)
        if "timed out" in said.lower():
            message = f"{where} gave no answer in {self._settings.timeout.total_seconds():g} s (`datahub.timeout`)."
            # One slow walk says nothing of the rest, and must not keep the incident from being written.
            if purpose != _SEARCH:
                self._timed_out = time.monotonic() + _COOLDOWN_SECONDS, message
        elif isinstance(error, ValueError | KeyError):
            fix = "Check `datahub.server`, and that `datahub.token` is one line."
            message = f"{where} doesn't answer as GMS does. {fix}"
        else:
            message = f"{where} can't be reached ({type(error.__cause__ or error).__name__}). Check `datahub.server`."
        return SentinelError(message, transient=True)

    @contextmanager
    def _checked_shape(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, AttributeError, ValueError):
            raise SentinelError("DataHub's answer lacks parts that were asked for.", transient=True) from None


def _text(payload: str) -> str:
    """Avro's JSON spells bytes as one character each."""
    try:
        return payload.encode("latin-1").decode()
    except UnicodeError:
        return payload


def _expect(got: int, total: int) -> None:
    if got < total:
        raise SentinelError(f"DataHub counted {total:,} and listed {got:,}.")


def _status_and_message(error: Exception) -> tuple[int | None, str]:
    """The status and the words in one of the SDK's errors."""
    if error.args and isinstance(listed := error.args[0], list):  # GraphQL's errors, which come inside a 200
        return int((listed[0].get("extensions") or {}).get("code") or 400), str(listed[0].get("message"))
    cause: BaseException | None = error
    while cause:
        if (response := getattr(cause, "response", None)) is not None and response.status_code >= 400:
            info = getattr(error, "info", None) or {}
            return response.status_code, str(info.get("message") or response.reason)
        cause = cause.__cause__
    return None, f"{error} {error.__cause__}"
