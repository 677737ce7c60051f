"""A server at which a command in a pod can be held."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace


@contextlib.contextmanager
def held_at(cluster):
    """The path of each request to its `url` joins `callers`, and is answered once `open` is set."""
    door = SimpleNamespace(callers=[], open=threading.Event())

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            door.callers.append(self.path[1:])
            door.open.wait()
            with contextlib.suppress(OSError):  # the caller may have been killed
                self.wfile.write(b"HTTP/1.0 204 No Content\r\n\r\n")

    with cluster.serve(Handler) as door.url:
        try:
            yield door
        finally:
            door.open.set()
