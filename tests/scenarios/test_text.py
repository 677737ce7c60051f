"""Text from users and agents stays text. test_cycle.py follows a hostile title and reply through a whole run."""

from feature_loop.store.journal import EventReader, Journal
from feature_loop.text import clip, one_line
from tests.support.shop import INDEX

A = "FEAT-001-auth"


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
