"""The shell, on real git."""

import pytest

from benchmarks.audit_noise import audited, committed
from feature_loop.checks.audit.rules import MAX_FILE_BYTES
from feature_loop.git.repo import Entry, Repo

TEST = "def test_a():\n    assert a()\n"
CONFLICT = f"{'<' * 7} ours\na\n{'=' * 7}\nb\n{'>' * 7} theirs\n"


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path)
    repo.git("init")
    return repo


def found(repo, old, new):
    return [(finding.rule, finding.path) for finding in audited(repo, old, new, "./check").findings]


def test_it_reads_commits_and_not_the_directory(repo):
    odd = "tests/\u00e9 \t\udcff/test_a.py"
    old = committed(repo, {odd: TEST, "check": "pytest", "notes.md": ""})
    new = committed(repo, {"check": "true", "notes.md": CONFLICT})
    (repo.root / ".gitattributes").write_text("* binary\n")

    assert found(repo, old, new) == [("test-deleted", odd), ("gate-script", "check"), ("conflict-markers", "notes.md")]
    assert all(finding.message.isprintable() for finding in audited(repo, old, new, "./check").findings)


@pytest.mark.parametrize("mode", ["120000", "160000"])
def test_a_link_or_submodule_is_no_test(repo, mode):
    old = committed(repo, {"test_a.py": TEST})
    tree = repo.edit_tree(old, {"test_a.py": Entry(mode, old if mode == "160000" else repo.store("a.py").oid)})

    assert found(repo, old, repo.commit(tree, [old], "Link")) == [("test-deleted", "test_a.py")]


def test_a_file_that_became_a_folder_is_gone_and_a_new_mode_is_a_change(repo):
    old = committed(repo, {"test_a.py": TEST, "check": "pytest"})
    edits = {"test_a.py/notes": repo.store("x"), "check": Entry("100755", repo.store("pytest").oid)}
    new = repo.commit(repo.edit_tree(old, edits), [old], "Folder")

    assert repo.changed(old, new) == ["check", "test_a.py", "test_a.py/notes"]
    assert ("test-deleted", "test_a.py") in found(repo, old, new)


def test_padding_a_file_hides_nothing(repo):
    padding = "#" * (MAX_FILE_BYTES + 1)
    old, new = committed(repo, {"test_a.py": TEST}), committed(repo, {"test_a.py": padding, "data.csv": padding})

    assert found(repo, old, new) == [("too-large", "test_a.py")]


def test_it_reads_only_what_the_rules_need_in_a_few_calls(repo, monkeypatch):
    old = committed(repo, {"pyproject.toml": "", "app.py": "old", **{f"test_{n}.py": TEST for n in range(20)}})
    new = committed(repo, {"pyproject.toml": "", "app.py": "new", **{f"test_{n}.py": f"\n{TEST}" for n in range(20)}})
    commands, read, run, texts = [], set(), repo.run, repo.texts
    monkeypatch.setattr(repo, "run", lambda *args, **kw: commands.append(args[0]) or run(*args, **kw))
    monkeypatch.setattr(repo, "texts", lambda entries: read.update(entries) or texts(entries))

    assert found(repo, old, new) == []
    assert commands == ["diff-tree", "ls-tree", "ls-tree", "diff-tree"]
    assert "test_0.py" in read
    assert "app.py" not in read
