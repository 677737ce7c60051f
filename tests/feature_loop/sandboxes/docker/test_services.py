"""Services in the docker sandbox, with real PostgreSQL and Redis."""

import psutil
import pytest

from feature_loop.config import SandboxConfig, ServiceConfig
from feature_loop.errors import UsageError
from feature_loop.sandboxes.base import Deadline, SandboxLost
from feature_loop.sandboxes.docker import services as service_containers
from feature_loop.sandboxes.docker.engine import OWNER
from feature_loop.sandboxes.docker.services import Readiness, ensure_service_images
from feature_loop.sandboxes.services import ServiceFailed
from tests.support.box import Box
from tests.support.engine import BASE_IMAGE
from tests.support.service_images import CLIENT_IMAGE, POSTGRES_IMAGE, REDIS_IMAGE
from tests.support.shop import until

CACHE = ServiceConfig(REDIS_IMAGE)
ROUTES = "tail -n +2 /proc/net/route | cut -f1 | sort -u"


def everything_on(engine):
    containers = engine.client.api.containers(all=True, filters={"label": OWNER})
    volumes = [volume.name for volume in engine.client.volumes.list() if not volume.name.startswith("ralph-cache")]
    return sorted([*(container["Id"] for container in containers), *volumes])


def container_of(engine, service):
    (container,) = engine.client.containers.list(filters={"name": f"-service-{service}$"})
    return container


@pytest.fixture
def open_with(engine, service_images, shop, monkeypatch):
    """Opens a sandbox with these services. Afterwards nothing of it may be left, not even an anonymous volume."""
    monkeypatch.setenv("DOCKER_HOST", engine.url)
    boxes, before = [], everything_on(engine)

    def make(services, **spec):
        prepared = {"work": CLIENT_IMAGE, "proxy": BASE_IMAGE}
        boxes.append(box := Box("docker", prepared, shop, (), services=services, **spec))
        box.sandbox.open(box.start)
        return box

    yield make
    for box in boxes:
        box.sandbox.destroy()
    assert everything_on(engine) == before


@pytest.mark.docker
def test_services_are_ready_by_name_with_no_way_out_and_outlast_a_timeout(open_with, engine):
    variables = {"POSTGRES_PASSWORD": "test", "POSTGRES_DB": "shop", "INIT_SECONDS": 1}
    database = ServiceConfig(POSTGRES_IMAGE, variables, "-c fsync=off", "pg_isready")
    box = open_with({"db": database, "cache": CACHE})

    box.sh("psql -h db -U postgres shop -c 'create table stock as select 7'; redis-cli -h cache set colour red")
    assert box.sh(ROUTES) == ""
    assert container_of(engine, "db").exec_run(["sh", "-c", ROUTES]).output == b""

    assert box.run("sleep 60", Deadline(0.1))[0].ending == "timeout"
    assert box.sh("psql -h localhost -U postgres shop -Atc 'table stock'; redis-cli get colour") == "7\nred"
    assert box.run("exit 3")[0].code == 3


@pytest.mark.docker
def test_a_service_that_loses_a_process_for_its_memory_is_no_red_gate(open_with):
    # Like PostgreSQL, it survives the end of the process that serves a connection.
    greedy = ServiceConfig(BASE_IMAGE, command="socat TCP4-LISTEN:81,fork EXEC:'tail /dev/zero'", ready="pgrep socat")
    box = open_with({"db": greedy}, settings=SandboxConfig(memory="100m"))
    with pytest.raises(SandboxLost, match=r"`db` was killed for using more than `sandbox.memory`, 100m"):
        box.run("bash -c 'cat </dev/tcp/db/81'; exit 1")


@pytest.mark.docker
@pytest.mark.parametrize(("hosts", "routes"), [(["example.com"], ""), (["*"], "eth0")], ids=["proxied", "open"])
def test_services_share_the_sandboxs_network_and_their_end_is_no_red_gate(open_with, engine, hosts, routes):
    web = ServiceConfig(CLIENT_IMAGE, command="python3 -m http.server 80", ready="grep -q ':0050 ' /proc/net/tcp")
    box = open_with({"web": web, "cache": CACHE}, hosts=hosts, warn=print)
    fetch = """python3 -c 'import urllib.request as r; print(r.urlopen("http://%s/").status)'"""

    assert box.sh(fetch % "web") == "200"
    assert box.sh(ROUTES) == routes
    assert container_of(engine, "cache").exec_run(["sh", "-c", ROUTES]).output.decode().strip() == routes
    if not routes:
        assert b"403" in box.run(fetch % "elsewhere.invalid")[2]

    with pytest.raises(SandboxLost, match=r"`cache` exited with 0\. Its log ends: .*bye"):
        box.run("redis-cli shutdown nosave; sleep 0.5; exit 1")
    assert box.run("true", own=True)[0].code == 0  # so the work can still be saved


