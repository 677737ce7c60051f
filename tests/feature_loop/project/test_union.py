"""Two sides that only add to a changelog are both kept; anything else is a real conflict."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feature_loop.project.union import keep_both

OLD = "## 1.0\n\n- old\n"
OPEN = "# Log\n\n## Unreleased\n\n{}\n" + OLD
RST = "Changes\n=======\n\n{}1.0\n---\n\n- old\n"
OVERLINED = "===\n{}\n===\n\n{}\n"
FENCED = "Install {0}:\n\n```sh\n# as root\n\npip install {0}\n```\n\nThanks, Sam.\n\n"
PARAGRAPH = "**Breaking**\n{} is gone.\nSee the docs.\n\n"
LABELLED = "**Added**\n\n{}\nFixed:\n{}\n"


def above(old, *additions):
    return (old, *(addition + old for addition in additions))


KEPT = {  # the base, the feature's, what has landed, and the result
    "bullets that share lines": (
        "- Fix:\n  old\n  (docs)\n",
        "- Fix:\n  a\n  (docs)\n- Fix:\n  old\n  (docs)\n",
        "- Fix:\n  b\n  (docs)\n- Fix:\n  old\n  (docs)\n",
        "- Fix:\n  b\n  (docs)\n- Fix:\n  a\n  (docs)\n- Fix:\n  old\n  (docs)\n",
    ),
    "parents that landed in another order": tuple(
        OPEN.format("".join(f"- {name}\n  (docs)\n" for name in names)) for names in ("xy", "xya", "ybx", "ybxa")
    ),
    "the same heading": ("# Log\n\n" + OLD, OPEN.format("- a\n"), OPEN.format("- b\n"), OPEN.format("- b\n- a\n")),
    "subheadings": (
        "# Log\n\n" + OLD,
        OPEN.format("### Added\n\n- a\n\n### Fixed\n\n- c\n"),
        OPEN.format("### Fixed\n\n- b\n"),
        OPEN.format("### Added\n\n- a\n\n### Fixed\n\n- b\n- c\n"),
    ),
    "underlined headings": (
        RST.format(""),
        RST.format("1.1\n---\n\nUnreleased\n\n- a\n\n"),
        RST.format("1.1\n---\n\nUnreleased\n\n- b\n\n"),
        RST.format("1.1\n---\n\nUnreleased\n\n- b\n- a\n\n"),
    ),
    "overlined headings": above(
        OVERLINED.format("1.0", "- old\n"), *(OVERLINED.format("1.1", new) for new in ("- a\n", "- b\n", "- b\n- a\n"))
    ),
    "blocks of code": above(OLD, FENCED.format("a"), FENCED.format("b"), FENCED.format("b") + FENCED.format("a")),
    "paragraphs that share lines": above(
        OLD, PARAGRAPH.format("A"), PARAGRAPH.format("B"), PARAGRAPH.format("B") + PARAGRAPH.format("A")
    ),
    "labels for headings": above(
        OLD,
        LABELLED.format("- a\n", "- c\n"),
        LABELLED.format("- b\n", "- d\n"),
        LABELLED.format("- b\n- a\n", "- d\n- c\n"),
    ),
    "a line for each version": above("1.0 old\n", "1.2 a\n", "1.1 b\n", "1.2 a\n1.1 b\n"),
    "a release in AsciiDoc": tuple(
        f"== Next\n\n{new}* x\n" for new in ("", "* a\n", "== 1.1\n\n", "* a\n\n== 1.1\n\n")
    ),
    "both create it": ("", "# Log\n\n- a\n", "# Log\n\n- b\n", "# Log\n\n- b\n- a\n"),
    "the same entry": ("- x\n", "- x\n- s\n- a\n", "- x\n- b\n- s\n", "- x\n- b\n- s\n- a\n"),
    "more of the entry above": ("- x\n", "- x\n  more\n", "- x\n- b\n", "- x\n  more\n- b\n"),
    "no final newline": ("- x", "- x\n- a", "- x\n- b", "- x\n- b\n- a"),
    "a mark and CRLF": ("\ufeff- x", "\ufeff- a\r\n- x", "\ufeff- b\r\n- x", "\ufeff- b\r\n- a\r\n- x"),
    "an edit elsewhere": ("- x\n- y\n- z\n", "- a\n- x\n- y\n- z\n", "- b\n- x\n- y\n", "- b\n- a\n- x\n- y\n"),
    "a release below a new heading": (
        "# Log\n\n" + OLD,
        OPEN.format("- a\n"),
        "# Log\n\n## 1.1\n\n- b\n\n" + OLD,
        OPEN.format("- a\n\n## 1.1\n\n- b\n"),
    ),
}
REAL = {
    "a changed line": ("- x\n", "- x\n- a\n", "- y\n- b\n"),
    "a removed line": ("- w\n- x\n", "- w\n- a\n", "- w\n- x\n- b\n"),
    "lines moved, and one of them changed": ("- w\n- x\n", "- w\n- x\n- a\n", "- y\n- w\n"),
    "lines that changed sections": ("# A\n- w\n# B\n- x\n", "# A\n- w\n# B\n- x\n- a\n", "# A\n- x\n# B\n- w\n"),
    "Unreleased renamed": (
        OPEN.format("- x\n"),
        OPEN.format("- x\n- a\n"),
        OPEN.format("- x\n- b\n").replace("Unreleased", "1.1"),
    ),
    "a release put in above": (OPEN.format("- x\n"), OPEN.format("- x\n- a\n"), OPEN.format("## 1.1\n\n- x\n- b\n")),
    "a release with no markup": ("Next\n\n- x\n", "Next\n\n- x\n- a\n", "Next\n\n1.1 (May 1)\n\n- x\n- b\n"),
    "a date given, and the next version begun": (
        "## 1.1\n\nUnreleased\n\n- x\n",
        "## 1.1\n\nUnreleased\n\n- x\n- a\n",
        "## 1.2\n\nUnreleased\n\n## 1.1\n\nReleased May 1\n\n- x\n- b\n",
    ),
    "a date given": tuple(
        f"## 1.1\n\n{rest}" for rest in ("Unreleased\n\n- x\n", "Unreleased\n\n- x\n- a\n", "May 1\n\n- x\n- b\n")
    ),
}


@pytest.mark.parametrize("case", KEPT)
def test_both_are_kept(case):
    *versions, expected = KEPT[case]

    assert keep_both(*versions) == expected


@pytest.mark.parametrize("case", REAL)
def test_a_real_conflict_is_left(case):
    assert keep_both(*REAL[case]) is None


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.data())
def test_entries_added_anywhere_stay_whole_single_and_in_their_order(data):
    shapes = st.sampled_from(["- {}\n", "- {}\n  (docs)\n", "- Fix:\n  {}\n", "- {}\n\n  See the docs.\n"])
    owners = data.draw(st.lists(st.sampled_from(["base", "ours", "theirs", "heading"]), max_size=10))
    gap, newline = data.draw(st.sampled_from(["", "\n"])), data.draw(st.sampled_from(["\n", "\r\n"]))
    ended = data.draw(st.booleans())
    entries = [
        (owner, f"## v{n}\n" if owner == "heading" else data.draw(shapes).format(f"entry{n}"))
        for n, owner in enumerate(owners)
    ]

    def version(side):
        text = gap.join(["# Log\n", *(text for owner, text in entries if owner in ("base", "heading", side))])
        return (text if ended else text[:-1]).replace("\n", newline)

    if not ended and version("theirs") == version("base") == "# Log":
        return  # nothing shows which line ending the file has
    merged = keep_both(version("base"), version("ours"), version("theirs"))

    assert merged.endswith("\n") == ended
    assert merged.count("\n") == merged.count(newline)
    plain = merged.replace("\r\n", "\n") + "\n" * (not ended)
    assert len(plain) == len(gap.join(["# Log\n", *(text for _, text in entries)]))
    for side in ("ours", "theirs"):
        places = [plain.index(text) for owner, text in entries if owner in ("base", "heading", side)]
        assert places == sorted(places)
