"""The independent review, and what `ralph show` makes of it all."""

import json
import shlex

import pytest

from tests.support.shop import DECIDED

A = "FEAT-001-auth"
SPEC = f"""---
depth: skip
---
# Sign-in

People can sign in.

## Acceptance Criteria

- A wrong password is refused.
- A session ends after an hour.

{DECIDED}"""


def verdict(*findings, met=(True, True)):
    details = [{"severity": severity, "file": "app.txt", "line": 1, "message": text} for severity, text in findings]
    criteria = [{"number": number, "met": ok, "evidence": "See app.txt"} for number, ok in enumerate(met, 1)]
    return "echo " + shlex.quote(f"<review>{json.dumps({'criteria': criteria, 'details': details})}</review>")


def result(shop):
    return json.loads((shop.root / f".ralph/logs/{A}/review_result.json").read_text())


@pytest.mark.long
def test_it_fixes_until_clean_at_the_threshold_and_shows_the_evidence(shop):
    shop.add(A, tasks=2)
    shop.commit({f"docs/features/{A}/spec.md": SPEC.replace("- A wrong", "- It is fast.\n- A wrong")})
    (shop.out / "spec.md").write_text(SPEC)
    meddle = "echo meddled >app.txt; git commit -qam Meddle; touch scratch; "
    nit = ("medium", "A name is unclear.")
    reviews = [
        meddle + "echo Looks fine.",
        verdict(("high", "It leaks."), nit, met=(True, True, False)),
        meddle + verdict(nit, met=(True, True, True)),
    ]
    skip = "printf '%s\\n' '- [x] T1 Task 1' '- [⏭️] T2 Task 2' >$DIR/tasks.md"
    shop.script(
        A,
        implement=f"honest; cp $OUT/spec.md $DIR; {skip}",
        review=reviews,
        fix="echo mended >fix.txt; echo It signs people in.",
    )

    shop.ralph("orchestrator", "--no-wait", "--review-loop", code=2)

    assert shop.steps(A) == ["implement", "review", "review", "fix", "review"]
    _, first, again, fix, last = shop.prompts(A)
    assert "1. It is fast.\n2. A wrong password is refused.\n3. A session ends after an hour." in first
    assert "What went wrong" in again
    assert "What went wrong" not in last
    assert "(critical): Not met: A session ends after an hour." in fix
    assert "(high) app.txt:1: It leaks." in fix
    assert "A name is unclear." in fix.partition("lesser findings")[2]
    assert shop.git("diff", "--name-only", "main", "feature/001-auth", ":!docs").split() == [f"{A}.txt", "fix.txt"]
    written = result(shop)
    assert list(written) == ["review_id", "timestamp", "issues", "details", "pass_threshold", "passed"]
    assert written["issues"] == {"critical": 0, "high": 0, "medium": 1, "low": 0, "info": 0}
    assert (written["pass_threshold"], written["passed"]) == ("high", True)

    shown, tip = shop.ralph("show", A), shop.git("rev-parse", "feature/001-auth")
    for evidence in (
        "People can sign in.",
        "> It signs people in.",
        "Where? → Here",
        "Skipped: T2 Task 2",
        "`test` passed at",
        "The code has not changed since",
        "removed or reworded\n\n- It is fast.\n\n",
        "## Test audit",
        "+ Met          A session ends after an hour.",
        "(medium) app.txt:1: A name is unclear.",
        "fix.txt",
        "+mended",
        "5 agent calls",
        "$0.05",
        f"ralph approve {A} --commit {tip[:12]}",
    ):
        assert evidence in shown

    shop.ralph("reject", A, "-m", "Add more")
    shop.script(A, fix="echo more >>fix.txt")
    shop.ralph("orchestrator", "--no-wait", code=2)
    assert "The code has changed since its last review" in shop.ralph("show", A)
    shop.run("--review-loop")
    assert shop.steps(A)[5:] == ["fix", "review", "wrapup"]


def test_it_pauses_on_the_same_findings_and_at_its_limit_and_a_clean_review_lands(shop):
    shop.configure(review={"enabled": True, "threshold": "low", "max_iterations": 3})
    shop.add(A)
    shop.script(A, review=[*(verdict(("low", text)) for text in ("Same", "same", "One", "Two", "Three")), "honest"])

    assert "look unfixable" in shop.run(code=1)
    assert shop.steps(A) == ["implement", "review", "fix", "review"]
    assert not result(shop)["passed"]

    shop.ralph("resume", A)
    assert "not clean after 3 rounds" in shop.run(code=1)
    assert (shop.landed(), shop.steps(A)[4:]) == ([], ["review", "fix", "review", "fix", "review"])

    shop.ralph("resume", A)
    shop.run()
    assert (shop.landed(), shop.steps(A)[9:]) == ([A], ["review", "wrapup"])


@pytest.mark.long
def test_a_new_acceptance_criterion_gets_a_new_review_and_other_edits_do_not(shop):
    spec = f"docs/features/{A}/spec.md"
    shop.configure(review={"enabled": True})
    shop.add(A)
    shop.commit({spec: SPEC})
    shop.script(A, review=[verdict(), verdict(met=(True, True, True))])
    shop.ralph("orchestrator", "--no-wait", code=2)

    shop.commit({spec: SPEC.replace("People can", "Anyone can")})
    shop.ralph("reject", A, "-m", "Tidy the tasks")
    shop.script(A, fix="echo >>$DIR/tasks.md")
    shop.ralph("orchestrator", "--no-wait", code=2)
    assert shop.steps(A) == ["implement", "review", "fix"]

    shop.commit({spec: SPEC.replace("- A wrong", "- It is fast.\n- A wrong")})
    shop.run()
    assert shop.steps(A)[3:] == ["review", "wrapup"]
    assert "1. It is fast." in shop.prompts(A)[3]


def test_without_verify_a_criterion_that_is_passed_over_stops_it_unless_the_report_has_none_at_all(shop):
    old = "FEAT-002-old"
    shop.configure(review={"enabled": True})
    for feature in (A, old):
        shop.add(feature)
        shop.commit({f"docs/features/{feature}/spec.md": SPEC})
    shop.script(A, review=verdict(met=(True,)))

    assert "A session ends after an hour." in shop.run(code=3)

    assert (shop.landed(), shop.steps(old)) == ([old], ["implement", "review", "wrapup"])
    assert shop.steps(A) == ["implement", "review", "review"]
