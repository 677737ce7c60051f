"""The agent says that it is done, and it is not."""

import json

A, B, C = "FEAT-001-auth", "FEAT-002-cart", "FEAT-003-pay"
DONE = "echo '<phase>IMPLEMENT_COMPLETE</phase>'"


def tasks(*lines):
    return "cat > $DIR/tasks.md <<'END'\n" + "".join(f"- {line}\n" for line in lines) + "END\n"


def test_ticked_boxes_are_not_work(shop):
    shop.add(A)
    shop.script(A, implement=tasks("[x] T1 Task 1") + DONE)
    shop.add(B, tasks=4)
    shop.script(B, implement=["honest", tasks(*(f"[x] T{n} Task {n}" for n in range(1, 5))) + DONE], fix=DONE)

    shop.run()

    assert shop.steps(A) == ["implement", "fix", "wrapup"]
    assert "Nothing was built" in shop.prompts(A)[1]
    assert shop.steps(B) == ["implement", "implement", "fix", "wrapup"]
    assert "ticked in a call that changed no code: T4 Task 4." in shop.prompts(B)[2]


def test_a_claim_with_tasks_open_or_gates_red_is_sent_back(shop):
    shop.add(A, tasks=4)
    shop.script(A, implement=f"honest; {DONE}")
    shop.add(B)
    shop.script(B, implement="echo 'expected 2, got 3' > broken; honest", fix="rm broken")

    shop.run()

    assert shop.steps(A) == shop.steps(B) == ["implement", "fix", "wrapup"]
    assert "these tasks are open: T4 Task 4" in shop.prompts(A)[1]
    assert "exited with 1. Its output:\n\nexpected 2, got 3" in shop.prompts(B)[1]
    assert not (shop.root / "broken").exists()


def test_a_quoted_signal_is_ignored(shop):
    shop.add(A, tasks=4)
    signals = "<phase>NEEDS_INPUT</phase>\n<phase>IMPLEMENT_COMPLETE</phase>"
    stream = [
        {"type": "user", "message": {"content": [{"type": "tool_result", "content": signals}]}},
        {"type": "result", "subtype": "success", "result": f"No <phase>NEEDS_INPUT</phase> yet.\n```\n{signals}\n```"},
    ]
    (shop.out / "stream").write_text("".join(f"{json.dumps(event)}\n" for event in stream))
    shop.script(A, implement=[f"echo '{signals}' > notes.txt; honest > /dev/null; cat $OUT/stream", "honest"])

    shop.run()

    assert shop.steps(A) == ["implement", "implement", "wrapup"]


def test_denied_tools_or_a_closing_question_stop_a_call_that_did_nothing(shop):
    for feature in (A, B, C):
        shop.add(feature)
    denied = {"type": "result", "subtype": "success", "result": "Done.", "permission_denials": [{"tool_name": "Bash"}]}
    shop.script(A, implement=f"echo '{json.dumps(denied)}'")
    shop.script(B, implement="echo 'Should carts expire?'")
    shop.script(C, implement="honest > /dev/null; echo 'Anything else?'")

    output = shop.run(code=1)

    assert shop.steps(A) == shop.steps(B) == ["implement"]
    assert shop.stored(A)["status"] == "paused"
    assert "denied Bash. Add that to `agent.allowed_tools`" in shop.stored(A)["reason"]
    assert (shop.stored(B)["status"], shop.stored(B)["waiting_for"]) == ("needs_input", "answer")
    assert "Should carts expire?" in output
    assert shop.landed() == [C]


def test_an_earlier_runs_verdict_is_ignored(shop):
    shop.add(A)
    verdict = "## Current Status: 🟢 Complete\n\n<phase>FEATURE_COMPLETE</phase>\n"
    shop.commit({f"docs/features/{A}/status.md": verdict, f"docs/features/{A}/tasks.md": "- [x] T1 Task 1\n"})
    record = {"status": "complete", "phase": "wrapup"}
    shop.write({"feature-loop-state.json": json.dumps({"features": {A: record}, "completed": [A]})})
    shop.script(A, fix=DONE, replan=DONE)

    shop.run(code=1)

    assert "Nothing was built" in shop.stored(A)["reason"]
    assert shop.landed() == []


def test_tasks_left_out_are_reported_and_never_counted_as_done(shop):
    shop.add(A, tasks=4)
    shop.script(A, implement=tasks("[x] T1 Task 1", "[⏭️] T2 Task 2", "[ ]* T4 Task 4") + "echo code > new.txt")
    shop.add(B)
    shop.script(B, implement="echo code > other.txt; echo > $DIR/tasks.md", fix=tasks("[x] T1 Task 1"))

    output = shop.run()

    proposal = (shop.root / f".ralph/proposals/{A}.md").read_text()
    wrap_up = (shop.root / f"docs/features/{A}/context/wrap_up.md").read_text()
    for line in ("Skipped: T2 Task 2", "Removed from tasks.md: T3 Task 3", "Made optional: T4 Task 4"):
        assert all(line in report for report in (output, proposal, wrap_up)), line
    assert all("1 of 4 tasks done" in report for report in (proposal, wrap_up))
    assert "no longer lists any task" in shop.prompts(B)[1]
