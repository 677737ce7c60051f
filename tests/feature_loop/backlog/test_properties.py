import contextlib
import datetime
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feature_loop.backlog.analysis import parse_analysis
from feature_loop.backlog.documents import is_blank
from feature_loop.backlog.features import build_backlog, read_requirements
from feature_loop.backlog.graph import find_cycles
from feature_loop.backlog.index import mark_complete, parse_index
from feature_loop.backlog.learnings import add_learnings, extract_learnings
from feature_loop.backlog.spec import parse_spec, record_answer
from feature_loop.backlog.status import PhaseState, update_status
from feature_loop.backlog.tasks import parse_tasks, remaining, vanished
from feature_loop.errors import UsageError

TODAY = datetime.date(2026, 3, 1)
seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)

FRAGMENTS = [
    *("\n", "\r\n", "\r", "\n\n", " ", "  ", "\t", "|", "- ", "> ", "```", "---", "<!--", "-->", "**", "~~", "\u2028"),
    *("| ID | Status | Depends On |\n|-|-|-|\n", "| A-1 | ⚪ | A-2 |\n", "| A-2 | done |\n", "[A-1](../x)", "🟢"),
    *("\n## Requires\n- A-1", "\n## Technical Decisions\n", "|Question|Decision|\n|-|-|\n|a|TBD|\n", "\n## Legend\n"),
    *("- [ ] T1 a\n", "- [x] b\n", "\n## 11. Summary\n", "depth: ", "confidence: low", "\n## Learnings\n"),
]
markdown = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=25).map("".join)


def read_in_every_way(text: str) -> None:
    with contextlib.suppress(UsageError):
        build_backlog(parse_index(text), ["A-1"], {"A-1": text}, "features")
    with contextlib.suppress(UsageError):
        parse_spec(text)
    read_requirements(text)
    parse_analysis(text, None)
    extract_learnings(text)
    update_status(text, "A-1", ["active"] * 8, TODAY)
    assert is_blank(text, text)
    tasks = parse_tasks(text)
    assert vanished([task.title for task in tasks], tasks) == []


@seeded
@given(markdown)
def test_any_text_is_read_or_refused_with_a_message(text: str) -> None:
    read_in_every_way(text)


@pytest.mark.parametrize("unit", ["a", "1", " ", "A-", "1.", "(", "[a", "_[", "<a", "~", "🟢", "low "])
def test_long_lines_are_read_quickly(unit: str) -> None:
    run = f"a{unit * 3000}a"
    table = f"|ID|Status|Depends On|\n|-|-|-|\n|{run}|{run}|{run}|\n"
    started = time.process_time()
    read_in_every_way(f"# FEAT-XXX\n{table}## Requires\n- [x] {run}\n## 11. Summary\n{run}")
    assert time.process_time() - started < 10


@seeded
@given(
    st.lists(st.sampled_from(["⚪", "todo", "🟡 WIP", "**Blocked**", "Done", "✅", "?", ""]), min_size=1, max_size=6),
    st.sampled_from(["\n", "\r\n"]),
    st.data(),
)
def test_mark_complete_completes_one_row(statuses: list[str], newline: str, data: st.DataObject) -> None:
    text = newline.join(["\ufeff|ID|Status|", "|-|-|", *(f"|A-{n}| {status} |" for n, status in enumerate(statuses))])
    before = parse_index(text)
    chosen = data.draw(st.sampled_from(before))
    marked = mark_complete(text, chosen.id, TODAY)
    after = parse_index(marked)[before.index(chosen)]
    assert after.status == "complete"
    assert marked == text.replace(chosen.source, after.source) == mark_complete(marked, chosen.id, TODAY)


@seeded
@given(markdown, markdown)
def test_an_answer_never_changes_how_a_spec_reads(question: str, answer: str) -> None:
    spec = "Pay.\n## Technical Decisions\n|Question|Decision|\n|-|-|\n|a|b|\n## Requires\n- A-9"
    answered = record_answer(record_answer(spec, question, answer, TODAY), answer, question, TODAY)
    assert (parse_spec(answered), read_requirements(answered)) == (parse_spec(spec), ["A-9"])
    assert answered.count("\n## Answers\n") == 1


@seeded
@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from(" x-?")), min_size=1, max_size=12))
def test_work_remains_until_every_box_is_ticked(boxes: list[tuple[int, str]]) -> None:
    text = "".join(f"{'  ' * depth}- [{mark}] Work\n" for depth, mark in boxes)
    assert bool(remaining(parse_tasks(text))) == any(mark != "x" for _, mark in boxes)


@seeded
@given(markdown, st.lists(st.sampled_from(["pending", "active", "complete"]), min_size=8, max_size=8))
def test_a_repeated_status_update_changes_nothing(text: str, states: list[PhaseState]) -> None:
    once = update_status(text, "A-1", states, TODAY)
    assert update_status(once, "A-1", states, TODAY + datetime.timedelta(days=1)) == once


@seeded
@given(markdown, st.lists(markdown, max_size=5))
def test_repeated_learnings_change_nothing(text: str, learnings: list[str]) -> None:
    once = add_learnings(text, "A-1", learnings)
    assert once.startswith(text)
    assert add_learnings(once, "A-1", learnings) == once


@seeded
@given(st.fixed_dictionaries({node: st.lists(st.sampled_from("abcde"), max_size=2) for node in "abcde"}))
def test_cycle_members_are_those_that_reach_themselves(graph: dict[str, list[str]]) -> None:
    reach = {node: set(graph[node]) for node in graph}
    for _ in graph:
        reach = {node: near.union(*(reach[other] for other in near)) for node, near in reach.items()}
    assert sorted(node for cycle in find_cycles(graph) for node in cycle) == [n for n in "abcde" if n in reach[n]]
