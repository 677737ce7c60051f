"""What counts as a claim, `--until`, coverage reports and the plan: all pure."""

import contextlib
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feature_loop.backlog.task_plan import mark, next_step, parse_plan, plan_fault
from feature_loop.errors import UsageError
from feature_loop.loops.claims import claims_completion, quoted_errors, read_report
from feature_loop.loops.until import NAMES, coverage_percent, parse_until
from tests.scenarios.loops.bench import HEADER, plan

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def block(status, signal="false", name="LOOP"):
    return f"---{name}_STATUS---\nSTATUS: {status}\nEXIT_SIGNAL: {signal}\n---END_{name}_STATUS---\n"


def test_claims():
    claims = [block("COMPLETE"), block("IN_PROGRESS", "true"), block("Complete.", name="RALPH"), block("**COMPLETE**")]
    claims += [block("IN_PROGRESS") + block("COMPLETE"), f"```\n{block('COMPLETE')}```".replace("\n", "\r\n")]
    claims += ["DONE", "All tests pass. DONE!", "done.", "**DONE** 🎉", "<promise>DONE</promise>", "No errors.\n`DONE`"]
    assert [text for text in claims if not claims_completion(text, "DONE")] == []
    assert claims_completion("It works. Ship it!", "SHIP IT") and claims_completion("It works ✅\n", "✅")


def test_what_is_no_claim():
    others = ["", "not done", "It isn't done.", "abandoned", "undone", "half-done", "Are we done?", "DONE with part 1"]
    others += ["I will print DONE", "When the tests pass, DONE", 'The file holds "DONE".', "I was told to say DONE"]
    others += ["The task reads:\n> DONE", "Task 3 is done.\n" + block("IN_PROGRESS"), block("BLOCKED (no key)", "true")]
    others += [block("COMPLETE") + block("IN_PROGRESS"), block("NOT COMPLETE"), "I set STATUS: COMPLETE in it"]
    others += [block("COMPLETE | BLOCKED", "true | false"), block("COMPLETE").replace("\n", "\n> ")]
    assert [text for text in others if claims_completion(text, "DONE")] == []


def test_a_strict_claim_needs_the_signal_and_two_different_phrases():
    two = "All tasks are complete. All tests pass.\n"
    assert claims_completion(two + block("COMPLETE", "true"), "DONE", 2)
    assert not claims_completion(two + block("COMPLETE"), "DONE", 2)
    for prose in ("All tests pass. All tests pass.", "All tasks are complete. Not all tests pass.", ""):
        assert not claims_completion(f"{prose}\n{block('COMPLETE', 'true')}", "DONE", 2)


@quick
@given(st.lists(st.text(max_size=9) | st.sampled_from([block("COMPLETE"), "---LOOP_STATUS---\n", "DONE", "```\n"])))
def test_the_last_block_counts_whatever_comes_before(pieces):
    before = "".join(pieces) + "\n"
    assert read_report(before + block("IN_PROGRESS")).status == "IN_PROGRESS"
    assert not claims_completion(before + block("IN_PROGRESS"), "DONE")
    assert claims_completion(before + block("COMPLETE"), "DONE")


SIGNS = {"<": [-1], "<=": [-1, 0], "==": [0], "!=": [-1, 1], ">=": [0, 1], ">": [1]}
TERMS = st.tuples(st.sampled_from(NAMES), st.sampled_from(list(SIGNS)), st.integers(1, 3))


@quick
@given(st.lists(st.lists(TERMS, min_size=1, max_size=3), min_size=1, max_size=3), st.sampled_from(["", " ", " \t"]))
def test_until_binds_and_tighter_than_or(alternatives, gap):
    text = f"{gap}||".join(f"&&{gap}".join(gap.join(map(str, term)) for term in terms) for terms in alternatives)
    holds = any(all(2 - number in SIGNS[sign] for _, sign, number in terms) for terms in alternatives)
    assert (parse_until(text).shortfall(lambda _: 2) is None) == holds
    assert parse_until(text).shortfall(lambda _: None)


def test_until_refuses_what_it_cannot_read():
    bad = ["gates &&", "(gates)", "coverage = 80", "coverage >= 0.8", "coverage > 101%", "review.issues.high == 0%"]
    for text in [*bad, "__import__('os')", "coverage >= nan", "gates & gates", "gates||" * 999]:
        with pytest.raises(UsageError, match="--until"):
            parse_until(text)
    with pytest.raises(UsageError, match="Did you mean `coverage`"):
        parse_until("coverge >= 80")


