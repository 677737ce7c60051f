"""The way out of a container, on a real engine. Every address here is a server that these tests start."""

import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

from feature_loop.errors import RalphError
from feature_loop.sandboxes.docker import containers
from feature_loop.sandboxes.docker.egress import Egress
from feature_loop.sandboxes.inside import MAX_REFUSALS
from tests.support.engine import BASE_IMAGE, Engine

pytestmark = pytest.mark.docker

ONE, TWO, LINK_LOCAL, GATEWAY = "198.51.100.1", "198.51.100.2", "169.254.77.1", Engine.gateway
PORT = 18080
LABEL = "ralph.test.egress"

# Web servers that answer with their own address, and a name server that notes every question.
SERVERS = f"""
import http.server, socket, sys, threading

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(403 if self.path == "/forbidden" else 200)
        self.end_headers()
        self.wfile.write(b"x" * 20_000_000 if self.path == "/large" else self.server.server_address[0].encode())
    def log_message(self, *_):
        pass

class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256
    def server_bind(self):
        http.server.socketserver.TCPServer.server_bind(self)  # without looking its own name up

addresses = dict(one="{ONE}", two="{TWO}", link="{LINK_LOCAL}", gateway="{GATEWAY}", loopback="127.0.0.1")
for place in [("{ONE}", 80), ("{TWO}", 80), *((a, {PORT}) for a in ("{ONE}", "{LINK_LOCAL}", "{GATEWAY}"))]:
    threading.Thread(target=Server(place, Handler).serve_forever, daemon=True).start()
dns = socket.socket(type=socket.SOCK_DGRAM)
dns.bind(("{ONE}", 53))
print("ready", flush=True)
while True:
    query, peer = dns.recvfrom(512)
    labels, at = [], 12
    while size := query[at]:
        labels.append(query[at + 1 : at + 1 + size].decode())
        at += size + 1
    print(".".join(labels), file=sys.stderr, flush=True)
    address = socket.inet_aton(addresses.get(labels[0], "{ONE}"))
    answer = bytes.fromhex("c00c 0001 0001 0000003c 0004") + address if query[at + 2] == 1 else b""
    header = query[:2] + bytes([0x81, 0x80, 0, 1, 0, bool(answer), 0, 0, 0, 0])
    dns.sendto(header + query[12 : at + 5] + answer, peer)
"""


@pytest.fixture(scope="module")
def lookups(engine, tmp_path_factory) -> Path:
    """Starts the servers. The file lists the names that were looked up."""

    def addresses(verb):
        for address in (ONE, TWO, LINK_LOCAL):
            assert engine.popen(["ip", "address", verb, f"{address}/32", "dev", "lo"]).wait() == 0

    path = tmp_path_factory.mktemp("egress") / "lookups"
    addresses("add")
    with (
        path.open("a") as log,
        engine.popen([sys.executable, "-c", SERVERS], stdout=subprocess.PIPE, stderr=log) as servers,
    ):
        try:
            assert servers.stdout.readline() == b"ready\n", path.read_text()
            yield path
        finally:
            servers.kill()
            addresses("delete")


class Box:
    """An Egress, and a container behind it."""

    def __init__(self, client, name, hosts, image):
        self.client, self.name, self.filters = client, name, {"label": f"{LABEL}={name}"}
        self.egress = Egress(client, image, name, {LABEL: name}, hosts)
        self.egress.start()
        self.container = containers.start(
            client,
            BASE_IMAGE,
            ["sleep", "infinity"],
            user="1234",
            labels={LABEL: name},
            network_mode=self.egress.network_mode,
            environment=self.egress.env,
            extra_hosts=self.egress.extra_hosts,
        )

    def part(self, role):
        return self.client.containers.get(f"{self.name}-{role}")

    def get(self, url, *options):
        """The body, or None on any failure."""
        code, body = self.container.exec_run(["curl", "-sf", "--max-time", "60", *options, url])
        return None if code else body.decode()

    def both_ways(self, url):
        plain, tunnelled = self.get(url), self.get(url, "--proxytunnel")
        assert plain == tunnelled
        return plain

    def refusals(self):
        """All so far. The log trails the answer, so a last refusal marks its end."""
        self.get("http://last.test/")
        hosts, deadline = [], time.monotonic() + 60
        while "last.test" not in hosts:
            assert time.monotonic() < deadline
            hosts += self.egress.refused()
        return list(dict.fromkeys(hosts))[:-1]


