"""A real Kubernetes cluster: a private one with two nodes (cluster.sh), or one that a contributor names."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from http.server import ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from tests.support import cluster_policy
from tests.support.cluster_network import Relay, call_inside, serving
from tests.support.engine import ROOTFS, SERVICES_ROOTFS

_REPOSITORY = Path(__file__).resolve().parents[2]
_SCRIPT = _REPOSITORY / "tests" / "support" / "cluster.sh"
_TOOLS = _REPOSITORY / ".tools" / "cluster"
_PATH = f"{_TOOLS}/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PATIENCE = 120


def _run(*argv, input="", env=None):
    done = subprocess.run(
        argv, input=input, env=env or {"PATH": _PATH}, capture_output=True, text=True, timeout=_PATIENCE
    )
    if done.returncode:
        raise RuntimeError(f"{argv} exited with {done.returncode}:\n{done.stderr}")
    return done.stdout


def _await(condition, what):
    deadline = time.monotonic() + _PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.3)


class Cluster:
    """What any cluster offers. `image` has sh, git, python3, squid and nginx."""

    def __init__(self, kubeconfig, context, namespace, image, kubectl, kubectl_env):
        self.env = {"KUBECONFIG": str(kubeconfig)}
        self.context, self.namespace, self.image = context, namespace, image
        self.kubectl = [*kubectl, f"--context={context}", f"--namespace={namespace}"]
        self._kubectl_env = kubectl_env

    def admin(self, *arguments, input=""):
        """Runs kubectl in the namespace, and returns its output. `input` is text, or a manifest as a dict."""
        text = input if isinstance(input, str) else json.dumps(input)
        return _run(*self.kubectl, *arguments, input=text, env=self._kubectl_env)

    def pods(self, selector=""):
        return json.loads(self.admin("get", "pods", "--output=json", f"--selector={selector}"))["items"]


class NamedCluster(Cluster):
    """A contributor's own. A test that needs more than its API is skipped."""

    def __init__(self, kubeconfig, context, namespace, image, environment):
        program = shutil.which("kubectl", path=f"{environment['PATH']}:{_PATH}")
        if not program:
            pytest.fail("The tests of a named cluster need kubectl on the PATH.")
        kubeconfig = Path(kubeconfig).resolve()
        super().__init__(kubeconfig, context, namespace, image, [program, f"--kubeconfig={kubeconfig}"], environment)

    def __getattr__(self, name):
        if not name.startswith("_") and hasattr(PrivateCluster, name):
            pytest.skip(f"Only the private cluster has `{name}`.")
        raise AttributeError(name)


