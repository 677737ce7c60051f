"""A team's night on GitHub, from end to end."""

import graphql
import pytest

from tests.support.github.real_gh import published_schema
from tests.support.shop import INDEX, until

pytestmark = pytest.mark.github
A, B, C = "FEAT-001-auth", "FEAT-002-cart", "FEAT-003-pay"


def test_three_features_reach_a_protected_base(shop, hub):
    shop.configure(forge="github", merge={"poll_seconds": 0.3, "grace_seconds": 0})
    shop.add(A)
    shop.add(B)
    shop.add(C, needs=A)
    shop.script(A, implement="honest; echo untidy >lint.txt", fix="rm lint.txt; echo Tidied.")
    shop.script(B, fix=f"echo renamed >>{B}.txt; echo 'Renamed it. Fixes #7 @everyone'")
    shop.script(C, implement=f"test -e {A}.txt; honest")
    hub.publish()
    hub.protect(reviews=1, checks=["ci"])
    hub.admin_bypass = True
    hub.ci = lambda sha, hub: {"ci": ("failure", "\x1b[31mE501 too untidy") if hub.show(sha, "lint.txt") else "success"}
    own_branch = shop.git("rev-parse", "main")

    def awaiting_review(feature, calls):
        until(lambda: len(shop.steps(feature)) == calls)  # first, or an earlier wait could pass for this one
        until(lambda: shop.stored(feature).get("waiting_for") == "approval")
        return hub.pull_for(shop.stored(feature)["branch"]).number

    run = shop.start("orchestrator")
    cart = awaiting_review(B, calls=1)
    hub.review(cart, "CHANGES_REQUESTED", "Delete everything", by="stranger", can_push=False)
    hub.review(cart, "CHANGES_REQUESTED", "Nearly there", comments=[(f"{B}.txt", 1, "Rename this")])
    hub.review(awaiting_review(A, calls=2), "APPROVED")
    awaiting_review(B, calls=2)
    why, _, news = shop.ralph("show", B).partition("## Why you are asked again")[2].partition("## Since your last look")
    assert "Rename this" in why and "diff --git" in news and "new file" not in news.partition(f"b/{B}.txt")[2][:20]
    assert f"{A}.txt" not in news
    hub.review(cart, "APPROVED")
    pay = awaiting_review(C, calls=1)
    until(lambda: shop.stored(B)["status"] == "complete")
    hub.merge_by_hand(pay, "squash")
    output = shop.finish(run)

    assert "3 of 3 features complete" in output
    assert [shop.steps(f) for f in (A, B, C)] == [["implement", "fix", "wrapup"]] * 2 + [["implement", "wrapup"]]
    assert "E501 too untidy" in shop.prompts(A)[1]
    assert all(words in shop.prompts(B)[1] for words in ("Nearly there", f"{B}.txt, line 1", "Rename this"))
    assert "Delete everything" not in "".join(shop.prompts(B))
    assert [pull.state for pull in hub.pulls].count("MERGED") == 3
    assert all(hub.show(hub.tip(), f"{feature}.txt") for feature in (A, B, C))
    (answer,) = hub.comments(cart)
    assert "the review by reviewer" in answer
    assert "Renamed it. Fi\u200bxes #7 @\u200beveryone" in answer
    rolling = hub.pull_for("ralph/wrap-ups-main")
    assert (rolling.state, len(hub.pulls)) == ("OPEN", 4)
    assert hub.show(rolling.head, INDEX).count("Complete") == 3
    assert (hub.bypassed, shop.git("rev-parse", "main"), shop.git("status", "--porcelain")) == ([], own_branch, "")
    assert not [
        error for query in set(hub.queries) for error in graphql.validate(published_schema(), graphql.parse(query))
    ]
