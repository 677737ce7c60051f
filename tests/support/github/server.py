"""HTTP on a unix socket: the log of requests, the faults that a test asked for, and then the two APIs."""

import contextlib
import json
import socketserver
import tempfile
import threading
import time
import traceback
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.github import graph, rest
from tests.support.github.records import Refused


@dataclass
class Request:
    method: str
    host: str
    raw_path: str
    query: dict
    body: dict
    version: str | None = None  # of the REST API
    status: int | None = None  # None if it got no answer

    @property
    def path(self):
        """The same for github.com and an Enterprise Server."""
        return unquote(self.raw_path).removeprefix("/api/v3").removeprefix("/api").removeprefix("/")

    def __str__(self):
        return f"{self.method} {self.path} {self.body.get('query', '')}".strip()


def _limited(request, reset, seconds, status, error_type):
    if reset is None:
        message = "You have exceeded a secondary rate limit. Please wait a few minutes before you try again."
        headers = {} if seconds is None else {"Retry-After": seconds}
    else:
        message = "API rate limit exceeded for user ID 1."
        headers = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": reset}
    status = status or (200 if reset and request.path == "graphql" else 403)
    body = {"errors": [{"type": error_type, "message": message}]} if status == 200 else {"message": message}
    return status, body, headers


def _act(hub, request):
    hub.follow_branches()
    if request.path == "graphql":
        return 200, graph.answer(hub, request.body)
    try:
        return rest.answer(hub, request)
    except Refused as refusal:
        errors = {"errors": refusal.errors} if refusal.errors else {}
        return refusal.status, {"message": str(refusal), **errors, "status": str(refusal.status)}


def _answer(hub, request):
    """None to hang up."""
    hub.requests.append(request)
    if fault := hub.take_fault("before", request):
        fault.detail()
    if fault := hub.take_fault("fail", request):
        status = fault.detail
        message = "Bad credentials" if status == 401 else "Refused"
        return status and (status, "<html>Server Error</html>" if status >= 500 else {"message": message})
    if fault := hub.take_fault("limit", request):
        return _limited(request, *fault.detail)
    reply = _act(hub, request)
    if fault := hub.take_fault("after", request):
        fault.detail()
    return None if hub.take_fault("drop", request) else reply


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _serve(self):
        self.close_connection = True
        hub, url = self.server.hub, urlsplit(self.path)
        body = json.loads(self._body() or "{}")
        request = Request(self.command, self.headers["Host"], url.path, dict(parse_qsl(url.query)), body)
        request.version = self.headers["X-GitHub-Api-Version"]
        with hub.lock:
            try:
                reply = _answer(hub, request)
            except Exception:
                hub.crashes.append(traceback.format_exc())
                reply = 500, {"message": hub.crashes[-1]}
        if reply:
            request.status = reply[0]
            with contextlib.suppress(ConnectionError):  # a test may have killed the caller
                self._send(request, *reply)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def _send(self, request, status, body, headers=None):
        if isinstance(body, str):
            data, kind = body.encode(errors="surrogateescape"), "text/html" if status >= 500 else "text/plain"
        else:
            data, kind = json.dumps(body).encode(), "application/json; charset=utf-8"
        usual = {"Content-Type": kind, "Content-Length": len(data), "Connection": "close"}
        if request.host != rest.LOG_HOST:
            reset = int(time.time()) + 3600
            usual |= {"X-RateLimit-Limit": 5000, "X-RateLimit-Remaining": 4999, "X-RateLimit-Reset": reset}
        self.send_response(status)
        for name, value in (usual | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        """`hub.requests` is the log."""


@contextlib.contextmanager
def serving(hub):
    """Yields the socket's path, which is not under tmp_path because it must be short."""
    with (
        tempfile.TemporaryDirectory(prefix="hub") as folder,
        socketserver.ThreadingUnixStreamServer(f"{folder}/socket", _Handler) as server,
    ):
        server.hub = hub
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_address
        finally:
            server.shutdown()
