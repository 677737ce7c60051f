"""An engine in a virtual machine that has less memory than one container is allowed."""

import docker
import pytest

from feature_loop.agents.command import CommandAgent
from feature_loop.config import SandboxConfig
from feature_loop.git.repo import Repo
from feature_loop.sandboxes import backend_for
from tests.support.engine import BASE_IMAGE

pytestmark = pytest.mark.docker


def test_doctor_and_a_run_say_that_the_engine_has_too_little_memory(shop, engine, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", engine.url)
    small = engine.client.info() | {"MemTotal": 2 << 30}
    monkeypatch.setattr(docker.DockerClient, "info", lambda _: small)

    def backend(memory):
        return backend_for(Repo(shop.root), SandboxConfig("docker", BASE_IMAGE, memory=memory))

    def diagnose(memory):
        [finding] = backend(memory).diagnose(lambda: [CommandAgent(["sh"])], ())[0].look()
        return finding

    said = []
    backend("4g").prepare([CommandAgent(["sh"])], shop.root.parent, said.append)

    [warning] = [line for line in said if "virtual machine" in line]
    assert "2.0 GiB of memory for all containers, less than `sandbox.memory`, 4g" in warning
    health, text = diagnose("4g")
    assert health == "warn" and text.endswith(warning)
    assert diagnose("2048MB")[0] == "ok"
