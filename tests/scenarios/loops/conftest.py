import time

import pytest

from feature_loop.sandboxes.base import Cancellation
from tests.scenarios.loops.bench import Bench


@pytest.fixture
def bench(tmp_path):
    project = Bench(tmp_path)
    yield project
    project.close()


@pytest.fixture
def slept(monkeypatch):
    """A loop's waits move the wall clock on, and take no time."""
    naps, real = [], time.time
    monkeypatch.setattr(Cancellation, "sleep", lambda _, seconds: naps.append(seconds) or True)
    monkeypatch.setattr(time, "time", lambda: real() + sum(naps))
    return naps
