import datetime
from collections.abc import Callable

import pytest

from feature_loop.backlog.index import NO_PRIORITY, IndexRow, mark_complete, parse_index
from feature_loop.errors import UsageError

TODAY = datetime.date(2026, 3, 1)
HEADER = "| ID | Feature | Status |\n|---|---|---|\n"
INDEX = """\
# Features

| ID | Feature | Status | Phase | Priority | Depends On | Updated |
|---|---|---|---|---|---|---|
| [FEAT-001](./FEAT-001-auth/) | Sign-in | ⚪ Pending | - | P0 | - | 2026-01-23 |
| **FEAT-002** | Pay \\| refund | 🟡 | Implement | P1 | FEAT-001 | 2026-01-24 |

## Later

| Status | ID |
|---|---|
| blocked | `FEAT-003-mail` |

## Links

| Feature | Spec | Status |
|---|---|---|
| FEAT-001 | [spec](./FEAT-001-auth/spec.md) | [status](./FEAT-001-auth/status.md) |

## Ideas

| Feature | Status |
|---|---|
| Dark mode | Pending |

## Legend

| Symbol | Status | Description |
|---|---|---|
| ⚪ | Pending | Waiting |
| 🟢 | Complete | Merged |

```
| ID | Status |
|---|---|
| FEAT-009 | Pending |
```
"""


def one_row(status: str, below: str = "") -> str:
    return f"{HEADER}| FEAT-001 | Sign-in | {status} |\n\n{below}"


def test_reads_every_feature_table_and_nothing_else(saved: Callable[[str], str]) -> None:
    lines = INDEX.splitlines()
    assert parse_index(saved(INDEX)) == [
        IndexRow("FEAT-001", "Sign-in", "./FEAT-001-auth/", "pending", "⚪ Pending", 0, (), 5, lines[4]),
        IndexRow("FEAT-002", "Pay | refund", None, "in_progress", "🟡", 1, ("FEAT-001",), 6, lines[5]),
        IndexRow("FEAT-003-mail", "FEAT-003-mail", None, "blocked", "blocked", NO_PRIORITY, (), 12, lines[11]),
    ]


@pytest.mark.parametrize(
    ("cell", "status"),
    [
        ("PENDING", "pending"),
        ("**To Do**", "pending"),
        ("not done", "pending"),
        ("🔴 Not Started", "pending"),
        ("🟢 Ready", "pending"),
        ("[ ]", "pending"),
        ("in-progress", "in_progress"),
        ("🟢 Incomplete", "in_progress"),
        ("~~Done~~ In progress", "in_progress"),
        ("En revision", "in_review"),
        ("Blocked (waiting for keys)", "blocked"),
        ("✔️", "complete"),
        (":white_check_mark:", "complete"),
        ("Done (PR #4)", "complete"),
        ("Shipped 2026-01-02", "complete"),
        ("Abgeschlossen", "complete"),
        ("已完成", "complete"),
        ("🟢 Valmis", "complete"),
        ("未完成", None),
        ("✅ not complete", None),
        ("Done?", None),
        ("Done (backend only)", None),
        ("Done, needs review", None),
        ("🟢 80%", None),
        ("✅ Spec approved", None),
        ("⚪ Cancelled", None),
        ("Not planned", None),
        ("Pendng", None),
        ("", None),
    ],
)
def test_status(cell: str, status: str | None) -> None:
    assert [row.status for row in parse_index(one_row(cell))] == [status]


@pytest.mark.parametrize(
    ("cell", "legend", "status"),
    [
        ("🔴", "| Símbolo | Significado |\n|---|---|\n| 🔴 | Not Started |", "pending"),
        ("🔴", "## Legend\n- 🔴 Not started - nobody has it", "pending"),
        ("🔴", "> Legend: 🔴 = to do, 🟢 = done", "pending"),
        ("🔴", "🔴 Planned · 🟡 Active · 🟢 Done", "pending"),
        ("🔴 Blocked", "## Legend\n- 🔴 Not started", "blocked"),
        ("🔴", "## Priority Legend\n| Symbol | Meaning |\n|---|---|\n| 🔴 | High |\n| ⚪ | Backlog |", "blocked"),
        ("🟢", "## Legend\n- 🟢 Specified\n- ✅ Done", None),
        ("🟢", "## Legend\n- 🟢 Merged to main\n- ⚪ Pending", "complete"),
        ("Parked", "## Status Legend\n- **Parked** - on hold", "blocked"),
        ("In Review", "## Status Legend\n- **In Review** - done, awaiting approval", "in_review"),
        ("Implemented", "## Legend\n- **Implemented** - done, awaiting review", "in_review"),
        ("Ready", "| Status | Meaning |\n|---|---|\n| Ready | Done |", "complete"),
        ("Testing", "## Legend\n- Testing: implemented", "in_review"),
        ("Todo", "## Legend\n- Todo: waiting", "pending"),
        ("Pending", "## Legend\n- Pending: on hold", "pending"),
    ],
)
def test_legend(cell: str, legend: str, status: str | None) -> None:
    assert [row.status for row in parse_index(one_row(cell, legend))] == [status]


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("Feature|Descripción|Estado", "[FEAT-1](FEAT-1-db/)|Base|🟡", ("FEAT-1", "Base", "FEAT-1-db/")),
        ("#|Feature|Status", "1|FEAT-7: Search|todo", ("FEAT-7", "Search", None)),
        ("Feature|File|Status", "Voice notes|[doc](voice.md)|todo", ("Voice notes", "Voice notes", "voice.md")),
        ("Tunnus|Nimi|Tila", "F1|Haku|⚪", ("F1", "Haku", None)),
        ("ID|Name|Status", "001-auth|[Sign-in](001-auth/spec.md)|todo", ("001-auth", "Sign-in", "001-auth/spec.md")),
    ],
)
def test_id_forms(header: str, row: str, expected: tuple[str, str, str | None]) -> None:
    assert [(r.id, r.title, r.link) for r in parse_index(f"{header}\n--|--|--\n{row}\n")] == [expected]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("None (standalone)", ()),
        ("\u2014", ()),
        ("FEAT-001, [FEAT-002](./FEAT-002-pay/)<br>`FEAT-003`", ("FEAT-001", "FEAT-002", "FEAT-003")),
        ("FEAT-001 (auth, roles) ✅", ("FEAT-001",)),
        ("FEAT-008..FEAT-010", ("FEAT-008", "FEAT-009", "FEAT-010")),
        ("FEAT-001/002", ("FEAT-001", "002")),
        ("user-auth and billing", ("user-auth", "billing")),
    ],
)
def test_dependencies(cell: str, expected: tuple[str, ...]) -> None:
    assert parse_index(f"|ID|Status|Dependencies|\n|-|-|-|\n|A-1|todo|{cell}|")[0].depends_on == expected


