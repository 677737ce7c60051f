import pytest


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    """The pilot would wait for an idle processor after each key. The tests wait for what they expect to see."""

    async def no_wait(*_, **__):
        pass

    monkeypatch.setattr("textual.app.wait_for_idle", no_wait)
    monkeypatch.setattr("orchestrator.views.dashboard.app._POLL_SECONDS", 0.03)
    monkeypatch.setattr("orchestrator.views.dashboard.app._MESSAGE_SECONDS", 3600)
