"""A company's network on the private engine's host: a model with the company's certificate, and a proxy with a login.

Run as a program, with a folder. There it writes `ca.pem`, and a line of `heard.jsonl` for each request.
"""

import base64
import contextlib
import json
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import quote, urlsplit

from tests.support.files import CHECKOUT
from tests.support.model_server import _read_conversation, _reply_events, bash

GATEWAY = "172.17.0.1"
MODEL_PORT, PROXY_PORT = 18443, 18128
MODEL = f"https://host.docker.internal:{MODEL_PORT}/team"
# Only the proxy can find these. The certificate is not good for the second.
FAR_MODEL, MISNAMED_MODEL = (f"https://{name}.company.test:{MODEL_PORT}/team" for name in ("model", "misnamed"))
PASSWORD = "p@ss, w%41rd:#$"
PROXY = f"http://alice:{quote(PASSWORD, safe='')}@{GATEWAY}:{PROXY_PORT}"
FIRST_WORDS = "The first words, while the reply is still open."
_HOLD = 'echo "key=$ANTHROPIC_API_KEY" >held.tmp; mv held.tmp held.flag; until [ -e go.flag ]; do sleep 0.05; done'


class Company:
    """The tests' side of it."""

    def __init__(self, folder):
        self.folder, self.ca = folder, str(folder / "ca.pem")

    def heard(self, server):
        """Return what the `model` or the `proxy` has been asked."""
        lines = (self.folder / "heard.jsonl").read_text().splitlines()
        return [request for request in map(json.loads, lines) if request["server"] == server]

    def finish_reply(self):
        (self.folder / "finish").touch()


@contextlib.contextmanager
def serving(engine, module, folder):
    """Run a module's servers in the engine's network. They note their requests in the folder's heard.jsonl."""
    (folder / "heard.jsonl").touch()
    with engine.popen([sys.executable, "-m", module, folder], cwd=CHECKOUT, stdout=subprocess.PIPE) as servers:
        try:
            assert servers.stdout.readline() == b"ready\n"
            yield
        finally:
            servers.kill()


@contextlib.contextmanager
def running(engine, folder):
    with serving(engine, __name__, folder):
        yield Company(folder)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def note(self, server):
        headers = {name.lower(): value for name, value in self.headers.items()}
        with Path("heard.jsonl").open("a") as file:
            file.write(json.dumps({"server": server, "path": self.path, **headers}) + "\n")

    def answer(self, status, text="", **headers):
        self.send_response(status)
        for name, value in {"content-length": len(text), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class _Model(_Handler):
    def do_GET(self):
        self.note("model")
        if target := urlsplit(self.path).query.partition("moved=")[2]:
            self.answer(307, location=target)
        else:
            self.answer(200, "model")

    def do_POST(self):
        """Say the first words, and keep the rest of the reply back until told."""
        self.note("model")
        conversation = _read_conversation(json.loads(self.rfile.read(int(self.headers["content-length"]))), {})
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("connection", "close")
        self.end_headers()
        for event in _reply_events("Done." if conversation.turns else [FIRST_WORDS, bash(_HOLD)], conversation.model):
            while event.get("index") == 1 and not Path("finish").exists():
                time.sleep(0.02)
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())


class _Proxy(_Handler):
    def admitted(self):
        self.note("proxy")
        self.close_connection = True
        login = base64.b64encode(f"alice:{PASSWORD}".encode()).decode()
        if self.headers["proxy-authorization"] == f"Basic {login}":
            return True
        self.answer(407)
        return False

    def do_GET(self):
        if self.admitted():
            self.answer(200, "proxy")

    def do_CONNECT(self):
        if self.admitted():
            with socket.create_connection((GATEWAY, MODEL_PORT)) as model:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=_copy, args=(model, self.connection), daemon=True).start()
                _copy(self.connection, model)


def _copy(source, sink):
    with contextlib.suppress(OSError):
        while chunk := source.recv(1 << 16):
            sink.sendall(chunk)
        sink.shutdown(socket.SHUT_WR)


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def handle_error(self, *_):
        """Clients that do not trust the certificate hang up, as they should."""


def _certified():
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    script = f"""
        {new} -subj /CN=Company -keyout ca.key -out ca.pem
        {new} -subj /CN=model -keyout model.key -out model.pem -CA ca.pem -CAkey ca.key \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:host.docker.internal,DNS:model.company.test
    """
    subprocess.run(["sh", "-ec", script], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("model.pem", "model.key")
    return context


if __name__ == "__main__":
    with contextlib.chdir(sys.argv[1]):
        model, proxy = _Server((GATEWAY, MODEL_PORT), _Model), _Server((GATEWAY, PROXY_PORT), _Proxy)
        model.socket = _certified().wrap_socket(model.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        print("ready", flush=True)
        model.serve_forever()
