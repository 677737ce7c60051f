"""Text from users and agents stays text. test_cycle.py follows a hostile title and reply through a whole run."""

import unicodedata

from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from feature_loop.events import now
from feature_loop.store.journal import EventReader, Journal
from feature_loop.text import clip, one_line, without_colours
from orchestrator.board.rows import Row
from orchestrator.board.scheduler import Standing
from orchestrator.views.plain import explain
from orchestrator.views.table import feature_table
from tests.support.records import record_of
from tests.support.shop import INDEX

A = "FEAT-001-auth"
PIECES = ["$(id)", "--force", "../", "{{ 7*7 }}", "[red]", "[/b]", "<script>", "![a](b)", "**", "\\", " ", "a"]
PIECES += ["\x1b[2J", "\x1b]0;t\x07", "\x9b", "\n", "\r", "\u2028", "\u202e", "\udce9", "\0"]
HOSTILE = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@settings(derandomize=True, deadline=None)
@given(HOSTILE)
def test_any_text_is_one_harmless_line_in_the_journal_and_the_table(tmp_path_factory, text):
    folder, shown = tmp_path_factory.mktemp("journal"), one_line(text)
    journal = Journal(folder / "events.jsonl", folder / "activity.md")
    follower = EventReader(journal)
    paused = Row(text, text, Standing("paused", reason=text), record_of())

    journal.emit("info", A, text)

    assert not {unicodedata.category(character) for character in shown} & {"Cc", "Cf", "Cs", "Zl"}
    assert [event.message for event in follower.new_events()] == [shown]
    assert shown in explain(paused) and feature_table([paused])[1].startswith(shown)
    (line,) = journal.activity.read_text().splitlines()
    (inline,) = (token for token in MarkdownIt().parse(line) if token.type == "inline")
    assert "".join(token.content for token in inline.children).endswith(f"{A} {shown}".strip())
    assert {token.type for token in inline.children} == {"text", "strong_open", "strong_close"}


def test_a_follower_survives_the_journals_removal(tmp_path):
    journal = Journal(tmp_path / "events.jsonl", tmp_path / "activity.md")
    journal.emit("info", None, "A long line from before")
    follower = EventReader(journal)

    journal.events.unlink()
    journal.emit("info", None, "After")

    assert [event.message for event in follower.new_events()] == ["After"]


def test_clipping_says_what_it_left_out():
    assert clip("abcdefghijkl", 8) == "ab\n[… 4 characters left out …]\nghijkl"
    assert one_line("abc def ghi", 6) == "abc d…"


def test_documents_that_are_not_utf_8_are_built_and_keep_their_bytes(shop):
    shop.add(A, title="Caf@")
    for name in (INDEX, f"docs/features/{A}/tasks.md", f"docs/features/{A}/spec.md"):
        content = (shop.root / name).read_bytes()
        (shop.root / name).write_bytes(content.replace(b"@", b"\xe9").replace(b"Task", b"T\xe2che") + b"\n\xff\n")
    shop.git("commit", "-qam", "In Latin-1")
    tick = r"perl -pi -e 's/\[ \]/[x]/' $DIR/tasks.md; echo built >work.txt"
    (shop.out / "claude").write_text(f"#!/bin/sh\nDIR=$RALPH_FEATURE_DIR\n[ $RALPH_STEP = fix ] && {{ {tick}; }}\n")

    shop.run()

    assert shop.landed() == [A]
    assert b"Caf\xe9" in (shop.root / INDEX).read_bytes()


def test_the_table_fits_a_terminal_by_cutting_names_and_then_columns():
    begun = record_of(phase="implement", tasks_done=2, tasks_total=10, cost_usd=1.5, started_at=now())
    lines = [
        Row("FEAT-001-" + "機能" * 20, "", Standing("waiting", "usage_limit"), begun),
        Row("FEAT-002-cart", "", Standing("pending"), record_of()),
    ]

    assert feature_table(lines, width=70) == [
        "Feature         Status   Phase               Tasks   Cost  Waits for",
        "FEAT-001-機能…  waiting  ●●●●○··· implement   2/10  $1.50  usage limit",
        "FEAT-002-cart   pending  ········                -      -",
    ]
    assert feature_table(lines, width=50, ascii_only=True) == [
        "Feature         Status   Phase               Tasks",
        "FEAT-001-機能~  waiting  ####>... implement   2/10",
        "FEAT-002-cart   pending  ........                -",
    ]
    assert lines[0].id in feature_table(lines)[1]
    assert list(map(without_colours, feature_table(lines, colour=True))) == feature_table(lines)
