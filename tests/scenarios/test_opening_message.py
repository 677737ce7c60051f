"""What a run says as it begins."""

import pytest

A, B = "FEAT-001-auth", "FEAT-002-cart"


@pytest.mark.long
def test_only_features_without_an_approval_are_said_to_wait_for_one(shop):
    shop.add(A)
    shop.add(B)
    assert f"{A}, {B} will wait for `ralph approve`" in shop.ralph("orchestrator", "--no-wait", code=2)

    shop.ralph("approve", A)
    assert f"--auto-merge, {B} will wait for `ralph approve`" in shop.ralph("orchestrator", "--no-wait", code=2)

    shop.ralph("approve", B)
    assert "will wait" not in shop.ralph("orchestrator", "--no-wait")
