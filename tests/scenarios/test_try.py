"""`ralph try`, on the host."""

from tests.support import trying


def test_a_feature_is_tried_by_hand_and_nothing_remains(shop):
    trying.build(shop)
    shop.add("FEAT-002-cart")
    before = trying.traces(shop)

    trying.check_command(shop)
    trying.check_terminal(shop)
    trying.check_server(shop)
    unbuilt = shop.ralph("try", "2", code=64)
    in_a_pod = shop.ralph("try", "1", "--sandbox", "kubernetes", code=64)

    assert "no code yet" in unbuilt and "ralph orchestrator" in unbuilt and "--sandbox docker" in in_a_pod
    assert trying.traces(shop) == before
