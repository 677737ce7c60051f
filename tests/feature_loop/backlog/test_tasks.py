from collections.abc import Callable

import pytest

from feature_loop.backlog.tasks import Task, parse_tasks, remaining, skipped, vanished

TASKS = """\
# Tasks

## Pre-Implementation Checklist
- [ ] Branch created

## Backend

| # | Task | Status |
|---|---|---|
| 1 | Models | ⬜ |

- [x] **T1**: Models
  - [⏭️] T1.1: Migration
- [🔴] T2 [P] Routes
- [ ]* 2.1 Property test
- [⏭️] T3 Metrics
  - [ ] T3.1 Counters

```
- [ ] An example
```

## Legend
- [ ] Open
- [x] Done

## Notes
- [P] tasks can run side by side
- [Story] says which story
- [x](link.md)
"""
TABLE = """\
## Phase 1

| ID | Task | Status |
|---|---|---|
| T-1 | Model | ✅ Complete |
| T-2 | API | 🔄 |
| T-3 | UI | ⏳ |
| T-4 | Mail | ❌ |
| T-5 | Docs | ⏭️ |
| T-6 | Tests | not complete |

## Definition of Done
- [ ] Merged

## Progress
| Phase | Tasks | Status |
|---|---|---|
| One | 6 | ⬜ |
"""


def test_checkboxes(saved: Callable[[str], str]) -> None:
    tasks = parse_tasks(saved(TASKS))
    assert tasks == [
        Task("T1: Models", "done", False, 12),
        Task("T2 [P] Routes", "blocked", False, 14),
        Task("2.1 Property test", "open", True, 15),
        Task("T3 Metrics", "skipped", False, 16),
    ]
    assert remaining(tasks) == [tasks[1]]
    assert skipped(TASKS) == ["T1.1: Migration", "T3 Metrics"]


def test_tables() -> None:
    tasks = parse_tasks(TABLE)
    assert [task.state for task in tasks] == ["done", "begun", "open", "blocked", "skipped", "open"]
    assert skipped(TABLE) == ["T-5 Docs"]


def test_a_stray_checklist_does_not_hide_a_table() -> None:
    assert len(parse_tasks(TABLE + "\n## Manual checks\n- [ ] Look at it")) == 7


@pytest.mark.parametrize(
    ("text", "state"),
    [
        ("* [X] a", "done"),
        ("1. [-] a", "begun"),
        ("- [🟡] a", "begun"),
        ("- [?] a", "open"),
        ("- [] a", "open"),
        ("- [v] a", "open"),
        ("- [x] a\n  - [ ] b", "begun"),
        ("- [ ] a\n  - [x] b", "begun"),
        ("- [x] a\n\t- note\n\t\t- [🔴] b", "blocked"),
        ("- [x] a\n  - [ ]* b", "done"),
        ("- [x] a\n        - [ ] b", "begun"),
        ("- Group\n  - [ ] a", "open"),
        ("<details>\n- [ ] a\n</details>", "open"),
        ("## Legend\n- [ ] T4 Draw the chart's legend", "open"),
    ],
)
def test_state(text: str, state: str) -> None:
    assert [task.state for task in parse_tasks(text)] == [state]


def test_emphasis_is_not_the_optional_mark() -> None:
    assert [task.optional for task in parse_tasks("- [ ]**a**\n- [ ] *b*\n- [ ]\\* c")] == [False, False, True]


def test_a_template_has_no_tasks() -> None:
    assert parse_tasks("# FEAT-XXX: Tasks\n- [ ] T1 [First task]\n\n*Updated: {date}*") == []


@pytest.mark.parametrize(
    ("planned", "now", "gone"),
    [
        (["T1: Models", "T2: API"], ["T1 Data classes", "T2: API"], []),
        (["Add API"], ["Add API (uses the old router)"], []),
        (["T1 Models", "T2 API", "T3 Docs"], ["T1 Models", "T2 Docs"], ["T2 API"]),
        (["T1 a", "T10 b"], ["T10 b"], ["T1 a"]),
        (["2.1 a", "2 b"], ["2 b"], ["2.1 a"]),
        (["Add tests", "Add tests for mail"], ["Add tests for mail"], ["Add tests"]),
        (["Commit", "Commit"], ["Commit"], ["Commit"]),
    ],
)
def test_vanished(planned: list[str], now: list[str], gone: list[str]) -> None:
    assert vanished(planned, [Task(title, "done", False, 1) for title in now]) == gone


def test_colour_codes_hide_no_task() -> None:
    tasks = parse_tasks("- [x] One\n\x1b[31m- [ ] Two\x1b[0m\n- \x1b[1m[ ]\x1b[0m Three\n")

    assert [(task.title, task.state) for task in tasks] == [("One", "done"), ("Two", "open"), ("Three", "open")]
