"""The `hub` fixture. Import it into a conftest.py or a test module."""

import os

import pytest

from tests.support.github.bare import Bare
from tests.support.github.desk import Desk
from tests.support.github.hub import Hub
from tests.support.github.real_gh import gh_env, gh_program
from tests.support.github.server import serving


@pytest.fixture
def hub(shop, tmp_path, private_home, monkeypatch):
    """The shop's origin. The real gh reaches it from this process, and from each ralph that the shop starts."""
    programs = tmp_path / "hub" / "bin"
    programs.mkdir(parents=True)
    (programs / "gh").symlink_to(gh_program())
    hub = Hub(Bare(tmp_path / "hub" / "shop.git"), shop)
    hub.set_origin("https://github.com/acme/shop.git")
    hub.publish()
    with serving(hub) as socket:
        for name, value in gh_env(socket, private_home).items():
            monkeypatch.setenv(name, value)
            shop.env[name] = value
        monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)
        shop.env["PATH"] = f"{programs}{os.pathsep}{shop.env['PATH']}"
        yield hub
        shop.close()  # while its ralphs can still be answered
    assert not hub.crashes, hub.crashes[0]


@pytest.fixture
def desk(shop, hub):
    return Desk(shop)


@pytest.fixture
def team(shop, hub):
    """The shop, set up for GitHub. However slow the machine, no poll or retry comes due by the clock."""
    shop.configure(forge="github", merge={"grace_seconds": 0, "poll_seconds": 3600})
    hub.publish()
    return shop
