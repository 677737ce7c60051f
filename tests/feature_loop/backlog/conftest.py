from collections.abc import Callable

import pytest

SAVED_AS: dict[str, Callable[[str], str]] = {
    "unix": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
}


@pytest.fixture(params=SAVED_AS)
def saved(request: pytest.FixtureRequest) -> Callable[[str], str]:
    """Turns a text into what an editor on each system would save."""
    return SAVED_AS[request.param]
