import json

from hypothesis import example, given, settings
from hypothesis import strategies as st

from feature_loop.agents.claude.reader import ClaudeReader
from feature_loop.sandboxes.lines import LONGEST_LINE, Excerpt, Lines


def split(data, chunk_size):
    lines = Lines((taken := []).append)
    for start in range(0, len(data), chunk_size):
        lines.feed(data[start : start + chunk_size])
    lines.flush()
    return taken


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([b"\n", b"\r\n", b"a", b"\0", b"\xff", "é😀".encode()])), st.integers(1, 9))
def test_lines_do_not_depend_on_how_the_bytes_arrive(pieces, chunk_size):
    *whole, last = b"".join(pieces).decode(errors="replace").replace("\r\n", "\n").split("\n")

    assert split(b"".join(pieces), chunk_size) == whole + ([last] if last else [])


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.text('\\"\nua0é😀\x1b', min_size=1, max_size=6), st.integers(0, 11), st.booleans())
@example('"', 0, True)
@example('"', 1, True)
@example("\\" * 100 + "a", 0, True)
@example("\\" * 100 + "a", 1, True)
def test_a_20_mb_line_still_gives_its_result(unit, shift, ascii_only):
    filler = json.dumps(unit, ensure_ascii=ascii_only)[1:-1].encode()
    text = b"START" + b"." * shift + filler * ((20 << 20) // len(filler)) + b"." * shift + b"END"
    reader = ClaudeReader()

    line, after = split(b'{"type":"result","result":"' + text + b'","total_cost_usd":0.5}\nnext', 65_521)
    reader.feed(line)

    outcome = reader.outcome(0, "")
    assert (outcome.final_message[:5], outcome.final_message[-3:], outcome.cost_usd) == ("START", "END", 0.5)
    assert len(line) < LONGEST_LINE + 10
    assert after == "next"


def test_an_excerpt_keeps_both_ends():
    excerpt = Excerpt(head=1, tail=2, width=3)
    for number in range(10):
        excerpt.add(f"{number}abcdef")

    assert str(excerpt) == "0ab\n[… 7 lines left out …]\n8ab\n9ab"
