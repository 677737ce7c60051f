"""`ralph try`, in a container."""

import pytest

from tests.support import trying

pytestmark = pytest.mark.docker


@pytest.mark.long
def test_a_feature_is_tried_by_hand_with_the_network_closed(contained):
    shop = contained
    trying.build(shop)
    shop.sandbox(allow_hosts=[])
    trying.check_command(shop)
    trying.check_terminal(shop)
    trying.check_server(shop)
    shop.sandbox(allow_hosts=["packages.test"])  # with a proxy, whose network the container joins
    before = trying.traces(shop)

    trying.check_server(shop)

    devices = shop.ralph("try", "1", "--", "cat", "/proc/net/dev")
    assert "lo:" in devices and "eth" not in devices
    assert trying.traces(shop) == before and shop.leftovers() == []
