"""The base's rules are read before anything is spent, and what is pushed keeps to them."""

import pytest

from feature_loop.config import MergeConfig
from feature_loop.errors import UsageError
from feature_loop.forges.github.client import connect
from feature_loop.forges.github.protection import check_rules
from tests.support.github.desk import A
from tests.support.signing import unsigned

pytestmark = pytest.mark.github


def test_each_mismatch_is_refused_with_its_cure(desk, hub):
    def refusal(method="merge", signs=False, **rules):
        hub.protect(**rules)
        with pytest.raises(UsageError) as raised:
            check_rules(connect(desk.project.repo), "main", MergeConfig(auto=True, method=method), signs)
        return str(raised.value)

    for ruleset in (False, True):
        both = refusal(ruleset=ruleset, signatures=True, linear_history=True)
        assert "git config commit.gpgsign true" in both
        assert "requires a linear history. Set `merge: {method: squash}`" in both
        assert check_rules(connect(desk.project.repo), "main", MergeConfig(method="squash"), signs=True) is None
    assert "Set `merge: {method: merge}`" in refusal("squash", ruleset=True, methods=("merge",))
    assert "allow squashing" in refusal(ruleset=True, methods=("rebase",))
    assert "merge each pull request yourself" in check_rules(connect(desk.project.repo), "main", MergeConfig(), True)
    assert {request.version for request in hub.requests} == {"2022-11-28"}


def test_a_review_that_a_ruleset_wants_is_named_though_github_gives_no_decision(desk, hub):
    hub.protect(ruleset=True, reviews=1, hides_decision=True)
    desk.propose()
    desk.approve()

    assert "requires an approving review" in desk.poll().reason


def test_a_signer_that_fails_for_an_update_stops_the_run_and_nothing_is_pushed(keys, desk, hub):
    keys.use_ssh()
    desk.propose()
    desk.approve()
    hub.push_commit("main", {"news": "1"})
    assert desk.poll().waiting_for == "queue"
    keys.ssh_key.unlink()
    pushes = hub.pushes

    assert not desk.forge.merge(desk.candidate())

    assert "cannot sign" in desk.project.state.read().ledger.trouble
    assert (desk.record().cause, hub.pushes) == ("trouble", pushes)


def test_a_pull_that_was_pushed_unsigned_is_replaced_and_lands(keys, team, hub):
    team.configure(merge={"grace_seconds": 0, "poll_seconds": 0.3, "message": "feat: {title}"})
    team.add(A, title="Add a login")
    hub.publish()
    team.ralph("orchestrator", "--no-wait", code=2)
    team.ralph("approve", A)
    hub.protect(ruleset=True, signatures=True)
    assert "takes only signed commits" in team.run(code=64)
    keys.use_ssh()
    news, earlier = hub.push_commit("main", {"news": "1"}), len(hub.pushes)

    team.ralph("orchestrator")

    pull, wrap_ups = hub.pulls
    assert (pull.state, pull.title) == ("MERGED", "feat: add a login")
    assert wrap_ups.title == "chore: wrap-ups of finished features (backlog)"
    pushed = [new for _, _, new in hub.pushes[earlier:] if new.strip("0")]
    # The scripted server, unlike GitHub, does not sign its merges.
    assert unsigned(hub.bare.path, *pushed, f"^{news}") == ["feat: add a login (#1)"]
    subjects = hub.bare.git("log", "--format=%s", f"{news}..{wrap_ups.head}").splitlines()
    assert [subject for subject in subjects if not subject.startswith(("feat: ", "chore: "))] == ["Build it"]
