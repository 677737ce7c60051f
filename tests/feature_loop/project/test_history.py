"""Tidying keeps the tree and everyone's own commits, and folds ralph's away."""

import random
from dataclasses import replace

import pytest

from feature_loop.config import Config, SandboxConfig
from feature_loop.git.commits import Commit
from feature_loop.git.worktrees import CheckoutInTheWay
from feature_loop.project.branch import Branch, Conflict
from feature_loop.project.history import History
from feature_loop.project.project import Project
from feature_loop.project.workspace import Workspace
from feature_loop.sandboxes.base import Cancellation
from tests.support.shop import DECIDED

A = "FEAT-001-auth"
SPEC = f"docs/features/{A}/spec.md"


class Bench:
    def __init__(self, shop):
        shop.add(A)
        self.shop = shop
        self.project = Project(str(shop.root), Config(sandbox=SandboxConfig(kind="host")), "main")
        self.repo = self.project.repo
        self.branch = Branch(self.project, A)
        self.history = History(self.project, A)
        self.branch.create()

    def agent(self, message, files):
        self.branch.take_in(commit := self.repo.commit_texts(self.branch.tip(), files, message))
        return commit

    def checkpoint(self, files):
        return self.agent(self.branch.message("implement, call 1"), files)

    def person(self, files):
        self.shop.git("switch", "-q", self.branch.name)
        self.shop.commit(files)
        self.shop.git("switch", "-q", "main")
        return self.branch.tip()

    def base_gains(self, files, resolution=None):
        self.shop.commit(files)
        try:
            self.branch.catch_up()
        except Conflict as conflict:
            tip = self.branch.tip()
            resolved = {path: self.repo.store(resolution) for path in conflict.paths}
            tree = self.repo.edit_tree(self.repo.merge(tip, conflict.commit).tree, resolved)
            self.branch.take_in(self.repo.commit(tree, [tip, conflict.commit], "Merge"))
            self.branch.record_fork_point()

    def tidy(self):
        """Returns the subjects, oldest first."""
        before = self.branch.tip()
        self.history.tidy("The whole feature")
        tip = self.branch.tip()
        assert self.repo.changed(before, tip) == []
        self.history.tidy("The whole feature")
        assert self.branch.tip() == tip
        return [Commit.read(self.repo, commit).subject for commit in self.commits()]

    def commits(self):
        return self.shop.git("rev-list", "--reverse", "--topo-order", f"main..{self.branch.name}").split()

    def files_of(self, commit):
        return self.repo.changed(f"{commit}^", commit)


@pytest.fixture
def bench(shop):
    return Bench(shop)


def test_ralphs_commits_go_into_the_agents_and_a_later_round_keeps_the_ids(bench):
    first = bench.agent("First", {"a": "1"})
    bench.checkpoint({"left": "over"})
    bench.agent(f"{A}: begin the implement phase", {"status": "as a release wrote it"})
    second = bench.agent(f"{A}: second\n\nWhy.\n\nSigned-off-by: A <a@example.com>", {"b": "2"})
    bench.branch.write({"spec.md": "Answered"}, "record an answer")

    assert bench.tidy() == ["First", f"{A}: second"]
    proposed = bench.commits()
    old, new = Commit.read(bench.repo, second), Commit.read(bench.repo, proposed[1])
    assert proposed[0] == first
    assert (new.author, new.message) == (old.author, f"{old.message}Assisted-by: ralph ({A})\n")

    bench.agent("Third", {"c": "3"})
    bench.checkpoint({"more": "x"})
    assert bench.tidy() == ["First", f"{A}: second", "Third"]
    assert bench.commits()[:2] == proposed


def test_an_agent_that_commits_under_its_own_name_is_not_taken_for_a_person(bench):
    bench.checkpoint({"design": "1"})
    commit = Commit.read(bench.repo, bench.repo.commit_texts(bench.branch.tip(), {"a": "1"}, "Build it"))
    bench.branch.take_in(replace(commit, author="Agent <agent@example.com> 1700000000 +0100").write(bench.repo))
    bench.checkpoint({"left": "over"})

    assert bench.tidy() == ["Build it"]
    assert Commit.read(bench.repo, bench.branch.tip()).author == "Agent <agent@example.com> 1700000000 +0100"


def test_a_branch_is_known_for_ralphs_by_its_reflog_and_in_a_fresh_clone_by_its_trailer(bench, shop):
    bench.agent("Build it", {"a": "1"})
    shop.git("update-ref", "-d", f"refs/ralph/{bench.branch.name}/fork")
    assert bench.branch.foreign_commits() == 0
    shop.git("reflog", "expire", "--expire=all", "--all")
    assert bench.branch.foreign_commits() == 1

    bench.checkpoint({"b": "2"})
    bench.tidy()
    shop.git("reflog", "expire", "--expire=all", "--all")
    assert bench.branch.foreign_commits() == 0


def test_work_with_no_commit_of_the_agents_is_one_commit_and_lands_as_one(bench):
    bench.checkpoint({"a": "1"})
    bench.base_gains({"news": "1"})
    untidy = bench.checkpoint({"b": "2"})

    assert bench.history.to_merge(untidy, "The whole feature") is None
    assert bench.tidy() == ["The whole feature"]


