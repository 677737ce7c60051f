"""Hostile YAML is refused at once, and what people write is either understood or mentioned."""

import pytest

from feature_loop.backlog.features import read_requirements
from feature_loop.backlog.spec import closed_issue, parse_spec
from feature_loop.backlog.tasks import parse_tasks
from feature_loop.config import load_config
from feature_loop.errors import UsageError
from tests.support.shop import DECIDED

A, B, C = "FEAT-001-auth", "FEAT-002-cart", "FEAT-003-mail"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))
MERGES = "a0: &a0 {k: v}\n" + "".join(f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 40))
CHAIN = "a0: &a0 x\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 99))
HOSTILE = {
    "date": ("base: 2026-13-45", "not a possible date"),
    "lists": ("base: " + "[" * 2000 + "]" * 2000, "nested"),
    "digits": ("max_parallel: " + "9" * 5000, "too large"),
    "infinity": ("limits: {timeout_minutes: .inf}", "too large"),
    "aliases": (BOMB, "aliases written out"),
    "merges": (MERGES, "aliases written out"),
    "chain": (CHAIN, "nested"),
    "ring": ("copy: &a [*a]", "its own anchor"),
    "tag": ("base: !!bool maybe", "not a possible bool"),
    "escape": (r'base: "\UFFFFFFFF"', "out of range"),
    "nul": (r'setup: "a\0"', "cannot hold"),
}


@pytest.mark.parametrize("kind", HOSTILE)
def test_hostile_settings_are_refused(tmp_path, kind):
    text, complaint = HOSTILE[kind]
    (tmp_path / "ralph.yaml").write_text(text)
    with pytest.raises(UsageError, match=f"^ralph.yaml.*{complaint}"):
        load_config(tmp_path)


def test_anchors_and_merge_keys_work(tmp_path):
    (tmp_path / "ralph.yaml").write_text("setup: &make make\ngates: {<<: {a: *make, b: old}, b: new}")
    assert load_config(tmp_path).gates == {"a": "make", "b": "new"}


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_front_matter_is_read_with_any_line_ending(ending):
    assert closed_issue(ending.join(["---", "depth: light", "issue: 12", "---", "# Cart"])) == 12


def test_the_command_names_the_file_with_the_bad_yaml(shop):
    shop.add(A, spec=f"---\n{BOMB}depth: *a11\n---\n# Auth\n\nDo a thing.\n\n{DECIDED}")
    assert "front matter of spec.md is not valid YAML" in shop.run(code=1)
    assert shop.steps(A) == []

    shop.write({"ralph.yaml": "base: 2026-13-45"})
    assert "ralph.yaml, line 1: this is not a possible date" in shop.run(code=64)


@pytest.mark.parametrize(
    "form",
    ["{} (first release)", "4.1 ✅ {}", "B. {}: v2", "{} — draft", ":dart: **{}** [MVP]", "Appendix A: {} {{#x}}"],
)
def test_a_decorated_heading_is_the_plain_one(form):
    def under(name, body):
        return f"# Auth\n\nIntro.\n\n- [ ] Build it\n\n## {form.format(name)}\n\n{body}\n"

    for name in ("Definition of Done", "Pre-Implementation Checklist", "Legend"):
        assert [task.title for task in parse_tasks(under(name, "- [ ] Pending"))] == ["Build it"]
    assert parse_spec(under("Summary", "Sign in.")).summary == "Sign in."
    assert parse_spec(under("Technical Decisions", DECIDED.partition("\n\n")[2])).decisions
    assert read_requirements(under("Requires", "- FEAT-002")) == ["FEAT-002"]


@pytest.mark.parametrize("heading", ["# Legend: tasks", "## Phase 2: Legend", "## Key (API) rotation"])
def test_a_heading_that_only_mentions_a_section_hides_no_task(heading):
    assert len(parse_tasks(f"{heading}\n\n- [ ] Draw it\n")) == 1


def test_boxes_under_a_definition_of_done_with_a_suffix_are_no_tasks(shop):
    shop.add(A)
    tasks = "- [ ] T1 Task 1\n\n## Definition of Done (first release)\n\n- [ ] Signed off by legal\n"
    shop.commit({f"docs/features/{A}/tasks.md": tasks})
    shop.script(A, implement='echo code >new.txt; printf "%s" "$(sed "1s/ ]/x]/" $DIR/tasks.md)" >$DIR/tasks.md')

    shop.run()

    assert shop.landed() == [A]


@pytest.mark.long
def test_a_dependency_with_an_unknown_label_is_mentioned_once(shop):
    shop.add(A, status="🔴 Blocked")
    shop.add(C, status="🔴 Blocked")
    shop.add(B)
    spec = (shop.root / f"docs/features/{B}/spec.md").read_text()
    labels = "\n## Dependencies\n\n- **Builds on:** FEAT-001, ADR-7\n- Related: FEAT-003\n"
    shop.commit({f"docs/features/{B}/spec.md": spec + labels})

    for output in (shop.ralph("orchestrator", "--dry-run"), shop.ralph("doctor"), shop.run()):
        assert output.count(f"Its spec names {A} under a heading about dependencies") == 1
    assert shop.landed() == [B]
