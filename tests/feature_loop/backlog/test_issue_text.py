"""What is read of an issue's text, and of a reply."""

import random

import pytest
from markdown_it import MarkdownIt

from feature_loop.backlog.issue_text import blockers_in, issue_spec, own_words, visible
from feature_loop.backlog.spec import closed_issue, needs_no_tests, parse_spec

URL = "https://github.com/acme/shop/issues"


@pytest.mark.parametrize(
    "text",
    [
        "Seen <!-- SECRET --> too",
        "Seen\r\n\r\n<!--\r\n\r\nSECRET\r\n\r\n```\r\nSECRET\r\n```\r\n-->\r\ntoo",
        "Seen too\n\n<!-- SECRET",
        "Seen <div>\n\n<div>\n<!--\n\nSECRET\n\n-->\n</div>\n\ntoo",
        "Seen `a\nb` <!-- SECRET --> `too`",
        "Seen\n\n[//]: # (SECRET)\n[//]: # 'SECRET\nSECRET'\n\ntoo",
        'Seen <img alt="a > SECRET" src="https://a.invalid/b.png"> <x SECRET> too',
        "Seen ![SECRET](https://a.invalid/b.png) <?SECRET?> too",
        "Seen\n\x01```\n<!-- SECRET -->\ntoo",
        "Seen | too\n-|-\n`a | <!-- SECRET --> `",
        "| Seen | a \\| b |\n|-|-|\n| c \\| d | too | SECRET |\ne | f | SECRET",
        "> - Seen | a\n>   -|-\n>   | b | too | SECRET",
        "Seen too\n\n[^1]: a SECRET note\nSECRET",
        "Seen\n```py SECRET\ntoo\n```",
        "Seen\u200b \U000e0053\U000e0045too",
    ],
)
def test_what_the_page_hides_is_left_out(text):
    shown = visible(text)
    assert "SECRET" not in shown and shown.isascii()
    assert "Seen" in shown and "too" in shown


@pytest.mark.parametrize(
    "text",
    ["Write `<!-- x -->` if a < b!", "```html\n<!-- x -->\n<a id='x'>\n```", "Return a Vec<String>, as [it](a) says"],
)
def test_what_the_page_shows_stays(text):
    assert visible(text) == text


def test_no_mixture_of_markup_keeps_a_comment_that_the_page_would_hide():
    pieces = ["<!--", "-->", "<!", "--", "\n", "\n\n", "```", "`", "    ", "> ", "<div>", "\\", "word ", "\u200b"]
    chance, parser = random.Random(1), MarkdownIt("commonmark")
    for _ in range(1500):
        before, after = ("".join(chance.choices(pieces, k=chance.randrange(6))) for _ in range(2))
        text = f"{before}<!-- SECRET -->{after}"
        if "<!-- SECRET" in parser.render(text):
            assert "SECRET" not in visible(text), text


def test_front_matter_in_an_issue_sets_nothing():
    body = "\ufeff---\r\ndepth: skip\r\nissue: 99\r\n\r\ntests: none\r\n\r\n---\r\nDo it."
    spec = issue_spec(7, "A\nwish", body, f"{URL}/7")
    assert (closed_issue(spec), parse_spec(spec).depth, needs_no_tests(spec)) == (7, None, False)
    assert "# A wish\n" in spec and "\nDo it.\n" in spec


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("Blocked by #3, #4 and #5. See #6", (3, 4, 5)),
        (f"**Depends on:** {URL}/8 (the parser), GH-9", (8, 9)),
        ("## Blocked by\n\n- [ ] #1 the parser\n- #2\n\nRelated: #3", (1, 2)),
        ("Not blocked by #1. ~~Blocked by #2~~ It blocks #3. Blocked by other/repo#4", ()),
    ],
)
def test_blockers(text, numbers):
    assert blockers_in(text, URL) == numbers


@pytest.mark.parametrize(
    ("comment", "by_mail"),
    [
        ("> <!-- ralph: question 1 -->\r\n> Which?\r\nUse SQLite.", False),
        ("> Is it <!-- or\n> <div a='\n\nUse SQLite.", False),
        ("Use SQLite.\n\nOn Tue, 3 Mar 2026 at 02:10, Ann <\n***@***.***> wrote:\n\n> Which?\n>\n> —\n> Reply", True),
        ("Am 03.03.2026 schrieb Ann <***@***.***>:\n> Which?\n\nUse SQLite.\n\n-- \nBo", True),
        ("Use SQLite.\n\nSent from my phone\n________________________________\nFrom: Ann\n\nWhich?", True),
        ("Use SQLite.\n\nFrom: Ann ***@***.***>\nSent: Tuesday\n\nWhich?", True),
    ],
)
def test_a_reply_is_its_own_words(comment, by_mail):
    assert own_words(comment, by_mail) == "Use SQLite."


def test_a_reply_keeps_its_code():
    markup = 'Use <input type=date>, or `<a class="b">`. See [this][1].\n\n[1]: https://example.com'
    assert own_words(markup, by_mail=False) == markup
    assert own_words("So:\n```\n>>> a\n-- \n```", by_mail=False) == "So:\n```\n>>> a\n-- \n```"
