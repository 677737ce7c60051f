"""A person approves, rejects, answers and resumes."""

import sys
from shutil import which

import pytest
from filelock import FileLock

from feature_loop.errors import UsageError
from feature_loop.store.process import Process
from feature_loop.store.state import Runner
from feature_loop.store.state_file import StateFile
from orchestrator import decisions
from orchestrator.cli.lookup import find_feature
from tests.support.shop import DECIDED, until

A, B = "FEAT-001-auth", "FEAT-002-cart"
BRANCH = "feature/001-auth"
SPEC = "# Thing\n\nDo a thing.\n\n"
OPEN = SPEC + DECIDED.replace("Here", "TBD")
ASK = "echo 'Redis or files?'; echo NEEDS_INPUT"
WORRY = (
    "honest > /dev/null; sed 's/red_flags: ../red_flags: [Loses data]/' $DIR/analysis.md > x; mv x $DIR/analysis.md; "
)


@pytest.mark.long
def test_a_worrying_analysis_waits_for_approval(shop):
    shop.add(A, spec=SPEC + DECIDED)
    shop.script(
        A, analysis=[WORRY + "echo ANALYSIS_COMPLETE", WORRY + "echo More >> $DIR/analysis.md; echo ANALYSIS_PAUSE"]
    )

    for _ in range(2):
        assert "Red flag: Loses data" in shop.run(code=3)
    assert (shop.steps(A), shop.stored(A)["waiting_for"]) == (["analysis"], "analysis")

    shop.ralph("reject", A, "-m", "Think about backups")
    shop.run(code=3)
    assert "Think about backups" in shop.prompts(A)[1]
    assert "Red flag: Loses data" in shop.ralph("approve", A)
    shop.run()
    assert shop.steps(A) == ["analysis", "analysis", "plan", "implement", "wrapup"]


@pytest.mark.long
def test_questions_are_met_by_an_answer_or_by_a_better_spec(shop):
    for feature in (A, B):
        shop.add(feature, spec=OPEN)
        shop.script(feature, interview=["echo 'Redis or files?'; echo INTERVIEW_NEEDS_INPUT", "honest"])

    assert "Redis or files?" in shop.run(code=3)
    shop.ralph("approve", A, code=64)
    shop.ralph("answer", A, "-m", " ", code=64)
    assert "ralph orchestrator" in shop.ralph("answer", A, "-m", "Use Redis")
    assert "Use Redis" in shop.git("show", f"{BRANCH}:docs/features/{A}/spec.md")
    shop.commit({f"docs/features/{B}/spec.md": SPEC + DECIDED})
    shop.run()

    assert shop.steps(A) == ["interview", "interview", "analysis", "plan", "implement", "wrapup"]
    assert "They answer:\n\nUse Redis" in shop.prompts(A)[1]
    assert "A person has written" not in shop.prompts(A)[2]
    assert shop.steps(B) == ["interview", "analysis", "plan", "implement", "wrapup"]


@pytest.mark.long
def test_a_running_orchestrator_acts_on_each_decision(shop):
    shop.add(A)
    shop.add(B)
    shop.configure(limits={"max_failures": 1})
    shop.script(A, implement=["exit 1", ASK, "honest"])
    shop.script(B, implement=[ASK, "honest"])  # while it waits, the orchestrator stays
    running = shop.start("orchestrator")

    def reach(status, calls):
        until(lambda: (record := shop.stored(A)).get("calls") == calls and status in record.values())

    reach("paused", 1)
    shop.ralph("resume", A)
    reach("needs_input", 2)
    shop.ralph("answer", A, "-m", "Files")
    reach("approval", 3)
    shop.ralph("reject", A, "-m", "Name it better")
    reach("approval", 4)
    shop.ralph("approve", A)
    reach("complete", 5)
    shop.ralph("stop")

    shop.finish(running, 130)
    assert shop.steps(A) == ["implement", "implement", "implement", "fix", "wrapup"]
    assert "Name it better" in shop.prompts(A)[3]
    assert shop.landed() == [A]


def test_approval_is_of_a_commit(shop):
    shop.add(A)
    shop.ralph("orchestrator", "--no-wait", code=2)
    proposed = shop.git("rev-parse", BRANCH)
    assert "In Review" in shop.git("show", f"{BRANCH}:docs/features/{A}/status.md")
    shop.git("switch", "-q", BRANCH)
    shop.commit({"mine.txt": "by hand\n"})
    shop.git("switch", "-q", "main")
    moved = shop.git("rev-parse", BRANCH)

    assert f"--commit {moved[:12]}" in shop.ralph("approve", A, code=64)
    assert f"is at {moved[:12]}" in shop.ralph("approve", A, "--commit", proposed, code=64)
    shop.ralph("approve", A, "--commit", moved[:12])
    shop.commit({"other.txt": "the base moves too\n"})
    shop.ralph("orchestrator", "--no-wait")

    assert shop.steps(A) == ["implement", "wrapup"]
    assert (shop.root / "mine.txt").exists()
    assert "has landed" in shop.ralph("reject", A, "-m", "Too late", code=64)


