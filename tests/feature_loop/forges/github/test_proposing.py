"""One pull request a feature, whatever happens; and the wrap-ups."""

import pytest

from feature_loop.errors import RalphError
from feature_loop.forges.base import Proposal, Unreachable
from feature_loop.forges.github.body import LARGEST_BODY
from feature_loop.landing.landed import landings
from feature_loop.project.branch import Branch
from tests.support.github.desk import A, B, C
from tests.support.shop import HEADER, INDEX

pytestmark = pytest.mark.github
BRANCH, ROLLING = "feature/001-auth", "ralph/wrap-ups-main"


def test_a_lost_answer_or_a_lost_state_file_opens_no_second_pull(desk, hub):
    hub.drop_reply("POST .*/pulls")
    with pytest.raises(Unreachable):
        desk.propose()
    head = desk.propose()

    desk.project.state.path.unlink()
    desk.project.state.copy.unlink()
    Branch(desk.project, A).delete(head)
    desk.restart()
    desk.forge.recall(A)
    assert Branch(desk.project, A).tip() == head
    desk.propose(text="More")

    assert (len(hub.pulls), desk.record().pull.number) == (1, 1)


def test_a_merged_pull_is_known_though_its_body_was_rewritten(desk, hub):
    desk.propose()
    hub.pulls[0].body = "In my own words"
    hub.merge_by_hand(1, "squash")

    desk.propose(text="A fix that came too late")

    assert (len(hub.pulls), list(landings(desk.project))) == (1, [A])


def test_nobodys_commits_are_pushed_over(desk, hub):
    squatter = hub.push_commit("feature/002-cart", {"mine.txt": "Mine"})
    with pytest.raises(RalphError, match="not ralph's"):
        desk.propose(B)
    desk.propose()
    theirs = hub.push_commit(BRANCH, {"theirs.txt": "Theirs"})

    desk.forge.propose(Proposal(A, desk.commit(text="Ours"), "Body"))
    assert hub.tip(BRANCH) == theirs
    assert hub.bare.contains(desk.propose(text="Ours"), theirs)

    clash = hub.push_commit(BRANCH, {f"{A}.txt": "Theirs"})
    with pytest.raises(RalphError, match=f"conflicts with {clash[:12]} in {A}.txt"):
        desk.propose(text="Ours again")
    desk.forge.retire(A)
    assert (hub.tip(BRANCH), hub.tip("feature/002-cart")) == (clash, squatter)


def test_a_huge_body_is_cut_and_what_people_added_stays(desk, hub):
    desk.propose()
    hub.pulls[0].body = f"Above\n{hub.pulls[0].body}\nBelow"

    desk.propose(text="## Changes\n\n" + "a ✓ line\n" * 20_000 + "## Gates\n\nThey passed.")

    body = hub.pulls[0].body
    assert len(body.encode()) <= LARGEST_BODY
    assert all(words in body for words in ("Above", "Cut to fit", "They passed.", "Below"))


def index(*complete, extra=""):
    return (
        HEADER
        + "".join(f"| {f} | x | {'Complete' if f in complete else 'Pending'} | P1 | - |\n" for f in (A, B, C))
        + extra
    )


def wrap_up(desk, feature):
    repo, learnings = desk.project.repo, desk.project.config.learnings_path

    def write(base):
        rows = repo.read(base, INDEX).replace(f"{feature} | x | Pending", f"{feature} | x | Complete")
        return repo.commit_texts(
            base, {INDEX: rows, learnings: f"{repo.read(base, learnings) or ''}- {feature}\n"}, "Wrap"
        )

    desk.forge.publish(write)


def test_the_rolling_pull_outlives_a_squash_and_a_closing(desk, hub):
    hub.push_commit("main", {INDEX: index()})
    hub.protect(reviews=1, ruleset=True)
    wrap_up(desk, A)
    hub.merge_by_hand(1, "squash")
    wrap_up(desk, B)
    hub.close(2)
    wrap_up(desk, C)

    assert [pull.state for pull in hub.pulls] == ["MERGED", "CLOSED", "OPEN"]
    merged = hub.merge_by_hand(3, "squash")
    assert hub.show(merged, INDEX) == index(A, B, C)
    assert hub.show(merged, desk.project.config.learnings_path) == f"- {A}\n- {B}\n- {C}\n"


def test_the_rolling_pull_keeps_what_people_wrote_on_the_base(desk, hub):
    learnings, row = desk.project.config.learnings_path, "| FEAT-004-new | x | Pending | P1 | - |\n"
    hub.push_commit("main", {INDEX: index()})
    hub.protect(reviews=1)
    wrap_up(desk, C)
    hub.push_commit("main", {INDEX: index(extra=row), learnings: "- By a person\n"})
    assert hub.conflicts(hub.pulls[0])

    wrap_up(desk, A)

    merged = hub.merge_by_hand(1)
    assert hub.show(merged, INDEX) == index(A, C, extra=row)
    assert hub.show(merged, learnings) == f"- By a person\n- {C}\n- {A}\n"


def test_a_branch_name_that_cannot_be_made_is_an_error_and_no_loop(desk, hub):
    hub.push_commit("ralph", {})
    hub.protect(reviews=1)

    with pytest.raises(RalphError, match="'refs/heads/ralph' exists"):
        wrap_up(desk, A)
    assert len(hub.pushes) == 1
