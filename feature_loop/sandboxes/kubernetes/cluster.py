"""Talks to one namespace of a cluster, in plain JSON.

The client's typed models cost two seconds and 50 MB to import. The client itself is an optional extra, so it is
imported where it is used: the back end must load without it, to say that it is missing.
"""

import contextlib
import json
import os
from functools import cache
from typing import TYPE_CHECKING, Any

import urllib3

from feature_loop.errors import RalphError, Trouble, UsageError
from feature_loop.text import one_line

if TYPE_CHECKING:
    from kubernetes.client import ApiClient
    from websocket import WebSocket

_TIMEOUT: dict[str, Any] = {"_request_timeout": 20}  # seconds
_GROUPS = {"pods": "api/v1", "networkpolicies": "apis/networking.k8s.io/v1"}


class Unanswered(Trouble):
    """The API server could not be reached, or failed."""


class ClusterRefused(RalphError):
    """The API server answered, and said no."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"The cluster refused: {message}")
        self.status = status


def resolve(context: str | None, namespace: str | None) -> tuple[str, str]:
    """Return the names of the context and the namespace, with the kubeconfig's defaults for those not given."""
    from kubernetes import config as kubeconfig

    try:
        contexts, current = kubeconfig.list_kube_config_contexts(config_file=_kubeconfig())
    except Exception as error:  # it raises whatever reading the file does
        raise UsageError(f"No kubeconfig can be read: {one_line(str(error))} Set KUBECONFIG.") from error
    chosen = current
    if context:
        chosen = next((entry for entry in contexts if entry["name"] == context), None)
    if not chosen:
        names = ", ".join(entry["name"] for entry in contexts)
        raise UsageError(
            f"The kubeconfig has no context `{context}`. Set `sandbox.kubernetes.context` to one of: {names}."
        )
    return chosen["name"], namespace or chosen["context"].get("namespace") or "default"


def _kubeconfig() -> str:
    return os.environ.get("KUBECONFIG") or "~/.kube/config"  # the client reads the variable only at its import


class Cluster:
    """The requests that ralph makes of one namespace."""

    def __init__(self, context: str | None, namespace: str | None) -> None:
        self.context, self.namespace, self._client = _connect(_kubeconfig(), context, namespace)

    def get(self, kind: str, name: str) -> Any:
        """Return an object, or None if there is none."""
        try:
            return json.loads(self.request("GET", self._path(kind, name)))
        except ClusterRefused as refusal:
            if refusal.status == 404:
                return None
            raise

    def pods(self, labels: dict[str, str]) -> list[Any]:
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        return list(json.loads(self.request("GET", self._path("pods"), labelSelector=selector))["items"])

    def create(self, kind: str, manifest: Any) -> Any:
        return json.loads(self.request("POST", self._path(kind), manifest))

    def delete_pod(self, name: str) -> None:
        """Delete a pod with no grace, or a dead node's would stay for ever.

        No name is used twice, so one that lingers confuses nobody.
        """
        try:
            self.request("DELETE", self._path("pods", name), gracePeriodSeconds="0")
        except ClusterRefused as refusal:
            if refusal.status != 404:
                raise

    def log(self, pod: str, container: str, lines: int) -> str:
        path = self._path("pods", f"{pod}/log")
        return self.request("GET", path, container=container, tailLines=str(lines)).decode(errors="replace")

    def may(self, verb: str, kind: str) -> bool:
        """Ask whether the context has this right in the namespace."""
        resource, _, subresource = kind.partition("/")
        group = "networking.k8s.io" if resource == "networkpolicies" else ""
        asked = {
            "namespace": self.namespace,
            "verb": verb,
            "group": group,
            "resource": resource,
            "subresource": subresource,
        }
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        review = json.loads(self.request("POST", path, {"spec": {"resourceAttributes": asked}}))
        return bool(review["status"]["allowed"])

    def attach(self, pod: str, container: str, argv: list[str]) -> "WebSocket":
        """Start a command in a pod, and return a connection of its own, which no other thread shares."""
        from kubernetes.stream.ws_client import create_websocket, get_websocket_url

        _, url, headers, *_ = self._serialize("GET", self._path("pods", f"{pod}/exec"), None, {})
        query = [
            ("container", container),
            ("command", argv),
            *((name, "true") for name in ("stdin", "stdout", "stderr")),
        ]
        socket: WebSocket = create_websocket(self._client.configuration, get_websocket_url(url, query), headers)
        return socket

    def request(self, method: str, path: str, body: Any = None, **query: str) -> bytes:
        """Make a request, and return the answer's body. Raises Unanswered or ClusterRefused."""
        from kubernetes.client.exceptions import ApiException

        try:
            response = self._client.call_api(*self._serialize(method, path, body, query), **_TIMEOUT)
            content = bytes(response.read())
        except (urllib3.exceptions.HTTPError, ApiException, OSError) as error:
            cause = one_line(str(getattr(error, "reason", None) or error), 200)
            raise Unanswered(f"The cluster of the context `{self.context}` does not answer: {cause}") from error
        if response.status < 400:
            return content
        message = one_line(content.decode(errors="replace"), 600)
        with contextlib.suppress(ValueError, KeyError, TypeError):
            message = one_line(json.loads(content)["message"], 600)
        if response.status >= 500 or response.status == 429:
            raise Unanswered(f"The cluster of the context `{self.context}` failed: {message}")
        if response.status == 401:
            message = f"{message}. Log in again to the context `{self.context}`."
        raise ClusterRefused(response.status, message)

    def _serialize(self, method: str, path: str, body: Any, query: dict[str, str]) -> Any:
        headers = {"Content-Type": "application/json"}
        return self._client.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params=headers,
            body=body,
            auth_settings=["BearerToken"],
        )

    def _path(self, kind: str, name: str = "") -> str:
        return f"/{_GROUPS[kind]}/namespaces/{self.namespace}/{kind}/{name}".rstrip("/")


@cache
def _connect(file: str, context: str | None, namespace: str | None) -> tuple[str, str, "ApiClient"]:
    """Load a context, once in each process. `file` is part of the cache's key."""
    from kubernetes import config as kubeconfig
    from kubernetes.client import ApiClient, Configuration

    context, namespace = resolve(context, namespace)
    settings = Configuration()
    try:
        kubeconfig.load_kube_config(file, context, client_configuration=settings, persist_config=False)
    except Exception as error:  # a login plugin may raise anything
        raise UsageError(f"The context `{context}` cannot be used: {one_line(str(error))}") from error
    return context, namespace, ApiClient(settings)