@pytest.fixture
def box(engine, lookups, monkeypatch):
    create = containers.create

    def with_test_dns(*args, **options):
        return create(*args, **options, dns=[ONE] if options.get("network_mode") == "bridge" else None)

    monkeypatch.setattr(containers, "create", with_test_dns)
    lookups.write_text("")
    yield lambda *hosts, image=BASE_IMAGE: Box(engine.client, f"egress-{uuid.uuid4().hex[:8]}", hosts, image)
    for container in engine.client.containers.list(all=True, filters={"label": LABEL}):
        container.remove(force=True)
    for volume in engine.client.volumes.list(filters={"label": LABEL}):
        volume.remove()


def test_only_the_allowed_server_is_reached_and_the_refusal_is_reported(box):
    agent = box("one.test")
    assert agent.both_ways("http://one.test/") == ONE
    assert agent.get("http://one.test/forbidden") is None  # the server's refusal is not the proxy's
    assert agent.both_ways("http://two.test/") is None
    assert agent.get("https://secure.test/") is None
    assert agent.refusals() == ["two.test", "secure.test"]
    assert agent.egress.refused() == []
    assert agent.get("http://two.test/") is None
    assert agent.refusals() == ["two.test"]


def test_a_port_belongs_to_its_host(box):
    agent = box("one.test", f"other.test:{PORT}")
    assert agent.both_ways(f"http://other.test:{PORT}/") == ONE
    assert agent.both_ways(f"http://one.test:{PORT}/") is None
    assert agent.both_ways("http://other.test/") is None
    assert agent.refusals() == [f"one.test:{PORT}", "other.test"]


def test_names_match_whole_and_refused_ones_are_never_looked_up(box, lookups):
    agent = box("one.test", "*.wild.test", TWO)
    assert [agent.get(f"http://{host}/") for host in ("ONE.test.", "a.b.wild.test", TWO)] == [ONE, ONE, TWO]
    near = ["sub.one.test", "one.test.other.test", "onextest", "wild.test", "notwild.test", ONE]
    assert [host for host in near if agent.both_ways(f"http://{host}/")] == []
    assert agent.get(f"http://port.wild.test:{PORT}/") is None
    assert agent.refusals() == [*near, f"port.wild.test:{PORT}"]
    assert set(lookups.read_text().split()) == {"one.test", "a.b.wild.test"}


def test_a_wildcard_does_not_lead_to_local_addresses(box):
    agent = box(f"*.wild.test:{PORT}", f"gateway.named.test:{PORT}", f"link.named.test:{PORT}")
    assert agent.both_ways(f"http://one.wild.test:{PORT}/") == ONE
    assert agent.both_ways(f"http://gateway.named.test:{PORT}/") == GATEWAY
    barred = [f"{name}.test:{PORT}" for name in ("gateway.wild", "link.wild", "loopback.wild", "link.named")]
    assert [host for host in barred if agent.both_ways(f"http://{host}/")] == []
    assert agent.refusals() == barred


def test_the_engines_host_is_reached_when_listed(box):
    agent = box(f"host.docker.internal:{PORT}")
    assert agent.both_ways(f"http://host.docker.internal:{PORT}/") == GATEWAY
    assert agent.both_ways(f"http://{GATEWAY}:{PORT}/") is None


