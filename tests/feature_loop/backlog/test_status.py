import datetime
from collections.abc import Callable

from feature_loop.backlog.status import PhaseState, update_status

TODAY, LATER = datetime.date(2026, 3, 1), datetime.date(2026, 3, 9)
PLANNING: list[PhaseState] = ["complete", "complete", "active", "pending", "pending", "pending", "pending", "pending"]
STATUS = """\
**Current Status:** ⚪ Pending

| Phase | Status | Date | Notes |
|---|---|---|---|
| Interview | Done | 2026-01-05 | with Ann |
| Plan | ⬜ Pending | - | keep it small |
| Branch | ⬜ | - | - |
| Implement | ⬜ | - | - |
| PR | ⬜ | - | - |
| Merge | ⬜ | - | - |
| Wrap-Up | ⬜ | - | - |

Ann's notes.
"""


def test_changes_only_what_is_untrue(saved: Callable[[str], str]) -> None:
    expected = STATUS.replace("⚪ Pending", "🟡 In Progress").replace(
        "| Plan | ⬜ Pending | - |",
        "| Think critically | ✅ Complete | 2026-03-01 | - |\n| Plan | 🟡 In Progress | 2026-03-01 |",
    )
    assert update_status(saved(STATUS), "A-1", PLANNING, TODAY) == saved(expected)
    assert update_status(saved(expected), "A-1", PLANNING, LATER) == saved(expected)


def test_creates_the_file_and_keeps_its_dates() -> None:
    text = update_status(update_status(None, "A-1", PLANNING, TODAY), "A-1", ["complete"] * 8, LATER)
    assert text.startswith("# A-1: Status\n\n## Current Status: 🟢 Complete\n\n## Phase Progress\n")
    assert "| Think critically | ✅ Complete | 2026-03-01 |\n| Plan | ✅ Complete | 2026-03-09 |\n" in text


def test_a_table_of_the_plans_own_phases_is_left_alone() -> None:
    text = "| Phase | Status |\n|---|---|\n| Phase 1: Models | ⬜ |\n"
    assert update_status(text, "A-1", PLANNING, TODAY).startswith(text + "\n## Phase Progress\n")


def test_tables_do_not_pile_up_below_an_unclosed_fence() -> None:
    assert update_status("```\n", "A-1", PLANNING, TODAY) == "```\n"
