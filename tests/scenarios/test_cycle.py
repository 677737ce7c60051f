"""One feature's way through the eight phases."""

import json
import re

from tests.support.shop import DECIDED, INDEX

A, B, C, D = "FEAT-001-auth", "FEAT-002-cart", "FEAT-003-pay", "FEAT-004-ship"
FOLDER = f"docs/features/{A}"
ACTIVITY_LINE = re.compile(r"- \*\*\[\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\]\*\* \S+ \S.*")


def analysis(depth, steps):
    body = "".join(f"\n## {number}. Step\n\nReal thinking.\n" for number in steps) or "A plain bug.\n"
    return f"cat > $DIR/analysis.md <<'END'\n---\ndepth: {depth}\nconfidence: high\n---\n{body}\nEND"


def test_a_feature_goes_through_all_eight_phases(shop):
    shop.add(A, spec="# Sign-in\n\nPeople can sign in.\n")
    shop.add(B, tasks=7, needs=A)

    shop.run("1")  # with a second slot, B would start before A's wrap-up

    assert shop.steps(A) == ["interview", "analysis", "plan", "implement", "wrapup"]
    assert shop.landed() == [A, B]
    assert " ".join(re.findall("<phase>(.*)</phase>", (shop.root / f".ralph/logs/{A}/loop.log").read_text())) == (
        "INTERVIEW_COMPLETE ANALYSIS_COMPLETE PLAN_COMPLETE BRANCH_COMPLETE IMPLEMENT_COMPLETE PR_COMPLETE "
        "MERGE_WAITING MERGE_COMPLETE WRAPUP_COMPLETE FEATURE_COMPLETE"
    )
    assert f"| [{A}](./{A}/) | A feature | 🟢 Complete | P1 | - |" in (shop.root / INDEX).read_text()
    assert (shop.root / FOLDER / "status.md").read_text().count("✅ Complete") == 8
    wrap_up = (shop.root / FOLDER / "context/wrap_up.md").read_text()
    for fact in (f"Lesson of {A}", "5 agent calls", "cost $0.05", "3 of 3 tasks done", "in a clean checkout"):
        assert fact in wrap_up
    activity = (shop.root / "activity.md").read_text()
    assert all(map(ACTIVITY_LINE.fullmatch, activity.splitlines()))
    assert f"]** ✅ **{A}** Interview complete\n" in activity
    assert not shop.worktree(A).exists()
    assert shop.git("branch", "--format=%(refname:short)") == "main"

    assert shop.steps(B) == ["implement", "implement", "implement", "wrapup"]
    assert f"Lesson of {A}" in shop.prompts(B)[0]
    batches = [re.findall(r"(?m)^- T(\d) Task", prompt) for prompt in shop.prompts(B)[:3]]
    assert batches == [["1", "2", "3"], ["4", "5", "6"], ["7"]]
    assert re.findall(r"(\d) of 7 tasks done", activity) == ["3", "6"]


def test_evidence_saves_a_call_and_a_blank_template_is_not_evidence(shop):
    shop.add(A, spec=f"# Sign-in\n\nPeople can sign in.\n\n{DECIDED}")
    template = {
        "analysis.md": "# Analysis\n\n## 1. Problem\n\n_[What is wrong]_\n",
        "design.md": "# Design\n\nDescribe the design here.\n",
        "tasks.md": "# Tasks\n\n- [ ] Write the first task here\n",
        "context/wrap_up.md": "# Wrap-up\n\n## Learnings\n",
    }
    shop.add(B, spec=f"# Cart\n\nPeople have a cart.\n\n{DECIDED}")
    shop.commit({f"docs/features/{to}/{name}": text for name, text in template.items() for to in (B, "_template")})

    shop.run()

    assert shop.steps(A) == shop.steps(B) == ["analysis", "plan", "implement", "wrapup"]
    assert "first task here" not in "".join(shop.prompts(B))


