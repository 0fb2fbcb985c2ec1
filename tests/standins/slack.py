"""Slack's `chat.postMessage` on loopback, with the limits that Slack documents. Any other path is a plain webhook."""

import json
from http.server import BaseHTTPRequestHandler

from tests.standins.loopback import Loopback

TOKEN = "xoxb-loopback-0123456789"
_OPTIONS = {"channel", "text", "blocks", "mrkdwn", "parse", "unfurl_links", "thread_ts", "reply_broadcast"}
_LONGEST = {"header": 150, "section": 3000, "context": 3000}


class Slack(Loopback):
    def __init__(self):
        super().__init__(_Handler)
        self.channels = {"#data", "#checkout", "#finance"}
        self.messages, self.posts = [], []
        self.is_limiting = False

    @property
    def hooks(self):
        return [json.loads(body) for _, body in self.posts]

    def objection(self, message, authorization):
        if authorization != f"Bearer {TOKEN}":
            return "invalid_auth"
        if message.get("channel") not in self.channels:
            return "channel_not_found"
        if message.keys() - _OPTIONS or not message.get("text"):
            return "invalid_arguments"
        threads = {(each["channel"], each["ts"]) for each in self.messages}
        if "thread_ts" in message and (message["channel"], message["thread_ts"]) not in threads:
            return "thread_not_found"
        for block in message["blocks"]:
            for text in block.get("elements") or [block["text"]]:
                kinds = {"plain_text"} if block["type"] == "header" else {"plain_text", "mrkdwn"}
                if text["type"] not in kinds or not 0 < len(text["text"]) <= _LONGEST[block["type"]]:
                    return "invalid_blocks"
        return "invalid_blocks" if len(message["blocks"]) > 50 else None


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        status, answer = 200, {"ok": True}
        if server.is_limiting:
            status, answer = 429, {"ok": False, "error": "ratelimited"}
        elif self.path != "/api/chat.postMessage":
            server.posts.append((self.path, body))
            if self.path == "/acknowledges":
                answer = {"ack": json.loads(body)["id"]}
        elif error := server.objection(message := json.loads(body), self.headers["authorization"]):
            answer = {"ok": False, "error": error}
        else:
            answer["ts"] = f"1700000000.{len(server.messages):06}"
            server.messages.append(message | {"ts": answer["ts"]})
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())
