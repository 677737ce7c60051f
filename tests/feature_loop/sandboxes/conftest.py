import pytest

from feature_loop.sandboxes import KINDS
from tests.support.box import Box, placement_in
from tests.support.engine import BASE_IMAGE


@pytest.fixture(
    params=[pytest.param(kind, marks=() if kind == "host" else getattr(pytest.mark, kind)) for kind in KINDS]
)
def kind(request, monkeypatch):
    """Each kind of sandbox, with its engine or cluster within reach."""
    if request.param == "docker":
        monkeypatch.setenv("DOCKER_HOST", request.getfixturevalue("engine").url)
    if request.param == "kubernetes":
        monkeypatch.setenv("KUBECONFIG", request.getfixturevalue("cluster").env["KUBECONFIG"])
    return request.param


@pytest.fixture
def open_box(request, kind, shop):
    boxes, prepared = [], {}  # written by hand, since `prepare` takes seconds
    if kind == "docker":
        prepared = {"work": BASE_IMAGE, "proxy": BASE_IMAGE}
    if kind == "kubernetes":
        prepared = placement_in(request.getfixturevalue("cluster"))

    def make(copy=(), load=True):
        boxes.append(box := Box(kind, prepared, shop, copy))
        if load:
            box.checkout.load(box.start)
            box.checkout.copy_in()
        return box

    yield make
    for box in reversed(boxes):
        box.sandbox.destroy()


@pytest.fixture
def box(open_box):
    return open_box()