def test_each_depth_needs_its_own_steps(shop):
    for feature in (A, B, C):
        shop.add(feature, spec=f"# Thing\n\nDo a thing.\n\n{DECIDED}")
    shop.add(D, spec=f"---\ndepth: full\n---\n# Thing\n\nDo a thing.\n\n{DECIDED}")
    shop.script(A, analysis=analysis("skip", []))
    shop.script(B, analysis=[analysis("light", [1, 2, 11]), analysis("light", [1, 2, 5, 11])])
    shop.script(C, analysis=[analysis("medium", [1, 2, 5, 11]), analysis("medium", [1, 2, 3, 5, 9, 11])])
    shop.script(D, analysis=["honest", analysis("full", range(1, 12))])
    shop.configure(limits={"max_iterations": 2})

    shop.run(code=1)

    assert shop.steps(A) == ["analysis", "plan"]
    missing = {name: " ".join(re.findall(r"Step (\d+) is missing", shop.prompts(name)[1])) for name in (B, C, D)}
    assert missing == {B: "5", C: "3 9", D: "3 4 6 7 8 9 10"}
    assert [shop.stored(name)["phase"] for name in (B, C, D)] == ["plan"] * 3


def test_the_index_is_not_the_agents_and_a_failed_wrap_up_holds_nothing_up(shop):
    shop.add(A)
    shop.script(A, implement=f"echo vandalised > {INDEX}; honest", wrapup="echo out of ink >&2; exit 1")

    output = shop.run()

    assert f"Undid the agent's change to {INDEX}" in output
    assert "out of ink" in output
    assert "| A feature | 🟢 Complete |" in (shop.root / INDEX).read_text()
    assert shop.steps(A) == ["implement", "wrapup"]
    assert "1 of 1 task done" in (shop.root / FOLDER / "context/wrap_up.md").read_text()


def test_the_agent_gets_its_variables_and_model_and_no_other_secret(shop):
    shop.add(A)
    shop.env |= {"GH_TOKEN": "forge-secret", "ANTHROPIC_API_KEY": "dummy-model-key", "WANTED": "passed-on"}
    agent = {"model": "big", "models": {"wrapup": "small"}, "env": ["WANTED"]}
    shop.configure(agent=agent, setup=f"env >> {shop.out}/gates", gates={"test": f"env >> {shop.out}/gates"})

    shop.run()

    for iteration, step, model in (("1", "implement", "big"), ("2", "wrapup", "small")):
        call = json.loads((shop.out / f"{A}.{step}.json").read_text())
        env = call["env"]
        assert [env[f"RALPH_{name}"] for name in ("STEP", "FEATURE", "FEATURE_DIR", "ITERATION")] == [
            *(step, A, FOLDER, iteration)
        ]
        assert (env["WANTED"], env["ANTHROPIC_API_KEY"], env.get("GH_TOKEN")) == ("passed-on", "dummy-model-key", None)
        assert re.search(f"--model[ =]{model}", " ".join(call["argv"]))
    seen = (shop.out / "gates").read_text()
    assert "WANTED=passed-on" in seen
    assert "forge-secret" not in seen
    assert "dummy-model-key" not in seen


def test_any_command_can_be_the_agent_at_an_unknown_cost(shop):
    shop.add(A)
    script = 'grep -q "T1 Task 1"; echo "- [x] T1 Task 1" > $RALPH_FEATURE_DIR/tasks.md; echo built > new.txt'
    shop.configure(agent={"name": "command", "command": ["sh", "-ec", script]})

    shop.run()

    assert (shop.root / "new.txt").read_text() == "built\n"
    assert shop.status(A)["cost_usd"] is None
    assert "cost unknown" in (shop.root / FOLDER / "context/wrap_up.md").read_text()


def test_hostile_text_stays_text(shop):
    text = f"$(touch {shop.out}/ran) {{{{ 7*7 }}}} [red]x[/red] --force <script>"
    shop.add(A, title=f"{text} \x1b[2J")
    (shop.out / "reply").write_text(f"{text}\x1b[2J\x1b]0;title\x07\n- forged line\n\nNEEDS_INPUT\n")
    shop.script(A, implement=["cat $OUT/reply", "honest"])

    output = shop.run("--verbose", code=3) + shop.ralph("answer", A, "-m", f"{text}\n# forged\x1b[2J") + shop.run()

    activity = (shop.root / "activity.md").read_text()
    assert text in output
    assert "\x1b" not in output + activity + shop.git("log", "--format=%B")
    assert all(map(ACTIVITY_LINE.fullmatch, activity.splitlines()))
    assert "<script>" not in activity
    assert f"They answer:\n\n{text}\n# forged" in shop.prompts(A)[1]
    assert "\n> # forged" in (shop.root / FOLDER / "spec.md").read_text()
    assert not (shop.out / "ran").exists()
    assert shop.landed() == [A]