@pytest.mark.parametrize(("cell", "rank"), [("P10", 10), ("🔴 High", 1), ("Low", 3), ("2", 2), ("-", NO_PRIORITY)])
def test_priority(cell: str, rank: int) -> None:
    assert parse_index(f"|ID|Status|Priority|\n|-|-|-|\n|A-1|todo|{cell}|")[0].priority == rank


def test_rows_below_a_gap_count_and_fillers_do_not() -> None:
    rows = "| **Core** |\n| A-1 | a | todo |\n\n| A-2 | b | todo |\n<!-- | A-9 | x | todo | -->\n| A-3 | c | todo |\n"
    fillers = "| FEAT-XXX | [name] | todo |\n| - | - | - |\n"
    assert [row.id for row in parse_index(HEADER + rows + fillers)] == ["A-1", "A-2", "A-3"]


def test_a_struck_out_row_is_not_built() -> None:
    assert parse_index(HEADER + "| ~~A-1~~ | a | Pending |")[0].status is None


def test_an_empty_table_is_an_empty_backlog() -> None:
    assert parse_index(HEADER) == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [("- FEAT-001", "no Markdown table"), ("|Feature|Doc|\n|-|-|\n|a|b|", "line 1 has: feature, doc")],
)
def test_no_feature_table(text: str, cause: str) -> None:
    with pytest.raises(UsageError, match=cause):
        parse_index(text)


def test_mark_complete_changes_only_its_own_cells(saved: Callable[[str], str]) -> None:
    expected = INDEX.replace("⚪ Pending | - | P0 | - | 2026-01-23", "🟢 Complete | Merged | P0 | - | 2026-03-01")
    assert mark_complete(saved(INDEX), "FEAT-001", TODAY) == saved(expected)
    assert mark_complete(saved(expected), "FEAT-001", datetime.date(2027, 1, 1)) == saved(expected)


@pytest.mark.parametrize(
    ("before", "below", "after"),
    [
        ("⬜", "", "✅"),
        ("**TODO**", "", "**COMPLETE**"),
        ("Offen", "", "Abgeschlossen"),
        ("[ ]", "", "[x]"),
        ("Pending    ", "", "Complete   "),
        ("planned", "| FEAT-002 | Pay | shipped |", "shipped"),
        ("planned", "| FEAT-002 | Pay | done (PR #4) |", "complete"),
        ("⚪ Todo", "Legend: ⚪ Todo, 🚀 Released", "🚀 Released"),
        ("⚪", "Legend: ⚪ Todo, 🟢 Ready", "Complete"),
    ],
)
def test_mark_complete_uses_the_files_vocabulary(before: str, below: str, after: str) -> None:
    assert mark_complete(one_row(before, below), "FEAT-001", TODAY) == one_row(after, below)


def test_mark_complete_leaves_a_roadmap_phase() -> None:
    text = "ID|Phase|Status\n--|--|--\nA-1|MVP|todo"
    assert mark_complete(text, "A-1", TODAY) == text.replace("todo", "complete")


@pytest.mark.parametrize(("row_id", "cause"), [("A-2", "no row for A-2"), ("A-1", "Lines 3 and 4")])
def test_mark_complete_does_not_guess_the_row(row_id: str, cause: str) -> None:
    with pytest.raises(UsageError, match=cause):
        mark_complete(HEADER + "| A-1 | a | todo |\n| A-1 | b | todo |", row_id, TODAY)


@pytest.mark.parametrize("gap", ["", "<!-- later -->"])
@pytest.mark.parametrize("dashes", ["| - | - | - |", "|---|---|---|", "---"])
@pytest.mark.parametrize("name", ["FEAT-002", "cart"])
def test_a_stray_row_above_dashes_is_still_a_row(gap, dashes, name):
    table = "| ID | Feature | Status |\n|---|---|---|\n| FEAT-001 | Auth | Pending |\n"
    tally = "| Total | Pending | Complete |\n|---|---|---|\n| 3 | 3 | 0 |\n"
    text = f"{table}{gap}\n| {name} | Cart | Pending |\n{dashes}\n| FEAT-003 | Pay | Pending |\n\n{tally}"

    assert [(row.id, row.line) for row in parse_index(text)] == [("FEAT-001", 3), (name, 5), ("FEAT-003", 7)]


def test_a_row_pasted_with_its_colours_is_read_and_edited_in_the_right_cell() -> None:
    index = "| ID | Status |\n|---|---|\n\x1b[32m| FEAT-001 | Pending |\x1b[0m\n"

    assert mark_complete(index, "FEAT-001", TODAY) == index.replace("Pending", "Complete")
