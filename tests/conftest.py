"""Every test gets a home of its own and an environment with no credentials."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.support.shop import Shop

pytest_plugins = [
    "tests.support.inbox",
    "tests.support.engine",
    "tests.support.service_images",
    "tests.support.cluster_fixture",
    "tests.support.signing",
    "tests.support.toolchains",
]

KEPT_VARIABLES = ("CI", "TMPDIR", "PYTEST_CURRENT_TEST", "PYTEST_XDIST_WORKER")
REAL_ENVIRONMENT = dict(os.environ)
REAL_GIT = shutil.which("git")
NO_GH = Path(__file__).parent / "support" / "github" / "guard"
GIT_CONFIG = """[user]
name = Test
email = test@example.com
[init]
defaultBranch = main
[protocol "https"]
allow = never
[protocol "ssh"]
allow = never
"""


def pytest_configure():
    """A script's `pytest &` ignores SIGINT, and its children would too. ralph's do not, since it sets a handler."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    (home / ".gitconfig").write_text(GIT_CONFIG)
    for name in set(os.environ) - set(KEPT_VARIABLES):
        monkeypatch.delenv(name)
    folders = [Path(sys.executable).parent, NO_GH, Path(REAL_GIT).parent, "/usr/bin", "/bin"]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{home}/no-engine.sock")  # never the machine's own
    monkeypatch.setenv("KUBECONFIG", str(home / "no-cluster.yaml"))  # nor the user's own
    return home


@pytest.fixture
def shop(tmp_path):
    project = Shop(tmp_path)
    yield project
    project.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI everything is installed, so a skip there hides a test."""
    report = yield
    if report.skipped and REAL_ENVIRONMENT.get("CI"):
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
    return report
