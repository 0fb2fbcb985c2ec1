"""A loopback Messages API that refuses what the real one is known to refuse, and plays scripted replies."""

import json
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from itertools import count
from typing import get_args

from anthropic.types import Model
from anthropic.types.message_create_params import MessageCreateParamsBase

from tests.standins.loopback import Loopback

KEY = "sk-ant-loopback-0123456789"
_MODELS = get_args(get_args(Model)[0])
_OPTIONS = {*MessageCreateParamsBase.__annotations__, "stream"}
_UNSUPPORTED = {"minimum", "maximum", "minLength", "maxLength", "maxItems", "default", "pattern"}
_ERRORS = {400: "invalid_request", 401: "authentication", 404: "not_found", 429: "rate_limit", 529: "overloaded"}
_ids = count(1)


@dataclass
class Reply:
    blocks: list
    stop_reason: str = "end_turn"
    fault: str | None = None
    """`cut` ends the stream early, `torn` drops the connection, `error` sends an error event, `pings` never ends."""


@dataclass
class Status:
    code: int
    headers: dict = field(default_factory=dict)
    message: str = "scripted"


def says(text, stop_reason="end_turn", fault=None):
    return Reply([_thinking(), {"type": "text", "text": text}], stop_reason, fault)


def calls(*tools, stop_reason="tool_use"):
    """Each tool is a name and its arguments."""
    uses = [{"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": name, "input": given} for name, given in tools]
    return Reply([_thinking(), *uses], stop_reason)


def _thinking():
    return {"type": "thinking", "thinking": "Let me look.", "signature": f"signature-{next(_ids)}"}


class Claude(Loopback):
    """`script` holds replies, or functions from a request to one. The last is repeated."""

    def __init__(self):
        super().__init__(_Handler)
        self.script, self.requests, self.refused, self.thoughts = [], [], [], _Thoughts()

    def __exit__(self, *_):
        super().__exit__()
        assert not self.refused, self.refused

    def play(self, *script):
        self.script = list(script)

    def results(self):
        """Every tool result that it was sent, in order."""
        turns = [turn["content"] for request in self.requests for turn in request["messages"]]
        blocks = [block for turn in turns if isinstance(turn, list) for block in turn]
        return list({b["tool_use_id"]: b for b in blocks if b["type"] == "tool_result"}.values())


def objections(request, thoughts=()):
    """Why the API would refuse this body."""
    yield from (f"{name}: required" for name in ("model", "max_tokens", "messages") if not request.get(name))
    yield from (f"{name}: unknown option" for name in request.keys() - _OPTIONS)
    if request.get("model") not in _MODELS:
        yield "model: unknown"
    if request.get("thinking", {}).get("budget_tokens", 1024) < 1024:
        yield "thinking: the budget is too small"
    if request.get("tool_choice", {}).get("type") in ("any", "tool"):
        yield "tool_choice: forced"
    tools = request.get("tools", [])
    if len({tool.get("name") for tool in tools} - {None}) != len(tools):
        yield "tools: each needs a name of its own"
    if any(tool.get("input_schema", {}).get("type") != "object" for tool in tools):
        yield "tools: input_schema must be an object"
    if json.dumps(request).count('"cache_control": {') > 4:
        yield "cache_control: more than four marks"
    yield from _schema_objections(request.get("output_config", {}).get("format", {}).get("schema", {}))
    yield from _turn_objections(request.get("messages") or [], thoughts)


def _schema_objections(schema):
    if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
        yield "schema: an open object"
    yield from (f"schema: {keyword} is not supported" for keyword in schema.keys() & _UNSUPPORTED)
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", [])]
    for each in [*inner, *filter(None, [schema.get("items")])]:
        yield from _schema_objections(each)


