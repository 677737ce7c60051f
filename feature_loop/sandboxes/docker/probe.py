"""Finds out what runs in an image, for a user like the sandbox's: not root, and unknown to the image."""

import time
from collections.abc import Callable, Sequence

import docker
from docker.errors import APIError
from docker.types import LogConfig

from feature_loop.errors import Stopped
from feature_loop.sandboxes.docker.engine import remove_labelled
from feature_loop.store.process import Process

PROBER = "ralph.prober"  # a label: the process that made the container
_PATIENCE_SECONDS = 120


def complaint(
    client: docker.DockerClient, image: str, argv: Sequence[str], cancelled: Callable[[], bool]
) -> str | None:
    """None if the command succeeds, else why it did not."""
    for owner in {found["Labels"][PROBER] for found in client.api.containers(all=True, filters={"label": PROBER})}:
        if not Process.from_label(owner).find():
            remove_labelled(client, {PROBER: owner})
    container = client.containers.create(
        image,
        labels={PROBER: Process.current().label},
        entrypoint=list(argv),
        user="10001:10001",
        working_dir="/",
        environment={"HOME": "/tmp"},
        network_mode="none",
        cap_drop=["ALL"],
        security_opt=["no-new-privileges"],
        use_config_proxy=False,
        healthcheck={"test": ["NONE"]},
        log_config=LogConfig(type="json-file"),  # the engine's default may be one that cannot be read back
    )
    try:
        try:
            container.start()
        except APIError as error:
            return str(error.explanation)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (state := client.api.inspect_container(str(container.id))["State"])["Running"]:
            if cancelled():
                raise Stopped
            if time.monotonic() > deadline:
                return f"It was still running after {_PATIENCE_SECONDS} seconds."
            time.sleep(0.02)
        if state["ExitCode"] == 0:
            return None
        return container.logs(tail=10).decode(errors="replace").strip() or f"It exited with {state['ExitCode']}."
    finally:
        container.remove(v=True, force=True)
