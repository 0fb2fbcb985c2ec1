"""Requests to Claude: streamed, cached, retried, and within a budget."""

import json
import random
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar, cast

import anthropic
import httpx2
from anthropic.types import Message, ToolUseBlock
from pydantic import BaseModel, ValidationError
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential

from sentinel_dagster import telemetry
from sentinel_dagster.deadline import within
from sentinel_dagster.diagnosis.budget import Budget
from sentinel_dagster.diagnosis.tools import Tools, definition
from sentinel_dagster.errors import SentinelError, why
from sentinel_dagster.masking import scrub
from sentinel_dagster.model import Progress

Shape = TypeVar("Shape", bound=BaseModel)

_MAX_TRIES = 4
_MAX_CALLS_PER_TURN = 8
_BACKOFF = wait_exponential(0.5, exp_base=4, max=6)
_MAX_REPLY_TOKENS = 32_000
"""Thinking counts toward it."""
_CACHED = {"type": "ephemeral"}
_STOPS = {
    "refusal": "it declined to answer.",
    "max_tokens": "its answer was cut off.",
    "model_context_window_exceeded": "the evidence overflowed its context window.",
    "schema_enforcement_failed": "its answer did not fit the schema.",
}
_HINTS = {
    401: "Check ANTHROPIC_API_KEY.",
    402: "Check the account's credit.",
    403: "Check ANTHROPIC_API_KEY.",
    404: "Check `claude.model`.",
}


class _CutOffError(SentinelError):
    """A reply ran out of room. What was learnt before it still stands."""


class _TransientError(SentinelError):
    def __init__(self, message: str, retry_after: str = "") -> None:
        super().__init__(message, transient=True)
        self.wait = 0.0
        with suppress(ValueError):
            self.wait = float(retry_after)