@pytest.mark.docker
@pytest.mark.parametrize(
    ("service", "message"),
    [
        (ServiceConfig(POSTGRES_IMAGE), r"(?s)`db` did not start: it exited with 1.*password is not specified"),
        (ServiceConfig(REDIS_IMAGE, ready="pg_is_ready"), r"cannot run its `ready` command \(.*pg_is_ready: not found"),
        (ServiceConfig(BASE_IMAGE, command="no-such-server"), "refused by the engine.*no-such-server"),
    ],
    ids=["exits", "bad ready", "bad command"],
)
def test_a_service_that_cannot_start_is_named(open_with, service, message):
    with pytest.raises(ServiceFailed, match=message):
        open_with({"db": service})


@pytest.mark.docker
def test_the_wait_for_a_service_has_an_end(open_with, monkeypatch):
    monkeypatch.setattr(service_containers, "READY_SECONDS", 1)
    with pytest.raises(ServiceFailed, match="`cache` did not start: it was not ready in 1 seconds"):
        open_with({"cache": ServiceConfig(REDIS_IMAGE, ready="sleep 600")})


@pytest.mark.docker
def test_two_services_on_one_port_are_refused_until_one_is_moved(engine, service_images):
    with pytest.raises(UsageError, match="`cache` and `queue` both use port 6379"):
        ensure_service_images(engine.client, {"cache": CACHE, "queue": CACHE}, print)
    moved = ServiceConfig(REDIS_IMAGE, command="--port 6380")
    images = ensure_service_images(engine.client, {"cache": CACHE, "queue": moved}, print)
    assert images == dict.fromkeys(["cache", "queue"], engine.client.images.get(REDIS_IMAGE).id)


@pytest.mark.parametrize(
    ("settings", "command", "ports"),
    [
        ({}, ["check", "-q"], {3306}),
        ({"command": "mysqld --port=3307"}, ["check", "-q"], {3306, 3307}),
        ({"env": {"MYSQL_TCP_PORT": 3307, "MYSQL_PASSWORD": 1234}}, ["check", "-q"], {3306, 3307}),
        ({"command": "worker --jobs 10"}, None, set()),
    ],
)
def test_without_ready_the_image_says_when_its_own_program_is_ready(settings, command, ports):
    exposed = {"3306/tcp": {}, "53/udp": {}}
    image = {"Cmd": ["mysqld"], "ExposedPorts": exposed, "Healthcheck": {"Test": ["CMD", "check", "-q"]}}
    assert Readiness.of(ServiceConfig("mysql", **settings), image) == Readiness(command, ports)


def test_a_brokers_side_ports_do_not_show_that_it_is_ready():
    image = {"ExposedPorts": {f"{port}/tcp": {} for port in (4369, 5671, 5672, 15692, 25672)}}
    assert Readiness.of(ServiceConfig("rabbitmq"), image).ports == {5671, 5672}


@pytest.mark.docker
def test_a_feature_that_is_killed_comes_back_to_fresh_services_and_is_set_up_again(contained, engine, service_images):
    shop, before = contained, everything_on(engine)
    send = "send() { printf '%s\\r\\n' \"$*\" | socat - TCP:cache:6379; }\n"
    set_up_once = f"{send}send get setups | tail -1 | grep -qx 1."
    shop.configure(setup=f"{send}send incr setups", gates={"test": set_up_once})
    shop.add("A")
    shop.script("A", implement=["hold", "honest"])

    shop.configure(services={"cache": {"image": REDIS_IMAGE, "command": "--no-such-option"}})
    said = shop.run(code=1)
    assert "The service `cache` did not start" in said and "Bad directive" in said
    assert shop.status("A")["status"] == "pending"

    shop.configure(services={"cache": {"image": REDIS_IMAGE}})
    run = shop.begin()
    shop.wait_for_hold("A", run)
    for process in [psutil.Process(run.pid), psutil.Process(shop.stored("A")["process"]["pid"])]:
        process.kill()
    run.communicate()
    until(lambda: everything_on(engine) == before)

    shop.script("A", implement=f"{set_up_once}; grep -q '`cache` ({REDIS_IMAGE})' $OUT/calls/A/*; honest")
    shop.run()
    assert shop.landed() == ["A"]
    assert everything_on(engine) == before
