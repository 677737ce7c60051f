"""A pull request whose base is rewritten, or whose spec changes."""

import re
import shlex

import pytest

from tests.support.github.desk import A
from tests.support.shop import INDEX

pytestmark = pytest.mark.github
BRANCH = "feature/001-auth"
SPEC = f"docs/features/{A}/spec.md"


def look(team, code=2):
    return team.ralph("orchestrator", "--no-wait", code=code)


def drop_last_commit(team, hub):
    team.git("reset", "-q", "--hard", "HEAD^")
    hub.bare.git("update-ref", "refs/heads/main", team.git("rev-parse", "main"))


def ever_had_secret(hub, commit):
    return bool(hub.bare.git("log", "--full-history", "--format=%h", commit, "--", "secret.txt"))


@pytest.fixture
def mistaken(team, hub):
    team.add(A)
    team.commit({"secret.txt": "by mistake\n"})
    hub.publish()
    return team


def test_a_commit_dropped_during_the_build_is_never_pushed(mistaken, hub):
    before = mistaken.git("rev-parse", "main^")
    mistaken.script(A, implement=f"honest; git --git-dir={hub.bare.path} update-ref refs/heads/main {before}")

    look(mistaken)

    assert not ever_had_secret(hub, hub.tip(BRANCH))


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.long
def test_a_dropped_commit_leaves_the_pull_and_nobodys_commits_are_overwritten(mistaken, hub, shared):
    look(mistaken)
    drop_last_commit(mistaken, hub)
    if shared:
        hub.push_commit(BRANCH, {"theirs.txt": "by a colleague\n"})
        theirs = hub.tip(BRANCH)
        mistaken.run(code=1)
        assert hub.tip(BRANCH) == theirs
        mistaken.git(*shlex.split(re.search(r"`git (.*?)`", mistaken.stored(A)["reason"])[1]))
        mistaken.ralph("resume", A)

    mistaken.run()

    assert [pull.state for pull in hub.pulls] == ["MERGED"]
    assert not ever_had_secret(hub, hub.tip())
    assert ("theirs.txt" in hub.bare.git("ls-tree", "main")) == shared
    assert mistaken.steps(A) == ["implement", "wrapup"]


def test_a_commit_that_an_update_brought_into_the_pull_is_not_merged_once_dropped(team, hub):
    team.add(A)
    hub.publish()
    look(team)
    team.commit({"secret.txt": "by mistake\n"})
    hub.publish()
    team.git("switch", "-q", "--detach", BRANCH)
    team.git("merge", "-q", "main")
    team.git("push", "-q", "origin", f"HEAD:{BRANCH}")
    team.git("switch", "-q", "main")
    look(team)
    drop_last_commit(team, hub)

    team.run()

    assert [pull.state for pull in hub.pulls] == ["MERGED"]
    assert not ever_had_secret(hub, hub.tip())


@pytest.mark.long
def test_a_changed_spec_is_seen_before_the_merge_and_after_it_is_new_work(team, hub):
    team.add(A)
    hub.publish()
    pending, spec = (team.root / INDEX).read_text(), (team.root / SPEC).read_text()
    team.script(A, fix="echo locks >lock.txt")
    look(team)
    team.ralph("approve", A)
    hub.push_commit("main", {SPEC: spec + "\nIt locks.\n"})

    look(team)
    assert (team.steps(A), hub.pulls[0].state) == (["implement", "fix"], "OPEN")
    team.run()

    hub.push_commit("main", {INDEX: pending, SPEC: spec + "\nIt sings.\n"})
    team.run()
    assert [pull.state for pull in hub.pulls] == ["MERGED", "MERGED"]
    assert team.steps(A)[2:] == ["wrapup", "plan", "implement", "wrapup"]


def test_someone_elses_pull_from_a_branch_of_that_name_is_adopted_only_on_request(team, hub):
    team.add(A)
    hub.publish()
    hub.bare.git("update-ref", f"refs/heads/{BRANCH}", hub.tip())
    hub.push_commit(BRANCH, {"theirs.txt": "by a colleague\n"})
    hub.open_pull(BRANCH)

    assert "did not open" in team.run(code=1)
    assert team.steps(A) == []

    team.git(*shlex.split(re.search(r"`git (.*?)`", team.stored(A)["reason"])[1]))
    team.ralph("resume", A)
    team.run()
    assert "colleague" in hub.show(hub.tip(), "theirs.txt")


def test_the_rolling_pull_sheds_a_dropped_commit_and_keeps_its_wrap_ups(mistaken, hub, desk):
    def wrap_up(name):
        page = {f"docs/features/{name}.txt": name}
        desk.forge.publish(lambda base: desk.project.repo.commit_texts(base, page, f"{name}: wrap up"))

    hub.protect(reviews=1)
    wrap_up("first")
    drop_last_commit(mistaken, hub)
    wrap_up("second")

    tip = hub.tip("ralph/wrap-ups-main")
    assert not ever_had_secret(hub, tip)
    added = hub.bare.git("diff", "--name-only", "main", tip).split()
    assert added == ["docs/features/first.txt", "docs/features/second.txt"]