@pytest.mark.parametrize("hosts", [[], [ONE, f"{GATEWAY}:{PORT}"]])
def test_there_is_no_direct_route(box, hosts):
    agent = box(*hosts)
    assert agent.get(f"http://{ONE}/", "--noproxy", "*") is None
    assert agent.get(f"http://{GATEWAY}:{PORT}/", "--noproxy", "*") is None
    assert agent.container.exec_run(["cat", "/proc/net/route"]).output.splitlines()[1:] == []
    assert len(agent.client.containers.list(filters=agent.filters)) == (3 if hosts else 1)


def test_a_star_opens_the_network(box):
    agent = box("one.test", "*")
    assert agent.get("http://two.test/") == TWO
    assert agent.get(f"http://host.docker.internal:{PORT}/") == GATEWAY
    assert (agent.egress.env, agent.egress.refused()) == ({}, [])
    assert agent.client.containers.list(filters=agent.filters) == [agent.container]


def test_another_container_cannot_use_the_proxy(box):
    proxy = box("one.test").part("proxy")
    address = proxy.attrs["NetworkSettings"]["Networks"]["bridge"]["IPAddress"]
    neighbour = box("*").container
    refused_connection = 7
    assert neighbour.exec_run(["curl", "-x", f"{address}:3128", "http://one.test/"]).exit_code == refused_connection


def test_the_containers_own_servers_are_not_proxied(box):
    agent = box("one.test")
    agent.container.exec_run(["python3", "-m", "http.server", "-b", "127.0.0.1", "-d", "/", "8000"], detach=True)
    for name in ("127.0.0.1", "localhost"):
        assert "Debian" in agent.get(f"http://{name}:8000/etc/os-release", "--retry", "20", "--retry-all-errors")


def test_it_carries_large_answers_and_many_at_once_after_a_restart(box):
    agent = box("one.test")
    agent.container.restart(timeout=0)
    assert len(agent.both_ways("http://one.test/large")) == 20_000_000
    assert agent.get("http://one.test/[1-200]", "--no-progress-meter", "-Z", "--parallel-immediate") == ONE * 200


def test_a_flood_of_refusals_gives_a_short_report(box):
    agent = box("one.test")
    agent.get("http://flood[1-300].test/")
    deadline = time.monotonic() + 60
    while b"flood300" not in agent.part("proxy").logs():
        assert time.monotonic() < deadline
    assert len(agent.egress.refused()) == MAX_REFUSALS


def test_its_containers_are_confined_and_labelled(box):
    agent = box("one.test", "[2001:db8::1]:8080")
    (volume,) = agent.client.volumes.list(filters=agent.filters)
    for part in (agent.part("proxy"), agent.part("relay")):
        status = part.exec_run(["cat", "/proc/1/status"]).output.decode()
        assert all(line in status for line in ("Uid:\t65534", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1"))
        assert part.attrs["HostConfig"]["Memory"] and part.attrs["HostConfig"]["PidsLimit"]
        assert part.labels[LABEL] == agent.name
        assert [mount["Name"] for mount in part.attrs["Mounts"]] == [volume.name]


def test_a_dead_proxy_shuts_the_way(box):
    agent = box("one.test")
    assert agent.egress.alive()
    agent.part("proxy").remove(force=True)
    assert agent.both_ways("http://one.test/") is None
    assert (agent.egress.alive(), agent.egress.refused()) == (False, [])


def test_a_missing_image_is_named(box):
    with pytest.raises(RalphError, match=r"cannot limit.*`ralph-test:absent` is missing"):
        box("one.test", image="ralph-test:absent")


@pytest.mark.parametrize("program", ["squid", "socat"])
def test_a_broken_program_stops_the_start(engine, box, program):
    engine.add_programs(f"ralph-test:no-{program}", {program: b"#!/bin/sh\necho out of order >&2; exit 1\n"})
    with pytest.raises(RalphError, match=r"cannot limit.*out of order.*has squid and socat"):
        box("one.test", image=f"ralph-test:no-{program}")
