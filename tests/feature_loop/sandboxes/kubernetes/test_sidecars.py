"""Services and the hidden key, on a real cluster. The model is a server that the test starts."""

import json
from dataclasses import replace
from http.server import BaseHTTPRequestHandler

import pytest

from feature_loop.agents.claude.agent import ClaudeAgent
from feature_loop.config import Config, KubernetesConfig, SandboxConfig, ServiceConfig
from feature_loop.project.checkouts import _spec
from feature_loop.project.project import Project
from feature_loop.sandboxes import create_sandbox
from feature_loop.sandboxes.base import Command, Deadline, SandboxLost
from feature_loop.sandboxes.key_proxy import DUMMY
from feature_loop.sandboxes.kubernetes import manifests
from feature_loop.sandboxes.services import ServiceFailed
from orchestrator.run.preflight import prepare_sandbox

IN_SECRET, ON_MACHINE, OF_SERVICE = (
    f"dummy-value-{place}" for place in ("in-the-secret", "on-the-machine", "of-redis")
)
# The text comes on stdin, so that it is in no process's environment.
SEARCH = "grep -RlsF -D skip -f - /proc/[0-9]*/environ /work /home /ralph /tmp /run; true"
CALL = 'curl -sf --retry 20 --retry-all-errors --retry-delay 1 -m 5 -d {} "$ANTHROPIC_BASE_URL/v1/messages"'


def redis(host, words):
    return f"printf '{words}\\r\\n' | socat -t 5 - TCP:{host}:6379"


def sh(sandbox, script, **command):
    said = bytearray()
    sandbox.run(Command(["sh", "-c", script], **command), Deadline(120), lambda _, chunk: said.extend(chunk))
    return said.decode().strip()


class Model(BaseHTTPRequestHandler):
    """Says which key it was sent."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{self.path} {self.headers['X-Api-Key']}".encode())


def test_a_pod_has_its_services_and_calls_the_model_without_holding_the_key(shop, cluster, monkeypatch, request):
    cache = ServiceConfig(cluster.redis_image, {"PRIVATE": OF_SERVICE}, "--set-proc-title no")
    commit, said = shop.git("rev-parse", "HEAD"), []

    def project(secret, allow_hosts):
        place = KubernetesConfig(cluster.context, cluster.namespace, secret, None, cluster.image, cluster.image)
        sandbox = SandboxConfig("kubernetes", cluster.image, allow_hosts=allow_hosts, hide_key=True, kubernetes=place)
        config = Config(sandbox=sandbox, services={"cache": cache})
        return Project(str(shop.root), config, "main")

    def opened(project, name, with_model, **changes):
        sandbox = create_sandbox(replace(_spec(project, shop.root / name, None, with_model, None), **changes))
        request.addfinalizer(sandbox.destroy)
        sandbox.open(commit)
        return sandbox

    monkeypatch.setattr(ClaudeAgent, "program", "sh")  # the image has no claude, and curl makes its calls
    monkeypatch.setenv("KUBECONFIG", cluster.env["KUBECONFIG"])
    monkeypatch.setenv("ANTHROPIC_API_KEY", ON_MACHINE)
    with cluster.serve(Model) as model:
        # The key is in the Secret, and the network is open.
        entries = {"ANTHROPIC_API_KEY": f"{IN_SECRET}\n", "ANTHROPIC_BASE_URL": f"{model}/team", "OTHER": "kept"}
        entries["REPEAT"] = f"Bearer {IN_SECRET}"
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "model"}, "stringData": entries}
        cluster.admin("create", "--filename=-", input=secret)
        with_secret = prepare_sandbox(project("model", ("*",)), said.append)
        assert not any("hide_key" in line for line in said) and IN_SECRET not in repr(with_secret.settings)

        agent = opened(with_secret, "agent", with_model=True)
        assert sh(agent, redis("cache", "SET kept yes")) == "+OK"
        assert sh(agent, redis("localhost", "EXISTS kept")) == ":1"
        assert sh(agent, CALL, for_model=True) == f"/team/v1/messages {IN_SECRET}"
        assert sh(agent, "echo $ANTHROPIC_API_KEY $OTHER", for_model=True) == f"{DUMMY} kept"
        assert "/environ" in sh(agent, SEARCH, stdin=DUMMY.encode(), for_model=True)
        assert sh(agent, SEARCH, stdin=f"{IN_SECRET}\n{ON_MACHINE}\n{OF_SERVICE}".encode(), for_model=True) == ""
        assert sh(agent, 'curl -sf -d {} "${ANTHROPIC_BASE_URL%-*}/v1/messages"; echo $?', for_model=True) == "22"

        with pytest.raises(SandboxLost, match="The service `cache` exited with 0"):
            sh(agent, f"{redis('cache', 'SHUTDOWN NOSAVE')}; sleep 3; exit 1")
        assert cluster.pods() == []

        # The key is on this machine, and the network is closed.
        monkeypatch.setenv("ANTHROPIC_BASE_URL", model)
        closed = project(None, ()).updated(prepared=with_secret.settings.prepared | {"secret": {}})
        for policy in manifests.shared_policies():
            kind = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
            cluster.admin("create", "--filename=-", input=kind | policy)
        with cluster.enforcing():
            agent, gates = opened(closed, "agent", with_model=True), opened(closed, "gates", with_model=False)
            assert sh(agent, CALL, for_model=True) == f"/v1/messages {ON_MACHINE}"
            assert sh(agent, SEARCH, stdin=ON_MACHINE.encode(), for_model=True) == ""
            assert ON_MACHINE not in json.dumps(cluster.pods())
            assert sh(gates, redis("cache", "EXISTS kept")) == ":0"
            key_proxy = sh(agent, "echo $ANTHROPIC_BASE_URL", for_model=True)
            assert sh(gates, f"curl -s -m 0.5 -d {{}} {key_proxy}/v1/messages; echo $?") == "28"
        agent.destroy()
        gates.destroy()

    broken = {"cache": ServiceConfig(cluster.redis_image, command="--no-such-option 1")}
    with pytest.raises(ServiceFailed, match=r"(?s)`cache` did not start: it exited with 1.*no-such-option"):
        opened(closed, "gates", with_model=False, services=broken)
    assert cluster.pods() == []
