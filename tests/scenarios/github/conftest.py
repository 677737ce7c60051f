import pytest

from tests.support.github.desk import Desk
from tests.support.github.fixture import hub

__all__ = ["hub"]


@pytest.fixture
def desk(shop, hub):
    return Desk(shop)


@pytest.fixture
def team(shop, hub):
    """The shop, set up for GitHub. However slow the machine, no poll or retry comes due by the clock."""
    shop.configure(forge="github", merge={"grace_seconds": 0, "poll_seconds": 3600})
    hub.publish()
    return shop
