"""The other tests prove nothing unless the cluster really restricts, enforces and dies."""

from http.server import BaseHTTPRequestHandler

import pytest
from kubernetes import client, config, stream

SECURITY = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
LISTEN = ["socat", "TCP-LISTEN:8000,fork", "SYSTEM:echo HTTP/1.0 204; echo; cat >/dev/null"]
ONLY_TO_FRIEND = {
    "metadata": {"name": "only-to-friend"},
    "spec": {
        "podSelector": {"matchLabels": {"name": "caller"}},
        "policyTypes": ["Egress"],
        "egress": [{"to": [{"podSelector": {"matchLabels": {"name": "friend"}}}], "ports": [{"port": 8000}]}],
    },
}


class NoContent(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.end_headers()


def test_the_cluster_restricts_its_user_enforces_on_request_and_loses_a_node(cluster):
    near, far = cluster.nodes
    api = config.new_client_from_config(cluster.env["KUBECONFIG"], cluster.context)
    core = client.CoreV1Api(api)

    def create(name, node, security=SECURITY):
        container = {"name": "main", "image": cluster.image, "command": LISTEN, "securityContext": security}
        spec = {"containers": [container], "nodeSelector": {"kubernetes.io/hostname": node}}
        core.create_namespaced_pod(
            cluster.namespace, {"metadata": {"name": name, "labels": {"name": name}}, "spec": spec}
        )

    def reaches(name, patience=60):
        command = ["curl", "--silent", "--max-time", str(patience), "--write-out", "status %{http_code}", urls[name]]
        execute = core.connect_get_namespaced_pod_exec
        return stream.stream(execute, "caller", cluster.namespace, command=command, stdout=True) == "status 204"

    with pytest.raises(client.ApiException, match="cannot list resource"):
        core.list_namespaced_secret(cluster.namespace)
    with pytest.raises(client.ApiException, match="violates PodSecurity"):
        create("root", near, security={})
    for name, node in {"caller": near, "neighbour": near, "friend": far}.items():
        create(name, node)
    cluster.admin("wait", "pods", "--all", "--for=condition=Ready", "--timeout=100s")
    client.NetworkingV1Api(api).create_namespaced_network_policy(cluster.namespace, ONLY_TO_FRIEND)
    urls = {pod["metadata"]["name"]: f"http://{pod['status']['podIP']}:8000" for pod in cluster.pods()}

    with cluster.serve(NoContent) as urls["outside"]:
        with cluster.enforcing():
            assert reaches("friend")
            assert not reaches("neighbour", patience=0.5)
            assert not reaches("outside", patience=0.5)
        assert reaches("neighbour")
        assert reaches("outside")

    cluster.kill_node(far)
    assert not reaches("friend", patience=0.5)