def _turn_objections(turns, thoughts):
    waiting = []
    for turn in turns:
        content = turn["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if not blocks or any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            yield "messages: empty content"
        results = [block for block in blocks if block["type"] == "tool_result"]
        if sorted(block["tool_use_id"] for block in results) != sorted(waiting) or blocks[: len(results)] != results:
            yield "messages: each tool_use must be answered once, at the start of the next turn"
        if any("status" in block and "is_error" in block for block in results):
            yield "messages: a tool_result has both status and is_error"
        if any(block.keys() - {"type", "text", "citations", "cache_control"} for block in blocks if "text" in block):
            yield "messages: a text block has an unknown field"
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if any(block["type"] == "thinking" for block in blocks[1:]) or (
            (waiting or (blocks and blocks[0]["type"] == "thinking")) and blocks[0] not in thoughts
        ):
            yield "messages: a thinking block came back changed, out of order or not at all"
    if turns and turns[-1]["role"] != "user" and turns[-1]["content"][:1] != [getattr(thoughts, "paused", None)]:
        yield "messages: the last turn must be the user's"


class _Thoughts(list):
    paused = None
    """The start of a reply that stopped with pause_turn, which alone may come back as the last turn."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.headers["authorization"] != f"Bearer {KEY}":
            return self._error(Status(401), "invalid key")
        problems = list(objections(request, server.thoughts))
        if self.path != "/v1/messages" or not self.headers["anthropic-version"] or not request.get("stream"):
            problems.append("only a streamed POST /v1/messages with a version is served")
        if problems:
            server.refused += problems
            return self._error(Status(400), "; ".join(problems))
        server.requests.append(request)
        reply = server.script.pop(0) if len(server.script) > 1 else server.script[0]
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, Status):
            return self._error(reply, reply.message)
        server.thoughts += reply.blocks[:1]
        server.thoughts.paused = reply.blocks[0] if reply.stop_reason == "pause_turn" else None
        try:
            return self._stream(request, reply)
        except OSError:
            return None

    def _error(self, status, message):
        error = {"type": f"{_ERRORS.get(status.code, 'api')}_error", "message": message}
        body = json.dumps({"type": "error", "error": error}).encode()
        self._start(status.code, {"content-type": "application/json", "content-length": len(body), **status.headers})
        self.wfile.write(body)

    def _start(self, code, headers):
        self.send_response(code)
        for name, value in (headers | {"connection": "close"}).items():
            self.send_header(name, str(value))
        self.end_headers()

    def _stream(self, request, reply):
        self._start(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        # A token is four characters. What an earlier request of the same conversation sent is read from the cache.
        earlier = [r for r in self.server.requests[:-1] if r["system"] == request["system"] and "cache_control" in r]
        total = len(json.dumps(request)) // 4
        cached = min(total, len(json.dumps(earlier[-1])) // 4) if earlier else 0
        usage = {"input_tokens": total - cached, "cache_read_input_tokens": cached, "output_tokens": 1}
        message = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant", "model": request["model"]}
        self._event("message_start", message=message | {"content": [], "stop_reason": None, "usage": usage})
        for index, block in enumerate(reply.blocks):
            empty, deltas = _pieces(block)
            self._event("content_block_start", index=index, content_block=block | empty)
            for delta in deltas:
                self._event("content_block_delta", index=index, delta=delta)
            self._event("content_block_stop", index=index)
        if reply.fault == "torn":
            return
        while reply.fault == "pings":
            self._event("ping")
            time.sleep(0.05)
        if reply.fault == "error":
            self._event("error", error={"type": "overloaded_error", "message": "Overloaded"})
        elif reply.fault is None:
            delta = {"stop_reason": reply.stop_reason, "stop_sequence": None}
            self._event("message_delta", delta=delta, usage={"output_tokens": len(json.dumps(reply.blocks)) // 4})
            self._event("message_stop")
        self.wfile.write(b"0\r\n\r\n")

    def _event(self, kind, **data):
        chunk = f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))


def _pieces(block):
    """A block as it starts, and the deltas that fill it."""

    def halves(kind, name, text):
        return [{"type": kind, name: part} for part in (text[: len(text) // 2], text[len(text) // 2 :])]

    if block["type"] == "text":
        return {"text": ""}, halves("text_delta", "text", block["text"])
    if block["type"] == "tool_use":
        return {"input": {}}, halves("input_json_delta", "partial_json", json.dumps(block["input"]))
    signature = {"type": "signature_delta", "signature": block["signature"]}
    return {"thinking": "", "signature": ""}, [*halves("thinking_delta", "thinking", block["thinking"]), signature]
