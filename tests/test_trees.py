"""ralph reads and writes trees itself. Whatever it makes of them, git must agree."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from feature_loop.errors import GitError
from feature_loop.repo import Repo
from feature_loop.trees import Entry

# Names that sort differently as files and as folders, and one that is not UTF-8.
PATHS = st.lists(st.sampled_from(["a", "a.b", "a0", "é\n", "\udcff"]), min_size=1, max_size=3).map("/".join)
EDITS = st.lists(st.tuples(PATHS, st.sampled_from([None, "100644", "100755", "120000"])), max_size=8)


@pytest.fixture(params=["sha1", "sha256"])
def repo(request, tmp_path):
    Repo(tmp_path).git("init", "-q", f"--object-format={request.param}")
    return Repo(tmp_path)


@settings(derandomize=True, deadline=None, max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(first=EDITS, second=EDITS)
def test_edits_listings_and_comparisons_are_gits_own(repo, first, second):
    blob, trees = repo.store("text").oid, [repo.git("mktree")]
    for edits in (first, second):
        tree = trees[-1]
        for path, mode in edits:
            tree = repo.edit_tree(tree, {path: mode and Entry(mode, blob)})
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
