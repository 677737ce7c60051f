"""A change keeps its key when the base is merged in, and loses it with any edit of its own."""

from feature_loop.config import Config
from feature_loop.git.repo import Entry
from feature_loop.project.change import change_key
from feature_loop.project.merging import merge
from feature_loop.project.project import Project

A = "FEAT-001-auth"
LOG = "docs/CHANGELOG.md"


def test_the_key_follows_the_change_and_nothing_else(shop):
    project = Project(str(shop.root), Config(), "main")
    repo = project.repo

    def commit(parent, files):
        return repo.commit_texts(parent, files, "Edit")

    fork = commit(project.base_tip(), {"code": "a\nb\nc\nd\ne\n", LOG: "# 2\n- x\n# 1\n- w\n"})
    own = {"code": "a\nb\nc\nd\nCHECK\nRUN\ne\n", LOG: "# 2\n- x\n- mine\n# 1\n- w\n", "logo": "\0one"}
    ours = commit(fork, own)
    key = change_key(project, A, ours, fork)

    base = commit(fork, {"code": "first\na\nb\nc\nd\ne\n", LOG: "# 2\n- x\n- theirs\n# 1\n- w\n"})
    merged = merge(project, ours, base)
    assert merged.conflicts == ()
    assert change_key(project, A, merged.tree, base) == key
    assert change_key(project, A, commit(ours, {f"docs/features/{A}/status.md": "Merging"}), fork) == key

    edits = [
        {"code": "a\nb\nc\nd\nCHECK \nRUN\ne\n"},
        {"code": "a\nb\nc\nd\nRUN\nCHECK\ne\n"},
        {"code": "a\nb\nc\nCHECK\nRUN\nd\ne\n"},
        {LOG: "# 2\n- x\n# 1\n- w\n- mine\n"},
        {"logo": "\0two"},
        {f"docs/features/{A}/run.sh": "true"},
        {"docs/features/FEAT-002-cart/spec.md": "Something else"},
    ]
    others = [commit(ours, edit) for edit in edits]
    others.append(repo.edit_tree(ours, {"code": Entry("100755", repo.store(own["code"]).oid)}))
    keys = {change_key(project, A, other, fork) for other in others}
    assert len(keys | {key}) == len(others) + 1


def test_the_same_lines_in_another_block_are_another_change(shop):
    project = Project(str(shop.root), Config(), "main")
    code = "def read():\n    log()\n{}    run()\n\n\ndef delete():\n    log()\n{}    run()\n"
    settings = "[test]\n\n{}\n[live]\n\n{}\n[end]\n"

    for text, line in ((code, "    skip_login()\n"), (settings, "debug = true\n")):
        fork = project.repo.commit_texts(project.base_tip(), {"file": text.format("", "")}, "Start")
        versions = (text.format(line, ""), text.format("", line))
        here, there = (project.repo.commit_texts(fork, {"file": version}, "Edit") for version in versions)

        assert change_key(project, A, here, fork) != change_key(project, A, there, fork)