def test_coverage_reports():
    cobertura = '<?xml version="1.0"?>\n<coverage branch-rate="0.1"\n line-rate="0.57"><package line-rate="1"/>'
    assert coverage_percent(cobertura) == 57
    assert coverage_percent("SF:a\r\nLF:10\r\nLH:10\r\nend_of_record\r\nSF:b\r\nLF:30\r\nLH:20\r\n") == 75
    assert coverage_percent("SF:a\nDA:1,10\nDA:2,0\nend_of_record\n") == 50
    assert coverage_percent("<html>100%</html>") is None


PHASED = """# Task Plan: Invoices

| Field | Value |
|---|---|
| **Status** | In Progress |

### Phase 1: Ground
| # | Step | Status | Agent | Deps | Notes |
|---|------|--------|-------|------|-------|
| 1.1 | Add the table | ✅ Complete | Builder | - | In `db.sql` |
| 1.2 | Seed it | ⏭️ Skipped | Builder | 1.1 | |

### Phase 2: Print
| # | Step | Status | Agent | Deps | Notes |
|---|------|--------|-------|------|-------|
| 2.1 | Send it | ⏳ Pending | Builder | 2.2,2.3 | ⚡ 동시에 |
| 2.2 | Lay it out | 🔄 In Progress | Builder | 1.* | |
| 2.3 | Total it | ❌ Blocked | Builder | Phase 1 | |
"""


@pytest.mark.parametrize("text", [PHASED, "\ufeff" + PHASED.replace("\n", "\r\n")], ids=["plain", "windows"])
def test_a_plan_in_phases(text):
    steps = parse_plan(text)
    assert [step.state for step in steps] == ["done", "skipped", "open", "begun", "blocked"]
    assert [step.deps for step in steps] == [(), ("1.1",), ("2.2", "2.3"), ("1.*",), ("1.*",)]
    assert (plan_fault(steps), str(next_step(steps))) == (None, "2.2 Lay it out")
    marked = mark(text, steps[3], "⏭️", "a | b")
    assert parse_plan(marked)[3].state == "skipped"
    assert len(set(marked.splitlines(True)) - set(text.splitlines(True))) == 1


def test_plans_that_cannot_be_followed():
    faults = {"no steps": "- [ ] a", "Two steps": plan("1", "1"), "9.9": plan("1 9.9"), "circle": plan("1 2", "2 1")}
    for words, text in faults.items():
        assert words in plan_fault(parse_plan(text))
    for text in (plan("T1 T2", "T2"), plan("1.1 1.*", "1.2"), plan("1. 2", "2.")):
        assert next_step(parse_plan(text)).line == 4


@quick
@given(st.permutations(range(6)), st.lists(st.sets(st.integers(0, 5)), min_size=6, max_size=6))
def test_every_step_is_reached_and_only_after_its_deps(order, wishes):
    deps = [[f"1.{dep}" for dep in sorted(wish) if dep < n] for n, wish in enumerate(wishes)]
    text, done = plan(*(f"1.{n} {', '.join(deps[n])}" for n in order)), []
    while step := next_step(parse_plan(text)):
        assert set(deps[int(step.number[2:])]) <= set(done)
        done.append(step.number)
        text = mark(text, step, "✅", "")
    assert len(done) == 6


@quick
@given(st.text("|-.*\\\n 1⏳&>=%coverage", max_size=60))
def test_no_text_crashes_a_parser(text):
    steps = parse_plan(HEADER + text)
    assert plan_fault(steps) or next_step(steps) or not any(step.is_open for step in steps)
    with contextlib.suppress(UsageError):
        assert parse_until(text).alternatives


def _read_message(text):
    return claims_completion(text, "DONE"), claims_completion(text, "DONE", 2), quoted_errors(text)


HOSTILE = {
    "blocks": (_read_message, lambda n: "---LOOP_STATUS---\n" * n),
    "field": (_read_message, lambda n: block("!" * 9 * n + "a" + " " * 9 * n + "b")),
    "phrases": (_read_message, lambda n: "not all tests pass " * n),
    "coverage": (coverage_percent, lambda n: "<coverage " * 20 * n),
    "circle": (
        lambda text: plan_fault(parse_plan(text)),
        lambda n: plan(*(f"{i}.1 {(i + 1) % n}.*" for i in range(n))),
    ),
}


@pytest.mark.parametrize(("read", "make"), HOSTILE.values(), ids=HOSTILE)
def test_cost_is_linear_on_hostile_input(read, make):
    def cost(size):
        text, began = make(size), time.process_time()  # of the processor, so a busy machine does not show
        read(text)
        return time.process_time() - began

    assert min(cost(1000), cost(1000)) < 40 * cost(100) + 0.1
