"""Which base `ralph check` compares with, and whose settings it takes, in the places where people run it."""

import pytest

from feature_loop.errors import UsageError
from feature_loop.git.repo import Repo
from orchestrator.check.setting import find_settings, own_place
from orchestrator.check.subject import find_subject


def branch(shop, name, files, start="HEAD"):
    shop.git("checkout", "-q", "-b", name, start)
    shop.commit(files)
    return shop.git("rev-parse", "HEAD")


def subject(root, ref="HEAD", base=None):
    return find_subject(Repo(root), ref, base)


def refusal(root, ref="HEAD", base=None):
    with pytest.raises(UsageError) as error:
        subject(root, ref, base)
    return str(error.value)


def settings(shop, ref="HEAD", file=None):
    repo, found = Repo(shop.root), subject(shop.root, ref)
    with own_place(repo, found) as place:
        return find_settings(repo, place, found, file)


def clone(shop, *flags):
    target = shop.root.parent / "clone"
    shop.git("clone", "-q", *flags, shop.root.as_uri(), str(target))
    return target


def test_on_a_branch_the_base_is_the_default_one_and_the_change_starts_at_the_fork(shop):
    fork = shop.git("rev-parse", "HEAD")
    tip = branch(shop, "work", {"a": "1"})
    shop.git("checkout", "-q", "main")
    shop.commit({"b": "2"})
    shop.git("checkout", "-q", "work")
    found = subject(shop.root)

    assert (found.name, found.commit, found.base, found.fork, found.notes) == ("work", tip, "main", fork, [])
    assert found.base_commit == shop.git("rev-parse", "main")
    shop.write({"a": "unsaved"})
    assert subject(shop.root).notes == ["Your uncommitted changes were not judged."]


def test_the_default_branch_may_name_the_base_and_the_branch_under_judgement_may_not(shop):
    branch(shop, "lax", {"ralph.yaml": "base: lax\n"})
    branch(shop, "work", {"a": "1"})
    found = subject(shop.root)
    assert found.base == "main" and "--base lax" in found.notes[0]

    shop.git("checkout", "-q", "lax")  # the user's own checkout may
    assert subject(shop.root, "work").base == "lax"
    shop.git("checkout", "-q", "main")
    shop.configure(base="lax")
    assert subject(shop.root, "work").base == "lax"


def test_in_ci_origins_copy_serves_and_a_shallow_clone_gets_its_cure(shop):
    fork = shop.git("rev-parse", "HEAD")
    branch(shop, "work", {"a": "1"})
    root = clone(shop, "--depth=1")
    shop.git("checkout", "-q", "--detach", cwd=root)
    shop.git("branch", "-q", "-D", "work", cwd=root)
    shop.git("remote", "set-head", "origin", "-d", cwd=root)

    cure = refusal(root).split("`")[1]
    assert cure in refusal(root, base="main") and "fetch-depth: 0" in refusal(root)
    shop.git("fetch", "-q", "--depth=1", "origin", "main:refs/remotes/origin/main", cwd=root)
    assert "git fetch --unshallow" in refusal(root)
    shop.git(*cure.replace("'", "").split()[1:], cwd=root)
    assert {(s.base, s.fork) for s in (subject(root), subject(root, base="main"))} == {("origin/main", fork)}


def test_of_the_base_and_origins_copy_the_nearer_counts(shop):
    root = clone(shop)
    shop.commit({"theirs": "1"})
    shop.git("fetch", "-q", cwd=root)

    def commit_file(name):
        (root / name).write_text("1")
        shop.git("add", name, cwd=root)
        shop.git("commit", "-qm", name, cwd=root)

    shop.git("checkout", "-q", "-b", "work", "origin/main", cwd=root)
    commit_file("mine")
    assert subject(root).base == "origin/main"  # the local one is stale

    shop.git("checkout", "-q", "-B", "main", "work", cwd=root)
    assert subject(root).base == "origin/main"  # on the base: what is not pushed
    shop.git("checkout", "-q", "-b", "more", cwd=root)
    commit_file("more")
    assert subject(root).base == "main"


def test_bad_names_and_nothing_to_compare_are_said_plainly(shop):
    assert "no branch or commit `nope`" in refusal(shop.root, "nope")
    assert "no branch or commit `nope`" in refusal(shop.root, base="nope")
    assert "no branch or commit" in refusal(shop.root, "HEAD:app.txt") + refusal(shop.root, "")
    assert "looks like an option" in refusal(shop.root, "--all")
    assert "looks like an option" in refusal(shop.root, base="--output=x")
    assert "--base OLD" in refusal(shop.root, "a..b")
    assert "Nothing to compare: main is the base" in refusal(shop.root)
    shop.git("checkout", "-q", "-b", "work")
    shop.write({"app.txt": "unsaved"})
    assert "Uncommitted changes are not judged" in refusal(shop.root)
    shop.git("checkout", "-q", "--orphan", "apart")
    shop.commit({"a": "1"})
    assert "no history in common" in refusal(shop.root)


def test_settings_are_the_bases_and_without_any_only_uncommitted_ones_are_trusted(shop):
    lax = "gates: {test: 'true'}\n"
    branch(shop, "work", {"ralph.yaml": lax})
    shop.write({"ralph.yaml": "gates: {edited: 'true'}\n"})
    assert settings(shop).config.gates == shop.config["gates"]

    shop.git("checkout", "-qf", "main")
    shop.git("rm", "-q", "ralph.yaml")
    shop.git("commit", "-qm", "No settings")
    branch(shop, "bare", {"a": "1"})
    with pytest.raises(UsageError, match="found no tests"):
        settings(shop)

    shop.git("checkout", "-q", "main")
    shop.commit({"go.mod": "module shop\n", "web/package.json": '{"scripts": {"typecheck": "tsc"}}'})
    branch(shop, "sly", {"ralph.yaml": lax, "Makefile": "test:\n"})
    found = settings(shop)
    assert (found.source, found.config.sandbox.kind) == ("detected", "docker") and "not trusted" in found.note
    assert "go test" in found.config.gates["go-test"] and "go test" in found.config.verify.tests
    assert "typecheck" not in str(found.config.gates)
    assert settings(shop, file=shop.root / "ralph.yaml").config.gates == {"test": "true"}

    branch(shop, "honest", {"a": "1"}, start="main")
    shop.write({"ralph.yaml": f"\ufeffbase: honest\r\n{lax}"})  # as `ralph init` names the base there
    found = settings(shop)
    assert (found.source, found.config.gates) == ("uncommitted", {"test": "true"})
