"""A scripted Messages API on loopback, for the real `claude`. Standard library only, so it runs anywhere.

For example:

    def script(conversation: Conversation) -> Reply:
        return bash("git commit --allow-empty -m work") if conversation.turns == 0 else "Done."

    with ModelServer(script) as server:
        ...  # run claude with ANTHROPIC_BASE_URL=server.url
"""

import json
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import urlsplit

# What every reply claims to have used.
INPUT_TOKENS = 100
OUTPUT_TOKENS = 50


@dataclass(frozen=True)
class Conversation:
    """One request. Each holds its whole history, so the server keeps no state between them."""

    prompt: str
    turns: int  # rounds of tool calls already answered
    tool_results: tuple[str, ...]  # of the last round
    model: str
    headers: Mapping[str, str] = field(repr=False)  # names in lower case
    body: Mapping[str, Any] = field(repr=False)


@dataclass(frozen=True)
class ToolCall:
    name: str
    input: Mapping[str, Any]


@dataclass(frozen=True)
class HttpError:
    status: int
    type: str
    message: str
    headers: Mapping[str, str] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)  # more fields of the error


Reply = str | ToolCall | Sequence[ToolCall] | HttpError
Script = Callable[[Conversation], Reply]


def write(path: str, content: str) -> ToolCall:
    return ToolCall("Write", {"file_path": path, "content": content})


def bash(command: str) -> ToolCall:
    return ToolCall("Bash", {"command": command})


def bad_key() -> HttpError:
    return HttpError(401, "authentication_error", "invalid x-api-key")


def overloaded() -> HttpError:
    return HttpError(529, "overloaded_error", "Overloaded")


def usage_limit(resets_at: int) -> HttpError:
    """A subscription's limit. claude reads the reset time only when it has a subscription token."""
    headers = {
        "anthropic-ratelimit-unified-status": "rejected",
        "anthropic-ratelimit-unified-reset": str(resets_at),
        "anthropic-ratelimit-unified-representative-claim": "five_hour",
    }
    return HttpError(429, "rate_limit_error", "The usage limit is reached.", headers)


def in_order(*replies: Reply) -> Script:
    """A script that gives each conversation these replies, one a turn."""
    return lambda conversation: replies[conversation.turns]


class ModelServer(ThreadingHTTPServer):
    """Calls the script from a thread per request. If the script raises, so does leaving the `with` block."""

    request_queue_size = 128
    path = "/v1/messages"

    def __init__(self, script: Script, port: int = 0, host: str = "127.0.0.1") -> None:
        super().__init__((host, port), _Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.requests: list[Conversation] = []
        self._script = script
        self._script_errors: list[Exception] = []
        self._thread = threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self.shutdown()
        self.server_close()
        self._thread.join()
        if self._script_errors:
            raise self._script_errors[0]

    def read(self, body: Mapping[str, Any], headers: Mapping[str, str]) -> Conversation:
        return _read_conversation(body, headers)

    def events(self, reply: str | ToolCall | Sequence[ToolCall], model: str) -> Iterator[dict[str, Any]]:
        return _reply_events(reply, model)

    def reply_to(self, conversation: Conversation) -> Reply:
        self.requests.append(conversation)
        try:
            return self._script(conversation)
        except Exception as error:
            self._script_errors.append(error)
            return HttpError(400, "invalid_request_error", f"The script failed: {error!r}")


class _Handler(BaseHTTPRequestHandler):
    server: ModelServer

    def do_GET(self) -> None:
        # codex tries a WebSocket first, and takes this status to mean that there is none.
        self.protocol_version = "HTTP/1.1"
        self._send_error(HttpError(426, "invalid_request_error", "Only POST is served."))

    def do_POST(self) -> None:
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        if urlsplit(self.path).path != self.server.path:
            self._send_error(HttpError(404, "not_found_error", f"No such path: {self.path}"))
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        conversation = self.server.read(json.loads(content), headers)
        reply = self.server.reply_to(conversation)
        if isinstance(reply, HttpError):
            self._send_error(reply)
            return
        events = self.server.events(reply, conversation.model)
        stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        self._send(200, stream, {"content-type": "text/event-stream"})

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _send_error(self, error: HttpError) -> None:
        body = json.dumps({"type": "error", "error": {"type": error.type, "message": error.message, **error.details}})
        self._send(error.status, body, {"content-type": "application/json", **error.headers})

    def _send(self, status: int, text: str, headers: Mapping[str, str]) -> None:
        content = text.encode()
        try:
            self.send_response(status)
            for name, value in {**headers, "content-length": str(len(content))}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)
        except ConnectionError:
            pass  # tests end claude in mid-request on purpose


def _read_conversation(body: Mapping[str, Any], headers: Mapping[str, str]) -> Conversation:
    from_user = [_blocks(message["content"]) for message in body["messages"] if message["role"] == "user"]
    # claude puts notes of its own around the prompt.
    prompt = [text for text in _texts(from_user[0]) if not text.lstrip().startswith("<system-reminder>")]
    results = ([block for block in blocks if block["type"] == "tool_result"] for blocks in from_user)
    rounds = [blocks for blocks in results if blocks]
    last_round = rounds[-1] if rounds else []
    return Conversation(
        prompt="\n".join(prompt),
        turns=len(rounds),
        tool_results=tuple("\n".join(_texts(_blocks(result.get("content", "")))) for result in last_round),
        model=body["model"],
        headers=headers,
        body=body,
    )


def _blocks(content: str | list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _texts(blocks: list[dict[str, Any]]) -> list[str]:
    return [block["text"] for block in blocks if block["type"] == "text"]


def _reply_events(reply: str | ToolCall | Sequence[ToolCall], model: str) -> Iterator[dict[str, Any]]:
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 0}
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": model}
    yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None, "usage": usage}}
    for index, part in enumerate([reply] if isinstance(reply, str | ToolCall) else reply):
        start, delta = _block_parts(part)
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop_reason = "end_turn" if isinstance(reply, str) else "tool_use"
    yield {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": OUTPUT_TOKENS}}
    yield {"type": "message_stop"}


def _block_parts(part: str | ToolCall) -> tuple[dict[str, Any], dict[str, Any]]:
    if isinstance(part, str):
        return {"type": "text", "text": ""}, {"type": "text_delta", "text": part}
    start = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": part.name, "input": {}}
    return start, {"type": "input_json_delta", "partial_json": json.dumps(part.input)}
