"""The table of `ralph status`, with long names and hostile text."""

import unicodedata

from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from feature_loop.events import now
from feature_loop.store.journal import EventReader, Journal
from feature_loop.text import one_line, without_colours
from orchestrator.board.rows import Row
from orchestrator.board.scheduler import Standing
from orchestrator.views.plain import explain
from orchestrator.views.table import feature_table
from tests.support.records import record_of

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


def test_the_table_fits_a_terminal_by_cutting_names_and_then_columns():
    begun = record_of(phase="implement", tasks_done=2, tasks_total=10, cost_usd=1.5, started_at=now())
    rows = [
        Row("FEAT-001-" + "機能" * 20, "", Standing("waiting", "provider_limit"), begun),
        Row("FEAT-002-cart", "", Standing("pending"), record_of()),
    ]

    assert feature_table(rows, width=70) == [
        "Feature         Status   Phase               Tasks   Cost  Waits for",
        "FEAT-001-機能…  waiting  ●●●●○··· implement   2/10  $1.50  usage limit",
        "FEAT-002-cart   pending  ········                -      -",
    ]
    assert feature_table(rows, width=50, ascii_only=True) == [
        "Feature         Status   Phase               Tasks",
        "FEAT-001-機能~  waiting  ####>... implement   2/10",
        "FEAT-002-cart   pending  ........                -",
    ]
    assert rows[0].id in feature_table(rows)[1]
    assert list(map(without_colours, feature_table(rows, colour=True))) == feature_table(rows)
