"""A server on loopback that receives notifications."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@pytest.fixture
def inbox():
    """Takes messages at /ok, fails at /fail, and never answers at /hang."""
    over = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path.startswith("/hang"):
                server.hanging = True
                over.wait()
                return
            if self.path == "/ok":
                server.messages.append((message["title"].removeprefix("ralph in shop: "), message["message"]))
            self.send_response(200 if self.path == "/ok" else 500)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.messages, server.hanging, server.url = [], False, f"json://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        over.set()
        server.shutdown()
