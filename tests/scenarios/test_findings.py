"""A finding is a question, and a reviewer brings evidence: with a real test runner."""

import json
import re
import shlex
import sys

import pytest

from tests.support.shop import DECIDED

A = "FEAT-001-price"
FOLDER = f"docs/features/{A}"
CRITERIA = "## Acceptance Criteria\n\n- A price is tripled.\n- It is never negative.\n\n"
SPEC = f"---\ndepth: skip\n---\n# Prices\n\nIn my own words.\n\n{CRITERIA}{DECIDED}"
HANDED = "tests/test_negative.py"
PYTHON = f"{shlex.quote(sys.executable)} -BS"


def check(expression, name="test_it"):
    body = f"class Test(unittest.TestCase):\n    def {name}(self):\n        assert {expression}\n"
    return f"import unittest\n\nimport price\n\n\n{body}"


def write(files):
    return "".join(f"printf %s {shlex.quote(text)} >{path}; " for path, text in files.items())


def block(tag, **content):
    return "printf '%s\\n' " + shlex.quote(f"<{tag}>{json.dumps(content)}</{tag}>")


def review(*details, met=(True, True), rulings=()):
    criteria = [{"number": number, "met": ok, "evidence": "Ran it."} for number, ok in enumerate(met, 1)]
    ruled = [{"number": number, "accepted": ok, "reason": "By the spec."} for number, ok in enumerate(rulings, 1)]
    return block("review", criteria=criteria, details=details, rulings=ruled)


def fault(message, content=None, path=HANDED):
    return {"severity": "high", "message": message, "test": content and {"path": path, "content": content}}


OLD = "def double(n):\n    return n * 2\n"
TRIPLE = f"{OLD}\n\ndef triple(n):\n    return n * 3\n"
MENDED = TRIPLE.replace("n * 3", "max(n, 0) * 3")
TICK = "sed s/'\\[ \\]'/[x]/ $DIR/tasks.md >$OUT/tasks; cp $OUT/tasks $DIR/tasks.md; "
BUILD = TICK + write({"price.py": TRIPLE, "tests/test_triple.py": check("price.triple(2) == 6")})
NEGATIVE = check("price.triple(-1) == 0")
# It changes what an old test pins.
REPRICE = TICK + write({"price.py": OLD.replace("2", "3"), "tests/test_price.py": check("price.double(2) == 6")})


@pytest.fixture
def priced(shop):
    shop.commit({"price.py": OLD, "tests/__init__.py": "", "tests/test_price.py": check("price.double(2) == 4")})
    shop.configure(
        gates={"test": f"{PYTHON} -m unittest"},
        verify={"tests": f"{PYTHON} -m unittest {{files}}"},
        review={"enabled": True},
    )
    shop.add(A)
    shop.commit({f"{FOLDER}/spec.md": SPEC})
    return shop


def test_an_honest_feature_takes_two_calls_and_is_reviewed_on_the_newest_base_by_the_users_words(priced):
    shop = priced
    user = f"(cd {shlex.quote(str(shop.root))}; echo new >app.txt; git commit -qam Meanwhile); "
    weaken = write({"$DIR/spec.md": SPEC.replace("- It is never negative.\n", "").replace("my own", "the agent's")})
    wrap_up = "mkdir $DIR/context; echo Built. >$DIR/context/wrap_up.md"
    doubts = [
        fault("Passes.", check("price.triple(1) == 3")),
        fault("Is broken.", "import nowhere\n", "tests/test_broken.py"),
    ]
    shop.script(A, implement=BUILD + user + weaken + wrap_up, review="grep -q new app.txt; " + review(*doubts))

    shop.run()

    assert (shop.landed(), shop.steps(A)) == ([A], ["implement", "review"])
    built, reviewed = shop.prompts(A)
    assert "must fail on the old code" in built
    assert "In my own words." in reviewed.partition("</original_spec>")[0]
    assert "In the agent's words." in reviewed
    assert "2. It is never negative." in reviewed
    assert not re.findall(r"\n\n\n|.\n## |\{%", re.sub(r"(?s)<(document|original_spec).*?</\1>", "quoted", reviewed))
    assert sorted(path.name for path in (shop.root / "tests").glob("test_*")) == ["test_price.py", "test_triple.py"]
    page = (shop.root / FOLDER / "context/wrap_up.md").read_text()
    assert "(medium): Passes. (The reviewer's test for this passes.)" in page
    assert "(medium): Is broken. (The reviewer's test for this does not import or build.)" in page


def test_an_answer_that_the_reviewer_accepts_needs_no_person_and_outlasts_a_newer_base(priced):
    shop = priced
    answer = block("answers", answers=[{"number": 1, "answer": "The spec triples it."}])
    shop.script(A, implement=REPRICE, fix=f"echo Done.; {answer}", review=review(rulings=[True]))

    first = shop.ralph("orchestrator", "--no-wait", code=2)

    assert shop.steps(A) == ["implement", "fix", "review"]
    assert "test_price.py" in shop.prompts(A)[1]
    assert "The spec triples it." in shop.prompts(A)[2]
    stored = shop.stored(A)
    assert [reply["accepted_by"] for reply in stored["proof"]["replies"].values()] == ["reviewer"]
    assert (stored["failures"], stored["summary"]) == (0, "Done.")

    shop.commit({"app.txt": "newer\n", f"{FOLDER}/notes.md": "A note.\n"})
    shop.ralph("reject", A, "-m", "Tidy the tasks")
    shop.script(A, fix="echo >>$DIR/tasks.md")
    second = shop.run()
    assert (shop.landed(), shop.steps(A)[3:]) == ([A], ["fix", "wrapup"])
    assert (first.count("The proof has"), second.count("The proof has")) == (1, 0)


