"""A feature adds the agent's own commits to the base, and at most two more."""

import pytest

A, B = "FEAT-001-auth", "FEAT-002-cart"
UNCOMMITTED = 'echo built >"$RALPH_FEATURE.txt"; sed -i.old "s/\\[ \\]/[x]/" "$DIR/tasks.md"; rm "$DIR/tasks.md.old"'


@pytest.mark.parametrize("method", ["merge", "squash"])
@pytest.mark.long
def test_documents_leftovers_and_a_conflict_leave_no_commits_of_their_own(shop, method):
    shop.configure(merge={"method": method})
    shop.add(A, title="Add a login", spec="# Login\n\nNobody can tell who changed a price.\n")
    shop.add(B, title="Add a cart")
    shop.script(A, implement="echo feature >>app.txt; honest; echo over >left.txt")
    shop.script(B, implement=UNCOMMITTED)
    shop.ralph("orchestrator", "--no-wait", code=2)
    assert "The code has not changed since" in shop.ralph("show", A)
    shop.commit({"app.txt": "one\ntwo\nthree\nuser\n"})
    start = shop.git("rev-parse", "main")

    shop.run()

    assert "resolve" in shop.steps(A)
    ralphs = [f"{A}: Add a login", f"{A}: wrap up", f"{B}: Add a cart", f"{B}: wrap up"]
    agents = ["Build it"] if method == "merge" else []
    assert sorted(shop.git("log", "--format=%s", f"{start}..main").splitlines()) == agents + ralphs
    assert sorted(shop.git("log", "--first-parent", "--format=%s", f"{start}..main").splitlines()) == ralphs
    assert "Nobody can tell who changed a price." in shop.git("log", "--first-parent", "main")
    assert shop.git("show", "main:left.txt", f"main:{B}.txt") == "over\nbuilt"
    assert shop.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
