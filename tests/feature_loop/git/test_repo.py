"""Reading and editing trees, checked against real git."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from feature_loop.errors import GitError
from feature_loop.git.repo import Entry, Repo

# Names that sort differently as files and as folders, and one that is not UTF-8.
PATHS = st.lists(st.sampled_from(["a", "a.b", "a0", "é\n", "\udcff"]), min_size=1, max_size=3).map("/".join)
EDITS = st.lists(st.tuples(PATHS, st.sampled_from([None, "100644", "100755", "120000"])), max_size=8)


@pytest.fixture(params=["sha1", "sha256"])
def repo(request, tmp_path):
    Repo(tmp_path).git("init", "-q", f"--object-format={request.param}")
    return Repo(tmp_path)


def nested(one, other):
    return one.startswith(f"{other}/") or other.startswith(f"{one}/")


def commit_of(repo, files):
    return repo.commit(repo.edit_tree(repo.git("mktree"), files), [], "One")


@settings(derandomize=True, deadline=None, max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(first=EDITS, second=EDITS)
@pytest.mark.long
def test_edits_listings_and_comparisons_are_gits_own(repo, first, second):
    blob, trees = repo.store("text").oid, [repo.git("mktree")]
    for edits in (first, second):
        tree = trees[-1]
        for path, mode in edits:
            expected = {name: entry for name, entry in repo.files(tree).items() if name != path}
            if mode:
                expected = {name: entry for name, entry in expected.items() if not nested(name, path)}
                expected[path] = Entry(mode, blob)
            tree = repo.edit_tree(tree, {path: mode and Entry(mode, blob)})
            assert repo.files(tree) == expected
            assert repo.read(tree, path) == ("text" if mode in ("100644", "100755") else None)
            assert (repo.files(tree).get(path) or Entry(None, "")).mode == mode
        repo.git("read-tree", tree)
        (repo.common_dir / "index").unlink()
        listing = repo.git("ls-tree", "-rz", tree).encode(errors="surrogateescape")
        repo.git("update-index", "-z", "--index-info", stdin=listing)
        assert repo.git("write-tree") == tree
        trees.append(tree)

    assert repo.changed(*trees[1:]) == sorted(repo.paths("diff-tree", "-r", "--name-only", *trees[1:]))
    assert all(repo.files(tree, path)[path].size == 4 for path in repo.files(tree))


def test_a_written_object_passes_fsck_and_a_path_into_git_is_refused(repo):
    commit = repo.commit(repo.edit_tree(repo.git("mktree"), {"a/b": repo.store("x")}), [], "One")

    assert repo.run("fsck", "--strict", commit).returncode == 0
    for path in ("../x", "a/.GIT/config", "/x"):
        with pytest.raises(GitError, match="cannot be a path"):
            repo.commit_texts(commit, {path: "x"}, "Two")


def test_a_missing_commit_is_no_ancestor_and_a_broken_history_is_an_error(repo):
    first = commit_of(repo, {})
    second = repo.commit_texts(first, {"a": "2"}, "Two")
    third = repo.commit_texts(second, {"a": "3"}, "Three")

    assert repo.is_ancestor(first, third)
    assert not repo.is_ancestor(third, first)
    assert not repo.is_ancestor("1" * len(first), third)
    (repo.common_dir / "objects" / second[:2] / second[2:]).unlink()
    with pytest.raises(GitError, match="merge-base"):
        Repo(repo.root).is_ancestor(first, third)  # the other remembers its answer


def test_threads_share_the_readers_which_start_no_process_for_a_document_and_outlast_a_kill(repo, monkeypatch):
    texts = {f"docs/{number}/spec.md": str(number) for number in range(20)}
    commit = repo.commit_texts(commit_of(repo, {}), texts, "Two")
    repo.close()
    others = set(psutil.Process().children())
    monkeypatch.setattr("feature_loop.git.client.GitClient.run", lambda *args: pytest.fail(f"Started {args}"))

    for _ in range(2):
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(lambda path: repo.read(commit, path), texts)) == list(texts.values())
        assert repo.read(commit, "docs/1.md") is None
        readers = set(psutil.Process().children()) - others
        assert len(readers) == 2
        for reader in readers:
            reader.kill()
            reader.wait()


def test_inherited_variables_do_not_reach_git_but_given_ones_do(repo, monkeypatch):
    commit = commit_of(repo, {"a": repo.store("x")})
    repo.close()
    monkeypatch.setenv("GIT_DIR", os.devnull)
    monkeypatch.setenv("GIT_INDEX_FILE", os.devnull)

    assert repo.read(repo.commit_texts(commit, {"a": "y"}, "Two"), "a") == "y"
    assert repo.git("rev-parse", "--git-path", "index") == ".git/index"
    assert "GIT_PYTHON_REFRESH" not in os.environ


def test_a_command_is_ended_at_its_timeout(repo):
    os.mkfifo(repo.root / "never")

    with pytest.raises(subprocess.TimeoutExpired):
        repo.run("hash-object", "never", seconds=0.1)


def test_a_path_is_not_expanded_and_a_missing_checkout_is_not_taken_for_the_current_one(repo, monkeypatch):
    monkeypatch.chdir(repo.root)
    odd = Repo(repo.root / "$HOME")

    assert odd.run("rev-parse").returncode
    odd.root.mkdir()
    assert odd.git("rev-parse", "--show-prefix") == "$HOME/"