def test_words_do_not_meet_a_rejection_and_resume_keeps_the_spend(shop):
    shop.add(A)
    shop.configure(limits={"max_failures": 1})
    shop.script(A, fix=["echo 'It is fine as it is.'", "honest"])
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.ralph("approve", A)
    shop.ralph("reject", A, "-m", "Name it better")

    assert "nothing was changed" in shop.ralph("orchestrator", "--no-wait", code=1)
    assert "ralph orchestrator" in shop.ralph("resume", A)
    assert [shop.stored(A)[key] for key in ("status", "iterations", "failures", "cost_usd")] == ["pending", 0, 0, 0.02]
    shop.ralph("orchestrator", "--no-wait", code=2)

    assert "Name it better" in shop.prompts(A)[2]
    assert (shop.stored(A)["waiting_for"], shop.landed()) == ("approval", [])


def test_a_rejection_or_a_stop_is_refused_once_the_landing_has_begun(shop):
    shop.add(A)
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.ralph("approve", A)
    with FileLock(shop.root / ".git/ralph/locks/advance.lock"):  # as another feature's wrap-up would
        running = shop.start("orchestrator", "--no-wait")
        until(lambda: shop.stored(A).get("lander"))
        assert "being landed" in shop.ralph("reject", A, "-m", "Do not ship this", code=64)
        assert "being landed" in shop.ralph("stop", A, code=64)

    assert "Changes requested" not in shop.finish(running)
    assert shop.landed() == [A]


def test_a_rejection_during_the_last_gates_keeps_it_off_the_base(shop):
    shop.configure(gates={"test": f"cd {shop.out}; while [ -e hold ]; do touch held; sleep 0.05; done"})
    shop.add(A)
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.ralph("approve", A)
    (shop.out / "hold").touch()
    running = shop.start("orchestrator", "--no-wait")
    until((shop.out / "held").exists)

    shop.ralph("reject", A, "-m", "Do not ship this")
    (shop.out / "hold").unlink()

    shop.finish(running, 2)
    assert (shop.landed(), shop.steps(A)) == ([], ["implement", "fix"])


@pytest.mark.long
def test_an_answer_to_a_question_that_has_closed_leaves_the_branch_alone(shop, monkeypatch):
    shop.add(A)
    shop.script(A, implement=[ASK, "honest"])
    shop.ralph("orchestrator", "--no-wait", code=3)
    monkeypatch.chdir(shop.root)
    open_dialog = find_feature(A)
    shop.ralph("answer", A, "-m", "Red")
    shop.ralph("orchestrator", "--no-wait", code=2)

    with pytest.raises(UsageError, match="has just moved on"):
        decisions.answer(*open_dialog, "Blue")

    assert "Blue" not in shop.git("show", f"{BRANCH}:docs/features/{A}/spec.md")
    shop.ralph("approve", A)


def test_no_decision_runs_git_while_it_holds_the_state_lock(shop):
    shop.add(A)
    shop.ralph("orchestrator", "--no-wait", code=2)
    with StateFile(shop.root).edit() as state:  # a live run that never takes the lock
        state.runners.append(Runner(Process.current(), None))
    lock = shop.root / ".git/ralph/checkout/locks/state.lock"
    probe = f"import fcntl; fcntl.flock(open('{lock}', 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    (shop.out / "git").write_text(
        f'#!/bin/sh\n{sys.executable} -Sc "{probe}" 2>/dev/null || echo "$@" >>{shop.out}/locked\n'
        f'exec {which("git")} "$@"\n'
    )
    (shop.out / "git").chmod(0o755)
    (shop.out / "locked").touch()

    shop.ralph("approve", A)
    assert "Stopped" in shop.ralph("stop", A)
    shop.ralph("resume", A)
    shop.ralph("reject", A, "-m", "Name it better")

    assert (shop.out / "locked").read_text() == ""


def test_resolving_a_conflict_does_not_use_up_a_rejection(shop):
    shop.add(A)
    shop.script(A, implement="echo mine >app.txt; honest", fix="echo as asked >asked.txt")
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.ralph("reject", A, "-m", "Name it better")
    shop.commit({"app.txt": "theirs\n", f"docs/features/{A}/notes.md": "An edit here brings the base in first.\n"})

    shop.run()

    assert shop.steps(A) == ["implement", "resolve", "fix", "wrapup"]
    assert "Name it better" in shop.prompts(A)[2]
