"""What counts as taking a landing off the base, and what a revert leaves of a changelog."""

import random

import pytest

from feature_loop.backlog.features import redo_ref
from feature_loop.config import Config
from feature_loop.landing.landed import landing_of, undoing_of
from feature_loop.landing.reversal import without_additions
from feature_loop.project.branch import Branch
from feature_loop.project.project import Project

A = "FEAT-001-auth"
FOLDER = f"docs/features/{A}"
SUBJECT = f"{A}: Log in"


@pytest.fixture
def project(shop):
    return Project(str(shop.root), Config(), "main")


def land(shop, message=f"{SUBJECT}\n\nRalph-Feature: {A}"):
    shop.git("switch", "-qC", "work")
    shop.commit({"login.txt": "code\n", f"{FOLDER}/tasks.md": "- [x] T1 Task 1\n"})
    return merge(shop, "work", message)


def merge(shop, branch, message):
    shop.git("switch", "-q", "main")
    shop.git("merge", "--no-ff", "-m", message, branch)
    return shop.git("rev-parse", "HEAD")


def revert(shop, commit, message=None):
    shop.git("revert", "--no-edit", "-m", "1", commit)
    if message:
        shop.git("commit", "--amend", "-m", message)
    return shop.git("rev-parse", "HEAD")


def is_off(project):
    assert (landing_of(project, A) is None) == (undoing_of(project, A) is not None)
    return undoing_of(project, A) is not None


@pytest.mark.parametrize(
    "message",
    [None, "Too slow\n\nThis reverts commit {short} (its subject).", f'Revert "{SUBJECT}" (#7)', "Back out the login"],
)
def test_a_revert_is_known_by_its_line_its_subject_or_its_content_and_so_is_each_revert_of_it(shop, project, message):
    shop.add(A)
    commit = land(shop)
    seen = [is_off(project)]
    for words in (message and message.format(short=commit[:8]), None, None):
        commit = revert(shop, commit, words)
        seen.append(is_off(project))
    shop.git("reset", "--hard", "HEAD~")

    assert [*seen, is_off(project)] == [False, True, False, True, False]


def test_a_revert_may_come_by_a_merge_and_is_of_one_landing_only(shop, project):
    shop.add(A)
    first = land(shop)
    shop.git("switch", "-qc", "side")
    revert(shop, first)
    pulled = merge(shop, "side", "Merge branch 'side'")
    assert is_off(project)
    back = revert(shop, pulled)
    assert not is_off(project)
    revert(shop, back)

    second = land(shop)
    shop.git("commit", "--allow-empty", "-m", f'Revert "{SUBJECT}"\n\nThis reverts commit {first}.')

    assert landing_of(project, A).commit == second


def test_neither_an_agents_words_nor_a_revert_of_the_wrap_up_undo_a_feature(shop, project):
    shop.add(A)
    landing = land(shop)
    shop.commit({f"{FOLDER}/context/wrap_up.md": "Built.\n"})
    revert(shop, "HEAD")
    shop.git("switch", "-qc", "other")
    shop.git("commit", "--allow-empty", "-m", f"Build it\n\nThis reverts commit {landing}.\n\nRalph-Undo: {A}")
    merge(shop, "other", f"Another\n\nThis reverts commit {landing}.\n\nRalph-Feature: FEAT-002-cart")

    assert not is_off(project)


def test_a_merge_with_no_trailer_and_no_record_is_known_by_its_wrap_up(shop, project):
    shop.add(A)
    landing = land(shop, "Merge pull request #1")
    shop.commit({f"{FOLDER}/context/wrap_up.md": f"Landed on main as {landing[:12]}: 1 file changed.\n"})
    commit = revert(shop, landing)

    assert (undoing_of(project, A).landing, undoing_of(project, A).revert) == (landing, commit)


OLD = "# Changes\n\n## 1.0\n\n- Old\n"
LANDED = "# Changes\n\n## Unreleased\n\n### Added\n\n- Mine\n  and more\n\n## 1.0\n\n- Old\n"


@pytest.mark.parametrize(
    ("current", "left"),
    [
        (LANDED, OLD),
        (LANDED.replace("more\n", "more\n- Theirs\n"), LANDED.replace("- Mine\n  and more\n", "- Theirs\n")),
        (
            LANDED.replace("more\n", "more\n\n### Fixed\n\n- Theirs\n"),
            "# Changes\n\n## Unreleased\n\n### Fixed\n\n- Theirs\n\n## 1.0\n\n- Old\n",
        ),
        (LANDED.replace("Mine", "Reworded"), None),
    ],
)
@pytest.mark.parametrize("saved", [str, lambda text: text and "\ufeff" + text.replace("\n", "\r\n").rstrip()])
def test_a_changelog_loses_the_landings_lines_and_keeps_the_headings_that_others_use(current, left, saved):
    assert without_additions(saved(OLD), saved(LANDED), saved(current)) == (left and saved(left))


def test_whatever_others_add_to_a_changelog_stays_in_its_order():
    for seed in range(200):
        dice = random.Random(seed)
        versions = [["# Changes\n"]]
        for author in ("old", "mine", "theirs"):
            lines = list(versions[-1])
            for number in range(dice.randint(1, 4)):
                lines.insert(dice.randint(1, len(lines)), f"- {author} {number}\n")
            versions.append(lines)

        left = without_additions(*map("".join, versions[1:]))

        assert left == "".join(line for line in versions[-1] if "mine" not in line)


def test_an_undone_attempt_that_the_base_drops_is_no_part_of_the_next_attempts_change(shop, project):
    branch, start = Branch(project, A), shop.git("rev-parse", "main")
    shop.commit({"secret.txt": "by mistake\n"})
    shop.git("switch", "-qc", "work")
    shop.write({"login.txt": "code\n"})
    shop.git("add", "login.txt")
    shop.git("commit", "-m", f"Build\n\n{branch.agent_trailer}")
    undo = revert(shop, merge(shop, "work", f"{SUBJECT}\n\nRalph-Feature: {A}"))
    shop.git("update-ref", redo_ref(A), undo)
    branch.create()

    shop.git("reset", "--hard", start)

    assert branch.fork_point() == undo
