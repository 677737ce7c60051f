"""Manifests, templates and the trailer, with no cluster."""

import os
import random
from dataclasses import asdict, replace
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from feature_loop.agents.claude.agent import ClaudeAgent
from feature_loop.config import KubernetesConfig, SandboxConfig, ServiceConfig
from feature_loop.errors import UsageError
from feature_loop.sandboxes.base import SandboxSpec
from feature_loop.sandboxes.kubernetes import keys, manifests, pods
from feature_loop.sandboxes.kubernetes.cluster import ClusterRefused
from feature_loop.sandboxes.kubernetes.execute import Trailer
from feature_loop.sandboxes.kubernetes.manifests import read_template
from feature_loop.sandboxes.services import ServiceFailed

HOSTILE = """
metadata:
  name: theirs
  namespace: kube-system
  labels: {ralph/network: open, ralph/instance: another, app.kubernetes.io/managed-by: nobody}
spec:
  hostNetwork: true
  hostPID: true
  hostIPC: true
  shareProcessNamespace: true
  automountServiceAccountToken: true
  activeDeadlineSeconds: 99999999
  securityContext: {runAsNonRoot: false, seccompProfile: null}
  volumes: null
  initContainers:
    - {name: first, securityContext: &loose {privileged: true, allowPrivilegeEscalation: true, runAsNonRoot: false,
                                             procMount: Unmasked, capabilities: {add: [NET_ADMIN], drop: []}}}
  containers:
    - {name: beside, securityContext: *loose}
    - {name: ralph, image: theirs, command: [theirs], args: [theirs], securityContext: *loose}
"""
USEFUL = """kind: PodTemplate
template:
  metadata: {annotations: {since: 2030-01-02, owner: Zoë}}
  spec:
    nodeSelector: {pool: agents}
    tolerations: [{key: agents, operator: Exists}]
    volumes: [{name: work, emptyDir: {sizeLimit: 9Gi}}, {name: secret, configMap: {name: certificates}}]
    containers:
      - {name: ralph, resources: {requests: {cpu: 2}}, volumeMounts: [{name: secret, mountPath: /certificates}]}
"""
ADJUSTING = """
metadata: {labels: {team: shop}}
spec:
  securityContext: {runAsUser: 4000}
  containers:
    - {name: ralph, resources: {requests: {cpu: 8}}, securityContext: {readOnlyRootFilesystem: true}}
    - {name: ralph-proxy, resources: {limits: {cpu: 2}}, securityContext: {privileged: true}, command: [theirs]}
    - {name: service-db, securityContext: {runAsUser: 70, capabilities: {add: [NET_ADMIN]}}}
    - {name: service-mail, startupProbe: {tcpSocket: {port: 25}}}
"""


def template_of(folder, content):
    (folder / "pod.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_template(folder, "pod.yaml")


def pod_with(template, secret=None):
    return manifests.work_pod("ours", {manifests.NETWORK: "closed"}, "ours", SandboxConfig(), template, secret)


def proxy_with(template):
    return manifests.proxy_pod("ours", {}, SandboxConfig(), template, {3128: manifests.squid_container("squid", "a$")})


def by_name(items):
    return {item["name"]: item for item in items}


def test_a_template_cannot_undo_the_containment(tmp_path):
    pod, plain = pod_with(template_of(tmp_path, HOSTILE)), pod_with({})
    [own] = plain["spec"].pop("containers")
    containers = [*pod["spec"].pop("containers"), *pod["spec"].pop("initContainers")]

    assert pod == plain | {"metadata": plain["metadata"] | {"annotations": {}}}
    assert [container["name"] for container in containers] == ["ralph", "beside", "first"]
    assert containers[0] == own
    assert all(container["securityContext"] == own["securityContext"] for container in containers)


@pytest.mark.parametrize("content", [USEFUL, "\ufeff" + USEFUL.replace("\n", "\r\n"), USEFUL.encode("utf-16")])
def test_a_template_adds_to_the_pod_and_only_places_the_proxy(tmp_path, content):
    template = template_of(tmp_path, content)
    pod, proxy = pod_with(template, "model"), proxy_with(template)
    [container], volumes = pod["spec"]["containers"], {each["name"]: each for each in pod["spec"]["volumes"]}

    assert pod["metadata"]["annotations"] == {"since": "2030-01-02", "owner": "Zoë"}
    assert container["resources"] == {"limits": {"memory": "4096Mi"}, "requests": {"memory": "1024Mi", "cpu": 2}}
    assert volumes["work"]["emptyDir"] == {"sizeLimit": "9Gi"}
    assert sorted(mount["name"] for mount in container["volumeMounts"]) == sorted(volumes)
    assert {"/certificates", manifests.SECRET_FOLDER} < {mount["mountPath"] for mount in container["volumeMounts"]}
    assert proxy["spec"]["nodeSelector"] == {"pool": "agents"}
    assert proxy["spec"]["tolerations"][0]["key"] == "agents"
    assert "certificates" not in yaml.safe_dump(proxy)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "must be a pod's"),
        ("nodeSelector: {a: b}", "must be a pod's"),
        ("spec: [", "cannot be read"),
        (b"spec: \xff", "cannot be read"),
        ("spec: &loop {a: *loop}", "cannot be read"),
        ("metadata: text", r"\$.metadata"),
        ("metadata: {labels: {version: 1}}", r"\$.metadata.labels"),
        ("spec: {volumes: [work]}", r"\$.spec.volumes\[0\]"),
        ("spec: {containers: [{name: main}]}", "container `ralph`"),
        ("spec: {volumes: [{name: work, hostPath: {path: /}}]}", "Take out: `hostPath`"),
        ("spec: {containers: [{name: ralph, ports: [{hostPort: 80}]}]}", "Take out: `hostPort`"),
        ("spec: {securityContext: {runAsUser: 0, seccompProfile: {type: Unconfined}}}", "0`, `type: Unconfined`"),
    ],
)
def test_a_bad_template_is_refused_by_name(tmp_path, content, complaint):
    with pytest.raises(UsageError, match=rf"\(pod.yaml\) .*{complaint}"):
        template_of(tmp_path, content)


