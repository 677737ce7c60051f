"""Nothing that is held back reaches GitHub."""

import pytest

from tests.support.github.desk import A

pytestmark = pytest.mark.github
KEY = "model-key-7Hq2Lm9Zr4"


def test_no_commit_that_is_pushed_has_what_was_held_back(team, hub):
    team.env["ANTHROPIC_API_KEY"] = KEY
    team.add(A)
    hub.publish()
    work = 'echo MODE=scratch >.env; echo "$ANTHROPIC_API_KEY" >>app.txt; honest; git commit --amend -qF app.txt'
    team.script(A, implement=work, fix="true")

    team.ralph("orchestrator", "--no-wait", code=2)

    pushed = hub.bare.git("log", "--all", "-p", "-m")
    assert "REMOVED_BY_RALPH" in pushed and KEY not in pushed and "MODE=scratch" not in pushed
