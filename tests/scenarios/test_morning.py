"""The morning: its order, being asked again, pictures, notes, and adding to the backlog."""

import base64
import re

import pytest

from tests.orchestrator.views.report.pages import commands, report, sections, words
from tests.support.shop import DECIDED, INDEX, until

A, B, C, D = "FEAT-001-auth", "FEAT-002-cart", "FEAT-003-pay", "FEAT-004-ship"
HOLD = 'touch "$OUT/held"; until [ -e "$OUT/go" ]; do sleep 0.05; done'


def night(shop, code=2):
    return shop.ralph("orchestrator", "--no-wait", code=code)


def since_last_look(shop, feature):
    """The reasons and the requests, and the lines that the diff adds and removes."""
    why, _, diff = shop.ralph("show", feature).partition("## Why you are asked again")[2].partition("## Since your")
    return why, re.findall(r"(?m)^[-+](?![-+]{2} ).*", diff)


def test_a_person_who_is_asked_again_is_told_why_and_sees_only_what_is_new(shop):
    shop.add(A)
    shop.script(A, implement="honest; echo first >own.txt", fix=["echo second >>own.txt", "echo mended >>own.txt"])
    night(shop)
    assert "asked again" not in shop.ralph("show", A)

    shop.ralph("reject", A, "-m", "Add a <b>second</b> line")
    spec = f"docs/features/{A}/spec.md"
    shop.commit({"base.txt": "from the base\n", spec: (shop.root / spec).read_text() + "\nAnd quickly.\n"})
    assert "asked again" in night(shop)
    assert shop.git("show", "feature/001-auth:base.txt") == "from the base"
    shop.git("reflog", "expire", "--expire=now", "--all")
    shop.git("gc", "-q", "--prune=now")

    why, lines = since_last_look(shop, A)
    assert "You asked for a change" in why and "spec has changed" in why and "> Add a <b>second</b> line" in why
    assert lines == ["+second"]
    page = report(shop)
    assert "Add a &lt;b&gt;second" in page and "Since your last look: 1 file, +1 −0" in words(page)  # noqa: RUF001

    shop.ralph("approve", A)
    shop.configure(gates={"test": "[ ! -e own.txt ] || grep mended own.txt"})
    night(shop)
    why, lines = since_last_look(shop, A)
    assert "You approved" in why and "The gate `test` failed" in why and "spec has" not in why
    assert lines == ["+mended"]

    shop.ralph("approve", A)
    night(shop, code=0)
    assert shop.git("for-each-ref", "refs/ralph") == ""


@pytest.mark.long
def test_a_rewritten_resolution_and_a_persons_commit_are_reasons(shop):
    shop.add(A)
    resolve = r"printf 'one\ntheirs and mine\nthree\n' >app.txt; git add app.txt"
    shop.script(A, implement=r"honest; printf 'one\nmine\nthree\n' >app.txt", resolve=resolve)
    night(shop)
    shop.commit({"app.txt": "one\ntheirs\nthree\n", "base.txt": "from the base\n"})
    for view in (shop.ralph("show", A), shop.ralph("status"), words(report(shop))):
        assert re.search("(?i)conflicts (with main )?in app.txt", view) and "ralph approve" not in view
    shop.ralph("approve", A)
    night(shop)
    shop.git("switch", "-q", "feature/001-auth")
    shop.commit({"hand.txt": "by hand\n"})
    shop.git("switch", "-q", "main")

    why, lines = since_last_look(shop, A)

    assert "resolved a conflict in app.txt" in why and "A person has added 1 commit" in why
    assert [line for line in lines if line[0] == "+"] == ["+theirs and mine", "+by hand"]


