"""The keys that decide, on features that a real run left waiting."""

from textual import events

from feature_loop.project.branch import Branch
from feature_loop.store.record import Question
from tests.orchestrator.views.dashboard.driving import drive, project_at
from tests.support.shop import until

A, B, C = "FEAT-001-auth", "FEAT-002-cart", "FEAT-003-pay"
QUESTIONS = "1. Where? (a) Files (b) SQLite. I recommend (b).\n2. Who? (a) Anyone (b) Admins\n3. How [red]long[/]?"


def test_review_approve_reject_and_answer(shop):
    for feature in (A, B, C):
        shop.add(feature)
    shop.script(A, implement="printf 'x%.0s' $(seq 100) >wide.txt; echo ' [b]tail\033[2J' >>wide.txt; honest")
    shop.script(C, implement=f"echo '{QUESTIONS}'; echo '<phase>NEEDS_INPUT</phase>'")
    shop.ralph("orchestrator", "--no-wait", code=3)
    project = project_at(shop.root)
    branch = Branch(project, A)
    proposed = branch.tip()

    async def story(user):
        await user.sees("3 for you", "not running", "[merge]", f"Next: ralph show {A}, then ralph approve {A}")
        assert user.row(A).startswith(f"▸ {A} approval ●●●●●●○· merge 1/1")
        await user.press("l")
        await user.sees(f"Transcript of {A}", "IMPLEMENT_COMPLETE")
        await user.press("q", "d")
        await user.sees(f"{A} at {proposed[:12]}", "## Summary")
        await user.press("y", "space", "b", "n", "n", "j", "k")  # `y` answers nothing until `a` has asked
        await user.sees("+built in call 1", "x [b]tail")
        await user.press("p", "g", "a")
        await user.sees(f"Approve the merge of {A} at {proposed[:12]} into main?", "## Summary")
        branch.write({"note.md": "Unseen"}, "slip something in")
        await user.press("y")
        await user.sees(f"is at {branch.tip()[:12]}, not {proposed[:12]}")
        assert shop.stored(A)["approved"] is None

        await user.press("down", "a")
        await user.sees(f"Approve the merge of {B}")
        await user.press("y")
        await user.sees(f"Approved the merge of {B}", "To carry on: ralph orchestrator", "queue #1")
        assert shop.stored(B)["approved"] == Branch(project, B).tip()

        await user.press("r")
        await user.sees(f"Send {B} back")
        await user.press("enter", "q", "ctrl+j")  # nothing is sent while it is empty, and `q` is a letter here
        user.app.post_message(events.Paste("$(id) [red]\nthird"))
        await user.sees("$(id) [red] third")
        await user.press("enter")
        await user.sees("Your request goes to the agent")
        assert shop.stored(B)["request"].endswith("q\n$(id) [red]\nthird")

        await user.press("tab", "w")
        await user.sees(f"{C} asks 1 of 3", "▸ (b) SQLite (suggested)")
        await user.press("escape")
        await user.sees("w answer")
        await user.press("enter")
        await user.sees("1 of 3")
        await user.press("enter", "enter", "down", "down", "enter")  # the second has no suggestion to take
        await user.sees("3 of 3", "How [red]long[/]?")
        shop.git("worktree", "add", "-f", "../mine", "feature/003-pay")
        await user.press("1", "h", "enter")
        await user.sees("feature/003-pay is checked out in", "1h")
        shop.git("worktree", "remove", "../mine")
        await user.press("enter")
        await user.sees("Your answer is in spec.md")
        spec = Branch(project, C).read("spec.md")
        assert all(f"Answer: {answer}" in spec for answer in ("SQLite", "Admins", "1h"))

        with project.state.edit_feature(C) as record:
            record.status, record.waiting_for, record.reason = "needs_input", "audit", "The audit has findings."
            record.work.question = Question("audit", "test_pay was deleted", ["key"])
        await user.sees("The audit has findings.")
        await user.press("a")
        await user.sees("## For you test_pay was deleted", f"Accept the findings for {C}")
        await user.press("y")
        await user.sees("Accepted these findings")
        assert shop.stored(C)["audit"]["accepted"] == ["key"]

    drive(project, story)


def test_stop_and_resume_beside_a_run(shop):
    for feature in (A, B):
        shop.add(feature)
        shop.script(feature, implement="sleep 600")
    running = shop.start("orchestrator")
    until(lambda: shop.steps(A) and shop.steps(B))

    async def story(user):
        await user.sees("2 running", "Call 1: implement")
        await user.press("u")
        await user.sees(f"`resume` does not apply to {A} now")
        await user.press("s")
        await user.sees(f"Stop {A}?")
        await user.press("escape")
        await user.sees("s stop")
        assert shop.stored(A)["status"] == "running"
        await user.press("s")
        await user.sees(f"Stop {A}?")
        await user.press("y")
        await user.sees(f"Stopped {A}", f"Next: ralph resume {A}")
        assert shop.stored(B)["status"] == "running"
        await user.press("u")
        await user.sees("is resumed", "2 running")
        await user.press("ctrl+c")

    assert drive(project_at(shop.root), story) == 130
    assert running.poll() is None