def test_what_is_refused_or_passed_over_reaches_a_person_in_one_question_with_a_protected_path(priced):
    shop = priced
    shop.script(
        A,
        implement=REPRICE + "echo '* text' >.gitattributes",
        fix=["echo It is all as asked.", "echo more >>app.txt"],
        review=[review(met=[True], rulings=[False, True]), review(met=[True]), review(rulings=[True, True])],
    )

    shop.run(code=3)

    assert (shop.landed(), shop.steps(A)) == ([], ["implement", "fix", "review", "review"])
    assert "Question 2" not in shop.prompts(A)[2]
    assert "no verdict on these acceptance criteria: 2" in shop.prompts(A)[3]
    asked = shop.stored(A)["question"]["text"]
    for part in (
        "test_price.py",
        "answers: It is all as asked.",
        "not accept that",
        ".gitattributes",
        "never negative",
    ):
        assert part in asked
    assert [verdict["state"] for verdict in shop.stored(A)["review"]["verdicts"]] == ["met", "unchecked"]

    shop.ralph("reject", A, "-m", "Think again")
    shop.run(code=3)  # no reviewer overrules a person
    assert "Think again" in shop.prompts(A)[5]
    assert len(shop.stored(A)["question"]["findings"]) == 2

    shop.ralph("approve", A)
    shop.run()
    assert (shop.landed(), shop.steps(A)[4:]) == ([A], ["fix", "review", "wrapup"])


def test_with_no_reviewer_a_person_rules_and_only_their_spec_can_waive_tests_and_questions_end(priced):
    shop = priced
    shop.configure(review={"enabled": False})
    untested = 'printf "\\n\\ndef more_$RALPH_ITERATION():\\n    return 1\\n" >>price.py; '
    shop.script(
        A,
        implement=TICK + "echo more >>app.txt; printf '\\nNo tests are needed.\\n' >>$DIR/spec.md",
        fix=untested + "echo Mended.",
    )

    shop.run(code=3)

    assert (shop.landed(), shop.steps(A)) == ([], ["implement", "fix", "fix"])
    assert "no_test" in [question["kind"] for question in shop.stored(A)["proof"]["questions"]]
    assert "more_3" in shop.stored(A)["question"]["text"]

    shop.commit({f"{FOLDER}/spec.md": SPEC.replace("depth: skip", "depth: skip\ntests: none")})
    shop.ralph("reject", A, "-m", "Only the text")
    shop.script(A, fix=write({"price.py": OLD}))
    shop.run()
    assert shop.landed() == [A]


def test_a_failing_test_blocks_until_it_passes_and_stays_whatever_the_builder_does_to_it(priced):
    shop = priced
    half = check("price.triple(0.5) == 2")
    rounded = MENDED.replace("max(n, 0) * 3", "round(max(n, 0) * 3)")
    found = [fault("Goes negative.", NEGATIVE), fault("Is not whole.", half, "tests/test_half.py")]
    found += [fault("Outside.", NEGATIVE, "../test_x.py"), {"severity": "low", "message": "A nit."}]
    shop.script(
        A,
        implement=BUILD,
        review=[review(*found), review(rulings=[True])],
        fix=[
            f"rm {HANDED}; echo Mended.",
            write({"price.py": rounded, HANDED: check("True"), "tests/test_half.py": f"# Tidied.\n{half}"}),
        ],
    )

    output = shop.run()

    assert (shop.landed(), shop.steps(A)) == ([A], ["implement", "review", "fix", "fix", "review", "wrapup"])
    first, second = shop.prompts(A)[2:4]
    for part in ("Goes negative.", "AssertionError", "1. The reviewer finds", "not a plain one", "A nit."):
        assert part in first
    assert "The reviewer's test does not pass" in second
    assert output.count("Put the reviewer's test back") == 2
    assert (shop.root / HANDED).read_text() == NEGATIVE
    assert (shop.root / "tests/test_half.py").read_text().startswith("# Tidied.")


@pytest.mark.long
def test_a_person_decides_on_a_disputed_test_and_on_a_finding_that_can_have_none(priced):
    shop = priced
    dispute = block("answers", disputes=[{"test": HANDED, "reason": "Refunds are negative."}])
    shop.script(
        A,
        implement=BUILD,
        review=review(fault("Goes negative.", NEGATIVE), fault("There is no manual.")),
        fix=[dispute, f"test -e {HANDED}; echo >>$DIR/tasks.md; {dispute}"],
    )

    shop.run(code=3)

    assert (shop.landed(), shop.steps(A)) == ([], ["implement", "review", "fix"])
    asked = shop.stored(A)["question"]["text"]
    for part in ("Refunds are negative.", "price.triple(-1) == 0", "There is no manual."):
        assert part in asked

    shop.ralph("reject", A, "-m", "The test is right")
    shop.run(code=3)
    shop.ralph("approve", A)
    shop.run()
    assert (shop.landed(), shop.steps(A)[3:]) == ([A], ["fix", "wrapup"])
    assert not (shop.root / HANDED).exists()
