"""On GitHub the branch is tidied before each push, and what was pushed stays."""

import pytest

from tests.scenarios.test_history import UNCOMMITTED, A, B

pytestmark = pytest.mark.github


@pytest.mark.long
def test_only_the_agents_commits_a_landing_and_a_wrap_up_reach_the_base(shop, hub):
    shop.configure(forge="github", merge={"poll_seconds": 0.3, "grace_seconds": 0})
    shop.add(A, title="Add a login")
    shop.add(B, title="Add a cart", needs=A)
    shop.script(A, implement="honest; echo over >left.txt", fix="echo 1 >b; git add b; git commit -qm Mend; echo 2 >c")
    shop.script(B, implement=UNCOMMITTED)
    hub.publish()
    start = hub.tip()
    shop.ralph("orchestrator", "--no-wait", code=2)
    pushed = hub.pull_for("feature/001-auth").head
    shop.ralph("reject", A, "-m", "Mend it.")

    shop.ralph("orchestrator", "--auto-merge")

    subjects = hub.bare.git("log", "--topo-order", "--reverse", "--format=%s", f"{start}..main").splitlines()
    landings = [f"{A}: Add a login (#1)", f"{A}: wrap up", f"{B}: Add a cart (#2)", f"{B}: wrap up"]
    assert subjects == ["Build it", "Mend", *landings]
    assert pushed in hub.bare.git("rev-list", "main")
    message = hub.bare.git("log", "-1", "--format=%b", "main~3")
    assert message.startswith("Do a thing.\n\n") and f"Assisted-by: ralph (claude)\nRalph-Feature: {A}\n" in message