@pytest.mark.long
def test_the_order_its_pictures_and_one_command_for_all(shop):
    for feature, needs in {A: "-", B: "-", C: B, D: C}.items():
        shop.add(feature, needs=needs)
    svg = '<svg xmlns="http://www.w3.org/2000/svg"><script>alert(1)</script></svg>'
    pictures = rf"""
        honest; mkdir "$DIR/evidence"; cd "$DIR/evidence"
        echo '{svg}' >chart.svg; printf '\211PNG\r\n' >'a "shot".png'; echo text >fake.png; ln -s /etc/hosts link.png
        (printf 'GIF8'; seq 200000) >big.gif
    """
    shop.script(A, implement=pictures)

    summary = night(shop)

    paste = f"ralph approve {B} {A}"
    for output in (summary, shop.ralph("status")):
        assert re.search(rf"1\.  {B}  1 file \+1 -0 +gates only  holds up 2\n  2\.  {A}", output) and paste in output
    needs = sections(report(shop))["needs"]
    assert commands(needs)[0] == paste
    png, frame = re.findall(r'<img src="data:image/([\w+]+);base64,([^"]*)"', needs)
    assert png == ("png", base64.b64encode(b"\x89PNG\r\n").decode())
    assert frame[0] == "svg+xml" and b"<script" not in base64.b64decode(frame[1]) and "<script" not in needs
    assert "big.gif (over 1 MB)" in words(needs) and "fake.png (git holds no picture" in words(needs)

    assert "Nothing was done" in shop.ralph("approve", A, "FEAT-099", code=64)
    assert shop.stored(A)["approved"] is None
    assert f"Approved: {B}, {A}. Not approved: {D}." in shop.ralph("approve", B, D, A, code=64)
    night(shop)
    assert shop.landed() == [B, A] and sections(report(shop))["landed"].count("<img") == 2


@pytest.mark.long
def test_a_stacked_feature_names_its_parent_and_shows_none_of_its_changes(shop):
    shop.configure(stack=True)
    shop.add(B, needs=A)
    shop.add(A)
    shop.script(A, fix="echo parent >>parent.txt")
    shop.script(B, fix="echo child >>child.txt")
    assert f"ralph approve {A} {B}" in night(shop)
    for feature in (A, B):
        shop.ralph("reject", feature, "-m", "More")
    night(shop)

    assert shop.git("show", "feature/002-cart:parent.txt") == "parent"
    assert since_last_look(shop, B)[1] == ["+child"]
    assert f"## Stacked on\n\n{A}" in shop.ralph("show", B)


def test_a_note_reaches_the_next_call_and_prepare_works_beside_the_run(shop):
    shop.add(A)
    shop.add(B, needs=A, spec=f"# {B}\n\nDo a thing.\n\n{DECIDED}")
    shop.script(A, implement=f"honest; {HOLD}", fix="true")
    shop.ralph("tell", A, "-m", "Before it starts")
    assert "Before it starts" in shop.ralph("status")
    run = shop.start("orchestrator", "--no-wait", "--review-loop")
    until((shop.out / "held").exists)

    shop.ralph("tell", A, "-m", "During its last call")
    shop.ralph("prepare")
    assert shop.steps(B) == ["analysis"] and run.poll() is None
    (shop.out / "go").touch()
    shop.finish(run, code=2)

    assert shop.steps(A) == ["implement", "fix", "review"]
    heard = [re.findall("Before it starts|During its last call", prompt) for prompt in shop.prompts(A)]
    assert heard == [["Before it starts"], ["During its last call"], ["Before it starts", "During its last call"]]
    assert f"ralph reject {A} -m 'Too late'" in shop.ralph("tell", A, "-m", "Too late", code=64)
    assert shop.stored(A)["notes"] == []


def test_new_takes_parents_and_a_priority_whatever_columns_the_index_has(shop):
    shop.add(A)
    shop.ralph("new", "Cart", "--priority", "P0")
    shop.ralph("new", "Pay", "--depends-on", "FEAT-001, 2", "--depends-on", A)
    index = (shop.root / INDEX).read_text()
    assert "| P0 | - |" in index and f"| - | {A}, {B} |" in index
    assert "no feature FEAT-099" in shop.ralph("new", "Ship", "--depends-on", "FEAT-099", code=64)
    assert "--priority takes" in shop.ralph("new", "Ship", "--priority", "P1 | x", code=64)
    assert (shop.root / INDEX).read_text() == index

    rows = "".join(f"{feature} | Pending\r\n" for feature in (A, B, C))
    (shop.root / INDEX).write_bytes(f"ID | Status\r\n---|---\r\n{rows}".encode())
    shop.ralph("new", "Ship", "--depends-on", "2", "--priority", "high")
    shop.git("add", "docs")
    shop.git("commit", "-qm", "More")

    assert (shop.root / INDEX).read_bytes().startswith(f"ID | Status | Priority |\r\n---|--- |---|\r\n{rows}".encode())
    assert (shop.root / INDEX).read_text().endswith("| high |\n")
    assert B in shop.status(D)["reason"]