def test_commits_are_replayed_past_a_conflict_with_its_resolution(bench, shop):
    bench.agent("Apart", {"a": "1"})
    bench.agent("Clashes", {"app.txt": "ours\n"})
    bench.agent("Clashes again", {"app.txt": "ours again\n"})
    bench.base_gains({"app.txt": "theirs\n", "news": "1"}, resolution="both\n")
    bench.agent("After", {"b": "2"})

    assert bench.tidy() == ["Apart", "Clashes", "After"]
    assert [bench.files_of(commit) for commit in bench.commits()] == [["a"], ["app.txt"], ["b"]]
    assert "Clashes again" in Commit.read(bench.repo, bench.commits()[1]).message
    assert bench.branch.fork_point() == shop.git("rev-parse", "main")


def test_a_persons_commit_gets_none_of_the_agents_work_and_no_mark(bench):
    bench.agent("First", {"a": "1"})
    bench.checkpoint({"before": "1"})
    bench.person({"mine": "1"})
    bench.checkpoint({"after": "1"})
    bench.base_gains({"news": "1"})

    assert bench.tidy() == ["First", "By the user", f"{A}: more of the agent's work"]
    first, mine, last = bench.commits()
    assert [bench.files_of(commit) for commit in (first, mine, last)] == [["a", "before"], ["mine"], ["after"]]
    assert Commit.read(bench.repo, mine).message == "By the user\n"
    assert bench.history.to_merge(last, "") == mine


@pytest.mark.parametrize("why", ["signed", "pushed"])
def test_what_is_signed_or_pushed_stays(bench, shop, why):
    bench.checkpoint({"a": "1"})
    fixed = bench.repo.commit_texts(bench.branch.tip(), {"b": "2"}, "Fixed")
    if why == "signed":
        text = bench.repo.text(fixed).replace("\n\n", "\ngpgsig -----BEGIN-----\n \n tree x\n -----END-----\n\n", 1)
        fixed = bench.repo.git("hash-object", "-t", "commit", "-w", "--stdin", stdin=text.encode())
    else:
        shop.git("update-ref", f"refs/remotes/origin/{bench.branch.name}", fixed)
    bench.branch.take_in(fixed)
    for number in "12":
        bench.checkpoint({f"c{number}": "3"})
        bench.base_gains({"news": number})
    bench.agent("Last", {"d": "4"})
    bench.checkpoint({"e": "5"})

    assert bench.tidy()[1:] == ["Fixed", f"{A}: merge main", "Last"]
    assert bench.commits()[1] == fixed


def test_a_branch_that_is_checked_out_is_not_moved(bench, shop):
    tip = bench.checkpoint({"a": "1"})
    shop.git("switch", "-q", bench.branch.name)

    with pytest.raises(CheckoutInTheWay):
        bench.tidy()
    assert bench.branch.tip() == tip


def test_work_found_in_the_worktree_goes_onto_the_tidy_line(bench, shop):
    def workspace():
        return Workspace(bench.project, A, bench.branch, Cancellation())

    first, place = workspace(), shop.worktree(A)
    first.load()
    (place / "a").write_text("1\n")
    (place / "key.pem").write_text("-----BEGIN PRIVATE KEY-----\n")
    first.save("implement, call 1")
    first.close()
    bench.tidy()
    proposed = bench.branch.tip()

    (place / "a").write_text("2\n")
    shop.git("commit", "-qam", "In the worktree", cwd=place)
    (place / "b").write_text("3\n")
    for _ in range(2):
        again = workspace()
        again.recover()
        again.close()

    assert bench.commits()[0] == proposed
    assert [bench.files_of(commit) for commit in bench.commits()] == [["a"], ["a"], ["b"]]
    assert bench.tidy() == ["In the worktree"]
    assert bench.repo.read(bench.branch.tip(), "a") == "2\n"


def test_the_users_next_edit_of_a_one_file_spec_still_merges_with_the_agents(bench, shop):
    shop.git("rm", "-q", SPEC)
    shop.git("commit", "-qm", "Make it one file")
    single = f"docs/features/{A}.md"
    bench.base_gains({single: "One\n\nTwo\n\nThree\n"})
    bench.branch.take_documents()
    bench.agent("Decide", {SPEC: f"One\n\nTwo\n\nThree\n{DECIDED}"})
    assert bench.tidy() == ["Decide"]

    shop.commit({single: "First\n\nTwo\n\nThree\n"})
    bench.branch.take_documents()

    assert bench.branch.read("spec.md") == f"First\n\nTwo\n\nThree\n{DECIDED}"
    assert bench.tidy() == ["Decide"]


@pytest.mark.parametrize("seed", range(3))
def test_any_history_ends_as_a_line_of_the_agents_commits(bench, shop, seed):
    chance, subjects = random.Random(seed), []
    for step in range(12):
        files = {chance.choice("abc"): str(step)}
        match chance.choice(["agent", "agent", "checkpoint", "base", "alongside", "tidy"]):
            case "agent":
                subjects.append(f"Step {step}.")
                bench.agent(subjects[-1], files | {f"own{step}": ""})
            case "alongside":
                subjects.append(f"Step {step}.")
                commit = bench.repo.commit_texts(bench.branch.tip(), {f"own{step}": ""}, subjects[-1])
                bench.branch.write({"note.md": str(step)}, "record an answer")
                bench.branch.take_in(commit)
            case "checkpoint":
                bench.checkpoint(files)
            case "base":
                bench.base_gains(files, resolution=f"both {step}")
            case "tidy":
                bench.tidy()

    assert bench.tidy() == (subjects or ["The whole feature"])
    assert shop.git("rev-list", "--merges", bench.branch.name) == ""
    for commit, subject in zip(bench.commits(), subjects, strict=False):
        assert [path for path in bench.files_of(commit) if path.startswith("own")] == [f"own{subject[5:-1]}"]
        assert not any("<<<<<<<" in (bench.repo.read(commit, name) or "") for name in "abc")
