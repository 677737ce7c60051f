"""The `cluster` fixture. One worker runs all the tests marked `kubernetes`, so one cluster starts."""

import contextlib
import os

import pytest

from tests.support.cluster import NamedCluster, PrivateCluster

_ENVIRONMENT = dict(os.environ)  # before any test empties it
_NAMING = [f"RALPH_TEST_{part}" for part in ("KUBECONFIG", "CONTEXT", "NAMESPACE", "IMAGE")]
_RUNNING = pytest.StashKey()


@pytest.fixture(scope="session")
def cluster(pytestconfig):
    if any(named := [_ENVIRONMENT.get(name) for name in _NAMING]):
        if not all(named):
            pytest.fail(f"To name a cluster, set all of {', '.join(_NAMING)}.")
        yield NamedCluster(*named, _ENVIRONMENT)
        return
    if obstacle := PrivateCluster.obstacle():
        pytest.skip(obstacle)
    with contextlib.closing(PrivateCluster()) as running:
        pytestconfig.stash[_RUNNING] = running
        yield running


@pytest.hookimpl(tryfirst=True)  # before -m and xdist read the marks
def pytest_collection_modifyitems(items):
    for item in items:
        if "cluster" in item.fixturenames:
            item.add_marker("kubernetes")
        if item.get_closest_marker("kubernetes"):
            item.add_marker(pytest.mark.xdist_group("kubernetes"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    """Each test leaves the cluster as new. The last one ends it, as an idle cluster takes time from other tests."""
    try:
        return (yield)
    finally:
        if item.get_closest_marker("kubernetes") and _RUNNING in item.config.stash:
            last = next(each for each in reversed(item.session.items) if each.get_closest_marker("kubernetes"))
            if item is last:
                item.config.stash[_RUNNING].close()
            else:
                item.config.stash[_RUNNING].reset()
