"""A call may do several steps, and each phase is still judged by its own evidence."""

import re

import pytest

from tests.support.shop import DECIDED

A, B, C = "FEAT-001-auth", "FEAT-002-cart", "FEAT-003-pay"
FOLDER = f"docs/features/{A}"
SPEC = "# Sign-in\n\nPeople can sign in.\n"
EVERY_STEP = "interview analysis plan implement wrapup"
NOTE = 'echo "$RALPH_STEPS" >>$OUT/$RALPH_FEATURE.offers'
FIVE_TASKS = "printf -- '- [ ] T%s More\\n' 4 5 >>$DIR/tasks.md"


def doing(steps="$RALPH_STEPS"):
    return f"{NOTE}; for RALPH_STEP in {steps}; do honest; done"


def eager(shop, feature, **steps):
    """Script an agent that does all that it is offered, unless `steps` says otherwise."""
    shop.script(feature, **dict.fromkeys([*EVERY_STEP.split(), "fix"], doing()) | steps)


def offers(shop, feature=A):
    return (shop.out / f"{feature}.offers").read_text().splitlines()


def signals(shop, feature=A):
    return " ".join(re.findall("<phase>(.*)</phase>", (shop.root / f".ralph/logs/{feature}/loop.log").read_text()))


def test_a_small_feature_takes_one_call_and_a_large_one_goes_on_in_batches(shop):
    shop.configure(setup="touch .git-is-set-up", gates={"test": "true"})
    shop.add(A, spec=SPEC)
    shop.add(B, spec=SPEC)
    eager(shop, A, interview=f"test -e .git-is-set-up; {doing()}; printf 'Warnings:\\n- Untested on\\n  Windows.\\n'")
    eager(
        shop,
        B,
        interview=f"{doing('interview analysis plan')}; {FIVE_TASKS}",
        implement=f"{doing()}; echo Warnings: none",
    )

    output = shop.run()

    assert offers(shop) == [EVERY_STEP]
    assert signals(shop) == (
        "INTERVIEW_COMPLETE ANALYSIS_COMPLETE PLAN_COMPLETE BRANCH_COMPLETE IMPLEMENT_COMPLETE PR_COMPLETE "
        "MERGE_WAITING MERGE_COMPLETE WRAPUP_COMPLETE FEATURE_COMPLETE"
    )
    wrap_up = (shop.root / FOLDER / "context/wrap_up.md").read_text()
    for fact in (f"Lesson of {A}", "1 agent call", "3 of 3 tasks done", "The builder: Untested on Windows."):
        assert fact in wrap_up
    assert f"Lesson of {A}" in (shop.root / "docs/features/_learnings.md").read_text()
    assert f"From the builders, unchecked:\n  {A}\n    - Untested on Windows.\n\n" in output
    assert offers(shop, B) == [EVERY_STEP, "implement", "implement wrapup"]
    assert sorted(shop.landed()) == [A, B]


def test_a_false_claim_in_the_one_call_is_a_failure_like_any_other(shop):
    shop.add(A, spec=SPEC)
    eager(shop, A, interview=f"{doing()}; echo red >broken", fix=f"{NOTE}; rm broken; echo It may be slow.")

    output = shop.run()

    assert offers(shop) == [EVERY_STEP, "fix wrapup"]
    assert "The agent said that it was done, and it is not." in output
    assert f"  {A}\n    - It may be slow.\n" in output  # it marked no warning, and did not say that it has none


def test_a_question_stops_the_feature_in_the_phase_that_it_came_up_in(shop):
    for feature in (A, B, C):
        shop.add(feature, spec=SPEC)
    shop.write({"../agent/undecided": DECIDED.replace("Here", "TBD")})
    past_a_question = f"{doing('analysis plan implement')}; cat $OUT/undecided >>$DIR/spec.md"
    past_a_doubt = f"{doing()}; sed -i 's/confidence: high/confidence: low/' $DIR/analysis.md"
    eager(shop, A, interview=[past_a_question, doing()])
    eager(shop, B, interview=past_a_doubt)
    eager(shop, C, interview=f"{doing('interview analysis plan')}; touch begun; echo 'Which key?\n\nNEEDS_INPUT'")

    shop.run(code=3)

    waits = [(shop.stored(name)["phase"], shop.stored(name)["waiting_for"]) for name in (A, B, C)]
    assert waits == [("interview", "answer"), ("analysis", "analysis"), ("implement", "answer")]
    assert shop.landed() == []
    assert signals(shop, C) == "INTERVIEW_COMPLETE ANALYSIS_COMPLETE PLAN_COMPLETE BRANCH_COMPLETE NEEDS_INPUT"

    shop.ralph("answer", A, "-m", "There")
    shop.ralph("approve", B)
    shop.ralph("answer", C, "-m", "This one")
    shop.run()

    later = [offers(shop, name)[1:] for name in (A, B, C)]
    assert later == [["interview plan implement wrapup"], [], ["implement wrapup"]]
    assert sorted(shop.landed()) == [A, B, C]


def test_prepare_builds_nothing(shop):
    shop.add(A, spec=SPEC)
    eager(shop, A)

    shop.ralph("prepare")
    shop.run()

    assert offers(shop) == ["interview analysis", "plan implement wrapup"]
    assert "tasks.md" not in shop.prompts(A)[0]


@pytest.mark.parametrize(
    ("settings", "own_prompt", "expected"),
    [
        ({"cycle": "stepwise"}, None, EVERY_STEP.split()),
        ({"agent": {"models": {"implement": "big"}}}, None, ["interview analysis plan", "implement", "wrapup"]),
        ({}, "plan", ["interview analysis", "plan", "implement wrapup"]),
    ],
)
def test_steps_stay_apart_where_the_user_has_set_them_apart(shop, settings, own_prompt, expected):
    shop.add(A, spec=SPEC)
    shop.configure(max_parallel=1, **settings)
    if own_prompt:
        shop.write({f".ralph/templates/{own_prompt}.md": "Do it my way.\n"})
    eager(shop, A)

    shop.run()

    assert offers(shop) == expected


@pytest.mark.parametrize("document", ["spec.md", "analysis.md"])
@pytest.mark.long
def test_a_plan_is_redone_when_what_it_came_from_changes(shop, document):
    shop.add(A, spec=SPEC)
    eager(shop, A, interview=doing("interview analysis plan"))
    shop.configure(limits={"max_iterations": 1})
    shop.run(code=1)
    path = f"{FOLDER}/{document}"
    shop.commit({path: shop.git("show", f"feature/001-auth:{path}") + "\n\nLock it after three tries.\n"})
    shop.configure(limits={})

    shop.run()

    assert offers(shop) == [EVERY_STEP, "plan implement wrapup"]
    assert "has changed since the plan was made" in shop.prompts(A)[1]