class Conversation:
    """It does its own retrying: the SDK obeys any `retry-after`, and does not retry a broken stream."""

    def __init__(self, key: str, budget: Budget, progress: Progress) -> None:
        self._settings, self.budget, self.progress = budget.settings, budget, progress
        # The SDK's own spans can be set to hold prompts.
        self._key = key
        self._client = anthropic.Anthropic(api_key=key, max_retries=0, open_telemetry=False)

    def close(self) -> None:
        self._client.close()

    def _ask(self, system: str, messages: list[Any], **options: Any) -> Message:
        """A reply that stopped with `end_turn`, `stop_sequence`, `tool_use` or `pause_turn`."""
        if self._settings.effort:
            options["output_config"] = options.get("output_config", {}) | {"effort": self._settings.effort}
        system_blocks = [{"type": "text", "text": system, "cache_control": _CACHED}]
        request = {"model": self._settings.model, "system": system_blocks, "messages": messages, **options}
        retrying = Retrying(
            retry=retry_if_exception_type(_TransientError),
            wait=lambda state: max(_failure(state).wait, _BACKOFF(state) * random.uniform(0.75, 1)),
            stop=lambda state: state.attempt_number == _MAX_TRIES or state.upcoming_sleep >= self.budget.seconds_left,
            before_sleep=lambda s: self.progress(f"Claude: {_failure(s)} Trying again in {s.upcoming_sleep:.1f}s"),
            reraise=True,
        )
        reply = retrying(self._try, request)
        if reply.stop_reason in ("end_turn", "stop_sequence", "tool_use", "pause_turn"):
            return reply
        reason = _STOPS.get(str(reply.stop_reason), f"it stopped with {reply.stop_reason}.")
        raise (SentinelError if reply.stop_reason == "refusal" else _CutOffError)(reason)

    def ask_for(self, shape: type[Shape], system: str, brief: str) -> Shape:
        """One reply, with no tools."""
        output = {"format": {"type": "json_schema", "schema": anthropic.transform_schema(shape)}}
        reply = self._ask(system, [{"role": "user", "content": brief}], output_config=output)
        if any(block.type == "tool_use" for block in reply.content):
            raise SentinelError("the concluder called a tool, and may call none.")
        try:
            return shape.model_validate_json(_text(reply))
        except ValidationError:
            raise SentinelError("its answer did not fit the schema.") from None

    def run_tools(self, system: str, brief: str, tools: Tools) -> str | None:
        """Until Claude is done or its budget runs low. Returns its last words, or None if it was stopped."""
        definitions = [definition(tool) for tool in tools.allowed.values()]
        messages: list[Any] = [{"role": "user", "content": brief}]
        while True:
            try:
                reply = self._ask(system, messages, tools=definitions, cache_control=_CACHED)
            except _CutOffError as error:
                self.progress(f"Claude was stopped: {error}")
                return None
            calls = [block for block in reply.content if block.type == "tool_use"]
            if not calls and reply.stop_reason != "pause_turn":
                return _text(reply)
            blocks = [b.to_dict(exclude_none=True) for b in reply.content if b.type != "text" or b.text.strip()]
            messages.append({"role": "assistant", "content": blocks})
            if results := [self._result(tools, call, number) for number, call in enumerate(calls)]:
                messages.append({"role": "user", "content": results})
            if self.budget.is_low:
                self.progress("Claude was stopped: it has used half of its budget")
                return None

    def _result(self, tools: Tools, call: ToolUseBlock, number: int) -> dict[str, Any]:
        self.progress(f"Claude calls {call.name[:40]} {json.dumps(call.input)[:500]}")
        result = {"type": "tool_result", "tool_use_id": call.id}
        try:
            if number >= _MAX_CALLS_PER_TURN:
                raise SentinelError(f"At most {_MAX_CALLS_PER_TURN} calls run in one turn.")
            return result | {"content": tools.call(call.name, call.input, self.budget.seconds_left / 2)}
        except Exception as error:
            self.progress(f"Claude's call failed: {why(error)}")
            return {**result, "content": why(error), "is_error": True}

    def _try(self, request: Mapping[str, Any]) -> Message:
        max_tokens = min(self.budget.reply_tokens(for_input=len(str(request)) // 4), _MAX_REPLY_TOKENS)
        request = {**request, "max_tokens": max_tokens, "timeout": httpx2.Timeout(60, connect=5)}
        usage: list[Any] = []
        with telemetry.span(f"chat {self._settings.model}") as span:
            span.set_attributes({"gen_ai.operation.name": "chat", "gen_ai.request.model": self._settings.model})
            try:
                # The SDK swallows pings, so no timeout of its own ends a stream that only sends those.
                reply = within(self.budget.seconds_left, lambda: self._stream(request, usage))
            except TimeoutError:
                raise self.budget.exhausted("seconds") from None
            finally:
                names = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
                counts = {name: getattr(usage[-1], name, 0) or 0 for name in names} if usage else {}
                span.set_attributes({f"gen_ai.usage.{name}": count for name, count in counts.items()})
                for name, count in counts.items():
                    telemetry.tokens.add(count, {"type": name})
                self.budget.charge(counts)
            span.set_attribute("gen_ai.response.finish_reasons", [str(reply.stop_reason)])
        return reply

    def _stream(self, request: Mapping[str, Any], usage: list[Any]) -> Message:
        reply: Message | None = None
        try:
            with self._client.messages.stream(**request) as stream:
                for event in stream:
                    usage[:] = [stream.current_message_snapshot.usage]
                    if event.type == "message_stop":
                        reply = stream.current_message_snapshot
        except anthropic.APIStatusError as error:
            said = self._said(error)
            # An error within a stream comes with the stream's own status.
            if (status := error.status_code) in (200, 408, 409, 429) or status >= 500:
                what = "broke off its answer" if status == 200 else f"answered {status}"
                raise _TransientError(f"the API {what}{said}.", error.response.headers.get("retry-after", "")) from None
            raise SentinelError(f"the API answered {status}{said}. {_HINTS.get(status, '')}".strip()) from None
        except (anthropic.APIConnectionError, httpx2.HTTPError):
            raise _TransientError(f"the API {'broke off its answer' if usage else 'could not be reached'}.") from None
        except (anthropic.AnthropicError, ValueError, RuntimeError, LookupError, AttributeError, TypeError):
            raise _TransientError("the API's answer was not a message.") from None
        if reply is None or reply.stop_reason is None:
            raise _TransientError("the API broke off its answer.")
        return reply

    def _said(self, error: anthropic.APIStatusError) -> str:
        body: Any = error.body
        with suppress(LookupError, TypeError):
            return ": " + " ".join(scrub(str(body["error"]["message"]), [self._key]).split())[:300].rstrip(".")
        return ""


def _failure(state: RetryCallState) -> _TransientError:
    return cast(_TransientError, state.outcome and state.outcome.exception())


def _text(reply: Message) -> str:
    return "".join(block.text for block in reply.content if block.type == "text")