def test_the_proxy_has_limits_and_takes_what_a_cluster_may_demand_from_the_template(tmp_path):
    template = template_of(tmp_path, ADJUSTING)
    proxy = proxy_with(template)
    [plain], [container] = proxy_with({})["spec"]["containers"], proxy["spec"]["containers"]

    assert plain["resources"]["limits"] == {"memory": "512Mi", "cpu": "500m"}
    assert container["resources"] == plain["resources"] | {"limits": {"memory": "512Mi", "cpu": 2}}
    assert container["securityContext"] == plain["securityContext"] | {"readOnlyRootFilesystem": True}
    assert container["env"] == [{"name": "SQUID_CONF", "value": "a$$"}]
    assert (proxy["metadata"]["labels"]["team"], proxy["spec"]["securityContext"]["runAsUser"]) == ("shop", 4000)
    assert [each["name"] for each in pod_with(template)["spec"]["containers"]] == ["ralph"]


def test_services_are_contained_sidecars_which_the_template_adjusts(tmp_path):
    services = {
        "db": ServiceConfig("postgres", {"PASSWORD": "a$(HOME)$$", "FAST": True}, "-c 'a b'", "pg_isready"),
        "mail": ServiceConfig("mail"),
    }
    template = template_of(tmp_path, ADJUSTING)
    spec = manifests.work_pod("ours", {}, "ours", SandboxConfig(), template, "model", services=services)["spec"]
    own, db, mail = spec["containers"]

    assert spec["hostAliases"] == [{"ip": "127.0.0.1", "hostnames": ["db", "mail"]}]
    assert spec["shareProcessNamespace"] is False
    assert (db["image"], db["args"], "command" in db, "volumeMounts" in db) == ("postgres", ["-c", "a b"], False, False)
    assert [each["value"] for each in db["env"]] == ["a$$(HOME)$$$$", "true"]
    assert db["startupProbe"]["exec"]["command"][-1].endswith("pg_isready")
    assert mail["startupProbe"].keys() & {"exec", "tcpSocket"} == {"tcpSocket"}
    assert (db["securityContext"]["runAsUser"], mail["securityContext"]["runAsUser"]) == (70, 999)
    assert db["securityContext"]["capabilities"] == own["securityContext"]["capabilities"]
    assert db["resources"]["limits"] == own["resources"]["limits"]
    with pytest.raises(ServiceFailed, match=r"`test_db` .* has `_` in its name"):
        manifests.work_pod("ours", {}, "ours", SandboxConfig(), {}, None, services={"test_db": services["db"]})


