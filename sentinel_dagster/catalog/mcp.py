"""Reads through DataHub's MCP server, over stdio. What its tools can't give whole comes from the API."""

import json
import os
import shutil
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from sentinel_dagster.catalog.server import DataHubStore
from sentinel_dagster.catalog.store import Aspect, Direction, Json
from sentinel_dagster.config.datahub import DataHubSettings
from sentinel_dagster.errors import SentinelError, needs_extra
from sentinel_dagster.masking import scrub

# Above 10,000, DataHub silently takes 5,000.
_MAX_RESULTS = 10_000
_SECONDS_TO_START = 60
_OFFERED = ("schemaMetadata", "editableSchemaMetadata", "upstreamLineage", "globalTags", "glossaryTerms", "ownership")
_URNS_PER_CALL = 6


class McpStore:
    """For reading only: its tools shorten descriptions, so nothing that they return may be written back."""

    name = "DataHub"
    is_local = False

    def __init__(self, api: DataHubStore, settings: DataHubSettings, root: Path, secrets: Collection[str]) -> None:
        self.write, self.delete, self.search, self.attached = api.write, api.delete, api.search, api.attached
        self._api, self._settings, self._root, self._secrets = api, settings, root, secrets

    def lineage(self, urn: str, direction: Direction) -> Iterator[str]:
        upstream = direction == "upstream"
        answer = self._call("get_lineage", urn=urn, upstream=upstream, max_hops=3, max_results=_MAX_RESULTS)
        found = answer.get(f"{direction}s") or {}
        urns = {hit["entity"]["urn"] for hit in found.get("searchResults", ())}
        yield from sorted(urn for urn in urns if not urn.startswith("urn:li:restricted:"))
        # `hasMore` counts only what the tool fetched, and is false when DataHub has more.
        if len(urns) < found.get("total", 1) or any(urn.startswith("urn:li:restricted:") for urn in urns):
            raise SentinelError(
                f"DataHub's MCP server gave {len(urns):,} of {found.get('total', 'an unknown number of')} entities. "
                "Raise TOOL_RESPONSE_TOKEN_LIMIT in Sentinel's environment, or set `datahub.via: api`."
            )

    def series(self, urn: str, aspect: str, at: int) -> list[Json]:
        return self._api.series(urn, aspect, at)

    def read(self, urns: Collection[str], aspects: Collection[str]) -> dict[str, dict[str, Aspect]]:
        offered = [name for name in aspects if name in _OFFERED]
        if not offered or not all(urn.startswith("urn:li:dataset:") for urn in urns):
            return self._api.read(urns, aspects)
        found = self._api.read(urns, [name for name in aspects if name not in offered] or offered)
        listed, unanswered = list(urns), {(urn, name) for urn in urns for name in offered}
        for start in range(0, len(listed), _URNS_PER_CALL):
            batch = listed[start : start + _URNS_PER_CALL]
            for result in self._call("get_aspect_history", urns=batch, aspect_names=offered, limit=1)["results"]:
                current = result.get("current") or {}
                if not result.get("error") and not current.get("valueTruncated"):
                    unanswered.discard((result["urn"], result["aspectName"]))
                    if current:
                        found.setdefault(result["urn"], {})[result["aspectName"]] = Aspect(current["value"] or {}, "")
        for urn, whole in self._api.read({urn for urn, _ in unanswered}, offered).items():
            found[urn] = found.get(urn, {}) | whole
        return found

    def _call(self, tool: str, **arguments: Any) -> Json:
        try:
            _, portal, session = self._running
            result = portal.call(session.call_tool, tool, arguments)
            said = "".join(getattr(part, "text", "") for part in result.content)
            if not result.is_error:
                return json.loads(said)  # type: ignore[no-any-return]
        except SentinelError:
            raise
        except Exception as error:
            self.close()
            said = f"{type(error).__name__}. Check that `datahub.mcp_command` starts it"
        message = f"DataHub's MCP server failed at {tool}: {' '.join(said.split())[:300].rstrip('.')}."
        raise SentinelError(scrub(message, self._secrets), transient=True)

    def close(self) -> None:
        if running := vars(self).pop("_running", None):
            running[0]()

    @cached_property
    def _running(self) -> tuple[Callable[[], Any], Any, Any]:
        """Starts the server on first use, and keeps it until this store or the process goes."""
        with needs_extra("`datahub.via: mcp`", "mcp"):
            from anyio.from_thread import start_blocking_portal
            from mcp import ClientSession, StdioServerParameters, stdio_client
        program, *arguments = self._settings.mcp_command
        if not (path := shutil.which(self._root / program if os.sep in program else program)):
            raise SentinelError(
                f"`datahub.mcp_command` names {program}, which isn't there. "
                "Install it in an environment of its own: pipx install mcp-server-datahub"
            )
        server = StdioServerParameters(command=str(path), args=arguments, env=self._environment())
        with ExitStack() as stack:
            # Its log is thrown away, as it can quote requests.
            log = stack.enter_context(Path(os.devnull).open("w"))
            portal = stack.enter_context(start_blocking_portal())
            streams = stack.enter_context(portal.wrap_async_context_manager(stdio_client(server, log)))
            timeout = _SECONDS_TO_START + self._settings.timeout.total_seconds()
            client = ClientSession(*streams, read_timeout_seconds=timeout)
            session = stack.enter_context(portal.wrap_async_context_manager(client))
            portal.call(session.initialize)
            return weakref.finalize(self, stack.pop_all().close), portal, session

    def _environment(self) -> dict[str, str]:
        token = self._settings.token
        kept = ("TOOL_RESPONSE_TOKEN_LIMIT", "REQUESTS_CA_BUNDLE", "HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY")
        return {
            "DATAHUB_GMS_URL": self._settings.server,
            "DATAHUB_TELEMETRY_ENABLED": "false",
            "DATAHUB_REST_EMITTER_DEFAULT_RETRY_MAX_TIMES": "1",
            "DATAHUB_MCP_DOCUMENT_TOOLS_DISABLED": "true",
            "DATAHUB_MCP_DISABLE_DEFAULT_VIEW": "true",
            "FASTMCP_CHECK_FOR_UPDATES": "off",
            # Its limit is meant for a model's context. Code reads these answers.
            "TOOL_RESPONSE_TOKEN_LIMIT": "100000000",
            **({"DATAHUB_GMS_TOKEN": token.get_secret_value()} if token else {}),
            **{name: os.environ[name] for name in kept if name in os.environ},
        }
