"""A prompt is all that the agent knows, so doing just what it says must be enough."""

import re

import pytest

from feature_loop.backlog.analysis import STEPS, parse_analysis
from feature_loop.backlog.learnings import extract_learnings
from feature_loop.backlog.spec import parse_spec
from feature_loop.backlog.tasks import parse_tasks
from feature_loop.engine.signals import read_signals

A = "FEAT-001-auth"


def sample(prompt):
    return re.search(r"(?s)```(?:markdown|yaml)\n(.*?)```", prompt)[1]


@pytest.mark.parametrize("cycle", ["lean", "stepwise"])
def test_prompts_are_well_formed_and_their_samples_are_accepted(shop, cycle):
    shop.add(A, spec="# Sign-in\n\nPeople can sign in.\n")
    shop.configure(cycle=cycle, gates={"lint": "true", "test": "echo `pwd`\ntrue"}, setup="true")
    shop.script(A, implement="echo Hm.", fix="echo Hm.")

    shop.run()

    prompts = dict(zip(shop.steps(A), shop.prompts(A), strict=True))
    assert list(prompts) == ["interview", "analysis", "plan", "implement", "fix", "replan", "wrapup"]
    for step, prompt in prompts.items():
        own = re.sub(r"(?s)<document .*?</document>|```\w+\n.*?```", "quoted", prompt)
        assert own.startswith("You are"), step
        assert not re.findall(r".*\n\n\n.*|.+\n## .*|.*(?:\{[{%]|\S  | $).*", own, re.MULTILINE), step
        assert all(read_signals(signal) for signal in re.findall("<phase>.*?</phase>", own)), step
    assert "```\necho `pwd`\ntrue\n```" in prompts["implement"]

    assert [decision.decided for decision in parse_spec(sample(prompts["interview"])).decisions] == [True, False]
    headings = dict(enumerate(re.findall(r"(?m)^- `(## .*?)`", prompts["analysis"]), 1))
    for depth, steps in STEPS.items():
        body = "".join(f"\n{headings[number]}\n\nReal thinking.\n" for number in steps) or "A plain bug.\n"
        analysis = parse_analysis(sample(prompts["analysis"]).replace("depth: medium", f"depth: {depth}") + body, None)
        assert (analysis.depth, analysis.gaps, analysis.concerns) == (depth, (), ())
    marks = {"[ ]": "open", "[🟡]": "begun", "[x]": "done", "[🔴]": "blocked", "[⏭️]": "skipped"}
    for mark, state in marks.items():
        assert mark in prompts["implement"]
        assert [task.state for task in parse_tasks(sample(prompts["plan"]).replace("[ ]", mark))] == [state] * 2
    assert len(extract_learnings(sample(prompts["wrapup"]))) == 1


def test_a_repository_can_replace_a_prompt(shop):
    shop.add(A)
    shop.write({".ralph/templates/implement.md": "Build {{ batch | join }} of {{ feature }}.\n"})

    shop.run()

    assert shop.prompts(A)[0] == f"Build T1 Task 1 of {A}.\n"


@pytest.mark.parametrize(("text", "code"), [("{% if %}", 64), ("{{ nonsense }}", 1), ("{{ title + 1 }}", 1)])
def test_a_faulty_replacement_is_named_and_costs_nothing(shop, text, code):
    shop.add(A)
    shop.write({".ralph/templates/implement.md": text})

    assert ".ralph/templates/implement.md" in shop.run(code=code)
    assert shop.steps(A) == []