@pytest.mark.parametrize(
    ("in_secret", "mounted"),
    [
        ({}, None),
        ({"ANTHROPIC_API_KEY": "1", "CLAUDE_CODE_OAUTH_TOKEN": "1", "ANTHROPIC_BASE_URL": ""}, None),
        ({"ANTHROPIC_API_KEY": "1", "OTHER": "1"}, ["OTHER"]),
    ],
)
def test_no_manifest_holds_a_hidden_key_and_only_the_proxy_refers_to_it(monkeypatch, in_secret, mounted):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "of-this-machine")
    routes = [ClaudeAgent().key_route(in_secret or os.environ)]
    settings = SandboxConfig(kubernetes=KubernetesConfig(secret="model" if in_secret else None))
    prepared = asdict(pods.Placement("context", "namespace", "ours", {}, in_secret))
    spec = SandboxSpec(None, Path("ours"), settings, prepared, ["api.test"], with_model=True, key_routes=routes)
    labels = {manifests.INSTANCE: "0f0f"}
    pod, proxy = pods.work_manifest(spec, "ours", labels), pods.proxy_manifest(spec, "ours", labels)
    volume = by_name(pod["spec"]["volumes"]).get("ralph-secret")
    variables = by_name(by_name(proxy["spec"]["containers"])[keys.CONTAINER]["env"])

    assert (volume and [item["key"] for item in volume["secret"]["items"]]) == mounted
    assert "ANTHROPIC" not in repr(pod) and "of-this-machine" not in repr(proxy)
    assert ("ANTHROPIC_API_KEY" in variables) == bool(in_secret)
    assert (b"of-this-machine" in keys.file_content(routes, in_secret)) == (not in_secret)
    assert pods.proxy_ports(spec) == pods.served_ports(proxy) == [3128, 3129]
    assert pods.proxy_ports(replace(spec, hosts=["*"])) == [3129]
    assert pods.proxy_ports(replace(spec, hosts=[], key_routes=())) == []


@pytest.mark.parametrize(
    ("state", "may_read_logs", "message"),
    [
        ({"running": {}}, True, r"was not ready in -1 seconds \(it listens on no port.*\n\nwaiting for a peer"),
        ({"running": {}}, False, r"was not ready .* in ralph.yaml.$"),
        ({"terminated": {"exitCode": 1, "message": "chmod: Operation not permitted"}}, False, "`runAsUser`.*\n\nchmod"),
        ({"terminated": {"exitCode": 137, "reason": "OOMKilled"}}, True, "was killed for using more than"),
        ({"waiting": {"reason": "ErrImagePull", "message": "not found"}}, True, "could not be made .*not found"),
    ],
)
def test_a_service_that_does_not_start_is_named_and_is_no_features_fault(
    tmp_path, monkeypatch, state, may_read_logs, message
):
    def log(pod, container, lines):
        if not may_read_logs:
            raise ClusterRefused(403, "forbidden")
        return "waiting for a peer"

    monkeypatch.setattr(pods, "READY_SECONDS", -1)
    statuses = [{"name": "ralph", "state": {"running": {}}}, {"name": "service-db", "state": state}]
    status = {
        "conditions": [{"type": "Ready", "status": "False", "reason": "ContainersNotReady"}],
        "containerStatuses": [each | {"image": "any"} for each in statuses],
    }
    pod = {"metadata": {"name": "ours", "labels": {}}, "spec": {}, "status": status}
    spec = SandboxSpec(SimpleNamespace(common_dir=tmp_path), tmp_path, services={"db": ServiceConfig("any")})

    with pytest.raises(ServiceFailed, match=f"The service `db` did not start: it .*{message}"):
        pods.Starter(SimpleNamespace(log=log), spec, pull_seconds=0).started(pod)
    assert pods.takes_commands(pod)  # so its work could still be saved
    del status["conditions"][0]["reason"]  # as when its node is gone
    assert not pods.takes_commands(pod)


def test_the_trailer_passes_all_output_and_gives_a_code_only_when_whole():
    chance, mark = random.Random(10), "0f0f"
    pieces = [b"\0", b"\n", b" ", b"0", b"f", b"\0000f", b"\0000f0f", b"\0another 0\n", b"0f0f 0\n", b"text"]
    for _ in range(3000):
        output, code = b"".join(chance.choices(pieces, k=chance.randrange(12))), chance.choice([0, 1, 137])
        if b"\0%s " % mark.encode() in output:  # a real mark cannot be guessed
            continue
        stream, trailer, passed = b"%s\0%s %d\n" % (output, mark.encode(), code), Trailer(mark), b""
        cuts = sorted({0, len(stream), *chance.choices(range(len(stream)), k=chance.randrange(len(stream)))})
        for start, end in pairwise(cuts):
            assert trailer.code is None
            passed += trailer.feed(stream[start:end])
        assert (passed, trailer.code) == (output, code)
