"""A stand-in for a network plugin that enforces NetworkPolicy: it watches the cluster, and writes iptables rules.

It knows selectors, ipBlock and numbered ports. A refused packet is dropped, and so is all traffic of a pod that it has
not seen yet. Traffic between a pod and its own node is always allowed.
"""

import contextlib
import ipaddress
import itertools
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

_WATCHED = {
    "namespaces": "/api/v1/namespaces",
    "pods": "/api/v1/pods",
    "policies": "/apis/networking.k8s.io/v1/networkpolicies",
}
# For each direction: the rule's key for its peers, and the iptables flags for the pod and for a peer.
_DIRECTIONS = {"Egress": ("to", "-s", "-d"), "Ingress": ("from", "-d", "-s")}
_ANYWHERE = "0.0.0.0/0"


@contextlib.contextmanager
def enforcing(cluster):
    controller = _Controller(cluster)
    with contextlib.ExitStack() as stack:
        for node in cluster.nodes:
            # Pods of one node meet on a bridge, which otherwise bypasses iptables.
            cluster.on_node(node, "sysctl", "-w", "net.bridge.bridge-nf-call-iptables=1")
            stack.callback(cluster.on_node, node, "iptables-restore", input="*filter\nCOMMIT\n")
        threads = stack.enter_context(ThreadPoolExecutor(len(_WATCHED)))
        watches = {kind: controller.watch(kind, stack) for kind in _WATCHED}
        controller.apply()
        followers = [threads.submit(controller.follow, kind, watch) for kind, watch in watches.items()]
        try:
            yield
        finally:
            stack.close()
            for follower in followers:
                follower.result()


class _Controller:
    def __init__(self, cluster):
        self._cluster = cluster
        self._objects = {}
        self._applied = {}
        self._lock = threading.Lock()

    def watch(self, kind, stack):
        listing = json.loads(self._cluster.admin("get", "--raw", _WATCHED[kind]))
        self._objects[kind] = {item["metadata"]["uid"]: item for item in listing["items"]}
        url = f"{_WATCHED[kind]}?watch=1&resourceVersion={listing['metadata']['resourceVersion']}"
        watch = subprocess.Popen([*self._cluster.kubectl, "get", "--raw", url], stdout=subprocess.PIPE, env={})
        stack.callback(watch.kill)
        return watch

    def follow(self, kind, watch):
        with watch:
            for line in watch.stdout:
                if not line.endswith(b"\n"):  # the watch was ended in mid-line
                    break
                event = json.loads(line)
                with self._lock:
                    uid = event["object"]["metadata"]["uid"]
                    self._objects[kind][uid] = event["object"]
                    if event["type"] == "DELETED":
                        del self._objects[kind][uid]
                    self.apply()

    def apply(self):
        for node in self._cluster.nodes:
            table = "\n".join(self._table(node)) + "\n"
            if table != self._applied.get(node):
                self._cluster.on_node(node, "iptables-restore", input=table)
                self._applied[node] = table

    def _table(self, node):
        yield from ["*filter", ":Egress - [0:0]", ":Ingress - [0:0]"]
        yield "-A FORWARD -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT"
        for direction, (_, own, other) in _DIRECTIONS.items():
            yield f"-A FORWARD {own} {self._cluster.pod_network(node)} -j {direction}"
            for pod in self._pods():
                if pod["spec"]["nodeName"] == node:
                    for peer, port in self._allowed(pod, direction):
                        yield f"-A {direction} {own} {pod['status']['podIP']} {other} {peer} {port} -j RETURN"
            yield f"-A {direction} -j DROP"
        yield "COMMIT"

    def _pods(self):
        pods = self._objects["pods"].values()
        return [pod for pod in pods if "podIP" in pod["status"] and pod["status"]["phase"] in ("Pending", "Running")]

    def _allowed(self, pod, direction):
        namespace = pod["metadata"]["namespace"]
        policies = [each["spec"] for each in self._objects["policies"].values() if _namespace(each) == namespace]
        isolating = [each for each in policies if direction in each["policyTypes"] and _picks(each["podSelector"], pod)]
        for rule in [rule for each in isolating for rule in each.get(direction.lower(), [])] if isolating else [{}]:
            peers = rule.get(_DIRECTIONS[direction][0]) or [{"ipBlock": {"cidr": _ANYWHERE}}]
            addresses = [address for peer in peers for address in self._addresses(peer, namespace)]
            yield from itertools.product(addresses, [_port(port) for port in rule.get("ports", [])] or [""])

    def _addresses(self, peer, namespace):
        if "ipBlock" in peer:
            return _networks(peer["ipBlock"])
        selector = peer.get("namespaceSelector", {"matchLabels": {"kubernetes.io/metadata.name": namespace}})
        names = [each["metadata"]["name"] for each in self._objects["namespaces"].values() if _picks(selector, each)]
        pods = [pod for pod in self._pods() if _namespace(pod) in names and _picks(peer.get("podSelector", {}), pod)]
        return [pod["status"]["podIP"] for pod in pods]


def _namespace(item):
    return item["metadata"]["namespace"]


def _picks(selector, item):
    labels = item["metadata"].get("labels", {})

    def holds(key, operator, values=None):
        found = labels.get(key) in values if values else key in labels
        return found == (operator in ("In", "Exists"))

    wanted = selector.get("matchLabels", {}).items()
    return wanted <= labels.items() and all(holds(**each) for each in selector.get("matchExpressions", []))


def _networks(block):
    networks = [ipaddress.ip_network(block["cidr"])]
    for hole in map(ipaddress.ip_network, block.get("except", [])):
        kept = [network for network in networks if not network.subnet_of(hole)]
        networks = [part for each in kept for part in (each.address_exclude(hole) if each.overlaps(hole) else [each])]
    return [network for network in networks if network.version == 4]


def _port(port):
    first = int(port.get("port", 0))
    return f"-p {port['protocol'].lower()} --dport {first}:{port.get('endPort', first or 65535)}"
