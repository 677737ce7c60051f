"""Manifests, templates and the trailer, with no cluster."""

import random
from itertools import pairwise

import pytest
import yaml

from feature_loop.config import SandboxConfig
from feature_loop.errors import UsageError
from feature_loop.sandboxes.kubernetes import manifests
from feature_loop.sandboxes.kubernetes.execute import Trailer
from feature_loop.sandboxes.kubernetes.manifests import read_template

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


def template_of(folder, content):
    (folder / "pod.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_template(folder, "pod.yaml")


def pod_with(template, secret=None):
    return manifests.work_pod("ours", {manifests.NETWORK: "closed"}, "ours", SandboxConfig(), template, secret)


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
    pod, proxy = pod_with(template, "model"), manifests.proxy_pod("ours", {}, "squid", SandboxConfig(), template, "a$")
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