class PrivateCluster(Cluster):
    """`env` is for a user with only the rights of docs/kubernetes-role.yaml, in a restricted namespace."""

    nodes = ("node1", "node2")
    gateway = "10.77.0.1"
    redis_image = "localhost/redis:1"

    @staticmethod
    def obstacle():
        if os.geteuid() != 0:
            return "Only root can start the private cluster."
        if not Path("/sys/fs/cgroup/memory").is_dir():
            return "The private cluster needs cgroup v1. Name a cluster with RALPH_TEST_KUBECONFIG instead."
        needed = (_TOOLS / "installed-versions", ROOTFS, SERVICES_ROOTFS, Path("/usr/lib/cni/bridge"))
        if not all(path.exists() for path in needed):
            return "The private cluster is missing. Run .ci/install-cluster."
        return None

    def __init__(self):
        self._folder = folder = Path(tempfile.mkdtemp(prefix="ralph-test-", dir="/tmp"))
        kubectl = [f"{_TOOLS}/bin/kubectl", f"--kubeconfig={folder}/admin.json", f"--cache-dir={folder}/cache"]
        super().__init__(folder / "ralph.json", "ralph-test", "ralph-test", "localhost/base:1", kubectl, None)
        self._dead, self._cut = set(), set()
        self._open = contextlib.ExitStack()
        with self._open:
            self._open.callback(shutil.rmtree, folder)
            self._boot()
            self._open_relay()
            self._admit_user()
            self._open = self._open.pop_all()

    def close(self):
        self._open.close()

    def reset(self):
        """Two Ready nodes, and no pod, policy or secret in the namespace."""
        self.admin("delete", "pods,networkpolicies,secrets", "--all", "--force", "--grace-period=0", "--wait=false")
        for node in self._dead | self._cut:
            self.restore_node(node)

    def kill_node(self, node):
        """All its processes die at once. Its connections close, unless `cut_link` came first."""
        boot = ["tini", "--", str(_SCRIPT), str(self._folder), "_node", self._number(node)]
        for process in self._init.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.cmdline() == boot:
                    process.kill()
                    self._dead.add(node)
                    process.wait(_PATIENCE)

    def cut_link(self, node):
        """Its pods run on, and nothing reaches them or is heard from them."""
        self._cut.add(node)
        self.inside(lambda: _run("ip", "link", "set", f"v{self._number(node)}", "nomaster"))

    def restore_node(self, node):
        """Undoes both, and returns when the node has reported itself Ready and takes pods."""
        last_heard = self._readiness(node)["lastHeartbeatTime"]
        if node in self._cut:
            self.inside(lambda: _run("ip", "link", "set", f"v{self._number(node)}", "master", "br0"))
        if node in self._dead:
            (self._folder / "data" / f"{node}.power").write_text("on\n")
        self._cut.discard(node)
        self._dead.discard(node)

        def is_back():
            now = self._readiness(node)
            return now["lastHeartbeatTime"] != last_heard and now["status"] == "True" and not now["taints"]

        _await(is_back, f"{node} to be Ready")

    def enforcing(self):
        """A context in which NetworkPolicy is enforced."""
        return cluster_policy.enforcing(self)

    def inside(self, function):
        """Calls it on the cluster's network. Pods reach what it starts there at `gateway`."""
        return call_inside(f"/proc/{self._init.pid}/ns/net", function)

    def popen(self, argv, **options):
        """Runs a program of this machine on the cluster's network, at most until the cluster ends."""
        process = self.inside(lambda: subprocess.Popen(argv, **options))
        self._open.callback(process.wait)
        self._open.callback(process.kill)
        return process

    @contextlib.contextmanager
    def serve(self, handler, port=0):
        """Serves HTTP from this process to the pods, and gives the URL."""
        with serving(self.inside(lambda: ThreadingHTTPServer((self.gateway, port), handler))) as server:
            yield f"http://{self.gateway}:{server.server_port}"

    def on_node(self, node, *argv, input=""):
        """Runs a program of this machine on the node's network."""
        return _run("nsenter", f"--net=/proc/{self._init.pid}/root/run/netns/{node}", *argv, input=input)

    def pod_network(self, node):
        return f"10.244.{self._number(node)}.0/24"

    def _number(self, node):
        return str(self.nodes.index(node) + 1)

    def _readiness(self, node):
        found = json.loads(self.admin("get", "node", node, "--output=json"))
        [ready] = [condition for condition in found["status"]["conditions"] if condition["type"] == "Ready"]
        return ready | {"taints": found["spec"].get("taints")}

    def _boot(self):
        # Its stdin closes when pytest ends, however it ends, and the cluster follows.
        script = subprocess.Popen(
            [_SCRIPT, self._folder, "up", ROOTFS, SERVICES_ROOTFS],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": _PATH},
            start_new_session=True,
        )
        self._open.enter_context(script)
        if not (pid := script.stdout.readline()):
            logs = (f"{log.name}:\n{log.read_text()[-1000:]}" for log in sorted(self._folder.glob("log/*")))
            raise RuntimeError("The cluster did not start.\n" + "\n".join(logs))
        self._init = psutil.Process(int(pid))

    def _open_relay(self):
        relay = Relay((self.gateway, 6443))
        self.inside(lambda: self._open.enter_context(serving(relay)))
        pki = self._folder / "pki"
        server = {"server": f"https://127.0.0.1:{relay.server_address[1]}", "certificate-authority": f"{pki}/ca.crt"}
        for user in ("admin", "ralph"):
            keys = {"client-certificate": f"{pki}/{user}.crt", "client-key": f"{pki}/{user}.key"}
            context = {"cluster": "test", "user": user, "namespace": self.namespace}
            kubeconfig = {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "test", "cluster": server}],
                "users": [{"name": user, "user": keys}],
                "contexts": [{"name": self.context, "context": context}],
                "current-context": self.context,
            }
            (self._folder / f"{user}.json").write_text(json.dumps(kubeconfig))

    def _admit_user(self):
        self.admin("create", "namespace", self.namespace)
        self.admin("label", "namespace", self.namespace, "pod-security.kubernetes.io/enforce=restricted")
        self.admin("apply", "--filename", _REPOSITORY / "docs" / "kubernetes-role.yaml")
        self.admin("create", "rolebinding", "ralph", "--role", "ralph", "--user", "ralph")
        _await(lambda: self.admin("get", "serviceaccounts", "--output=name"), "the namespace's service account")
